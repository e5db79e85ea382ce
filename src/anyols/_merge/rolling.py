"""A fit for each window: by the front path from its moments, and from its rows where that fails."""

from __future__ import annotations

import math
from collections.abc import Sequence

from anyols import _tuning
from anyols._backend import Array, Backend
from anyols._data.gather import gather
from anyols._data.partition import divide, run, tiles
from anyols._data.records import each, joined, picked, with_batch
from anyols._data.source import Dense
from anyols._merge.constants import constant_columns, of_lower_rank
from anyols._merge.digest import solve_digest
from anyols._merge.plans import Cells, Strides, Windows, plan_for
from anyols._merge.ranges import Ranges
from anyols._merge.windows import factor_windows
from anyols._solve.front import front
from anyols._solve.solution import Solution


def solve_rolling(source: Dense, ridge: Array | None, windows: Windows, min_rows: int) -> Solution:
    """The windows are a last batch axis. Those that are not wanted or have too few rows are blank.

    The values must be valid. `ridge` has the windows' axis.
    """
    backend, xp = source.backend, source.backend.xp
    source = source.with_gaps_masked().replace(origin=source.storage()._replace(verbatim=False))
    results, wanted = _Results(source), _wanted(source, windows, min_rows)
    if math.prod(wanted.shape) and not backend.evidently(~wanted):
        longest, left = windows.length or int(windows.lengths.max()), wanted
        plan = plan_for(windows, source.m)
        ranges = Ranges(source, plan.leaf, longest, windows.decay)
        if longest > max(5, source.m + 1) and source.m:
            _from_moments(ranges, ridge, windows, plan, results)
            failed = results.arrays.pop("failed", None)
            left = wanted & False if failed is None else wanted & xp.any(failed, axis=(-2, -1))
        if backend.any(left):
            results.write(backend.as_index(left), _from_rows(ranges, ridge, windows, xp.nonzero(left)))
    return results.blanked(backend.as_index(~wanted))


class _Results:
    """A Solution for all the windows, filled in place. In memory the windows are the inner loop."""

    def __init__(self, source: Dense) -> None:
        self.backend, self.batch = source.backend, (*source.batch, source.n)
        self.sizes = {1: 1, "m": source.m, "p": source.p, "k": source.k, "r": source.m, "1+r": source.m + 1}
        self.fields = Solution.fields()
        self.arrays: dict[str, Array] = {}
        for name in ("coef", "x_shift", "y_shift", "rss", "r2", "weight", "nobs", "rank", "estimable", "W"):
            self.require(name)

    def require(self, name: str) -> None:
        if name not in self.arrays:
            backend, field = self.backend, self.fields[name]
            dtype = {"integer": backend.integer, "bool": backend.xp.bool}.get(field.kind, backend.wide)
            shape = (self.sizes[field.rows], self.sizes[field.columns], *self.batch)
            zeros = backend.xp.zeros(shape, dtype=dtype, device=backend.device)
            self.arrays.setdefault(name, backend.xp.moveaxis(zeros, (0, 1), (-2, -1)))

    def write(self, place: object, found: Solution) -> None:
        for name, values in found.arrays().items():
            self.require(name)
            self.arrays[name] = self.backend.assign(self.arrays[name], place, values)

    def blanked(self, unwanted: object) -> Solution:
        backend, fields = self.backend, self.fields
        return Solution.of(
            {name: backend.assign(a, unwanted, fields[name].blank) for name, a in self.arrays.items()}
        )


def _wanted(source: Dense, windows: Windows, min_rows: int) -> Array:
    backend, xp = source.backend, source.backend.xp
    if (used := source.block().used) is None:
        return xp.broadcast_to(
            backend.from_host(windows.wanted & (windows.lengths >= min_rows)), (*source.batch, source.n)
        )
    before = backend.running_sum(backend.cast(used, backend.integer))[..., 0]
    enough = before[..., 1:] - xp.take(before, backend.from_host(windows.starts), axis=-1) >= min_rows
    return xp.broadcast_to(enough & backend.from_host(windows.wanted), (*source.batch, source.n))


