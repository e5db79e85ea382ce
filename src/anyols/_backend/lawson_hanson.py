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
    """With a ridge, each column has a row of its own. So of wide data, take only those that are needed."""
    (n, p), b = M.shape, np.zeros(M.shape[1])
    if p <= n or not damping.any():
        return _on_all(M, c, damping, noise)
    taken = np.zeros(p, bool)
    while (gradient := np.where(taken, 0, M.T @ (c - M @ b))).max() > 0:
        steepest = gradient.argsort()[-max(n, taken.sum() // 2) :]
        taken[steepest[gradient[steepest] > 0]] = True
        b[taken] = _on_all(M[:, taken], c, damping[taken], noise[taken])
    return b


def _on_all(M: Native, c: Native, damping: Native, noise: Native) -> Native:
    from scipy.optimize import nnls

    most = 30 * M.shape[1]
    if damping.any():
        M, c = np.vstack([M, np.diag(damping)]), np.append(c, 0 * damping)
    b, misfit = nnls(M, c, maxiter=most)
    if noise @ b <= misfit / 100:
        return b
    # Where a positive combination of the columns is mere noise, huge slopes may have fitted that noise. So
    # choose the free slopes again, with one more row that charges each what its noise could explain.
    size = (max(misfit, noise.max()) * noise.max()) ** 0.5
    free = nnls(np.vstack([M, noise * (size / noise.max())]), np.append(c, -4 * size), maxiter=most)[0] > 0
    b[:] = 0
    b[free] = nnls(M[:, free], c, maxiter=most)[0] if free.any() else 0
    return b
