"""A running float64 Gram matrix. While it loses no digits that matter, a chunk needs no solve of its own."""

from __future__ import annotations

from typing import NamedTuple

from anyols._backend import Array, Backend
from anyols._data.block import Frame
from anyols._data.moments import Moments
from anyols._data.source import Source
from anyols._merge.digest import Digest, Triangle, from_triangle, or_zero
from anyols._solve import bounds
from anyols._solve.cholesky import Factor, lifted_cholesky
from anyols._solve.cholesky_qr import any_factor


class GramSum(NamedTuple):
    frame: Frame
    moments: Moments
    limits: Array | None = None  # (1, m + k): the sums of squares up to which it is known to be accurate
    basis: Factor | None = None  # if given, the moments are those of A·W

    def plus(self, moments: Moments) -> GramSum:
        """Neither is overwritten."""
        earlier, new = self.moments.arrays(), moments.arrays()
        sums = {name: a + earlier[name] if name in earlier else a for name, a in new.items()}
        return self._replace(moments=Moments(**(earlier | sums)))

    def checks(self, source: Source) -> list[bool]:
        """Whether a Gram matrix suits the values and weights; whether the shifts are near the means; and
        whether the sums are within their limits."""
        backend, moments, squares = source.backend, self.moments, self._squares(source.backend)
        suits = bounds.in_range(backend, squares, source.n, backend.wide)
        if (
            source.dtype != backend.wide
        ):  # squares of float32 cannot vanish in float64, so a zero is a true one
            suits = suits | (squares == 0)
        if moments.log_weight is not None:
            suits = suits & ~bounds.weights_are_uneven(
                backend, moments.weight, moments.nobs, moments.log_weight
            )
        near = suits
        if source.lead:
            sums = backend.join(moments.gram[..., :1, 1:], moments.y_sums, axis=-1)
            near = bounds.shift_is_near(sums, squares[..., 1:], moments.gram[..., :1, :1])
        return backend.alls([suits, near, squares <= (-1.0 if self.limits is None else self.limits)])

    def vetted(self, source: Source) -> GramSum | None:
        """The sum with new limits, if it keeps the accuracy promise.

        More rows shrink no eigenvalue and no rss. So the errors cannot double before the squares do.
        """
        backend, (factor, _, rss) = source.backend, self._solved(source.backend)
        good = backend.all(bounds.first_step_suffices(source, 2 * factor.error, self.moments.squares, rss))
        return self._replace(limits=2 * self._squares(backend)) if good else None

    def whitening(self, backend: Backend) -> Factor | None:
        """A basis for more rows like these, if there is a good one."""
        factor = self._solved(backend)[0]
        return factor if backend.all(bounds.round_trip_suffices(backend, factor)) else None

    def digest(self, backend: Backend) -> Digest:
        xp, moments, (factor, rotated, rss) = backend.xp, self.moments, self._solved(backend)
        R = xp.where(factor.norms > 0, factor.R, 0.0)
        R, misfit = R if self.basis is None else R @ self.basis.R, xp.sqrt(backend.clip(rss, 0))
        sizes = moments.weight, moments.nobs, or_zero(backend, moments.log_weight)
        return from_triangle(backend, self.frame, Triangle(R, rotated, misfit, *sizes))

    def _solved(self, backend: Backend) -> tuple[Factor, Array, Array]:
        """The factor, R·b and rss."""
        G, cross = self.moments.gram, self.moments.cross
        factor = lifted_cholesky(backend, G, backend.wide)
        if backend.all(factor.error < bounds.DOUBLE.rss):
            rotated = factor.W.mT @ cross
        else:  # a pivot of pure rounding would explain more of y than there is, and W is a poor inverse
            factor = any_factor(backend, G, backend.wide, None, factor)
            lift = backend.xp.where(factor.error < 0.01, 0.0, 2 * factor.error / factor.loss)
            factor = any_factor(backend, G, backend.wide, lift=lift) if backend.any(lift > 0) else factor
            rotated = factor.W.mT @ cross
            for _ in range(2):
                rotated = rotated + factor.W.mT @ (cross - factor.R.mT @ rotated)
        return factor, rotated, self.moments.squares - backend.squares(rotated)

    def _squares(self, backend: Backend) -> Array:
        return backend.join(backend.diagonal(self.moments.gram), self.moments.squares, axis=-1)
