"""For a sparse X with too many columns for a factor: conjugate gradients (Hestenes and Stiefel, 1952).

They solve (G + λI)·b = g by products with X alone, where G is that of the centred columns. Dividing by G's
diagonal removes the columns' units. From b = 0 they stay in the row space, so in the new units b has the
least norm.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from anyols._backend import Array, Backend, Operand
from anyols._data.partition import run
from anyols._data.sparse import Sparse
from anyols._errors import BadValues
from anyols._solve import bounds
from anyols._solve.solution import UNKNOWN_RANK, Solution


def conjugate_gradients(
    backend: Backend,
    apply: Callable[[Array], Array],
    g: Array,
    diagonal: Array,
    scale: Array | None = None,
    ridge: Operand = 0.0,
) -> Array:
    """Solve apply(b) = g for each column of g. Where `diagonal` is 0, so is b.

    `scale` is the preconditioner, if not 1 / diagonal. `ridge` is the least curvature that there may be.
    """
    xp, inverse = backend.xp, 1 / backend.xp.where(diagonal > 0, diagonal, math.inf)
    scale = inverse if scale is None else scale

    def dot(first: Array, second: Array) -> Array:
        return xp.vecdot(first, second, axis=-2)[..., None, :]

    b, direction = xp.zeros_like(g), scale * g
    gamma = dot(g, direction)
    gain, softest = xp.zeros_like(gamma), xp.ones_like(gamma)  # bᵀ·G·b, and the least curvature met so far
    for _ in range(bounds.MAX_ITERATIONS):
        done = bounds.iteration_suffices(gamma if scale is inverse else dot(g, inverse * g), gain, softest)
        if backend.any(done):
            done = done & bounds.slopes_are_bounded(dot(g, g), ridge, dot(b, b))
        if not backend.any(active := ~done):
            return b
        curvature = dot(direction, image := apply(direction))
        if not backend.all((curvature > 0) | done):
            break
        alpha = xp.where(active, gamma / curvature, 0.0)
        softest = xp.where(
            active, xp.minimum(softest, curvature / dot(direction, diagonal * direction)), softest
        )
        b, g, gain, before = b + alpha * direction, g - alpha * image, gain + alpha * gamma, gamma
        gamma = dot(g, scaled := scale * g)
        direction = scaled + xp.where(active, gamma / before, 0.0) * direction
    raise ValueError(
        f"The iterative solve did not converge: the {g.shape[-2]:,} columns of the sparse X are too nearly "
        "dependent. Pass a larger ridge, or remove columns."
    )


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

    def solved(self, g: Array, ridge: Array | None) -> Array:
        """(G + λI)⁻¹·g."""
        backend, xp = self.backend, self.backend.xp
        g = xp.where(self.squares > 0, g, 0.0)

        def apply(v: Array) -> Array:
            image = self._summed(lambda panel: panel.transposed(panel.times(v)))
            image -= self.sums @ (self.sums.mT @ v / self.weight)
            image *= self.squares > 0
            return image if ridge is None else image + ridge * v

        if ridge is None:
            return conjugate_gradients(backend, apply, g, self.squares)
        # Scaled steps leave the row space, and only the ridge brings them back. Where it is too weak for
        # that, or most directions are outside, go without the scaling.
        present, diagonal = self.squares > 0, self.squares + ridge
        typical = xp.exp(xp.sum(xp.log(xp.where(present, self.squares, 1.0))) / max(1, int(xp.sum(present))))
        plain = (ridge > 0) & (bounds.ridge_is_faint(ridge, typical) | (self.moments.nobs < xp.sum(present)))
        scale = xp.where(plain, backend.widened(present), 1 / xp.where(diagonal > 0, diagonal, math.inf))
        return conjugate_gradients(backend, apply, g, diagonal, scale, xp.where(plain, 0.0, ridge))

    def _summed(self, task: Callable[[Any], Array]) -> Array:
        workers = self.blocks.workers

        def of_share(first: int) -> Array:
            return reduce(self.backend.xp.add, map(task, self.panels[first::workers]))

        return reduce(self.backend.xp.add, self.backend.map(of_share, range(workers), workers))


def iterated(source: Sparse, ridge: Array | None) -> Solution:
    backend, xp, lead, products = source.backend, source.backend.xp, source.lead, Products(source)
    frame, moments, weight = products.frame, products.moments, products.weight
    y_mean, unit = moments.y_sums / weight, backend.norms(moments.cross)
    unit = xp.where(unit > 0, unit, 1.0)
    slopes = unit * products.solved((moments.cross[lead:, :] - products.sums @ y_mean) / unit, ridge)
    b = backend.join(y_mean - products.sums.mT @ slopes / weight, slopes, axis=-2)
    rss = source.moments(frame.replace(coef=b), gram=False).squares
    tss = moments.y_squares - backend.squares(y_mean) * weight
    r2 = xp.where(tss > bounds.tolerances(source).rss * moments.y_squares, 1 - rss / tss, math.nan)
    b, rss = (xp.where(moments.nobs > 0, a, math.nan) for a in (b, rss))
    rank, estimable = (
        backend.full((1, 1), UNKNOWN_RANK, backend.integer),
        backend.full((source.p, 1), True, xp.bool),
    )
    sizes = moments.weight, moments.nobs, moments.log_weight
    return Solution(b, frame.x_shift, frame.y_shift, rss, r2, *sizes, rank, estimable)
