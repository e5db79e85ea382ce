"""The front path for more columns than rows: the normal equations of the n × n side.

Let M be the centred rows, and M·Mᵀ = RᵀR. Then Q = Mᵀ·R⁻¹ is an orthonormal basis of the row space, and
M·Q = Rᵀ. So the slopes are Q·z with (R·Rᵀ + λI)·z = R·y, and Q need never be formed. That is accurate when
the rows are well-conditioned. Anything else, bad values included, is marked as failed,
except on a CPU for rows that are exactly dependent.
"""

import math

from anyols._backend import Array, Backend, DType
from anyols._data.moments import mean_frame
from anyols._data.source import Source
from anyols._solve import bounds
from anyols._solve.centring import Centring
from anyols._solve.cholesky import Factor, cholesky, lifted_cholesky
from anyols._solve.dependent_rows import Spectrum
from anyols._solve.solution import Solution, Tangent, failures
from anyols._solve.tangent import backward_flags


def wide_front(source: Source, ridge: Array | None, tangent: bool, dtype: DType) -> Solution:
    """With the products of X in `dtype`."""
    backend, xp, lead, p = source.backend, source.backend.xp, source.lead, source.p
    block = source.block()
    frame, sqrt_w = mean_frame(block, dtype), block.sqrt_w()
    panel, (weight, nobs, log_weight) = block.panel(frame, sqrt_w), block.totals(sqrt_w)
    X, y, unit_ones = panel.X, backend.widened(panel.y), backend.widened(panel.ones) / xp.sqrt(weight)
    centre = Centring(backend, unit_ones)  # M = centre.down(X)
    kernel, targets = backend.cross(columns := X.mT, columns), centre.down(y)
    gram = centre.down(centre.down(kernel).mT)
    squares, tss, y_squares = backend.diagonal(gram), backend.squares(targets), backend.squares(y)
    factor = (cholesky if block.used is None else lifted_cholesky)(backend, gram, dtype)
    W, norms, spectrum = xp.where(squares > 0, factor.W, 0.0), xp.sqrt(backend.squares(X)), None
    if not (backend.waits or backend.all(factor.error < 0.01)):
        factor = (spectrum := Spectrum.of(backend, gram, dtype)).factor(backend, dtype)
        W = factor.W

    S = S0 = backend.eye(W.shape[-1]) / xp.sqrt(spectrum.mu) if spectrum else W.mT
    z, error = W.mT @ targets, factor.error
    if ridge is not None:
        damped = cholesky(backend, factor.R @ factor.R.mT + ridge * backend.eye(gram.shape[-1]), backend.wide)
        S, error = damped.W, xp.maximum(error, damped.error)
        z = S @ (S.mT @ (factor.R @ targets))
    dual = W @ z  # the slopes are Mᵀ·dual, and the residuals λ·dual
    rss = xp.zeros_like(tss) if ridge is None else backend.squares(ridge * dual)
    if spectrum:
        rss = rss + backend.squares(spectrum.null.mT @ targets)
    by_row = centre.up(dual)
    level = unit_ones.mT @ (y - kernel @ by_row) / xp.sqrt(weight)
    b = backend.join(level, backend.widened(X.mT @ backend.cast(by_row, dtype)), axis=-2)
    rank = xp.sum(backend.cast(backend.squares(W) > 0, backend.integer), axis=-1, keepdims=True)
    estimable = backend.full((p, 1), False, xp.bool)
    found = Solution(
        b, frame.x_shift, frame.y_shift, rss, 1 - rss / tss, weight, nobs, log_weight, rank, estimable
    )

    # Centring must not have cancelled a row or a target down to its rounding errors.
    rows = bounds.in_range(backend, squares, p, dtype) & (4 * squares > backend.diagonal(kernel)[..., lead:])
    if block.used is not None:
        unused = ~block.used[..., lead:, :].mT & (squares == 0)
        rows = (rows | unused) & bounds.in_range(backend, weight, source.n, dtype)
    sound = bounds.in_range(backend, tss, source.n, dtype)
    if lead:
        sound = sound & bounds.shift_is_near(unit_ones.mT @ y, y_squares, 1.0)
    noise = bounds.storage_noise(source, frame.x_shift, weight, norms)
    sufficed = (
        xp.all(rows, axis=-1, keepdims=True)
        & bounds.rows_surely_independent(backend, W, noise)
        & bounds.first_step_suffices(source, error)
    )

    if spectrum:
        aside = xp.sqrt(backend.squares(backend.cast(centre.up(spectrum.null).mT, dtype) @ X))
        least = noise if ridge is None else bounds.arithmetic_noise(source, norms)
        sufficed = sufficed & bounds.rows_are_noise(backend, aside, least, source.n)
        # The null vectors are off by `error`, which rss may not bear.
        sound = sound & (
            (error * error * tss < bounds.tolerances(source).rss ** 2 * rss) | (rank + lead == nobs)
        )
        if ridge is None and backend.any(sufficed):
            norms_of_A = backend.join(xp.sqrt(weight)[..., :lead], norms, axis=-1)
            slack = bounds.uncertainty(source, frame.x_shift, weight, norms_of_A, noise + aside, error)
            found.W, found.span = spectrum.explicit(panel, centre, weight, slack)
            found.escalated = sufficed

    # No slope is estimable if every row of Q is shorter than 1.
    short = _rows_of_Q_are_short(backend, gram, factor, norms)
    if tangent or not short:
        Q = (backend.cast(centre.up(W), dtype).mT @ X).mT
        if not short:
            sufficed = sufficed & xp.all(backend.squares(Q.mT) < 1 - 4 * factor.error, axis=-1, keepdims=True)
    if tangent:
        x_sums = backend.widened(backend.cast(unit_ones.mT, dtype) @ X) if lead else xp.zeros_like(norms)
        flags = backward_flags(backend, frame.x_shift, norms, y_squares, weight)
        found.tangent = Tangent(backend.cast(Q, source.dtype), S, S0, rank, x_sums / xp.sqrt(weight), *flags)
    found.failed = failures(backend, sufficed, sound | xp.all(y == 0, axis=-2, keepdims=True))
    return found


def _rows_of_Q_are_short(backend: Backend, gram: Array, factor: Factor, norms: Array) -> bool:
    """Whether every column's squared norm is evidently under M·Mᵀ's least eigenvalue. That spares Q."""
    xp, squares, size = backend.xp, backend.diagonal(gram), gram.shape[-1]
    largest = xp.max(norms * norms, axis=-1, keepdims=True) / 0.9
    smallest = xp.min(xp.where(squares > 0, squares, math.inf), axis=-1, keepdims=True)
    if backend.evidently(largest * factor.loss < smallest):
        return True
    if size <= 128 or backend.waits:
        return False
    return backend.all(backend.diagonal(backend.cholesky(gram - largest * backend.eye(size))) > 0)
