"""Predictions of small float32 ridge fits, by the closed form in float64 under the library's own autodiff.

The condition number of M·Mᵀ + λI is under 1 + ‖M‖²/λ. While that is modest, float64 has digits to spare for
the values and the derivatives, whatever the rank. So nothing is left to check, and the checks are most of the
cost of so small a fit.
"""

import math

from anyols import _tuning
from anyols._backend import Array
from anyols._data.source import Dense
from anyols._solve import bounds


def quick_predictions(source: Dense, ridge: Array, query: Array) -> Array | None:
    """For query rows (..., rows, p) with X's axes. None where this does not apply."""
    backend, xp = source.backend.for_inputs([source.X, source.y, ridge, query]), source.backend.xp
    small = 0 < math.prod(source.batch) * source.n * source.p <= _tuning.SMALL_BACKWARD
    if not small or source.weighs or source.dtype == backend.wide or backend.traced:
        return None
    M, y, query = map(backend.widened, (source.X, source.y, query))
    if source.lead:
        x_mean, y_mean = (xp.mean(a, axis=-2, keepdims=True) for a in (M, y))
        M, y, query = M - x_mean, y - y_mean, query - x_mean
    gram = M @ M.mT if source.n < source.p else M.mT @ M
    if not backend.all(
        bounds.ridge_outweighs(ridge, backend.row_sums(backend.diagonal(backend.detach(gram))))
    ):
        return None
    gram = gram + ridge * backend.eye(gram.shape[-1])
    slopes = M.mT @ xp.linalg.solve(gram, y) if source.n < source.p else xp.linalg.solve(gram, M.mT @ y)
    values = backend.cast(query @ slopes + y_mean if source.lead else query @ slopes, source.dtype)
    return values if backend.all(xp.isfinite(xp.sum(backend.detach(values)))) else None
