"""Give a solution its derivatives, by taking the solve's own step again with live data.

The factors stay constant, so autodiff sees only products. At the solution the step is zero, but it has
derivatives, and as with Newton's method each step makes one more order of them exact.

For centred columns the step is (G + λI)⁻¹(Xᵀw·r − λb). With dependent columns that inverse acts on the row
space alone, which turns as X changes. The answer stays inside it: b = Xᵀw·ν for some ν. So a second part
of the step, outside the old row space, closes the gap Xᵀw·ν − b. That holds the rank fixed.
"""

import math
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


def differentiable(rows: Rows, ridge: Array | None, found: Solution, tangent: Tangent, order: int) -> Live:
    """`found`'s values, with derivatives in `rows` and `ridge` that are exact up to `order`."""
    backend, xp, lead, wide = rows.backend, rows.backend.xp, rows.lead, rows.backend.wide
    dtype = _product_type(rows, tangent) if order == 1 else wide
    basis, valid = backend.cast(tangent.basis, dtype), found.nobs > 0
    used = None
    if rows.may_be_empty or not backend.readable:
        used = rows.used() & valid if rows.weighs else valid
    X, y = (
        backend.shifted(a, shift, dtype, None, used)
        for a, shift in ((rows.X, found.x_shift), (rows.y, found.y_shift))
    )
    w = rows.precisions(used)
    total = xp.where(valid, xp.sum(w, axis=-2, keepdims=True), 1.0)
    share, w = backend.cast(w / total, dtype), backend.cast(w, dtype)
    penalty = 0.0 if ridge is None else xp.where(valid, ridge, 0.0)

    def centred(values: Array) -> Array:
        return values - xp.sum(share * values, axis=-2, keepdims=True) if lead else values

    def solved(root: Array, vectors: Array) -> Array:
        small = root @ (root.mT @ backend.cast(basis.mT @ backend.cast(vectors, dtype), wide))
        return backend.cast(basis @ backend.cast(small, dtype), wide)

    def zero(values: Array) -> Array:
        return values - backend.detach(values)

    slopes, k = xp.where(valid, found.coef[..., lead:, :], 0.0), y.shape[-1]
    # ν = X·u, where G·u = b. Under ridge ν = r/λ, which is better unless the rows can be fitted exactly.
    u = solved(tangent.plain_root, slopes)
    for _ in range(order):
        fitted = X @ backend.cast(backend.join(slopes, u, axis=-1), dtype)
        residuals, dual = centred(y - fitted[..., :k]), centred(fitted[..., k:])
        if ridge is not None:
            by_ridge = (penalty > 0) & (found.rank + lead < found.nobs)
            dual = xp.where(by_ridge, residuals / backend.cast(xp.where(by_ridge, penalty, 1.0), dtype), dual)
        weighted = backend.join(w * backend.join(residuals, dual, axis=-1), share[..., :lead], axis=-1)
        sums = backend.cast(X.mT @ weighted, wide)
        gap = sums[..., k : 2 * k] - slopes
        narrow_gap = backend.cast(gap, dtype)
        outside = backend.cast(narrow_gap - basis @ (basis.mT @ narrow_gap), wide)
        change = zero(solved(tangent.root, sums[..., :k] - penalty * slopes) + outside)
        slopes = slopes + change
        if order > 1:
            u = u + zero(solved(tangent.plain_root, change - gap))

    coef = slopes
    if lead:
        level = backend.cast(xp.sum(share * y, axis=-2, keepdims=True), wide) - sums[..., 2 * k :].mT @ slopes
        coef = backend.join(level, slopes, axis=-2)
    rss, tss = (
        xp.sum(w * a * a, axis=-2, keepdims=True, dtype=wide)
        for a in (centred(y - X @ backend.cast(slopes, dtype)), centred(y))
    )
    r2 = 1 - rss / xp.where(xp.isnan(found.r2), 1.0, tss)
    pairs = zip((found.coef, found.rss, found.r2, found.weight), (coef, rss, r2, total), strict=True)
    return Live(*(value + zero(xp.where(xp.abs(value) < math.inf, live, 0.0)) for value, live in pairs))


def _product_type(rows: Rows, tangent: Tangent) -> DType:
    """The data's own type loses no more than QR would, unless products of its values leave its range."""
    backend, xp = rows.backend, rows.backend.xp
    if backend.product_type(rows.dtype, math.inf) == backend.wide:
        return backend.wide
    sizes = [xp.abs(a) for a in (tangent.root, tangent.plain_root)]
    columns = backend.squares(tangent.root)
    usual = all(backend.all(size < 1e8) for size in sizes) and backend.all((columns > 1e-16) | (columns == 0))
    return rows.dtype if usual else backend.wide
