"""The moments of moving windows. Nothing is subtracted, so a row that has left leaves no trace.

The windows that end in one stride of s rows share a core. Each is a suffix of the s rows before the core,
the core, and a prefix of the s rows after it. The core gives them all their shift and, if they need it, their
basis and their first guess. In a long window, most of the core is one digest of whole strides: the middle.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from anyols import _tuning
from anyols._backend import Array, Backend
from anyols._data.block import Frame
from anyols._data.gather import at_positions
from anyols._data.moments import Moments
from anyols._data.records import each
from anyols._data.source import Dense
from anyols._merge.constants import set_aside
from anyols._merge.digest import Digest, condensed, copied, shrunk, stacked
from anyols._solve import bounds
from anyols._solve.cholesky import Factor, Factored, cholesky


class Plan(NamedTuple):
    window: int
    stride: int
    run: int  # a stride is summed in runs of this many rows
    skipped: int  # the rows in the middle

    @staticmethod
    def of(window: int, m: int) -> Plan:
        longest = 16 * max(_tuning.STRIDE_RUNS, m // 8 + 1)  # sums over many more rows would lose digits
        if window > _tuning.LONG_WINDOW * longest + 2:
            return Plan(window, longest, 16, (window - longest - 2) // longest * longest)
        half = max(1, (window - 1) // 2)
        run = min(half, 16)
        return Plan(window, half - half % run, run, 0)


def middles(source: Dense, plan: Plan) -> Digest:
    """For each stride, along a last batch axis, the digest of the `skipped` rows before it."""
    backend, xp, stride = source.backend, source.backend.xp, plan.stride
    count = -(-source.n // stride)

    def in_strides(a: Array) -> Array:
        return xp.reshape(a[..., : (count - 1) * stride, :], (*a.shape[:-2], count - 1, stride, a.shape[-1]))

    strides = source.members((*source.batch, count - 1), in_strides)
    batch, places = (*source.batch, count), backend.arange(count)

    def earlier(digest: Digest, by: int) -> Digest:
        present, index = (places >= by)[:, None, None], backend.clip(places - by, 0)
        moved = digest.map(lambda a: xp.take(a, index, axis=a.ndim - 3))
        sizes = {name: getattr(moved, name) for name in ("weights", "nobs", "log_weight")}
        return moved.replace(**{name: xp.where(present, a, xp.zeros_like(a)) for name, a in sizes.items()})

    def merged(first: Digest, second: Digest) -> Digest:
        return shrunk(backend, source.lead, stacked(backend, batch, [first, second]))

    # Double the length, and add a stride where the binary digits say so.
    one = total = earlier(stacked(backend, strides.batch, [condensed(strides)]), 1)
    length = 1
    for digit in bin(plan.skipped // stride)[3:]:
        total, length = merged(total, earlier(total, length)), 2 * length
        if digit == "1":
            total, length = merged(one, earlier(total, 1)), length + 1
    return total


def factor_windows(
    source: Dense, plan: Plan, strides: slice, middle: Digest | None, constant: Array | None
) -> Factored:
    """For the windows that end in some strides, as a batch (..., strides, s), less any `constant` columns."""
    backend, xp, (window, stride, run, skipped) = source.backend, source.backend.xp, plan
    starts = backend.arange(strides.start, strides.stop)[:, None] * stride
    reach = strides.start * stride - window + 1, strides.stop * stride - 1
    steps = xp.reshape(backend.arange(stride), (-1, run))

    near = at_positions(source, starts + backend.arange(stride + 1 - window, -skipped), reach)
    core = stacked(backend, near.batch, [copied(near.block()), *([middle] if middle else [])])
    guess, sums, basis = _measure_core(source, core, None if constant is None else xp.any(constant, axis=-3))
    # For each run of windows: their first rows, then their last rows.
    ends = xp.reshape(xp.concat([steps + (1 - window), steps], axis=-1), (-1,))
    frame = Frame(core.x_shift, core.y_shift, backend.wide, guess)
    moments = _add_sides(at_positions(source, starts + ends, reach), frame, sums, basis, run)
    moments = moments if constant is None else set_aside(backend, moments, constant)

    frame, basis = each(lambda a: a[..., None, :, :], (frame, basis))
    return Factored(
        source, frame, moments, cholesky(backend, moments.gram, backend.wide, basis, window), basis
    )


def _measure_core(
    source: Dense, core: Digest, constant: Array | None
) -> tuple[Array | None, Moments, Factor | None]:
    """The cores' moments. If many would lose digits, they come with a guess and in a basis."""
    backend, xp, own = source.backend, source.backend.xp, core.source(source.backend, source.lead)
    frame = Frame(xp.zeros_like(core.x_shift), xp.zeros_like(core.y_shift), backend.wide)
    sums, basis = own.moments(frame, gram=True), None
    varying = sums if constant is None else set_aside(backend, sums, constant)
    factor = cholesky(backend, backend.as_stack(varying.gram), backend.wide, None, own.n)
    rotated = backend.times(factor.W.mT, varying.cross)
    usable = (factor.error < 0.1) & (core.nobs >= 2 * source.m)
    easy = bounds.first_step_suffices(
        source, 4 * factor.error, sums.squares, 4 * (sums.squares - backend.squares(rotated))
    )
    if float(xp.mean(backend.widened(xp.any(usable & ~easy, axis=-1)))) >= 0.1:
        R, W = (xp.where(usable, a, backend.eye(source.m)) for a in (factor.R, factor.W))
        basis, frame.coef = Factor(R, W), xp.where(usable, backend.times(W, rotated), 0.0)
        sums = own.moments(frame, gram=True, basis=W)
    return frame.coef, sums.replace(nobs=core.nobs, log_weight=core.log_weight), basis


