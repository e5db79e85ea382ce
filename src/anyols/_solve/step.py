"""One step, b += W·Wᵀ(Aᵀr − λb), and the solution that it leads to. From b = 0 it is the normal equations."""

import math
from typing import NamedTuple

from anyols._backend import Array, Backend
from anyols._data.block import Frame
from anyols._data.moments import Moments, to_mean
from anyols._data.source import Source
from anyols._solve import bounds
from anyols._solve.cholesky import Factor
from anyols._solve.solution import Solution


class Inverse(NamedTuple):
    """diag(1, Q)·W times its transpose inverts G + λI, on the space where the answer lies."""

    W: Array
    error: Array  # (1, 1): the relative error of that inverse
    kappa_squared: Array  # (1, 1): its norm, for columns of unit norm
    direct: bool  # whether W comes straight from Cholesky's factor of G + λI
    Q: Array | None = None  # None for the identity
    shrink: Array | None = None  # (r, k): where the targets' λ differ, a factor for each column of W squared

    @staticmethod
    def of(backend: Backend, factor: Factor, direct: bool) -> "Inverse":
        if direct:
            return Inverse(factor.W, factor.error, factor.loss, True)
        kappa_squared = backend.times(factor.variances, (factor.norms * factor.norms).mT)
        return Inverse(
            factor.W, factor.error + bounds.basis_error(backend, kappa_squared), kappa_squared, False
        )

    def for_each_target(self, backend: Backend, lead: int, damping: Array | None) -> "Inverse":
        """From the inverse for the least of the √λ in `damping`, (1, k), those for all.

        Rotate W so that each column adds s² to the slopes' norm on its own. A further penalty δ then
        shrinks it by 1 / (1 + δ·s²).
        """
        if damping is None or damping.shape[-1] == 1:
            return self
        xp, largest = backend.xp, backend.xp.max(damping, axis=-1, keepdims=True)
        B, relative = self.W[..., lead:, :] * largest, damping / xp.where(largest > 0, largest, 1.0)
        gram = B.mT @ B
        s2, V = backend.decomposed("eigh", xp.where(xp.isfinite(gram), gram, 0.0))
        further = relative * relative - least(backend, relative) ** 2
        size = xp.where(xp.all(xp.isfinite(gram), axis=(-2, -1), keepdims=True), s2[..., None, -1:], math.inf)
        error = self.error + bounds.rounding(backend, backend.wide) * size
        shrink = 1 / (1 + backend.clip(s2[..., None], 0) * further)
        return Inverse(self.W @ V, error, self.kappa_squared, False, self.Q, shrink)


def least(backend: Backend, penalties: Array) -> Array:
    """Among the targets."""
    return penalties if penalties.shape[-1] == 1 else backend.xp.min(penalties, axis=-1, keepdims=True)


class Step(NamedTuple):
    b: Array
    change: Array  # in b
    fall: Array  # ‖W⁻¹·change‖², which is the fall in rss + λ‖b‖²
    rss: Array
    damped: bool


def take_step(
    backend: Backend, frame: Frame, moments: Moments, inverse: Inverse, damping: Array | None
) -> Step:
    start = None if frame.coef is None else backend.widened(frame.coef)
    gradient, W, Q = moments.cross, inverse.W, inverse.Q
    if start is not None and damping is not None:
        gradient = gradient - damping * (damping * start)
    if Q is not None:
        lead = W.shape[-1] - Q.shape[-1]
        gradient = backend.join(gradient[..., :lead, :], Q.mT @ gradient[..., lead:, :], axis=-2)
    whitened = backend.times(W.mT, gradient)
    if inverse.shrink is None:
        change, fall = backend.times(W, whitened), backend.squares(whitened)
    else:
        change = W @ (shrunk := whitened * inverse.shrink)
        shrunk *= whitened
        fall = backend.xp.sum(shrunk, axis=-2, keepdims=True)
    if Q is not None:
        change = backend.join(change[..., :lead, :], Q @ change[..., lead:, :], axis=-2)
    b, rss = change if start is None else start + change, moments.squares - fall
    if damping is not None and start is None:  # less the rise in λ‖b‖²
        rss = rss - backend.squares(damping * b)
    elif damping is not None:
        rss = rss - backend.xp.sum((damping * change) * (damping * (2 * b - change)), axis=-2, keepdims=True)
    return Step(b, change, fall, rss, damping is not None)


def from_guess(source: Source, frame: Frame, moments: Moments, b: Array) -> Frame:
    """The frame for a pass over the residuals of b, with y now about its mean."""
    backend, y_shift = source.backend, frame.y_shift
    if source.lead:
        y_shift = to_mean(backend, y_shift, moments.y_sums, moments.weight)
        b = backend.join(b[..., :1, :] - (backend.widened(y_shift) - frame.y_shift), b[..., 1:, :], axis=-2)
    return frame.replace(y_shift=y_shift, coef=backend.cast(b, frame.dtype))


def on_slopes(source: Source, value: Array, intercept: float = 0.0) -> Array:
    """m rows, with `value`, which has 1 or p, for the slopes."""
    backend, columns = source.backend, value.shape[-1]
    slopes = backend.xp.broadcast_to(backend.widened(value), (*value.shape[:-2], source.p, columns))
    return backend.join(backend.full((source.lead, columns), intercept), slopes, axis=-2)


def conclusion(source: Source, frame: Frame, moments: Moments, step: Step, W: Array | None) -> Solution:
    """The solution after the last step, as if at full rank."""
    backend, xp = source.backend, source.backend.xp
    b, rss, tss = step.b, step.rss, moments.y_squares
    if frame.coef is not None:  # a constant target has no slopes, whatever the guess
        b, rss = (xp.where(tss == 0, 0.0, a) for a in (b, rss))
    if frame.coef is not None or frame.dtype != source.dtype:  # then an exact fit may pass with less
        rss = backend.clip(rss, 0.0)
    if source.lead:
        sums, weight = moments.y_sums, moments.weight
        if not source.weighs:  # then the weight is positive, and floats can divide by it
            tss, sums, weight = backend.light(tss, sums, weight)
        tss = tss - sums * (sums / weight)
    if source.weighs and not backend.evidently(has_rows := moments.nobs > 0):
        b, rss = xp.where(has_rows, b, math.nan), xp.where(has_rows, rss, math.nan)
    rank = backend.constant((1, 1), source.p, backend.integer)
    estimable = backend.constant((source.p, 1), True, xp.bool)
    sizes = moments.weight, moments.nobs, moments.log_weight
    return Solution(b, frame.x_shift, frame.y_shift, rss, 1.0 - rss / tss, *sizes, rank, estimable, W)
