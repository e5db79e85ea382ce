"""Data, and passes over it. Every array ends in two axes, (rows, columns), after the batch axes.

records    named arrays with a schema, which can be cut and joined along the batch or the targets
block      some rows in memory
moments    cross products about a shift
partition  the scheduler: divide work, and run the parts
source     rows that are read a block at a time; dense ones
views      sources that stand on another: indexed, offloaded, rescaled, watched
sparse     the source for a sparse X
pieces     batches and many targets, a cache-sized piece at a time
gather     ranges or groups of rows, as the members of a batch
faults     bad and missing values
"""
