"""Leave-one-out errors and the ridge fit of one regression, from one eigendecomposition of its smaller side.

That is as accurate as the normal equations in the user's units, so each way says whether it can be trusted.
"""

from __future__ import annotations

import math
import operator

from anyols._backend import Array, Backend
from anyols._data.block import Block
from anyols._data.source import Source
from anyols._solve import bounds
from anyols._solve.cholesky import Factor, Factored
from anyols._solve.ridge import ridge_step
from anyols._solve.solution import Solution
from anyols._solve.spectrum import Spectrum
from anyols._solve.step import Inverse
from anyols._solve.wide import WideRows


class Wide:
    """r and 1 − h share the factor λ, which is left out of both."""

    def __init__(self, source: Source) -> None:
        self.rows = rows = WideRows(source, source.backend.wide)
        self.spectrum = Spectrum.of(rows.centre, rows.gram, rows.y, rows.dtype)

    def errors(self, ridges: Array) -> Array | None:
        """(penalties, k), for positive penalties (penalties, 1)."""
        source, backend, xp, spectrum = (
            self.rows.source,
            self.rows.backend,
            self.rows.backend.xp,
            self.spectrum,
        )
        sound = (
            bounds.factor_suffices(source, spectrum.error_with(backend, xp.min(ridges)))
            & self.rows.is_sound()
        )
        if not backend.all(sound):
            return None
        dtype, unit = backend.product_type(source.dtype, math.inf), unit_of(backend, self.rows.tss)
        inverses = 1 / (xp.where(xp.isfinite(spectrum.mu), spectrum.mu, 0.0) + ridges)
        inverses = inverses / xp.max(inverses, axis=-1, keepdims=True)
        U, theta, inverses = (
            backend.cast(a, dtype) for a in (spectrum.U, spectrum.theta / unit, inverses.mT)
        )
        weights, sums = backend.widened((U * U) @ inverses) ** -2, []
        for j in range(ridges.shape[0]):
            sums.append(
                weighted_squares(backend, weights[:, j : j + 1], U @ (theta * inverses[:, j : j + 1]))
            )
        return backend.concat(sums, axis=0) * unit * unit / self.rows.weight

    def solution(self, ridge: Array) -> Solution:
        return self.rows.by_spectrum(self.spectrum, ridge, False)


class Tall:
    """With G = V·diag(μ)·Vᵀ for the centred columns, each axis of A·V adds to h and to the fit on its own."""

    def __init__(self, source: Source) -> None:
        backend, xp, lead = source.backend, source.backend.xp, source.lead
        frame = source.frame(backend.wide)
        moments = source.moments(frame, gram=True)
        G, ones = moments.gram, backend.eye(source.m)[:lead, :]
        means = G[:lead, lead:] / moments.weight
        centred = G[lead:, lead:] - G[lead:, :lead] @ means
        mu, V = backend.decomposed("eigh", xp.where(xp.isfinite(centred), centred, 0.0))
        V = backend.join(ones.mT, backend.join(-means @ V, V, axis=-2), axis=-1)
        self.V, self.mu = V, xp.concat([G[0, :lead], backend.clip(mu, 0)])[:, None]
        self.penalised = 1 - backend.row_sums(ones.mT)
        self.factored = Factored(source, frame, moments, Factor(norms=xp.sqrt(backend.diagonal(G))))
        self.rounding = bounds.rounding(backend, backend.wide) * xp.maximum(
            mu[-1], xp.max(backend.diagonal(G)[:, lead:])
        )

    def errors(self, ridges: Array) -> Array | None:
        source, frame, moments, *_ = self.factored
        backend, xp = source.backend, source.backend.xp
        dtype, unit = backend.product_type(source.dtype, math.inf), unit_of(backend, moments.y_squares)
        least, allowed = self.mu + xp.min(ridges) * self.penalised, bounds.tolerances(source).rss
        error = self.rounding / least[source.lead, 0]
        squares = backend.join(backend.diagonal(moments.gram), moments.y_squares, axis=-1)
        in_range = bounds.in_range(backend, squares, source.n, backend.wide)
        if not backend.all((error < allowed / 100) & in_range):
            return None
        W, shrink = self.V / xp.sqrt(least).mT, least / (self.mu + ridges.mT * self.penalised)
        theta = backend.cast(W.mT @ moments.cross / unit, dtype)

        def of_block(block: Block) -> Array:
            panel = block.panel(frame, block.scale())
            z = backend.rows_times(panel.design(), W)
            rests = 1 - (z * z) @ shrink
            weights = xp.where(rests * allowed > error, rests**-2, math.nan)
            exposure = (backend.row_sums(z * z).mT @ weights).mT  # how far the rows magnify their rounding
            z, y, sums = backend.cast(z, dtype), backend.cast(panel.y / unit, dtype), []
            for j in range(ridges.shape[0]):
                errors = (z * backend.cast(shrink[:, j], dtype)) @ theta
                errors -= y
                sums.append(weighted_squares(backend, weights[:, j : j + 1], errors))
            return backend.join(backend.concat(sums, axis=0), exposure, axis=-1)

        sums: Array = source.fold(of_block, operator.iadd)
        total, rounding = sums[:, :-1], backend.eps[dtype] + error
        # The residuals are differences, so they must not be too small beside y.
        clear = total * allowed**2 > rounding * rounding * (256 + 16 * sums[:, -1:])
        return total * unit * unit / moments.weight if backend.all(clear) else None

    def solution(self, ridge: Array) -> Solution:
        source, _, _, factor, _ = self.factored
        backend, xp = source.backend, source.backend.xp
        least = self.mu + xp.min(ridge) * self.penalised
        W, error = self.V / xp.sqrt(least).mT, xp.reshape(self.rounding / least[source.lead, 0], (1, 1))
        kappa_squared = backend.squares(W.mT) @ (factor.norms * factor.norms).mT
        inverse = Inverse(W, error, kappa_squared, False, None, least / (self.mu + ridge * self.penalised))
        found = ridge_step(self.factored, inverse, ridge)
        # Of float64 data, G shows the rank only if it is well-conditioned without the ridge.
        if source.dtype == backend.wide and not backend.all(
            bounds.factor_suffices(source, self.rounding / self.mu[source.lead, 0])
        ):
            found.failed = backend.full((1, 1), True, xp.bool)
        return found


def unit_of(backend: Backend, squares: Array) -> Array:
    """One in which float32 holds each target."""
    return backend.xp.sqrt(backend.xp.where(squares > 0, squares, 1.0))


def weighted_squares(backend: Backend, weights: Array, errors: Array) -> Array:
    """Σ weights · errors² for each column, in the wide type. The errors are spent."""
    errors *= errors
    largest = backend.xp.max(weights, axis=-2, keepdims=True)
    largest = backend.xp.where(largest > 0, largest, 1.0)
    return backend.cross(backend.cast(weights / largest, errors.dtype), errors) * largest
