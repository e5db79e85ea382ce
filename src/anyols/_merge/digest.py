"""A few weighted rows that stand in for many: they have the same mean and cross products.

QR of the many gives a factor R, the rotated targets and the misfit. A reflection spreads those evenly about
the mean, as m + 1 ordinary rows of equal weight. Merging is stacking, and the one solve fits a stack.

Here it must be Householder's QR. Cholesky's errors grow with the κ of a part, which may be far above that of
the whole.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

from anyols._backend import Array, Backend, Shape
from anyols._data.block import Block, Frame
from anyols._data.moments import mean_frame, to_mean
from anyols._data.pieces import in_pieces
from anyols._data.records import Record, axes, with_batch
from anyols._data.source import Dense, Source, Storage
from anyols._errors import BadValues
from anyols._solve import bounds
from anyols._solve.centring import Centring
from anyols._solve.solution import Solution, reshifted
from anyols._solve.solve import solve


class Digest(Record):
    """The rows are about the shifts, which are near the means."""

    y: Array = axes("q", "k")
    y_shift: Array = axes(1, "k")
    X: Array = axes("q", "p")
    x_shift: Array = axes(1, "p")
    weights: Array = axes("q", 1)
    nobs: Array = axes(1, 1, "integer")
    log_weight: Array = axes(1, 1)

    def source(self, backend: Backend, lead: int, origin: Storage | None = None) -> Dense:
        return Dense(
            backend, self.X.shape[:-2], lead, backend.wide, self.X, self.y, self.weights, origin=origin
        )


class Triangle(NamedTuple):
    """What QR leaves of some rows."""

    R: Array
    rotated: Array  # R·b
    misfit: Array  # √rss
    weight: Array
    nobs: Array
    log_weight: Array


def copied(block: Block) -> Digest:
    """Rows that are too few to shrink."""
    backend, xp, wide, used = block.backend, block.backend.xp, block.backend.wide, block.used
    frame, sqrt_w, mask = (
        mean_frame(block, wide),
        block.sqrt_w(),
        None if used is None else backend.widened(used),
    )
    X, y = (
        backend.copy(backend.shifted(a, shift, wide, mask, used), wide)
        for a, shift in ((block.X, frame.x_shift), (block.y, frame.y_shift))
    )
    weights = backend.full((block.n, 1), 1.0) if sqrt_w is None else sqrt_w * sqrt_w
    if not all(backend.alls([xp.isfinite(a) for a in (X, y, weights)])):
        raise BadValues
    _, nobs, log_weight = _totals(block, sqrt_w)
    return Digest(
        y, backend.widened(frame.y_shift), X, backend.widened(frame.x_shift), weights, nobs, log_weight
    )


def condensed(source: Source) -> Digest:
    """The digest of at least as many rows as columns."""
    return in_pieces(_condensed, source)


def in_tiers(source: Source) -> Digest:
    """The same with heavy and light rows apart, so that the rank can still be judged by equal weights."""
    backend, xp = source.backend, source.backend.xp

    def extremes(block: Block) -> list[list[Array]]:
        w = block.w()
        return [
            [xp.min(xp.where(w > 0, w, math.inf), axis=-2, keepdims=True), xp.max(w, axis=-2, keepdims=True)]
        ]

    least, most = (
        backend.concat(a, axis=-2) for a in zip(*source.fold(extremes, operator.iadd), strict=True)
    )
    middle = xp.sqrt(xp.min(least, axis=-2, keepdims=True)) * xp.sqrt(xp.max(most, axis=-2, keepdims=True))

    def tier(heavy: bool, dense: Dense) -> Dense:
        edge = middle if dense.backend is backend else dense.backend.adopt(backend.to_host(middle), "weights")
        return dense.masked((dense.block().w() > edge) == heavy)

    return stacked(backend, source.batch, [condensed(source.edited(partial(tier, a))) for a in (True, False)])


def is_uneven(backend: Backend, digest: Digest) -> bool:
    weight = backend.xp.sum(digest.weights, axis=-2, keepdims=True)
    return backend.any(bounds.weights_are_uneven(backend, weight, digest.nobs, digest.log_weight))


def _condensed(source: Source) -> Digest:
    backend, xp, frame = source.backend, source.backend.xp, source.frame(source.backend.wide)

    def of_block(block: Block) -> Triangle:
        panel = block.panel(frame, sqrt_w := block.sqrt_w())
        return Triangle(*backend.triangulate(panel.design(), panel.y), *_totals(block, sqrt_w))

    def merge(first: Triangle, second: Triangle) -> Triangle:
        R, rotated, misfit = (backend.join(a, b, axis=-2) for a, b in zip(first[:3], second[:3], strict=True))
        R, rotated, more = backend.triangulate(R, rotated)
        sums = (a + b for a, b in zip(first[3:], second[3:], strict=True))
        return Triangle(R, rotated, backend.norms(backend.join(misfit, more, axis=-2)), *sums)

    def shift_for(shift: Array, columns: Array) -> tuple[Array, Array]:
        """A better one, and whether this one will do. The first row of `columns` holds their sums."""
        better, norms = to_mean(backend, shift, columns[..., :1, :], xp.abs(pivot)), backend.norms(columns)
        return better, bounds.shift_is_near(columns[..., :1, :] / norms, 1.0, 1.0) | (better == shift)

    for remaining in (2, 1, 0):
        found = source.fold(of_block, merge, 64)
        if not all(backend.alls([xp.isfinite(a) for a in found[:4]])):
            raise BadValues
        if not source.lead:
            break
        pivot = found.R[..., :1, :1]
        sign = 1 - 2 * backend.widened(pivot < 0)
        found = found._replace(R=found.R * sign, rotated=found.rotated * sign)
        x_shift, x_near = shift_for(frame.x_shift, found.R[..., 1:])
        y_shift, y_near = shift_for(frame.y_shift, backend.join(found.rotated, found.misfit, axis=-2))
        if not remaining or all(backend.alls([x_near, y_near])):
            break
        frame = Frame(x_shift, y_shift, backend.wide)
    return from_triangle(backend, frame, found)


def from_triangle(backend: Backend, frame: Frame, found: Triangle) -> Digest:
    xp, m, p = backend.xp, found.R.shape[-1], frame.x_shift.shape[-1]
    lead, scale = m - p, math.sqrt(m + 1) / xp.sqrt(xp.where(found.weight > 0, found.weight, 1.0))
    centre = Centring(backend, backend.full((m + 1, lead), 1 / math.sqrt(m + 1)))

    def spread(body: Array, last: Array) -> Array:
        rows = centre.up(backend.join(body[..., lead:, :], last, axis=-2))
        return (rows + body[..., :1, :] / math.sqrt(m + 1) if lead else rows) * scale

    X, y = spread(found.R[..., lead:], backend.full((1, p), 0.0)), spread(found.rotated, found.misfit)
    x_shift, y_shift = backend.widened(frame.x_shift), backend.widened(frame.y_shift)
    weights = found.weight * backend.full((m + 1, 1), 1 / (m + 1))
    return Digest(y, y_shift, X, x_shift, weights, found.nobs, found.log_weight)


def from_solution(backend: Backend, found: Solution, W: Array, R: Array, ridge: Array) -> Digest:
    """G·b + λ·slopes = Aᵀy, and what the ridge left out of y is in rss."""
    left_out = ridge * (W[..., found.lead :, :].mT @ found.coef[..., found.lead :, :])
    misfit = backend.xp.sqrt(backend.clip(found.rss - backend.squares(left_out), 0))
    sizes = found.weight, found.nobs, or_zero(backend, found.log_weight)
    triangle = Triangle(R, R @ found.coef + left_out, misfit, *sizes)
    return from_triangle(backend, Frame(found.x_shift, found.y_shift), triangle)


def stacked(backend: Backend, batch: Shape, digests: Sequence[Digest]) -> Digest:
    """One digest with the rows of several, about their common mean. Its arrays have the whole batch."""
    xp, parts = backend.xp, with_batch(backend, list(digests), batch)
    if len(parts) == 1:
        return parts[0]
    sizes = backend.concat([xp.sum(part.weights, axis=-2, keepdims=True) for part in parts], axis=-1)
    total = backend.row_sums(sizes)
    shares = sizes / xp.where(total > 0, total, 1.0)

    def about_mean(pairs: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
        shifts = backend.concat([shift for _, shift in pairs], axis=-2)
        mean = shares @ shifts
        mean = mean + shares @ (shifts - mean)  # so corrected, that of a constant is exact
        return backend.concat([a + (shift - mean) for a, shift in pairs], axis=-2), mean

    return Digest(
        *about_mean([(part.y, part.y_shift) for part in parts]),
        *about_mean([(part.X, part.x_shift) for part in parts]),
        backend.concat([part.weights for part in parts], axis=-2),
        reduce(xp.add, (part.nobs for part in parts)),
        reduce(xp.add, (part.log_weight for part in parts)),
    )


def shrunk(backend: Backend, lead: int, digest: Digest, tiers: bool = False) -> Digest:
    """The same data in at most m + 1 rows, or twice as many in `tiers`."""
    source = digest.source(backend, lead)
    if source.n <= (source.m + 1) * (1 + tiers):
        return digest
    small = in_tiers(source) if tiers else condensed(source)
    return digest.replace(X=small.X + small.x_shift, y=small.y + small.y_shift, weights=small.weights)


def solve_digest(
    backend: Backend, lead: int, digest: Digest, ridge: Array | None, storage: Storage
) -> Solution:
    """`storage` is that of the data behind it."""
    xp = backend.xp
    source = digest.source(backend, lead, storage.about(digest.x_shift)._replace(verbatim=False))
    if ridge is None and source.n < source.m:
        # The solve keeps W only if degrees of freedom are left, so tell it of any repeated rows.
        used = backend.widened(digest.weights > 0)
        if backend.any(xp.sum(used, axis=-2, keepdims=True) < backend.widened(digest.nobs)):
            source = source.replace(weights=digest.weights / 2, counts=2 * used)
    found = solve(source, ridge)
    return reshifted(backend, found, -found.x_shift, -found.y_shift).replace(
        x_shift=digest.x_shift,
        y_shift=digest.y_shift,
        rank=xp.minimum(found.rank, backend.clip(digest.nobs - lead, 0)),
        nobs=digest.nobs,
        log_weight=digest.log_weight,
    )


def or_zero(backend: Backend, log_weight: Array | None) -> Array:
    return backend.full((1, 1), 0.0) if log_weight is None else log_weight


def _totals(block: Block, sqrt_w: Array | None) -> tuple[Array, Array, Array]:
    weight, nobs, log_weight = block.totals(sqrt_w)
    return weight, nobs, or_zero(block.backend, log_weight)
