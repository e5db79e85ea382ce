"""From a trusted factor to the inverse of G + λI, on the space where the answer lies.

With full rank and no ridge the factor has it already. Otherwise the slopes are written as Q·z. The fit for z
has full rank, and ‖Q·z‖ = ‖z‖.
"""

from anyols._backend import Array
from anyols._data.records import filled, picked, with_batch
from anyols._solve import bounds
from anyols._solve.cholesky import Factored
from anyols._solve.cholesky_qr import whiten
from anyols._solve.least_norm import RowSpace, Uncertainty, row_space
from anyols._solve.step import Inverse
from anyols._solve.units import by_user_column, units_of


def identified_space(factored: Factored, noise: Array) -> RowSpace | None:
    """The directions that the data identifies above this noise, or None if surely all.

    A share of a dependence under √eps counts as none: to use it, large coefficients would have to cancel,
    and the fitted values would lose their digits.
    """
    backend = factored.source.backend
    return _space(factored, noise, backend.full((1, 1), True, backend.xp.bool), backend.eps[backend.wide])


def ridge_space(factored: Factored, identified: RowSpace, damping: Array) -> RowSpace:
    """Ridge has one minimum for the numbers as they are, so it gives up only what no pass can resolve."""
    source, xp = factored.source, factored.source.backend.xp
    noise = bounds.arithmetic_noise(source, factored.factor.norms[..., source.lead :])
    weak = damping > 0 if source.n < source.m else (damping > 0) & ~ridge_settles(factored, damping)
    space = _space(factored, noise, weak, 0.0) or _axes(factored, noise >= 0)
    return space.combine([space, identified], lambda _, pair: xp.where(damping > 0, *pair))


def ridge_settles(factored: Factored, damping: Array) -> Array:
    source = factored.source
    return bounds.ridge_settles(
        source, damping, by_user_column(source, factored.factor.norms[..., source.lead :])
    )


def invert(factored: Factored, space: RowSpace | None, damping: Array | None) -> Inverse:
    """`damping` is √λ, (..., 1, 1), or None for no ridge."""
    source, _, _, factor, basis = factored
    backend, xp, lead = source.backend, source.backend.xp, source.lead
    if space is None and damping is None:
        return Inverse.of(backend, factor, basis is None)
    Q, MQ = (None, _centred_factor(factored)) if space is None else (space.Q, space.MQ)
    size = MQ.shape[-1]
    small = whiten(backend, MQ if damping is None else backend.join(MQ, damping * backend.eye(size), axis=-2))
    if (units := units_of(source)) is not None:
        Q = (backend.eye(source.p) if Q is None else Q) / units.x.mT

    W = backend.join(backend.full((size, lead), 0.0), small.W, axis=-1)
    if lead:  # [[ρ, u], [0, M]]⁻¹ = [[1, −u·M⁻¹] / ρ, [0, M⁻¹]]
        rho, u = factor.R[..., :1, :1], factor.R[..., :1, 1:]
        top = backend.eye(size + 1)[:1, :] - (u if Q is None else u @ Q) @ W
        W = backend.join(top / xp.where(rho > 0, rho, 1.0), W, axis=-2)

    squares = factor.norms * factor.norms
    if Q is not None:  # each column of Q keeps to one scale, so it has a norm of its own
        squares = backend.join(squares[..., :lead], squares[..., lead:] @ (Q * Q), axis=-1)
    kappa_squared = backend.times(backend.squares(W.mT), squares.mT)
    # The error of a plain Gram matrix counts only in the directions that W keeps.
    error = factor.error if basis else factor.error * backend.clip(kappa_squared / factor.loss, high=1)
    return Inverse(
        W, small.error + error + bounds.basis_error(backend, kappa_squared), kappa_squared, False, Q
    )


def explicit(factored: Factored, inverse: Inverse, Q: Array, noise: Array) -> tuple[Array, Array]:
    """A Solution's `W` and `span`, for a fit of deficient rank without ridge."""
    source, frame, moments, factor, _ = factored
    backend, xp, lead = source.backend, source.backend.xp, source.lead
    W = backend.join(inverse.W[..., :lead, :], Q @ inverse.W[..., lead:, :], axis=-2)
    R = xp.where(factor.norms > 0, factor.R, 0.0)
    RW = R @ W
    if lead:  # the rest of its first row is rounding, which would mix the mean into the centred factor
        RW = backend.join(RW[..., :1, :] * backend.eye(RW.shape[-1])[:1, :], RW[..., 1:, :], axis=-2)
    GW = R.mT @ RW
    aside = xp.sqrt(backend.squares(R - RW @ GW.mT))
    slack = bounds.uncertainty(
        source, frame.x_shift, moments.weight, factor.norms, noise, inverse.error, aside
    )
    return W, backend.join(slack, GW, axis=-1)


def _space(factored: Factored, noise: Array, wanted: Array, least_share: float) -> RowSpace | None:
    """The row space of the `wanted` members, and the whole space for the others. None if that is all."""
    source, backend, xp = factored.source, factored.source.backend, factored.source.backend.xp
    # Columns that are exactly constant need no analysis.
    wide, varies = source.n < source.m, factored.factor.norms[..., source.lead :] > 0
    doubtful = wanted & ~bounds.surely_full_rank(factored, xp.where(varies, noise, 0.0))
    if not (wide or backend.any(doubtful)):
        return None if backend.all(varies | ~wanted) else _axes(factored, varies | ~wanted)
    own = bounds.arithmetic_noise(source, factored.factor.norms[..., source.lead :])
    arithmetic = xp.max(own / xp.where(noise > 0, noise, 1.0), axis=-1, keepdims=True)
    rows = backend.widened(factored.moments.nobs) - source.lead
    known = Uncertainty(by_user_column(source, noise), rows, arithmetic, backend.full((1, 1), least_share))
    M = _centred_factor(factored)
    if wide or backend.all(doubtful):
        return row_space(backend, M, known)
    members = doubtful[..., 0, 0]
    M, known = picked(backend, with_batch(backend, (M, known), members.shape), xp.nonzero(members))
    return filled(backend, _axes(factored, varies | ~wanted), members, row_space(backend, M, known))


def _axes(factored: Factored, kept: Array) -> RowSpace:
    """The space of some columns' own axes, (1, p), which include all that vary."""
    backend = factored.source.backend
    Q = backend.eye(factored.source.p) * backend.widened(kept)
    return RowSpace(Q, _centred_factor(factored), backend.count(kept.mT), kept.mT)


def _centred_factor(factored: Factored) -> Array:
    """M, in the user's units."""
    source, factor = factored.source, factored.factor
    xp, lead = source.backend.xp, source.lead
    M, present = factor.R[..., lead:, lead:], factor.norms[..., lead:] > 0
    return by_user_column(source, M if source.backend.evidently(present) else xp.where(present, M, 0.0))
