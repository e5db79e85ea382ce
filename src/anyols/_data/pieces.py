"""Work on batches and many targets a piece at a time, so that the work stays in the cache."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from anyols import _tuning
from anyols._backend import Array
from anyols._data.partition import Partition, divide, run
from anyols._data.records import Record, Some, each, joined, of_targets, picked, with_batch
from anyols._data.source import Source


def in_pieces(task: Callable[..., Some], source: Source, *given: Any, depth: int = 1) -> Some:
    """The same as `task(source, *given)`, for trees of arrays that share the source's batch axes.

    `depth` is the number of working entries for each entry of y.
    """
    backend = source.backend
    if backend.traced or backend.tracked or (entries := _entries(source, depth)) <= _tuning.SMALL:
        return task(source, *given)
    axis = next((axis for axis, length in enumerate(source.batch) if length > 1), -1)
    pieces = None if axis == -1 else _of_members(source, source.batch[axis], entries // source.batch[axis])
    if pieces is None or len(pieces.spans) == 1:
        axis, pieces = -1, _of_targets(source, depth)
    if len(pieces.spans) == 1:
        # BLAS shares a large n × n product well.
        workers = 1 if _tuning.WIDE_ROW < source.n < source.m else source.workers
        return backend.reserved(workers, lambda: task(source, *given))

    def of_members(span: slice) -> Some:
        def cut(a: Array) -> Array:
            return a if a.shape[axis] == 1 else a[(*[slice(None)] * axis, span, ...)]

        batch = (*source.batch[:axis], span.stop - span.start, *source.batch[axis + 1 :])
        found = in_pieces(
            task, source.members(batch, cut), *each(cut, _with_all_axes(source, given)), depth=depth
        )
        return with_batch(backend, found, batch)

    def of_some_targets(span: slice) -> Some:
        def cut(tree: Any) -> Any:
            if isinstance(tree, Record):
                return of_targets(tree, span)
            return each(lambda a: a if a.shape[-1] == 1 else a[..., span], tree)

        return task(source.targets(span), *map(cut, given))

    return joined(
        backend, run(backend, pieces, of_some_targets if axis == -1 else of_members), pieces.sizes, axis
    )


def at_places(task: Callable[..., Some], source: Source, places: Sequence[Array], *given: Any) -> Some:
    """The same for the members at some places, along one batch axis. Only a piece at a time is copied."""
    backend, count = source.backend, places[0].shape[0]

    def of_members(span: slice) -> Some:
        own, batch = [index[span] for index in places], (span.stop - span.start,)
        members = source.members(batch, lambda a: picked(backend, a, own))
        found = in_pieces(task, members, *picked(backend, _with_all_axes(source, given), own))
        return found if len(pieces.spans) == 1 else with_batch(backend, found, batch)

    pieces = _of_members(source, count, _entries(source, 1) // math.prod(source.batch))
    return joined(backend, run(backend, pieces, of_members), pieces.sizes, 0)


def _with_all_axes(source: Source, given: Any) -> Any:
    return each(lambda a: a[(*[None] * (len(source.batch) + 2 - a.ndim), ...)], given)


def _entries(source: Source, depth: int) -> int:
    n, m = source.n, source.m
    return math.prod(source.batch) * max(n * (m + source.k * depth), 6 * min(n, m) ** 2)  # factors count too


def _of_members(source: Source, length: int, entries: int) -> Partition:
    single = source.n < source.m and source.dtype == source.backend.single  # small tall ones are widened
    pieces = divide(source.backend, length, entries, 4 if single else 8)
    # Large members take turns, and share their rows among the threads instead.
    return pieces._replace(workers=1) if 8 * entries > 16 * _tuning.MOST_PIECE else pieces


def _of_targets(source: Source, depth: int) -> Partition:
    """With many targets, the work on X costs little to repeat for each piece."""
    least, entries = max(1, 4 * source.m // depth), depth * min(max(source.n, 1), 512)
    pieces = divide(source.backend, source.k, entries, least=least)
    if len(pieces.spans) <= 2:
        return Partition([slice(0, source.k)])
    return pieces._replace(workers=1) if source.n > 16 * 512 else pieces
