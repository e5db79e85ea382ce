"""What derivatives need of a solve."""

from anyols._backend import Array, Backend
from anyols._solve import bounds
from anyols._solve.cholesky import Factored
from anyols._solve.cholesky_qr import whiten
from anyols._solve.least_norm import RowSpace
from anyols._solve.solution import Tangent
from anyols._solve.step import Inverse
from anyols._solve.units import by_user_column, units_of


def tangent_of(
    factored: Factored,
    inverse: Inverse,
    dimension: Array,
    space: RowSpace | None = None,
    ridge: Array | None = None,
) -> Tangent:
    source, frame, moments, factor, _ = factored
    backend, xp, lead, units = source.backend, source.backend.xp, source.lead, units_of(source)
    Q, S = backend.eye(source.p) if space is None else space.Q, inverse.W[..., lead:, lead:]
    if space is None:
        S0 = backend.full((source.p, source.p), 0.0)
        S = S * units.x.mT if units and inverse.Q is None else S
    elif ridge is None:
        S0 = S
    else:
        S0 = xp.where((plain := whiten(backend, space.MQ)).norms > 0, plain.W, 0.0)
    if units is not None:
        S, S0 = S * units.sqrt_w, S0 * units.sqrt_w

    norms, scale = factor.norms[..., lead:], xp.sqrt(xp.where(moments.weight > 0, moments.weight, 1.0))
    x_mean = by_user_column(source, factor.R[..., :1, 1:] / scale if lead else xp.zeros_like(norms))
    shift_is_small, in_range = backward_flags(
        backend, frame.x_shift, norms, moments.y_squares, moments.weight
    )
    single_suffices = in_range & bounds.backward_suffices(source, inverse.kappa_squared) & (units is None)
    return Tangent(backend.cast(Q, source.dtype), S, S0, dimension, x_mean, shift_is_small, single_suffices)


def backward_flags(
    backend: Backend, x_shift: Array, norms: Array, y_squares: Array, weight: Array
) -> tuple[Array, Array]:
    """Whether every shift is within a few standard deviations of 0, and whether float32 has the range."""
    xp = backend.xp
    small = xp.all(xp.abs(x_shift) * xp.sqrt(weight) <= 4 * norms, axis=-1, keepdims=True)
    sizes = backend.join(norms, xp.sqrt(backend.join(y_squares, weight, axis=-1)), axis=-1)
    return small, xp.all((sizes == 0) | ((sizes > 1e-6) & (sizes < 1e8)), axis=-1, keepdims=True)
