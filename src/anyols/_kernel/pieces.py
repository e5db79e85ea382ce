"""Solve batches and many targets a piece at a time, so that the work stays in the cache."""

import math

from anyols._backend import Array
from anyols._kernel.dual import solve_dual
from anyols._kernel.rows import SMALL, Rows
from anyols._kernel.solve import solve

_PER_TARGET = 4  # how many of Solution's fields have a column for each target


def solve_in_pieces(rows: Rows, ridge: Array | None, tracked: bool) -> list[Array]:
    """The same as `solve`."""
    backend, members, k = rows.backend, math.prod(rows.batch), rows.y.shape[-1]
    n, m = rows.n, rows.m
    entries = members * max(n * (m + k), 6 * min(n, m) ** 2)  # a member's factors take room too
    if entries <= SMALL:
        return _solve(rows, ridge, tracked)
    single = n < m and rows.dtype == backend.single  # small tall members are worked in float64
    block, workers = backend.schedule(entries, 4 if single else 8, 1)
    block = min(block, 2**20 if single else 2**19) if workers > 1 else block
    if members > 1 and entries > 1.5 * block:
        axis = next(axis for axis, length in enumerate(rows.batch) if length > 1)
        length, count = rows.batch[axis], max(2, workers * max(1, entries // (block * workers)))
        step = -(-length // count)
    elif k > 2 * (step := max(4 * m, block // min(max(n, 1), 512))):
        axis, length = -1, k  # with this many targets, factoring X again for each piece costs little
    else:
        with backend.reserve(rows.plan()[1]):
            return _solve(rows, ridge, tracked)

    def solve_piece(start: int) -> list[Array]:
        span = slice(start, min(start + step, length))
        if axis == -1:
            return solve_in_pieces(rows._replace(y=rows.y[..., span]), ridge, tracked)
        X, y, weights, counts, piece_ridge = (
            a if a is None or a.shape[axis] == 1 else a[(*[slice(None)] * axis, span, ...)]
            for a in (rows.X, rows.y, rows.weights, rows.counts, ridge)
        )
        batch = (*rows.batch[:axis], span.stop - start, *rows.batch[axis + 1 :])
        piece = solve_in_pieces(
            rows._replace(batch=batch, X=X, y=y, weights=weights, counts=counts), piece_ridge, tracked
        )
        return [backend.xp.broadcast_to(a, (*batch, *a.shape[-2:])) for a in piece]

    # Large pieces take turns, and share their rows among the threads instead.
    starts = range(0, length, step)
    workers = 1 if entries > 16 * block * len(starts) else min(workers, len(starts))
    pieces = backend.map(solve_piece, starts, workers)
    fields = list(zip(*pieces, strict=True))[: _PER_TARGET if axis == -1 else None]
    joined = backend.map(lambda field: backend.concat(field, axis), fields, workers)
    return joined + pieces[0][len(joined) :]


def _solve(rows: Rows, ridge: Array | None, tracked: bool) -> list[Array]:
    return (rows.lead < rows.n < rows.m and solve_dual(rows, ridge, tracked)) or solve(rows, ridge, tracked)
