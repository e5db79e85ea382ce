"""Derivatives of a solution. The factors stay constant, so autodiff sees only products.

For centred columns, the solve's step is (G + λI)⁻¹(Xᵀw·r − λb). At the solution it is zero, but with live
data it has derivatives, and as with Newton's method each step makes one more order of them exact.

With dependent columns that inverse acts on the row space alone, which turns as X changes. The answer stays
inside it: b = Xᵀw·ν for some ν. So a second part of the step, outside the old row space, closes the gap
Xᵀw·ν − b. That holds the rank fixed.

`follow` takes two such steps, for any mode of autodiff. `pull_back` is the transpose of one step, worked
out so that an ordinary backward pass reads X once and writes its gradient once.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from anyols._backend import Array, DType
from anyols._kernel.inverse import Tangent
from anyols._kernel.rows import Rows
from anyols._kernel.solve import Solution


class Live(NamedTuple):
    """The fields of a Solution that have derivatives."""

    coef: Array
    rss: Array
    r2: Array
    weight: Array


class _Point(NamedTuple):
    """The data and the solution, with zeros for unused rows and failed members."""

    X: Array
    y: Array
    w: Array
    used: Array
    penalty: Array
    coef: Array
    by_ridge: Array  # whether ν = r/λ; else ν = X·u, where G·u = b


def follow(rows: Rows, ridge: Array | None, found: Solution, tangent: Tangent) -> Live:
    """`found`'s values, with first and second derivatives in `rows` and `ridge`."""
    backend, xp, lead = rows.backend, rows.backend.xp, rows.lead
    X, y, w, _, penalty, coef, by_ridge = _point(rows, ridge, found, tangent, found.x_shift, backend.wide)
    basis, k = backend.cast(tangent.basis, backend.wide), y.shape[-1]
    total = xp.where(found.nobs > 0, xp.sum(w, axis=-2, keepdims=True), 1.0)

    def mean(values: Array) -> Array:
        return xp.sum(w * values, axis=-2, keepdims=True) / total

    def centred(values: Array) -> Array:
        return values - mean(values) if lead else values

    def solved(root: Array, vectors: Array) -> Array:
        return basis @ (root @ (root.mT @ (basis.mT @ vectors)))

    slopes, zero = coef[..., lead:, :], backend.zero
    u = solved(tangent.plain_root, slopes)
    for _ in range(2):
        fitted = X @ backend.join(slopes, u, axis=-1)
        residuals = centred(y - fitted[..., :k])
        dual = xp.where(by_ridge, residuals / xp.where(by_ridge, penalty, 1.0), centred(fitted[..., k:]))
        sums = X.mT @ (w * backend.join(residuals, dual, axis=-1))
        gap = sums[..., k:] - slopes
        change = zero(solved(tangent.root, sums[..., :k] - penalty * slopes) + gap - basis @ (basis.mT @ gap))
        slopes, u = slopes + change, u + zero(solved(tangent.plain_root, change - gap))

    errors = y - X @ slopes
    mse, variance = (mean(a * a) for a in (centred(errors), centred(y)))
    coef = backend.join(mean(errors)[..., :lead, :], slopes, axis=-2)
    live = coef, mse * total, 1 - mse / xp.where(xp.isnan(found.r2), 1.0, variance), total
    values = found.coef, found.rss, found.r2, found.weight
    return Live(
        *(a + zero(xp.where(xp.abs(a) < math.inf, b, 0.0)) for a, b in zip(values, live, strict=True))
    )


