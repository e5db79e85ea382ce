"""Slopes of at least 0, from a digest: min ‖c − M·b‖² + ‖damping·b‖², in units where M's columns and c are 1.

Well-conditioned members take block principal pivoting (Júdice and Pires, 1994), all targets at once: solve
for the free slopes, then swap every slope that is negative or would like to rise. That mostly ends within a
few rounds. What it leaves goes to Lawson and Hanson's method (1974), which works on M itself and always ends.
"""

from __future__ import annotations

import math

from anyols._backend import Array, Backend
from anyols._data.partition import divide, run
from anyols._data.records import picked, with_batch
from anyols._data.source import Storage
from anyols._merge.digest import Digest, solve_digest
from anyols._solve import bounds
from anyols._solve.cholesky import lifted_cholesky
from anyols._solve.solution import Solution
from anyols._solve.step import least

ROUNDS = 20  # pivoting that has not ended by then is cycling


def solve_nonnegative(
    backend: Backend, lead: int, digest: Digest, ridge: Array | None, storage: Storage
) -> Solution:
    """The rank and W describe the data, as without the constraint."""
    xp, bare = backend.xp, digest.replace(y=digest.y[..., :0], y_shift=digest.y_shift[..., :0])
    found = solve_digest(backend, lead, bare, None, storage)
    shares = digest.weights.mT / xp.where(found.weight > 0, found.weight, 1.0)
    x_mean, y_mean, sqrt_w = lead * shares @ digest.X, lead * shares @ digest.y, xp.sqrt(digest.weights)
    M, c = sqrt_w * (digest.X - x_mean), sqrt_w * (digest.y - y_mean)

    rows = bare.source(backend, lead, storage.about(digest.x_shift))
    noise = bounds.storage_noise(rows, x_mean, found.weight, backend.norms(sqrt_w * digest.X))
    root, norms, y_norms = (
        backend.full((1, 1), 0.0) if ridge is None else ridge**0.5,
        backend.norms(M),
        backend.norms(c),
    )
    x_unit = xp.where(
        (norms > noise) | ((norms > 0) & (least(backend, root) > 0)),
        xp.hypot(norms, least(backend, root)),
        math.inf,
    )
    y_unit = xp.where(y_norms > 0, y_norms, 1.0)
    M, c, damping = with_batch(backend, (M / x_unit, c / y_unit, root / x_unit.mT), rows.batch)

    b, unsolved = _by_pivoting(backend, M, c, damping)
    if backend.any(unsolved):
        doubt = xp.where((found.rank < rows.p) & (root == 0), noise.mT / x_unit.mT, 0.0)
        b = _by_lawson_hanson(backend, M, c, damping, doubt, b, unsolved)
    rest, slopes = backend.squares(c - M @ b), b * y_unit / x_unit.mT
    coef = backend.join((y_mean - x_mean @ slopes)[..., :lead, :], slopes, axis=-2)
    coef, rss = (xp.where(found.nobs > 0, a, math.nan) for a in (coef, rest * y_norms * y_norms))
    r2 = xp.where(y_norms > 0, 1 - rest, math.nan)
    return found.replace(
        coef=coef, y_shift=digest.y_shift, rss=rss, r2=r2, misfit=None, failed=None, span=None
    )


def _by_pivoting(backend: Backend, M: Array, c: Array, damping: Array) -> tuple[Array, Array]:
    """b, and the targets for which that is not yet the answer, (..., 1, k)."""
    xp, p, shape = backend.xp, M.shape[-1], (*c.shape[:-2], 1, c.shape[-1])
    if p == 0 or (p > M.shape[-2] and not backend.all(damping > 0)):
        return backend.full((*shape[:-2], p, shape[-1]), 0.0), backend.full(shape, p > 0, xp.bool)
    penalty, wide = damping * damping, p > M.shape[-2]
    if wide:  # then G + λI would be larger than M. Its condition number is under 1 + Σ 1/λ
        matrix, b = M, M.mT @ c
        error = bounds.rounding(backend, backend.wide) * (
            1 + backend.squares(M) @ (1 / least(backend, penalty))
        )
    else:
        matrix = backend.cross(M, M)
        factor = lifted_cholesky(backend, matrix + backend.eye(p) * least(backend, penalty), backend.wide)
        b, error = factor.W @ (factor.W.mT @ (M.mT @ c)), factor.error
    # No part of G is worse conditioned than the whole. Each round on the same free slopes is one more step.
    easy, needed = bounds.steps_converge(error), 1 + backend.widened(~(error < bounds.DOUBLE.coef))
    b = xp.where(easy, b, 0.0)
    free, calm = b > 0, backend.full(shape, 0.0)
    b = 0 * b if wide else b
    for _ in range(ROUNDS * (1 + 4 * wide)):
        pending = (easy & (calm < needed))[..., 0, :]
        places = xp.nonzero(pending)
        if places[0].shape[0] <= math.prod(shape) // 256:  # the other method is then sooner done
            break
        b = xp.where(free, b, 0.0)
        step = _on_free_slopes(backend, matrix, penalty, free, M.mT @ (c - M @ b) - penalty * b, places)
        b = b + backend.assign(xp.zeros_like(b.mT), backend.as_index(pending), step).mT
        level = bounds.rounding(backend, backend.wide) * xp.sqrt(1 + backend.squares(b))
        swap = xp.where(free, b < 0, M.mT @ (c - M @ b) > level) & pending[..., None, :]
        free, calm = free != swap, xp.where(xp.any(swap, axis=-2, keepdims=True), 0.0, calm + 1)
    return b, ~easy | (calm < needed)


def _on_free_slopes(
    backend: Backend, matrix: Array, penalty: Array, free: Array, gradient: Array, places: tuple[Array, ...]
) -> Array:
    """For the targets at some places, (count, p): the step in their free slopes, from G or a wide M."""
    xp, (q, p) = backend.xp, matrix.shape[-2:]

    def solved(square: Array, diagonal: Array | float, g: Array) -> Array:
        W = backend.invert_upper(backend.cholesky(backend.add_diagonal(square, diagonal)))
        return backend.times(W, backend.times(W.mT, g))

    def of_span(span: slice) -> Array:
        own = [index[span] for index in places]
        mask, g, extra = (picked(backend, a.mT[..., None], own) for a in (free, gradient, penalty))
        mask, part = backend.widened(mask), picked(backend, matrix, own[:-1]) if len(own) > 1 else matrix
        if q < p:  # Woodbury's identity
            rows = part * (mask / extra).mT
            step = mask * g / extra - rows.mT @ solved(rows @ part.mT, 1.0, rows @ g)
        else:
            mask = backend.as_stack(mask)
            step = solved(mask * part * mask.mT, (extra + (1 - mask)).mT, mask * g)
        return xp.reshape(step, (-1, p))

    return backend.concat(run(backend, divide(backend, places[0].shape[0], 3 * q * p), of_span), axis=0)


def _by_lawson_hanson(
    backend: Backend, M: Array, c: Array, damping: Array, doubt: Array, b: Array, unsolved: Array
) -> Array:
    """`doubt` is each column's noise, where the columns are dependent."""
    xp, wanted = backend.xp, unsolved[..., 0, :]
    c, damping, doubt = (
        xp.broadcast_to(a, (*b.shape[:-2], a.shape[-2], b.shape[-1])) for a in (c, damping, doubt)
    )
    found = backend.nonnegative(M, c, damping, doubt, wanted)
    return backend.assign(backend.copy(b.mT, b.dtype), backend.as_index(wanted), found).mT
