"""A few exact dependences among many columns that are otherwise well-conditioned, as in a one-hot encoding.

Set aside one column of each dependence, and factor the others. That gives the null vectors N, which one cheap
pass confirms. The solution of least norm is any other less its part along N. So neither a pass in a new basis
nor an SVD is needed. Anything less clear-cut is left to `least_norm`.
"""

from __future__ import annotations

from typing import NamedTuple

from anyols import _tuning
from anyols._backend import Array, Backend
from anyols._data.source import Dense
from anyols._solve import bounds
from anyols._solve.cholesky import Factored, cholesky, lifted_cholesky
from anyols._solve.cholesky_qr import in_range, shifts_are_near
from anyols._solve.solution import Tangent
from anyols._solve.step import Inverse, on_slopes
from anyols._solve.tangent import tangent_of


class Deflation(NamedTuple):
    factored: Factored  # its factor has an axis to itself for each column that is set aside, but G's norms
    kept: Array  # (1, m): 1 for the other columns, and 0 for those
    null: Array  # (p, d): orthonormal, in the user's units
    inverse: Inverse  # of G on the row space
    residuals: Array  # (1, m): what the other columns leave of each one that is set aside
    is_exact: bool  # whether that is as little as arithmetic allows

    @property
    def estimable(self) -> Array:
        source, xp = self.factored.source, self.factored.source.backend.xp
        return xp.all(self.null == 0, axis=-1, keepdims=True) & (self.kept[:, source.lead :].mT > 0)

    @property
    def rank(self) -> Array:
        source = self.factored.source
        return source.backend.count(self.kept[:, source.lead :].mT > 0)

    def span(self) -> Array:
        """A Solution's. G·W is Rᵀ, except in the rows that were set aside."""
        source, frame, moments, factor, _ = self.factored
        backend, xp, aside = source.backend, source.backend.xp, self.kept[0, :] == 0
        rows = moments.gram[aside] @ factor.W * self.kept
        GW = backend.assign(factor.R.mT * self.kept, backend.as_index(aside), rows)
        noise = self.factored.noise()
        slack = bounds.uncertainty(
            source, frame.x_shift, moments.weight, factor.norms, noise, self.inverse.error, self.residuals
        )
        return xp.concat([slack, GW], axis=-1)

    def tangent(self, inverse: Inverse) -> Tangent:
        """The projector onto the row space serves as Q."""
        source, _, moments, factor, _ = self.factored
        backend, lead = source.backend, source.lead
        whole = tangent_of(self.factored, inverse, backend.full((1, 1), source.p, backend.integer))
        whole.x_mean = lead * moments.gram[:1, lead:] / moments.weight  # the factor lacks some columns'
        if not (inverse is self.inverse or self.is_exact):
            return whole
        Q = backend.eye(source.p) * backend.widened(factor.norms[:, lead:] > 0) - self.null @ self.null.mT
        return whole.replace(
            Q=backend.cast(Q, source.dtype), S0=self.inverse.W[lead:, lead:], dimension=self.rank
        )

    def penalised(self, damping: Array) -> Inverse | None:
        """For one √λ. Where A·N is truly zero, so is b along N, and any stiffness there leaves b as it is."""
        source, _, moments, factor, _ = self.factored
        backend, xp, norms = source.backend, source.backend.xp, factor.norms[:, source.lead :]
        if backend.all(damping == 0):
            return self.inverse
        G = moments.gram + backend.eye(source.m) * on_slopes(source, damping * damping)
        if self.is_exact:
            N = on_slopes(source, self.null * xp.max(xp.where(self.estimable.mT, 0.0, norms)))
            G += N @ N.mT
        elif not backend.all(bounds.ridge_settles(source, damping, norms)):
            return None
        damped = cholesky(backend, G, backend.wide)
        return Inverse.of(backend, damped, True) if backend.all(bounds.steps_converge(damped.error)) else None


def may_deflate(factored: Factored) -> bool:
    """Whether this is a plain pass over one large member, whose only fault may be its factor."""
    source, _, moments, factor, basis = factored
    backend = source.backend
    if source.batch or basis is not None or source.m < _tuning.DEFLATE:
        return False
    if source.dtype != backend.wide and source.m < 32 * _tuning.DEFLATE:  # one pass and a small SVD will do
        return False
    uneven = bounds.weights_are_uneven(backend, moments.weight, moments.nobs, moments.log_weight)
    return (
        backend.all(~bounds.factor_suffices(source, factor.error) & ~uneven & (moments.nobs > source.m))
        and in_range(factored, backend.diagonal(moments.gram)) is source
        and shifts_are_near(factored)
    )


