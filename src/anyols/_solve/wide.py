"""The front path for more columns than rows: the normal equations of the n × n side.

Let M be the centred rows, and M·Mᵀ = RᵀR. Then Q = Mᵀ·R⁻¹ is an orthonormal basis of the row space, and
M·Q = Rᵀ. So the slopes are Q·z with (R·Rᵀ + λI)·z = R·y, and Q need never be formed. That is accurate when
the rows are well-conditioned. Anything else, bad values included, is marked as failed.

R is Cholesky's factor, or else comes from a `Spectrum`, which serves dependent rows and many penalties.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from anyols._backend import Array, DType
from anyols._data.moments import mean_frame
from anyols._data.source import Source
from anyols._solve import bounds
from anyols._solve.centring import Centring
from anyols._solve.cholesky import Factor, cholesky, lifted_cholesky
from anyols._solve.solution import Solution, Tangent, failures
from anyols._solve.spectrum import Spectrum
from anyols._solve.tangent import backward_flags


def wide_front(source: Source, ridge: Array | None, tangent: bool, dtype: DType) -> Solution:
    """With the products of X in `dtype`."""
    backend, rows = source.backend, WideRows(source, dtype)
    if ridge is None or ridge.shape[-1] == 1:
        factor = (cholesky if rows.used is None else lifted_cholesky)(backend, rows.gram, dtype)
        if backend.waits or backend.all(factor.error < 0.01):
            return rows.by_cholesky(factor, ridge, tangent)
    return rows.by_spectrum(Spectrum.of(rows.centre, rows.gram, rows.y, dtype), ridge, tangent)


class _Basis(NamedTuple):
    W: Array  # Q = Xᵀ·W
    error: Array
    is_short: bool  # whether the rows of Q are known to be shorter than 1


class WideRows:
    """All the rows in memory, with M = centre.down(X) and gram = M·Mᵀ."""

    def __init__(self, source: Source, dtype: DType) -> None:
        backend, xp, block = source.backend, source.backend.xp, source.block()
        self.source, self.backend, self.dtype, self.used = source, backend, dtype, block.used
        self.frame, sqrt_w = mean_frame(block, dtype), block.sqrt_w()
        self.panel, self.totals = block.panel(self.frame, sqrt_w), block.totals(sqrt_w)
        self.X, self.y, self.weight = self.panel.X, backend.widened(self.panel.y), self.totals[0]
        self.centre = Centring(backend, backend.widened(self.panel.ones) / xp.sqrt(self.weight))
        self.kernel, self.targets = backend.cross(columns := self.X.mT, columns), self.centre.down(self.y)
        self.gram = self.centre.down(self.centre.down(self.kernel).mT)
        self.squares, self.norms = backend.diagonal(self.gram), xp.sqrt(backend.squares(self.X))
        self.tss, self.y_squares = backend.squares(self.targets), backend.squares(self.y)
        self.noise = bounds.storage_noise(source, self.frame.x_shift, self.weight, self.norms)

    def by_cholesky(self, factor: Factor, ridge: Array | None, tangent: bool) -> Solution:
        backend, xp, R = self.backend, self.backend.xp, factor.R
        W = xp.where(self.squares > 0, factor.W, 0.0)
        S, z, error = W.mT, W.mT @ self.targets, factor.error
        if ridge is not None:
            damped = cholesky(backend, R @ R.mT + ridge * backend.eye(R.shape[-1]), backend.wide)
            S, error = damped.W, xp.maximum(error, damped.error)
            z = S @ (S.mT @ (R @ self.targets))
        dual = W @ z
        rss = xp.zeros_like(self.tss) if ridge is None else backend.squares(ridge * dual)
        basis = _Basis(self.centre.up(W), factor.error, self._rows_of_Q_are_short(factor.loss))
        sufficed = bounds.first_step_suffices(self.source, error)
        return self._solution(self.centre.up(dual), rss, basis, sufficed, (S, W.mT) if tangent else None)

    def by_spectrum(self, spectrum: Spectrum, ridge: Array | None, tangent: bool) -> Solution:
        source, backend, xp, (U, mu, theta, _, error) = self.source, self.backend, self.backend.xp, spectrum
        damped, least = mu.mT if ridge is None else mu.mT + ridge, xp.min(mu, axis=-1, keepdims=True)
        dual, null = theta / damped, spectrum.null(backend)
        rss = backend.squares(null.mT @ self.y) + (0.0 if ridge is None else backend.squares(ridge * dual))
        aside = xp.sqrt(backend.squares(backend.cast(null.mT, self.dtype) @ self.X))
        noise = self.noise if ridge is None else bounds.arithmetic_noise(source, self.norms)
        sufficed = (
            bounds.factor_suffices(source, error)
            & bounds.first_step_suffices(source, error if ridge is None else error * least / (least + ridge))
            & bounds.rows_are_noise(backend, aside, noise, source.n)
        )
        if spectrum.aside:  # the rounding of heavy rows could hide how light ones differ
            sufficed = sufficed & ~bounds.weights_are_uneven(backend, *self.totals)
        basis = _Basis(U / xp.sqrt(mu), error, backend.evidently(self.norms * self.norms < 0.9 * least))
        S = [backend.eye(mu.shape[-1]) / xp.sqrt(a) for a in (damped, mu)] if tangent else None
        found = self._solution(U @ dual, rss, basis, sufficed, S)

        # The null vectors are off by `error`, which rss may not bear.
        exact = found.rank + source.lead == found.nobs
        loose = ~exact & ~(error * error * self.tss <= bounds.tolerances(source).rss ** 2 * found.rss)
        found.failed = loose if found.failed is None else loose | found.failed
        if ridge is None and not backend.all(found.failed):
            norms = backend.join(xp.sqrt(self.weight)[..., : source.lead], self.norms, axis=-1)
            slack = bounds.uncertainty(source, found.x_shift, self.weight, norms, self.noise + aside, error)
            found.W, found.span = spectrum.explicit(self.panel, self.centre, self.weight, slack)
            found.escalated = backend.full((1, 1), True, xp.bool)
        return found

    def is_sound(self) -> Array:
        """For each target: whether all is in range, and centring cancelled nothing down to its rounding."""
        backend, xp, source, dtype = self.backend, self.backend.xp, self.source, self.dtype
        rows = bounds.in_range(backend, self.squares, source.p, dtype)
        rows = rows & (4 * self.squares > backend.diagonal(self.kernel)[..., source.lead :])
        if self.used is not None:
            unused = ~self.used[..., source.lead :, :].mT & (self.squares == 0)
            rows = (rows | unused) & bounds.in_range(backend, self.weight, source.n, dtype)
        targets = bounds.in_range(backend, self.tss, source.n, dtype)
        if source.lead:
            targets = targets & bounds.shift_is_near(self.centre.v.mT @ self.y, self.y_squares, 1.0)
        return xp.all(rows, axis=-1, keepdims=True) & (targets | xp.all(self.y == 0, axis=-2, keepdims=True))

    def _solution(
        self, by_row: Array, rss: Array, basis: _Basis, sufficed: Array, S: Sequence[Array] | None
    ) -> Solution:
        """The slopes are Xᵀ·by_row. `S` is for a tangent: with the ridge, and without."""
        source, backend, xp, frame, X = self.source, self.backend, self.backend.xp, self.frame, self.X
        ones, (W, error, is_short) = self.centre.v.mT / xp.sqrt(self.weight), basis
        slopes = backend.widened(X.mT @ backend.cast(by_row, self.dtype))
        b = backend.join(ones @ self.y - ones @ self.kernel @ by_row, slopes, axis=-2)
        inverses, estimable = backend.squares(W), backend.full((source.p, 1), False, xp.bool)
        rank = backend.count(inverses.mT > 0)
        found = Solution(
            b, frame.x_shift, frame.y_shift, rss, 1 - rss / self.tss, *self.totals, rank, estimable
        )

        # No slope is estimable if every row of Q is shorter than 1.
        if S or not is_short:
            Q = (backend.cast(W, self.dtype).mT @ X).mT
        if not is_short:
            sufficed = sufficed & xp.all(backend.squares(Q.mT) < 1 - 4 * error, axis=-1, keepdims=True)
        if S:
            x_mean = backend.widened(backend.cast(ones, self.dtype) @ X) if source.lead else 0 * self.norms
            flags = backward_flags(backend, frame.x_shift, self.norms, self.y_squares, self.weight)
            found.tangent = Tangent(backend.cast(Q, source.dtype), S[0], S[1], rank, x_mean, *flags)
        independent = bounds.rows_surely_independent(backend, inverses, self.noise)
        found.failed = failures(backend, independent, sufficed, self.is_sound())
        return found

    def _rows_of_Q_are_short(self, loss: Array) -> bool:
        """Whether every column's squared norm is evidently under M·Mᵀ's least eigenvalue. That spares Q."""
        backend, xp, size = self.backend, self.backend.xp, self.gram.shape[-1]
        largest = xp.max(self.norms * self.norms, axis=-1, keepdims=True) / 0.9
        smallest = xp.min(xp.where(self.squares > 0, self.squares, math.inf), axis=-1, keepdims=True)
        if backend.evidently(largest * loss < smallest):
            return True
        if size <= 128 or backend.waits:
            return False
        return backend.all(backend.diagonal(backend.cholesky(self.gram - largest * backend.eye(size))) > 0)