def _from_moments(
    ranges: Ranges, ridge: Array | None, windows: Windows, plan: Strides | Cells, results: _Results
) -> None:
    source, backend, xp = ranges.source, ranges.source.backend, ranges.source.backend.xp
    # A piece is some cells of some members: as many cells as fit, and then as many members.
    entries = plan.size * (source.m + 2) * (source.m + source.k)
    pieces, workers = tiles(backend, [plan.count, *source.batch[::-1]], entries)
    constants = constant_columns(source, backend.from_host(windows.starts))

    def solve_piece(piece: Sequence[slice]) -> None:
        members = piece[:0:-1]
        batch = tuple(span.stop - span.start for span in members)

        def cut(a: Array) -> Array:
            spans = (span if size > 1 else slice(None) for span, size in zip(members, a.shape, strict=False))
            return a[(*spans, ...)]

        def by_cell(a: Array) -> Array:
            """From (..., windows, c) to (..., cells, s, 1, c)."""
            if a.shape[-2] == 1:
                return cut(a)[..., None, None, :]
            return backend.as_stack(gather(backend, cut(a), backend.from_host(sides.ends))[..., None, :])

        def by_window(a: Array) -> Array:
            a = xp.broadcast_to(a, (*batch, *sides.ends.shape, *a.shape[-2:]))
            a = xp.reshape(a, (*batch, sides.ends.size, *a.shape[-2:]))
            return a[..., : stop - start, :, :] if places is None else in_order(backend, a, places, -3)

        sides = plan.sides(own := source.members(batch, cut), piece[0])
        start, stop = int(sides.ends[0, 0]), int(sides.ends[-1, -1]) + 1
        core = ranges.digest(lambda a, index: gather(backend, cut(a), index), sides.rows.batch, *sides.core)
        constant = None
        if constants is not None and backend.any(cut(constants)[..., start:stop, :]):
            constant = by_cell(constants)
        factored = factor_windows(own, core, sides, constant)
        found = front(factored, None if ridge is None else by_cell(ridge[..., 0, :]))
        if constant is not None:
            found = of_lower_rank(factored, found, constant, by_cell(source.X))
            found.span = found.span if ridge is None else None
        places = each(backend.from_host, sides.places)
        results.write((*members, slice(start, stop), ...), found.map(by_window))

    backend.map(solve_piece, pieces, workers)


def in_order(backend: Backend, a: Array, index: Array, axis: int) -> Array:
    """Some of the windows along an axis. In memory they are the inner loop."""
    xp, last = backend.xp, range(axis + 1, 0)
    taken = xp.take(xp.moveaxis(a, tuple(last), tuple(range(len(last)))), index, axis=a.ndim - 1)
    return xp.moveaxis(taken, tuple(range(len(last))), tuple(last))


def _from_rows(ranges: Ranges, ridge: Array | None, windows: Windows, places: Sequence[Array]) -> Solution:
    """The windows at some indices, along one batch axis."""
    source, backend = ranges.source, ranges.source.backend
    lasts = backend.to_host(places[-1])
    starts, stops = windows.starts[lasts], lasts + 1
    length = int((stops - starts).max())
    leaf, every_row = 4 * source.m + 4, source.n * math.prod(source.batch)
    if min(length // 2, ranges.leaf) > 2 * leaf and length * len(lasts) > _tuning.MANY_FAILED * every_row:
        ranges = Ranges(source, leaf, length, windows.decay)

    def solve_piece(span: slice) -> Solution:
        *members, ends = (index[span] for index in places)

        def take(a: Array, index: Array) -> Array:
            return picked(backend, a, [*(member[:, None] for member in members), index])

        # Never wide, so that all W are alike.
        digest = ranges.digest(take, ends.shape, starts[span], stops[span], max(1, source.m))
        found = solve_digest(
            backend, source.lead, digest, picked(backend, ridge, [*members, ends]), source.storage()
        )
        return with_batch(backend, found, ends.shape)

    rows = min(length, 2 * ranges.leaf) + 2 * len(ranges.counts) * (source.m + 1)
    pieces = divide(backend, len(lasts), rows * (source.m + source.k) + 4 * source.m**2, cost=16)
    return joined(backend, run(backend, pieces, solve_piece), pieces.sizes, 0)
