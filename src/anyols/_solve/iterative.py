"""For a sparse X with too many columns for a factor: solve (G + λI)·b = g by products with X alone.

G is that of the centred columns. A direction that is far weaker than the rest hardly shows in the gradient.
So unless λ bounds its effect, more solves on the residuals go on until the gradient is mere rounding.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from anyols._backend import Array
from anyols._data.moments import Moments
from anyols._data.partition import run
from anyols._data.sparse import Sparse
from anyols._errors import BadValues
from anyols._solve import bounds
from anyols._solve.conjugate import ConjugateGradients
from anyols._solve.solution import UNKNOWN_RANK, Solution


class Products:
    """With a sparse X, about its frame and weighted, and with the intercept taken out."""

    def __init__(self, source: Sparse) -> None:
        backend, xp = source.backend, source.backend.xp
        self.backend, self.frame = backend, source.frame(backend.wide)
        self.blocks = source.blocks(self.frame)
        self.moments = source.moments(self.frame, gram=False)
        self.panels: list[Any] = run(
            backend, self.blocks, lambda rows: (block := source.block(rows)).panel(self.frame, block.scale())
        )
        self.weight = xp.where(self.moments.weight > 0, self.moments.weight, 1.0)
        squares = self._summed(lambda panel: panel.column_squares()).mT
        self.sums = self._summed(lambda panel: panel.transposed(panel.ones))
        if not backend.all(xp.isfinite(squares)) or not backend.all(xp.isfinite(self.moments.squares)):
            raise BadValues
        cross, least = self.moments.cross != 0, bounds.underflow(backend, source.n, backend.wide)
        if backend.any(cross[source.lead :, :] & ((squares < least) | (self.moments.squares < least))):
            raise BadValues
        centred = squares - backend.squares(self.sums.mT).mT / self.weight
        noise = bounds.storage_noise(source, self.frame.x_shift, self.moments.weight, xp.sqrt(squares).mT)
        self.squares = xp.where(
            centred > (noise * noise).mT + bounds.rounding(backend, backend.wide) * squares, centred, 0.0
        )

    def gradient(self, moments: Moments) -> Array:
        """Xᵀr for the centred columns."""
        lead = self.sums.shape[-1]
        return moments.cross[lead:, :] - self.sums @ (moments.cross[:lead, :] / self.weight)

    def is_faint(self, ridge: Array) -> Array:
        """Scaled steps leave the row space, and only the ridge brings them back. It may be too weak for
        that, or most directions may be outside."""
        xp, present = self.backend.xp, self.squares > 0
        typical = xp.exp(xp.sum(xp.log(xp.where(present, self.squares, 1.0))) / max(1, int(xp.sum(present))))
        return bounds.ridge_is_faint(ridge, typical) | (self.moments.nobs < xp.sum(present))

    def solved(self, g: Array, ridge: Array | None, floor: Array | None = None) -> Array:
        """(G + λI)⁻¹·g. With a `floor`, the steps go on until the gradient's squares are under it."""
        backend, xp, present = self.backend, self.backend.xp, self.squares > 0
        ridge = backend.full((1, 1), 0.0) if ridge is None else ridge
        diagonal, unscaled = self.squares + ridge, (ridge > 0) & self.is_faint(ridge)
        scale = xp.where(unscaled, backend.widened(present), 1 / xp.where(diagonal > 0, diagonal, math.inf))
        state = ConjugateGradients(
            backend, lambda v: self._times_G(v) + ridge * v, xp.where(present, g, 0.0), diagonal, scale
        )
        for _ in range(bounds.MAX_ITERATIONS):
            if floor is not None:
                done = bounds.gradient_is_rounding(state.gradient_squares, state.gain, floor)
            elif backend.any(
                done := bounds.iteration_suffices(state.gradient_squares, state.gain, state.softest)
            ):
                sizes = state.dot(state.g, state.g), state.dot(state.b, state.b)
                done = done & bounds.slopes_are_bounded(*sizes, xp.where(unscaled, 0.0, ridge))
            if not backend.all(state.softest > 0):
                break
            if backend.all(done):
                return state.b
            state.step(~done)
        raise ValueError(
            f"The iterative solve did not converge: the {g.shape[-2]:,} columns of the sparse X are too "
            "nearly dependent. Pass a larger ridge, or remove columns."
        )

    def _times_G(self, v: Array) -> Array:
        """The rows are centred before they are summed, so a weak direction keeps its digits."""
        backend, mean, lead = self.backend, self.sums.mT @ v / self.weight, self.sums.shape[-1]

        def of_panel(panel: Any) -> Array:
            fitted = panel.times(v)
            if lead:
                fitted -= panel.ones * mean
            return backend.join(backend.cross(panel.ones, fitted), panel.transposed(fitted), axis=-2)

        return self.gradient(Moments(cross=self._summed(of_panel))) * (self.squares > 0)

    def _summed(self, task: Callable[[Any], Array]) -> Array:
        workers = self.blocks.workers

        def of_share(first: int) -> Array:
            return reduce(self.backend.xp.add, map(task, self.panels[first::workers]))

        return reduce(self.backend.xp.add, self.backend.map(of_share, range(workers), workers))


def iterated(source: Sparse, ridge: Array | None) -> Solution:
    backend, xp, products = source.backend, source.backend.xp, Products(source)
    frame, moments, weight = products.frame, products.moments, products.weight
    y_mean, unit = moments.y_sums / weight, backend.norms(moments.cross)
    unit = xp.where(unit > 0, unit, 1.0)

    def with_level(slopes: Array) -> tuple[Array, Moments]:
        b = backend.join(y_mean - products.sums.mT @ slopes / weight, slopes, axis=-2)
        return b, source.moments(frame.replace(coef=b), gram=False)

    b, left = with_level(slopes := unit * products.solved(products.gradient(moments) / unit, ridge))
    y_squares = moments.squares / unit / unit
    floor = bounds.gradient_rounding(backend, y_squares, source.row_length)
    for _ in range(bounds.MAX_STEPS if ridge is None or backend.any(products.is_faint(ridge)) else 0):
        g = (products.gradient(left) - (0.0 if ridge is None else ridge * slopes)) / unit
        change = products.solved(g, ridge, floor)
        b, left = with_level(slopes := slopes + unit * change)
        if backend.all(bounds.solve_was_short(xp.vecdot(g, change, axis=0), floor)):
            break
    rss, tss = left.squares, moments.y_squares - backend.squares(y_mean) * weight
    r2 = xp.where(tss > bounds.tolerances(source).rss * moments.y_squares, 1 - rss / tss, math.nan)
    b, rss = (xp.where(moments.nobs > 0, a, math.nan) for a in (b, rss))
    rank, estimable = (
        backend.full((1, 1), UNKNOWN_RANK, backend.integer),
        backend.full((source.p, 1), True, xp.bool),
    )
    sizes = moments.weight, moments.nobs, moments.log_weight
    return Solution(b, frame.x_shift, frame.y_shift, rss, r2, *sizes, rank, estimable)