def _add_sides(sides: Dense, frame: Frame, core: Moments, basis: Factor | None, run: int) -> Moments:
    """Each window's moments. Here the columns come first, so that the rows are the inner loop."""
    backend, xp, m, k, block = sides.backend, sides.backend.xp, sides.m, sides.k, sides.block()
    panel = block.panel(frame, sqrt_w := block.sqrt_w())
    halves, between, within = _summing(backend, sides.n // 2, run)

    def columns(a: Array) -> Array:
        return backend.moved(xp.broadcast_to(a, (*sides.batch, *a.shape[-2:])), -1, 0)

    def windowed(values: Array, shared: Array) -> Array:
        """The windows' sums (..., s, c), from the rows' (c, ..., 2s), which are spent, and the core's."""
        runs = xp.reshape(values, (math.prod(values.shape) // (2 * run), 2 * run))
        totals = xp.reshape(runs @ halves, (*values.shape[:-1], sides.n // run))
        carried = totals @ between + xp.moveaxis(shared, -1, 0)[..., None]
        # A run's first last row is in all of its windows, so it brings the rest along.
        runs = backend.assign(runs, (..., run), runs[..., run] + xp.reshape(carried, runs.shape[:1]))
        return xp.moveaxis(xp.reshape(runs @ within, (*values.shape[:-1], sides.n // 2)), 0, -1)

    def as_row(values: Array, shared: Array) -> Array:
        return windowed(values, shared[..., 0, :])[..., None, :]

    A, y, sums = columns(design := panel.design()), columns(panel.y), Moments()
    Z = A if basis is None else columns(design @ basis.W)
    sums.gram = _symmetric(
        backend, [windowed(Z[i : i + 1, ...] * Z[i:, ...], core.gram[..., i, i:]) for i in range(m)]
    )
    if frame.coef is not None:
        sums.y_squares = as_row(y * y, core.y_squares)
        sums.y_sums = as_row(A[:1, ...] * y, core.y_sums) if sides.lead else sums.y_squares[..., :0, :]
        panel.subtract(frame.coef)
        y = columns(panel.y)
    pairs = xp.reshape(A[:, None, ...] * y[None, ...], (m * k, *A.shape[1:]))
    cross = windowed(pairs, xp.reshape(core.cross, (*core.cross.shape[:-2], m * k)))
    sums.cross, sums.squares = xp.reshape(cross, (*cross.shape[:-1], m, k)), as_row(y * y, core.squares)
    if frame.coef is None:
        sums.y_sums, sums.y_squares = sums.cross[..., : sides.lead, :], sums.squares

    if block.used is None or sqrt_w is None:
        sums.weight, sums.nobs = ((a + (sides.n // 2 + 1))[..., None, :, :] for a in (core.weight, core.nobs))
        return sums
    sums.weight = as_row(columns(sqrt_w) ** 2, core.weight)
    counted = as_row(columns(backend.widened(block.used)), xp.zeros_like(core.weight))
    sums.nobs = backend.cast(counted, backend.integer) + core.nobs[..., None, :, :]
    if block.weights is not None and block.weights.dtype != xp.bool and core.log_weight is not None:
        logs = xp.log(xp.where(block.used, backend.widened(block.weights), 1.0))
        sums.log_weight = as_row(columns(logs), core.log_weight)
    return sums


def _summing(backend: Backend, stride: int, run: int) -> list[Array]:
    """Matrices of zeros and ones, since a product is several times as fast as a cumulative sum.

    They give the totals of a run's first and last rows, what the other runs add to it, and its windows' sums.
    """
    xp = backend.xp
    place, total = (backend.arange(2 * count)[:, None] for count in (run, stride // run))
    window, own = (backend.arange(count) for count in (run, stride // run))
    halves = (place < run) == (backend.arange(2) == 0)
    between = xp.where(total % 2 == 0, total // 2 > own, total // 2 < own)
    within = (place >= window) & (place <= window + run)
    return [backend.widened(a) for a in (halves, between, within)]


def _symmetric(backend: Backend, upper: Sequence[Array]) -> Array:
    """Matrices from the rows of their upper triangles, still with the batch as the inner loop."""
    xp, m = backend.xp, len(upper)
    entries = [upper[min(i, j)][..., abs(i - j)] for i in range(m) for j in range(m)]
    stack = xp.moveaxis(xp.stack(entries), 0, -1)
    return xp.reshape(stack, (*stack.shape[:-1], m, m))
