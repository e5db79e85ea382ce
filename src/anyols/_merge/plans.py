"""Two ways to divide windows into cells, whose windows share a core of rows and differ only at the sides.

`Strides` is for windows of one length. `Cells` is for any others.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from anyols import _tuning
from anyols._backend import NUMPY, Array, Backend, Native
from anyols._data.gather import gathered
from anyols._data.moments import Moments
from anyols._data.source import Dense
from anyols._merge.ranges import aged, faded
from anyols._merge.steady import Decay
from anyols._solve import bounds


class Windows(NamedTuple):
    """Window i has the rows from starts[i] to i. All this is on the host."""

    starts: Native  # (n,), never falling
    wanted: Native  # (n,): whether each gets a fit
    length: int | None = None  # if all that are wanted have one, or else start with their group
    decay: Decay | None = None
    breaks: Native = ()  # the first rows of groups

    @property
    def lengths(self) -> Native:
        return NUMPY.arange(1, len(self.starts) + 1) - self.starts


class Sides(NamedTuple):
    """For some cells, along a last batch axis."""

    ends: Native  # (cells, s): each window's last row
    core: tuple[Native, Native]  # where it starts and stops
    rows: Dense
    # The windows' sums (..., cells, s, c), from the rows' (c, ..., rows), which are spent, and the core's.
    summed: Callable[[Array, Array], Array]
    each: int | None  # how many of the rows a window has, if that is the same for all
    finished: Callable[[Moments], Moments] = lambda sums: sums
    places: Native = None  # of the real windows among `ends`, if not the first ones

    def decayed(self, decay: Decay | None, positions: Native, then: Native) -> Sides:
        """All weights are as of the core's last row, `then`, until the sums are made."""
        if decay is None:
            return self
        names = ["gram", "cross", "squares", "y_sums", "y_squares", "weight"]
        return self._replace(
            rows=faded(self.rows, decay.halvings(positions, then)),
            finished=lambda sums: aged(self.rows.backend, sums, decay.halvings(then, self.ends), names),
        )


def plan_for(windows: Windows, m: int) -> Strides | Cells:
    if windows.length is None:
        return Cells(windows, m)
    plan, decay = Strides(windows, windows.length, m), windows.decay
    if (
        decay
        and decay.halvings(NUMPY.xp.maximum(plan.firsts - 1, plan.floors), plan.lasts).max() > bounds.CELL_AGE
    ):
        return Cells(windows, m)
    return plan


