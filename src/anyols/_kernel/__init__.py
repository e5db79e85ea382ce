"""The one solve, in Array API. Read it in this order; docs/method.md has the mathematics.

rows      a problem's data, read a block at a time
moments   one pass over the rows: cross products about a shift
factor    passes until the Gram matrix has a trustworthy factor
rank      the space in which the least-norm solution lies
inverse   the matrix W that inverts the Gram matrix there, with any ridge
solve     the coefficients, refined until they are accurate
pieces    batches and many targets, a cache-sized piece at a time

Every array here ends in two axes, (rows, columns), after the batch axes.
"""