def deflated(factored: Factored) -> Deflation | None:
    """None unless the dependences are few and clear."""
    source, _, moments, _, _ = factored
    backend, xp, lead, G = source.backend, source.backend.xp, source.lead, moments.gram
    if not may_deflate(factored) or (places := _one_of_each(backend, G, lead)) is None:
        return None
    norms, axes = xp.sqrt(backend.diagonal(G)), backend.widened(backend.arange(source.m)[:, None] == places)
    kept = backend.widened(norms > 0) - backend.row_sums(axes).mT
    factor = lifted_cholesky(backend, G * (kept * kept.mT), backend.wide)
    factored = factored._replace(factor=factor.replace(norms=norms))
    noise = factored.noise()
    if not backend.all(
        bounds.factor_suffices(source, factor.error)
        & bounds.surely_full_rank(factored, noise * kept[:, lead:])
    ):
        return None

    N, residuals = _null_vectors(factored, kept, axes)
    # An entry within its own error is zero. If any other is faint, or in other units, the case is not clear.
    sizes = xp.sqrt(backend.squares(scaled := norms.mT * N))
    blur = 4 * (residuals + backend.eps[backend.wide] * sizes) * (norms * xp.sqrt(factor.variances)).mT
    N = xp.where((xp.abs(scaled) > blur) | (axes > 0), N, 0.0)
    involved = xp.any(N[lead:, :] != 0, axis=-1)
    faint = (N[lead:, :] != 0) & (xp.abs(scaled[lead:, :]) < bounds.CLEAR_SHARE * sizes)
    own = norms[0, lead:][involved]
    if backend.any(faint) or not backend.all(own > bounds.CLEAR_SHARE * xp.max(own)):
        return None
    if not _is_noise(backend, N[lead:, :], residuals, noise):
        return None

    white = cholesky(backend, backend.cross(N[lead:, :], N[lead:, :]), backend.wide)
    null = N[lead:, :] @ white.W
    along = white.W @ (null.mT @ (factor.W[lead:, :] * kept))
    W = factor.W * kept - N @ along
    kappa_squared = backend.squares(W.mT) @ (norms * norms).mT
    error = factor.error + white.error + residuals @ backend.norms(along.mT).mT
    if not backend.all(bounds.factor_suffices(source, error)):
        return None
    is_exact = _is_noise(backend, N[lead:, :], residuals, bounds.arithmetic_noise(source, norms[:, lead:]))
    return Deflation(
        factored, kept, null, Inverse(W, error, kappa_squared, False), residuals @ axes.mT, is_exact
    )


def _one_of_each(backend: Backend, G: Array, lead: int) -> Array | None:
    """The places of the columns to set aside: by complete pivoting, those with the largest part in each."""
    xp, squares = backend.xp, backend.diagonal(G)
    for lift in (1, 64, 4096):
        more = lift * bounds.rounding(backend, backend.wide) * squares + backend.widened(squares == 0)
        R = backend.cholesky(backend.add_diagonal(backend.copy(G, G.dtype), more))
        if backend.all((pivots := backend.diagonal(R)) > 0):
            break
    (weak,) = xp.nonzero((pivots * pivots < bounds.WEAK_PIVOT * squares)[0, :])
    if not 0 < weak.shape[0] <= G.shape[-1] // 4:
        return None
    N, places = (xp.take(backend.invert_upper(R), weak, axis=1) * xp.sqrt(squares).mT)[lead:, :], []
    for _ in range(weak.shape[0]):
        places.append(place := xp.argmax(xp.abs(N[:, 0]), keepdims=True))
        row = xp.take(N, place, axis=0)
        N = (N - N[:, :1] * (row / row[:, :1]))[:, 1:]
    return backend.cast(xp.concat(places), backend.integer) + lead


def _null_vectors(factored: Factored, kept: Array, axes: Array) -> tuple[Array, Array]:
    """N, (m, d), by one step from the normal equations, and the norms of A·N."""
    source, frame, moments, factor, _ = factored
    backend, xp, count = source.backend, source.backend.xp, axes.shape[-1]

    def solved(cross: Array) -> Array:
        return factor.W @ (factor.W.mT @ (kept.mT * cross))

    def with_zeros(dense: Dense) -> Dense:
        return dense.replace(
            y=dense.backend.xp.broadcast_to(dense.backend.full((1, 1), 0.0), (dense.n, count))
        )

    N = axes - solved(moments.gram @ axes)
    frame = frame.replace(y_shift=backend.full((1, count), 0.0), coef=N)
    sums = source.without_targets().edited(with_zeros).moments(frame, gram=False)
    step = solved(sums.cross)
    left = sums.squares - xp.sum(step * sums.cross, axis=0, keepdims=True)
    return N + step, xp.sqrt(backend.clip(left, 0) + factor.error * sums.squares)


def _is_noise(backend: Backend, N: Array, residuals: Array, noise: Array) -> bool:
    """Whether ‖A·v‖ < ‖noise·v‖ for every combination v of the null vectors."""
    weighed = N * noise.mT / backend.xp.max(noise)
    spread = cholesky(backend, backend.cross(weighed, weighed), backend.wide).variances
    return backend.all(residuals @ backend.xp.sqrt(spread).mT < backend.xp.max(noise))
