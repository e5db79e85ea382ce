"""Non-negative least squares on the host, by SciPy, one target at a time."""

import numpy as np

from anyols._backend.types import Native


def for_each(M: Native, c: Native, damping: Native, noise: Native, wanted: Native) -> Native:
    """For the `wanted` targets, (..., k), as rows. The other arrays but M have a column for each target."""
    found = [
        _solved(M[*member], *(a[*member, :, j] for a in (c, damping, noise)))
        for *member, j in np.argwhere(wanted)
    ]
    return np.array(found)


def _solved(M: Native, c: Native, damping: Native, noise: Native) -> Native:
    from scipy.optimize import nnls

    b, free, most = np.zeros(M.shape[1]), np.ones(M.shape[1], bool), 30 * M.shape[1]
    if damping.any():
        M, c = np.vstack([M, np.diag(damping)]), np.append(c, b)
    if noise.any():
        # Where a positive combination of the columns is mere noise, huge slopes could fit that noise. So
        # choose the free slopes with one more row, which charges each in proportion to its noise.
        root = noise.max() ** 0.5
        free = nnls(np.vstack([M, noise / root]), np.append(c, -4 * root), maxiter=most)[0] > 0
    if free.any():
        b[free] = nnls(M[:, free], c, maxiter=most)[0]
    return b
