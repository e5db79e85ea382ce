"""The one solve, in Array API. docs/method.md has the mathematics. Read it in this order.

solve        the whole plan: every member takes the front path, and only those that it fails escalate
solution     what comes out
bounds       every error bound and threshold
cholesky     the factor of one pass's Gram matrix
step         one step towards the coefficients
front        the front path: moments, a factor, one step, and whether that sufficed
pilot        what a sample of long data foretells
cholesky_qr  more passes, until the factor can be trusted
units        powers of two, for squares that overflow or vanish
least_norm   the rank, and the space in which the solution of least norm lies
deflation    a short way to both, for a few clear dependences
inverse      W in that space, with any ridge
refine       more steps, until the coefficients are accurate
split        split products, for the digits that rounding in those steps would cost
ridge        the front path for ridge on many float32 columns, which leaves the rank for later
wide         the front path for more columns than rows
spectrum     its factor for dependent rows, or for many penalties
centring     the reflection that sets the intercept apart
conjugate    conjugate gradients
iterative    their use for a sparse X with too many columns for a factor
tangent      what derivatives need of a solve

The notation is the same throughout, and every array ends in (rows, columns) after the batch axes.

n, p, k  the numbers of rows, columns of X and targets
lead, m  1 with an intercept or else 0, and the number of parameters, lead + p
w        each row's weight times its count
A        the design, √w · [1 | X − x_shift], whose Gram matrix is G = AᵀA
R, W     a factor with RᵀR = G, and its inverse, so that W·Wᵀ = G⁻¹
M        a factor of the centred columns: R without the intercept's row and column
Q        an orthonormal basis of M's row space
b, r     the coefficients of A, and the residuals √w·(y − y_shift) − A·b
λ        the ridge. `damping` is √λ for each coefficient, and 0 for the intercept
κ        the condition number of A, for columns of unit norm
"""