def pull_back(
    rows: Rows, ridge: Array | None, found: Solution, tangent: Tangent, grads: Live, wanted: Sequence[bool]
) -> list[Array]:
    """The `wanted` gradients of X, y, weights, counts and ridge, for every member. `grads` may hold None."""
    backend, xp, lead, wide = rows.backend, rows.backend.xp, rows.lead, rows.backend.wide
    dtype, k, valid = _product_type(rows, tangent), rows.y.shape[-1], found.nobs > 0
    raw = not rows.weighs and backend.all(tangent.near)  # whether X can be used without its shift
    X, y, w, used, penalty, coef, by_ridge = _point(
        rows, ridge, found, tangent, None if raw else found.x_shift, dtype
    )

    def known(grad: Array, value: Array) -> Array:
        if grad is None:
            return xp.zeros_like(value, dtype=dtype)
        grad = backend.cast(grad, dtype)
        return grad if backend.all(valid) and value is coef else xp.where(valid & ~xp.isnan(value), grad, 0.0)

    d_coef, d_rss = known(grads.coef, coef), known(grads.rss, found.rss)
    w, penalty, x_mean, slopes = (
        backend.cast(a, dtype) for a in (w, penalty, tangent.x_mean, coef[..., lead:, :])
    )
    total = xp.where(valid, found.weight, 1.0)
    if lead:
        y = y - backend.cast(xp.sum(w * y, axis=-2, keepdims=True, dtype=wide) / total, dtype)
    d_tss = 0.0
    if grads.r2 is not None:  # R² = 1 − rss / tss
        tss = xp.sum(w * y * y, axis=-2, keepdims=True, dtype=wide)
        per_tss = backend.cast(known(grads.r2, found.r2) / xp.where(tss > 0, tss, 1.0), dtype)
        d_rss, d_tss = d_rss - per_tss, per_tss * known(1 - found.r2, found.r2)

    # The whole gradient of the slopes, which also move the intercept and, under ridge, rss. From here on
    # vectors in the space of the slopes are rows, which are quicker to stack.
    b, d_b = slopes.mT, -d_coef[..., :1, :].mT * x_mean + d_coef[..., 1:, :].mT if lead else d_coef.mT
    if ridge is not None and (grads.rss is not None or grads.r2 is not None):
        d_b = d_b - 2 * penalty * d_rss.mT * b
    basis, turns = backend.cast(tangent.basis, dtype), not backend.all(found.rank == b.shape[-1])

    def solved(root: Array, inside: Array) -> Array:
        return backend.cast(backend.cast(inside, wide) @ root @ root.mT, dtype) @ basis.mT

    inside = d_b @ basis
    v = solved(tangent.root, inside)
    needs_u = turns and not backend.all(by_ridge)
    u = [solved(tangent.plain_root, b @ basis)] if needs_u else []
    outside = [-inside @ basis.mT + d_b] if turns and wanted[0] else []
    vectors = backend.concat([*u, v, b, *outside], axis=-2)
    mapped = vectors[..., : -k * len(outside), :] if outside and k else vectors
    fitted = X @ mapped.mT
    if lead:
        fitted = fitted - (x_mean + backend.cast(found.x_shift, dtype) if raw else x_mean) @ mapped.mT
    if needs_u:
        dual, fitted, vectors = fitted[..., :k], fitted[..., k:], vectors[..., k:, :]
    residuals = y - fitted[..., k : 2 * k]
    through_fit = (
        fitted[..., :k] + d_coef[..., :1, :] / backend.cast(total, dtype) if lead else fitted[..., :k]
    )
    d_residuals = through_fit + 2 * d_rss * residuals

    gradients: list[Array] = [None, w * (d_residuals + 2 * d_tss * y), None, None, None]
    if wanted[0]:
        left = [residuals, -d_residuals]
        if turns:
            over_ridge = residuals / xp.where(by_ridge, penalty, 1.0)
            left.append(xp.where(by_ridge, over_ridge, dual) if needs_u else over_ridge)
        gradients[0] = (w * backend.concat(left, axis=-1)) @ vectors
    if wanted[2] or wanted[3]:
        terms = (through_fit + d_rss * residuals) * residuals + d_tss * y * y
        d_w = xp.sum(terms, axis=-1, keepdims=True) + known(grads.weight, found.weight)
        for index, other in ((2, rows.counts), (3, rows.weights)):
            gradients[index] = xp.where(used, d_w if other is None else d_w * other, 0.0)
    if wanted[4]:
        gradients[4] = -xp.sum(v * b, axis=(-2, -1), keepdims=True)
    return gradients


def _point(
    rows: Rows, ridge: Array | None, found: Solution, tangent: Tangent, x_shift: Array, dtype: DType
) -> _Point:
    backend, xp, valid = rows.backend, rows.backend.xp, found.nobs > 0
    used, coef = None, found.coef
    if rows.may_be_empty or not backend.readable:
        used, coef = rows.used() & valid if rows.weighs else valid, xp.where(valid, coef, 0.0)
    X = (
        backend.cast(rows.X, dtype)
        if x_shift is None
        else backend.shifted(rows.X, x_shift, dtype, None, used)
    )
    y = backend.shifted(rows.y, found.y_shift, dtype, None, used)
    penalty = xp.zeros_like(found.weight) if ridge is None else xp.where(valid, ridge, 0.0)
    # r/λ is the better ν, unless r is only a small difference: the rows can be fitted exactly, and λ is
    # under G's least eigenvalue.
    large = penalty * xp.sum(tangent.plain_root**2, axis=(-2, -1), keepdims=True) > 1
    by_ridge = large | ((found.rank + rows.lead < found.nobs) & (penalty > 0))
    return _Point(X, y, rows.precisions(used), used, penalty, coef, by_ridge)


def _product_type(rows: Rows, tangent: Tangent) -> DType:
    """The data's own type loses no more than QR would, unless products of its values leave its range."""
    backend = rows.backend
    if backend.product_type(rows.dtype, math.inf) == backend.wide or not backend.all(tangent.modest):
        return backend.wide
    return rows.dtype
