"""A fit for each window: by the front path from its moments, and from its rows where that fails."""

from __future__ import annotations

import math
from collections.abc import Sequence

from anyols._backend import Array, Backend
from anyols._data.partition import divide, run, tiles
from anyols._data.records import joined, picked, with_batch
from anyols._data.source import Dense
from anyols._merge.constants import constant_columns, of_lower_rank
from anyols._merge.digest import Digest, copied, solve_digest, stacked
from anyols._merge.windows import Plan, factor_windows, middles
from anyols._solve.front import front
from anyols._solve.solution import Solution


def solve_rolling(source: Dense, ridge: Array | None, window: int, first: int, min_rows: int) -> Solution:
    """The windows are a last batch axis. Those that end before row `first` or have too few rows are blank.

    The values must be valid. `ridge` has the windows' axis.
    """
    backend, xp = source.backend, source.backend.xp
    if source.drop:
        source = source.masked(source.block().used).replace(drop=False)
    source = source.replace(origin=source.storage()._replace(verbatim=False))  # windows are sums of sums
    plan, wanted = Plan.of(max(1, min(window, source.n)), source.m), _wanted(source, window, first, min_rows)
    results, left = _Results(source), wanted
    if math.prod(wanted.shape) and not backend.evidently(~wanted):
        middle = middles(source, plan) if plan.skipped else None
        if plan.window > max(5, source.m + 1) and source.m:
            _from_moments(source, ridge, plan, middle, results)
            failed = results.arrays.pop("failed", None)
            left = wanted & False if failed is None else wanted & xp.any(failed, axis=(-2, -1))
        if backend.any(left):
            results.write(backend.as_index(left), _from_rows(source, ridge, plan, middle, xp.nonzero(left)))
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


def _wanted(source: Dense, window: int, first: int, min_rows: int) -> Array:
    backend, xp = source.backend, source.backend.xp
    ends, window = backend.arange(1, source.n + 1), min(window, source.n)
    if (used := source.block().used) is None:
        enough = (ends >= min_rows) & (window >= min_rows)
    else:
        before = backend.running_sum(backend.cast(used, backend.integer))[..., 0]
        enough = before[..., 1:] - xp.take(before, backend.clip(ends - window, 0), axis=-1) >= min_rows
    return xp.broadcast_to(enough & (ends > first), (*source.batch, source.n))


def _from_moments(
    source: Dense, ridge: Array | None, plan: Plan, middle: Digest | None, results: _Results
) -> None:
    backend, xp, n, stride = source.backend, source.backend.xp, source.n, plan.stride
    # A piece is some strides of some members: as many strides as fit, and then as many members.
    lengths, entries = [-(-n // stride), *source.batch[::-1]], stride * (source.m + 2) * (source.m + source.k)
    pieces, workers = tiles(backend, lengths, entries)
    constants = constant_columns(source, plan.window)

    def solve_piece(piece: Sequence[slice]) -> None:
        strides, members = piece[0], piece[:0:-1]

        def cut(a: Array) -> Array:
            return a[
                (
                    *(
                        span if size > 1 else slice(None)
                        for span, size in zip(members, a.shape, strict=False)
                    ),
                    ...,
                )
            ]

        batch, count = tuple(span.stop - span.start for span in members), strides.stop - strides.start
        between = middle and middle.map(lambda a: cut(a)[..., strides, :, :])
        start, stop = strides.start * stride, min(strides.stop * stride, n)
        penalty = None if ridge is None else _by_stride(backend, cut(ridge), start, count, stride)
        constant = None
        if constants is not None and backend.any(cut(constants)[..., start:stop, :]):
            constant = _by_stride(backend, cut(constants)[..., None, :], start, count, stride)
        factored = factor_windows(source.members(batch, cut), plan, strides, between, constant)
        found = front(factored, penalty)
        if constant is not None:
            values = _by_stride(backend, cut(source.X)[..., None, :], start, count, stride)
            found = of_lower_rank(factored, found, constant, values)
            found.span = found.span if ridge is None else None

        def by_window(a: Array) -> Array:
            a = xp.broadcast_to(a, (*batch, count, stride, *a.shape[-2:]))
            return xp.reshape(a, (*batch, count * stride, *a.shape[-2:]))[..., : stop - start, :, :]

        results.write((*members, slice(start, stop), ...), found.map(by_window))

    backend.map(solve_piece, pieces, workers)


def _by_stride(backend: Backend, a: Array, start: int, count: int, stride: int) -> Array:
    """From (..., windows, 1, c) to (..., count, stride, 1, c)."""
    xp, length = backend.xp, a.shape[-3]
    if length == 1:
        return a[..., None, :, :]
    index = backend.clip(backend.arange(start, start + count * stride), high=length - 1)
    taken = backend.take_rows(a[..., 0, :], index)
    return backend.as_stack(xp.reshape(taken, (*a.shape[:-3], count, stride, 1, a.shape[-1])))


def _from_rows(
    source: Dense, ridge: Array | None, plan: Plan, middle: Digest | None, places: Sequence[Array]
) -> Solution:
    """The windows at some indices, along one batch axis."""
    backend, xp, (window, stride, _, skipped) = source.backend, source.backend.xp, plan
    length = max(window - skipped, source.m)  # never wide, so that all W are alike

    def solve_piece(span: slice) -> Solution:
        *members, ends = (index[span] for index in places)
        batch, back = ends.shape, backend.arange(length)
        positions = ends[:, None] - back
        positions = xp.where(back > ends[:, None] % stride, positions - skipped, positions)
        inside = (positions >= 0) & (back < window - skipped)
        index = [*(member[:, None] for member in members), backend.clip(positions, 0)]

        def pick(a: Array) -> Array:
            chosen = picked(backend, a, index)
            return xp.broadcast_to(chosen, (chosen.shape[0], length, a.shape[-1]))

        rows = source.members(batch, pick)
        parts = [copied((rows if backend.evidently(inside) else rows.masked(inside[..., None])).block())]
        parts += [picked(backend, middle, [*members, ends // stride])] if middle else []
        penalty = picked(backend, ridge, [*members, ends])
        found = solve_digest(backend, source.lead, stacked(backend, batch, parts), penalty, source.storage())
        return with_batch(backend, found, batch)

    pieces = divide(backend, places[0].shape[0], length * (source.m + source.k) + 4 * source.m**2, cost=16)
    return joined(backend, run(backend, pieces, solve_piece), pieces.sizes, 0)
