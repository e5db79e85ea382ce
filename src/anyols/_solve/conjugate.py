"""Conjugate gradients (Hestenes and Stiefel, 1952), for G·b = g where G is known only by its products.

Dividing by G's diagonal removes the columns' units. From b = 0 the steps stay in the row space, so in the new
units b has the least norm. The caller decides when to stop.
"""

import math
from collections.abc import Callable

from anyols._backend import Array, Backend


class ConjugateGradients:
    """Each column of g is a system of its own. Where `diagonal` is 0, so is b."""

    def __init__(
        self,
        backend: Backend,
        times_G: Callable[[Array], Array],
        g: Array,
        diagonal: Array,
        scale: Array | None = None,
    ) -> None:
        """`scale` is the preconditioner, if not 1 / diagonal."""
        self.xp, self.times_G, self.diagonal = backend.xp, times_G, diagonal
        self.inverse = 1 / self.xp.where(diagonal > 0, diagonal, math.inf)
        self.scale = self.inverse if scale is None else scale
        self.b, self.g, self.direction = self.xp.zeros_like(g), g, self.scale * g
        self.gamma = self.dot(g, self.direction)
        self.gain = self.xp.zeros_like(self.gamma)  # bᵀ·G·b
        self.softest = self.xp.ones_like(self.gamma)  # the least curvature met so far, for a unit diagonal

    @property
    def gradient_squares(self) -> Array:
        """For a unit diagonal."""
        return self.gamma if self.scale is self.inverse else self.dot(self.g, self.inverse * self.g)

    def dot(self, first: Array, second: Array) -> Array:
        return self.xp.vecdot(first, second, axis=-2)[..., None, :]

    def step(self, active: Array) -> None:
        """Move the `active` columns."""
        xp, direction, before = self.xp, self.direction, self.gamma
        curvature = self.dot(direction, image := self.times_G(direction))
        softness = curvature / self.dot(direction, self.diagonal * direction)
        self.softest = xp.where(active, xp.minimum(self.softest, softness), self.softest)
        alpha = xp.where(active & (curvature > 0), before / curvature, 0.0)
        self.b, self.g, self.gain = (
            self.b + alpha * direction,
            self.g - alpha * image,
            self.gain + alpha * before,
        )
        self.gamma = self.dot(self.g, scaled := self.scale * self.g)
        self.direction = scaled + xp.where(active, self.gamma / before, 0.0) * direction
