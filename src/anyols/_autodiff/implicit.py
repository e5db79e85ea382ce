"""Derivatives of a solution. The factors stay constant, so autodiff sees only products.

For centred columns, the solve's step is (G + λI)⁻¹(Xᵀw·r − λb). At the solution it is zero, but with live
data it has derivatives, and as with Newton's method each step makes one more order of them exact.

With dependent columns that inverse acts on the row space alone, which turns as X changes. The answer stays
inside it: b = Xᵀw·ν for some ν. So a second part of the step, outside the old row space, closes the gap
Xᵀw·ν − b. That holds the rank fixed.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from anyols._backend import Array, DType
from anyols._data.source import Dense, Source
from anyols._inference.whitened import basis_of, of_valid_members, polished, products, whitened
from anyols._solve.solution import Solution, Tangent


class Live(NamedTuple):
    """The fields of a Solution that have derivatives."""

    coef: Array
    rss: Array
    r2: Array
    weight: Array


class Point(NamedTuple):
    """The data and the solution, with zeros for unused rows and failed members."""

    X: Array
    y: Array
    w: Array | None  # None for ones
    used: Array | None  # with the finite rows of weight 0, if that weight has a derivative
    total: Array  # Σ w, or 1 for a failed member
    ridge: Array
    b: Array
    by_ridge: Array  # whether ν = r/λ; else ν = X·u, where G·u = b
    by_dual: Array  # whether r = λ·X·u, which is then better than the small difference y − X·b


def follow(source: Dense, ridge: Array | None, found: Solution, tangent: Tangent) -> Live:
    """`found`'s values, with first and second derivatives in `source` and `ridge`."""
    backend, xp, lead, k, zero = source.backend, source.backend.xp, source.lead, source.k, source.backend.zero
    X, y, w, _, _, ridge, b, by_ridge, by_dual = point(
        source, ridge, found, tangent, found.x_shift, backend.wide
    )
    assert w is not None
    Q, total = backend.widened(tangent.Q), xp.where(found.nobs > 0, xp.sum(w, axis=-2, keepdims=True), 1.0)

    def mean(values: Array) -> Array:
        return xp.sum(w * values, axis=-2, keepdims=True) / total

    def centred(values: Array) -> Array:
        return values - mean(values) if lead else values

    def solved(S: Array, vectors: Array) -> Array:
        return Q @ (S @ (S.mT @ (Q.mT @ vectors)))

    slopes = b[..., lead:, :]
    u = solved(tangent.S0, slopes)
    for _ in range(2):
        fitted = X @ backend.join(slopes, u, axis=-1)
        r = centred(y - fitted[..., :k])
        nu = xp.where(by_ridge, r / xp.where(by_ridge, ridge, 1.0), centred(fitted[..., k:]))
        r = xp.where(by_dual, zero(r) + backend.detach(ridge * nu), r)
        sums = X.mT @ (w * backend.join(r, nu, axis=-1))
        gap = sums[..., k:] - slopes
        change = zero(solved(tangent.S, sums[..., :k] - ridge * slopes) + gap - Q @ (Q.mT @ gap))
        slopes, u = slopes + change, u + zero(solved(tangent.S0, change - gap))
    slopes = backend.twice_differentiable(slopes)

    fitted = X @ backend.join(slopes, u, axis=-1)
    errors = y - fitted[..., :k]
    r = centred(xp.where(by_dual, ridge * fitted[..., k:], errors))
    mse, variance = mean(r * r), mean(centred(y) ** 2)
    b = backend.join(mean(errors)[..., :lead, :], slopes, axis=-2)
    live = b, mse * total, 1 - mse / xp.where(xp.isnan(found.r2), 1.0, variance), total
    values = found.coef, found.rss, found.r2, found.weight
    return Live(
        *(a + zero(xp.where(xp.abs(a) < math.inf, b, 0.0)) for a, b in zip(values, live, strict=True))
    )


def follow_inference(source: Source, found: Solution) -> Solution:
    """With the derivatives of W, span and log_weight in `source`."""
    backend, basis, live = source.backend, basis_of(source.backend, found), found.replace()
    if (
        found.log_weight is not None
        and (logs := of_valid_members(source.block(), basis).log_weight()) is not None
    ):
        live.log_weight = found.log_weight + backend.zero(logs)
    if found.W is None:
        return live
    source, basis = source.without_targets(), basis.replace(coef=None, y_shift=basis.y_shift[..., :0])
    exact = polished(backend, basis, products(source, basis))
    live.W = found.W + backend.zero(exact.polished_W)
    if found.span is not None and exact.polish is not None:
        rows = whitened(source.block().with_idle_rows(), basis)
        GW = backend.cross(rows.design, rows.z * (rows.weights * rows.counts)) @ exact.polish
        live.span = backend.join(found.span[..., :1], found.span[..., 1:] + backend.zero(GW), axis=-1)
    return live


def point(
    source: Dense,
    ridge: Array | None,
    found: Solution,
    tangent: Tangent,
    x_shift: Array | None,
    dtype: DType,
    plain: bool = False,
    turns: bool = True,
) -> Point:
    """If `plain`, all members have rows and no row needs zeros. `turns` is whether the row space can."""
    backend, xp, b, total = source.backend, source.backend.xp, found.coef, found.weight
    ridge, weighed, used = xp.zeros_like(total) if ridge is None else ridge, None, None
    if plain:
        w = None if source.weights is None else backend.cast(source.weights, dtype)
    else:
        block, valid = source.block(), found.nobs > 0
        weighed, used = block.used, block.with_idle_rows().used
        if source.weighs or source.n == 0 or not backend.readable:
            used, b = valid if used is None else used & valid, xp.where(valid, b, 0.0)
        w = backend.cast(block._replace(used=used).w(), dtype)
        ridge, total = xp.where(valid, ridge, 0.0), xp.where(valid, total, 1.0)
    X = (
        backend.cast(source.X, dtype)
        if x_shift is None
        else backend.shifted(source.X, x_shift, dtype, None, used)
    )
    y = backend.shifted(source.y, found.y_shift, dtype, None, used)
    if not turns:
        return Point(X, y, w, used, total, ridge, b, ridge > 0, ridge < 0)
    # r/λ is the better ν, unless r is only a small difference: the rows can be fitted exactly, and λ is
    # under G's least eigenvalue.
    large = ridge * xp.sum(tangent.S0**2, axis=(-2, -1), keepdims=True) > 1
    overdetermined = tangent.dimension + source.lead < found.nobs
    by_ridge = large | (overdetermined & (ridge > 0))
    by_dual = ~(by_ridge | overdetermined) & (tangent.dimension < source.p) & (found.nobs > 0)
    if weighed is not None and source.weights is not None and backend.has_derivatives(source.weights):
        by_ridge, by_dual = by_ridge | (~weighed & (ridge > 0)), by_dual & weighed  # idle rows are not fitted
    return Point(X, y, w, used, total, ridge, b, by_ridge, by_dual)
