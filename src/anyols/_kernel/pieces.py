"""Solve batches and many targets a piece at a time, so that the work stays in the cache."""

import math

from anyols._backend import Array, Backend
from anyols._kernel.rows import Rows
from anyols._kernel.solve import Solution, solve

_PER_TARGET = 4  # how many of Solution's fields have a column for each target


def solve_in_pieces(rows: Rows, ridge: Array | None) -> Solution:
    backend, members, k = rows.backend, math.prod(rows.batch), rows.y.shape[-1]
    member_size = max(rows.n, min(rows.m, 64)) * rows.width
    block_size = backend.block_size(members * member_size)
    if members > 1 and members * member_size > 2 * block_size:
        axis = next(axis for axis, length in enumerate(rows.batch) if length > 1)
        length = rows.batch[axis]
        step = max(1, 2 * block_size // (members // length * member_size))
    elif k > 2 * (step := max(4 * rows.m, block_size // min(max(rows.n, 1), 256))):
        axis, length = -1, k  # with this many targets, factoring X again for each piece costs little
    else:
        return solve(rows, ridge)

    def solve_piece(start: int) -> Solution:
        span = slice(start, min(start + step, length))
        if axis == -1:
            return solve_in_pieces(rows._replace(y=rows.y[..., span]), ridge)
        X, y, weights, counts, piece_ridge = (
            a if a is None or a.shape[axis] == 1 else a[(*[slice(None)] * axis, span, ...)]
            for a in (rows.X, rows.y, rows.weights, rows.counts, ridge)
        )
        batch = (*rows.batch[:axis], span.stop - start, *rows.batch[axis + 1 :])
        piece = solve_in_pieces(
            rows._replace(batch=batch, X=X, y=y, weights=weights, counts=counts), piece_ridge
        )
        return Solution(*(backend.xp.broadcast_to(a, (*batch, *a.shape[-2:])) for a in piece))

    # Large pieces take turns, and share their rows among the threads instead.
    starts = range(0, length, step)
    large = members * member_size > 32 * block_size * len(starts)
    pieces = list(map(solve_piece, starts)) if large else backend.map(solve_piece, starts)
    return _join(backend, pieces, axis)


def _join(backend: Backend, pieces: list[Solution], axis: int) -> Solution:
    joined = _PER_TARGET if axis == -1 else len(Solution._fields)
    fields = list(zip(*pieces, strict=True))[:joined]
    return Solution(*(backend.xp.concat(field, axis=axis) for field in fields), *pieces[0][joined:])