class Strides:
    """A window is a suffix of the s rows before the core, the core, and a prefix of the s rows after it."""

    def __init__(self, windows: Windows, window: int, m: int) -> None:
        xp, n, self.window, self.decay = NUMPY.xp, len(windows.starts), window, windows.decay
        longest = 16 * max(_tuning.STRIDE_RUNS, m // 8 + 1)  # sums over many more rows would lose digits
        half = min(max(1, (window - 1) // 2), longest)
        # If the windows that a group's start cuts short are wanted, each group begins a stride of its own.
        is_cut = len(windows.breaks) and (windows.lengths[windows.wanted] < window).any()
        edges: Native = xp.unique(xp.append(windows.breaks if is_cut else 0, n))
        if is_cut:
            half = min(half, max(4, int(xp.median(xp.diff(edges))) // 4))
        if self.decay:
            step = float(xp.median(self.decay.halvings(slice(-1), slice(1, None)))) if n > 1 else 0.0
            half = max(1, int(min(half, bounds.CELL_AGE / max(step, 1e-9) - 1)))
        self.run = min(half, 16)  # a stride is summed in runs of so many rows
        self.size = half - half % self.run
        counts = -(-(edges[1:] - edges[:-1]) // self.size)
        self.count, self.floors = int(counts.sum()), edges[:-1].repeat(counts)
        self.firsts = (
            self.floors + (NUMPY.arange(self.count) - (counts.cumsum() - counts).repeat(counts)) * self.size
        )
        self.lasts: Native = xp.append(self.firsts[1:], n) - 1
        self.leaf = self.size if window > _tuning.LONG_WINDOW * longest + 2 else n + 1
        self.leaf, self.is_cut = max(self.leaf, 2 * m + 2), is_cut

    def sides(self, source: Dense, cells: slice) -> Sides:
        backend, xp, window, size, run = source.backend, source.backend.xp, self.window, self.size, self.run
        first, last, floor = (a[cells, None] for a in (self.firsts, self.lasts, self.floors))
        steps: Native = NUMPY.arange(size)
        # For each run of windows: their first rows, then their last rows.
        offsets = NUMPY.xp.concat([steps.reshape(-1, run) + (1 - window), steps.reshape(-1, run)], axis=-1)
        wanted = first + NUMPY.xp.reshape(offsets, (-1,))
        positions, inside = NUMPY.xp.minimum(NUMPY.xp.maximum(wanted, floor), last), wanted >= floor
        rows = gathered(
            source, backend.from_host(positions), None if inside.all() else backend.from_host(inside)
        )
        halves, between, within = _summing(backend, size, run)

        def summed(values: Array, shared: Array) -> Array:
            runs = xp.reshape(values, (math.prod(values.shape) // (2 * run), 2 * run))
            totals = xp.reshape(runs @ halves, (*values.shape[:-1], 2 * size // run))
            carried = totals @ between + xp.moveaxis(shared, -1, 0)[..., None]
            # A run's first last row is in all of its windows, so it brings the rest along.
            runs = backend.assign(runs, (..., run), runs[..., run] + xp.reshape(carried, runs.shape[:1]))
            return xp.moveaxis(xp.reshape(runs @ within, (*values.shape[:-1], size)), 0, -1)

        start: Native = NUMPY.xp.minimum(NUMPY.xp.maximum(first + (size + 1 - window), floor), first)
        ends = NUMPY.xp.minimum(first + steps, last)
        places = NUMPY.xp.flatnonzero(first + steps <= last) if self.is_cut else None
        sides = Sides(ends, (start[:, 0], first[:, 0]), rows, summed, size + 1, places=places)
        return sides.decayed(self.decay, positions, NUMPY.xp.maximum(first - 1, floor))


class Cells:
    """Within a cell, the windows' starts and ends together move on by fewer than `size` rows."""

    def __init__(self, windows: Windows, m: int) -> None:
        xp, self.windows, n = NUMPY.xp, windows, len(windows.starts)
        typical = int(xp.median(windows.lengths[windows.wanted]))
        self.size = max(4, min(typical // 2, _tuning.CELL_ROWS))
        self.leaf = (
            max(_tuning.CELL_ROWS // 2, 4 * m)
            if typical > _tuning.CELL_ROWS * _tuning.LONG_WINDOW
            else 4 * max(typical, m, 4)
        )
        diagonal = (NUMPY.arange(n) + windows.starts) // self.size
        if windows.decay:
            diagonal = diagonal + xp.cumsum(
                xp.diff(windows.decay.halvings(0, slice(None)) // bounds.CELL_AGE, prepend=0) != 0
            )
        changes = NUMPY.assign(xp.diff(diagonal, prepend=-1) != 0, list(windows.breaks), True)
        self.edges: Native = xp.append(xp.flatnonzero(changes), n)
        self.count = self.edges.shape[0] - 1

    def sides(self, source: Dense, cells: slice) -> Sides:
        backend, xp, (starts, _, _, decay, _) = source.backend, source.backend.xp, self.windows
        first, last = self.edges[cells, None], self.edges[cells.start + 1 : cells.stop + 1, None] - 1
        steps = NUMPY.arange(int((last - first).max()) + 1)
        ends: Native = NUMPY.xp.minimum(first + steps, last)
        core = NUMPY.xp.minimum(starts[last], first + 1)  # it stops after `first`, and may be empty
        before = core - starts[first]
        slots = NUMPY.arange(max(1, int((before + last - first).max())))
        positions = NUMPY.xp.minimum(
            slots + NUMPY.xp.where(slots < before, starts[first], first + 1 - before), last
        )
        rows = gathered(source, backend.from_host(positions), None)
        low, high, slot = (
            NUMPY.cast(a, "int16")
            for a in (starts[ends] - starts[first], before + ends - first, slots[:, None])
        )
        band = backend.widened(backend.from_host((slot >= low[:, None, :]) & (slot < high[:, None, :])))

        def summed(values: Array, shared: Array) -> Array:
            sums = backend.moved(xp.moveaxis(values, 0, -2) @ band, -2, 0)
            sums += xp.moveaxis(shared, -1, 0)[..., None]
            return xp.moveaxis(sums, 0, -1)

        places = NUMPY.xp.flatnonzero(steps <= last - first)
        sides = Sides(ends, (core[:, 0], first[:, 0] + 1), rows, summed, None, places=places)
        return sides.decayed(decay, positions, first)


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
