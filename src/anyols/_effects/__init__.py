"""Absorbed fixed effects. With D the factors' dummies, the slopes are those of X and y less their fits on D
(Frisch and Waugh, 1933). So the rows are demeaned, and then take the ordinary solve.

graph        what the labels alone decide: linked sets of levels, D's rank, singletons, nesting. On the host
levels       the levels' own system, DᵀwD. On the host, by SciPy
elimination  its solve, where few rows link the levels
demean       the passes over the rows, on any backend
within       the demeaned rows as a source, and the degrees of freedom that they have lost
leverage     what one factor adds to each row's leverage
"""
