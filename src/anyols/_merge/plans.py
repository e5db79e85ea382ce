"""Two ways to divide windows into cells, whose windows share a core of rows and differ only at the sides.

`Strides` is for windows of one length. `Cells` is for any others, and for weights that decay.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from anyols import _tuning
from anyols._backend import NUMPY, Array, Backend, Native
from anyols._data.gather import at_positions, gathered
from anyols._data.moments import Moments
from anyols._data.source import Dense
from anyols._merge.ranges import aged, faded
from anyols._merge.steady import Decay


class Windows(NamedTuple):
    """Window i has the rows from starts[i] to i. All this is on the host."""

    starts: Native  # (n,), never falling
    wanted: Native  # (n,): whether each gets a fit
    length: int | None = None  # if all that are wanted have one, or else start at row 0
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


class Strides:
    """A window is a suffix of the s rows before the core, the core, and a prefix of the s rows after it."""

    def __init__(self, n: int, window: int, m: int) -> None:
        longest = 16 * max(_tuning.STRIDE_RUNS, m // 8 + 1)  # sums over many more rows would lose digits
        half = min(max(1, (window - 1) // 2), longest)
        self.n, self.window, self.run = n, window, min(half, 16)  # a stride is summed in runs of so many rows
        self.size = half - half % self.run
        self.count = -(-n // self.size)
        self.leaf = longest if window > _tuning.LONG_WINDOW * longest + 2 else n + 1

    def sides(self, source: Dense, cells: slice) -> Sides:
        backend, xp, window, size, run = source.backend, source.backend.xp, self.window, self.size, self.run
        firsts: Native = NUMPY.arange(cells.start, cells.stop) * size
        steps = xp.reshape(backend.arange(size), (-1, run))
        # For each run of windows: their first rows, then their last rows.
        offsets = xp.reshape(xp.concat([steps + (1 - window), steps], axis=-1), (-1,))
        reach = cells.start * size - window + 1, cells.stop * size - 1
        rows = at_positions(source, backend.arange(cells.start, cells.stop)[:, None] * size + offsets, reach)
        halves, between, within = _summing(backend, size, run)

        def summed(values: Array, shared: Array) -> Array:
            runs = xp.reshape(values, (math.prod(values.shape) // (2 * run), 2 * run))
            totals = xp.reshape(runs @ halves, (*values.shape[:-1], 2 * size // run))
            carried = totals @ between + xp.moveaxis(shared, -1, 0)[..., None]
            # A run's first last row is in all of its windows, so it brings the rest along.
            runs = backend.assign(runs, (..., run), runs[..., run] + xp.reshape(carried, runs.shape[:1]))
            return xp.moveaxis(xp.reshape(runs @ within, (*values.shape[:-1], size)), 0, -1)

        core = NUMPY.xp.minimum(NUMPY.clip(firsts + (size + 1 - window), 0), firsts), firsts
        return Sides(
            NUMPY.clip(firsts[:, None] + NUMPY.arange(size), high=self.n - 1), core, rows, summed, size + 1
        )


class Cells:
    """Within a cell, the windows' starts and ends together move on by fewer than `size` rows."""

    def __init__(self, windows: Windows, m: int) -> None:
        xp, self.windows, n = NUMPY.xp, windows, len(windows.starts)
        typical = int(xp.median(windows.lengths[windows.wanted]))
        self.size = max(4, min(typical, _tuning.CELL_ROWS))
        self.leaf = (
            max(_tuning.CELL_ROWS // 2, 4 * m)
            if typical > _tuning.CELL_ROWS * _tuning.LONG_WINDOW
            else 4 * max(typical, m, 4)
        )
        diagonal = (NUMPY.arange(n) + windows.starts) // self.size
        changes = NUMPY.assign(xp.diff(diagonal, prepend=-1) != 0, list(windows.breaks), True)
        self.bounds: Native = xp.append(xp.flatnonzero(changes), n)
        self.count = self.bounds.shape[0] - 1

    def sides(self, source: Dense, cells: slice) -> Sides:
        backend, xp, (starts, _, _, decay, _) = source.backend, source.backend.xp, self.windows
        first, last = self.bounds[cells, None], self.bounds[cells.start + 1 : cells.stop + 1, None] - 1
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
        if decay is None:
            return sides
        # All weights are as of the cell's first window, until the sums are made.
        names = ["gram", "cross", "squares", "y_sums", "y_squares", "weight"]
        return sides._replace(
            rows=faded(rows, decay.halvings(positions, first)),
            finished=lambda sums: aged(backend, sums, decay.halvings(first, ends), names),
        )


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
