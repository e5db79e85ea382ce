"""The whole plan. Every member takes the front path, and only those that it fails escalate."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from anyols import _tuning
from anyols._backend import Array
from anyols._data.pieces import at_places, in_pieces
from anyols._data.records import each, filled, joined, with_batch
from anyols._data.source import Source
from anyols._data.sparse import Sparse, is_iterative
from anyols._solve import bounds
from anyols._solve.cholesky import Factored, factor_pass
from anyols._solve.front import front
from anyols._solve.iterative import iterated
from anyols._solve.pilot import plan
from anyols._solve.refine import refined
from anyols._solve.ridge import ridge_front
from anyols._solve.solution import Solution, with_targets
from anyols._solve.step import least
from anyols._solve.wide import wide_front


def solve(source: Source, ridge: Array | None = None, tangent: bool = False, defer: bool = False) -> Solution:
    """Fit every member and target. `ridge` is None, (..., 1, 1) or (..., 1, k). Raises BadValues for those.

    Where values cannot be read there is only the front path, and `failed` marks the rest. With `defer`,
    a ridge fit may leave its rank `undecided`.
    """
    if ridge is None and not source.sparse:
        return _solved(source, None, tangent, False)
    if source.sparse and source.n and 0 not in source.batch:
        return _one_by_one(source, ridge, tangent)
    return _by_penalty(source, ridge, tangent, defer)


def _one_by_one(source: Source, ridge: Array | None, tangent: bool) -> Solution:
    """Members that share a sparse X take turns, since its products know no batch."""
    backend, batch = source.backend, source.batch
    if not batch:
        if is_iterative(source):
            return iterated(Sparse(source), ridge)
        return _by_penalty(Sparse(source) if source.n >= source.m else source, ridge, tangent, False)

    def of_member(i: int) -> Solution:
        def cut(a: Array) -> Array:
            return a[i % a.shape[0], ...]

        found = _one_by_one(source.members(batch[1:], cut), each(cut, ridge), tangent)
        return with_batch(backend, found, (1, *batch[1:]))

    return joined(backend, [of_member(i) for i in range(batch[0])], [1] * batch[0], 0)


def _by_penalty(source: Source, ridge: Array | None, tangent: bool, defer: bool) -> Solution:
    if ridge is None or ridge.shape[-1] == 1:
        return _solved(source, ridge, tangent, defer)
    # One factor serves the targets whose penalties are within a range. Mostly that is all of them.
    backend, xp, found = source.backend, source.backend.xp, None
    waiting = xp.ones_like(ridge, dtype=xp.bool)
    while found is None or backend.any(waiting):
        lightest = least(backend, xp.where(waiting, ridge, xp.max(ridge)))
        now = waiting & (ridge <= bounds.penalty_range(backend) * lightest)
        part = _solved(source, xp.where(now, ridge, lightest), tangent, defer)
        found, waiting = part if found is None else with_targets(backend, found, now, part), waiting & ~now
    return found


def _solved(source: Source, ridge: Array | None, tangent: bool, defer: bool) -> Solution:
    if source.n == 0:
        source = source.with_one_idle_row()
    if source.sparse and source.n >= source.m:  # its columns are mostly dependent, and its passes cheap
        return refined(source, ridge, tangent)
    if not has_front(source, ridge):
        return in_pieces(partial(refined, tangent=tangent), source, ridge)
    found = in_pieces(partial(_attempt, source, tangent, defer), source, ridge)
    if found.failed is None:
        return found
    return _escalated(found, partial(refined, tangent=tangent), source, ridge)


def has_front(source: Source, ridge: Array | None) -> bool:
    """Counts can leave degrees of freedom, and inference then needs the W that the wide front never forms."""
    return source.n >= source.m or not (source.n == source.lead or (source.repeats and ridge is None))


def _attempt(whole: Source, tangent: bool, defer: bool, source: Source, ridge: Array | None) -> Solution:
    """The front path, on a piece of the `whole`."""
    backend = source.backend
    if source.n < source.m:
        dtype = backend.product_type(source.dtype, source.n**2 * (source.m + source.k))
        found = wide_front(source, ridge, tangent, dtype)
        in_float64 = partial(wide_front, tangent=tangent, dtype=backend.wide)
        return found if dtype == backend.wide else _escalated(found, in_float64, source, ridge)

    frame, basis, twice = plan(source)
    defer = defer and source.dtype != backend.wide and source.m >= _tuning.RANK_LATER
    # On a CPU, float64 products of so few rows cost less than a second factor.
    if (
        defer
        and ridge is not None
        and (frame.dtype == backend.wide or (source.n < 16 * source.m and not backend.waits))
    ):
        return ridge_front(source, ridge, frame, tangent)
    first = factor_pass(source, frame, basis)
    found = front(first, ridge, tangent, twice)
    if defer and ridge is not None:
        return _escalated(found, partial(ridge_front, tangent=tangent), source, ridge, frame)
    if found.failed is None or (backend.waits and source is not whole):
        return found

    def from_first_pass(members: Source, ridge: Array | None, *rest: Any) -> Solution:
        return refined(members, ridge, tangent, Factored(members, *rest))

    # Many go on from here, while in the cache. A few would cost each piece more than they cost together.
    few = 0 if source is whole else _tuning.FEW_FAILED
    return _escalated(found, from_first_pass, source, ridge, *first[1:], leave=few)


def _escalated(
    found: Solution, task: Callable[..., Solution], source: Source, *given: Any, leave: float = 0
) -> Solution:
    """Solve the failed members again by `task(source, *given)`, unless they are at most the share `leave`."""
    if found.failed is None or not source.backend.readable:
        return found
    backend, xp, members = source.backend, source.backend.xp, math.prod(source.batch)
    if members == 1:
        return in_pieces(task, source, *given) if backend.any(found.failed) else found.replace(failed=None)
    failed = xp.broadcast_to(xp.any(found.failed, axis=(-2, -1)), source.batch)
    count = int(xp.sum(backend.cast(failed, backend.integer)))
    if count <= leave * members:
        return found if count else found.replace(failed=None)
    if count == members:
        return in_pieces(task, source, *given)
    again = at_places(task, source, xp.nonzero(failed), *given)
    return filled(backend, found.replace(failed=None), failed, again)
