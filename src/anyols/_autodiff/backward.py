"""The transpose of one step in `derivative`, worked out so that a backward pass reads X only once.

Let g be the gradient of the slopes b, v = (G + λI)⁻¹g its solution in the row space, and z its part outside.
With e = X·v, the gradient is w·e for y, r·e for w, −vᵀb for λ, and w·(r·vᵀ − e·bᵀ + ν·zᵀ) for X.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from anyols._autodiff.implicit import Point, point
from anyols._backend import Array, DType, Given, Operand
from anyols._data.source import Dense
from anyols._solve.solution import Solution, Tangent


def pull_back(
    source: Dense,
    ridge: Array | None,
    found: Solution,
    tangent: Tangent,
    grads: Given,
    wanted: Sequence[bool],
) -> list[Array | None]:
    """The `wanted` gradients of X, y, weights, counts and ridge, for every member, from those of `Live`."""
    backend, xp, lead, k = source.backend, source.backend.xp, source.lead, source.k
    dtype = _product_type(source, tangent)
    unshifted = not source.weighs and backend.all(tangent.shift_is_small)  # spares a copy of X
    at = point(source, ridge, found, tangent, None if unshifted else found.x_shift, dtype)
    w, penalty, total, x_mean, Q = (
        backend.cast(a, dtype) for a in (at.w, at.ridge, at.total, tangent.x_mean, tangent.Q)
    )
    y = (
        at.y - backend.cast(xp.sum(w * at.y, axis=-2, keepdims=True, dtype=backend.wide), dtype) / total
        if lead
        else at.y
    )
    d_coef, d_rss, d_tss, d_total = _incoming(source, found, at, grads, w * y * y)

    def solved(S: Array, inside: Array) -> Array:
        return backend.cast(backend.widened(inside) @ S @ S.mT, dtype)

    # Vectors like the slopes are rows here, which are quicker to stack. The slopes also move the intercept
    # and, under ridge, rss.
    g = -d_coef[..., :1, :].mT * x_mean + d_coef[..., 1:, :].mT if lead else d_coef.mT
    g_inside, b_inside = g @ Q, backend.cast(at.b[..., lead:, :], dtype).mT @ Q
    via_rss = ridge is not None and (grads[1] is not None or grads[2] is not None)
    v_inside = solved(tangent.S, g_inside - 2 * penalty * d_rss.mT * b_inside if via_rss else g_inside)
    inside = {"v": v_inside, "b": b_inside}
    if turns := k > 0 and not backend.all(tangent.dimension == source.p):
        inside["z"] = -g_inside
    if turns and not backend.all(at.by_ridge):
        inside["u"] = u_inside = solved(tangent.S0, b_inside)
        if via_rss:  # where r = λ·X·u, this gives e + 2·d_rss·r without their cancellation
            inside["e"] = solved(tangent.S, g_inside + 2 * penalty * penalty * d_rss.mT * u_inside)

    # One product with Q makes all of them, and one with X maps them.
    vectors = backend.concat(list(inside.values()), axis=-2) @ Q.mT
    if turns:
        vectors = backend.assign(vectors, z := (..., slice(2 * k, 3 * k), slice(None)), vectors[z] + g)
    stacked = at.X @ vectors.mT
    if lead:
        stacked = (
            stacked - (x_mean + backend.cast(found.x_shift, dtype) if unshifted else x_mean) @ vectors.mT
        )
    mapped = {name: stacked[..., i * k : (i + 1) * k] for i, name in enumerate(inside)}
    r = y - mapped["b"]
    if "u" in mapped:
        r = xp.where(at.by_dual, penalty * mapped["u"], r)
    d_r = mapped["v"] + 2 * d_rss * r
    if "e" in mapped:
        d_r = xp.where(at.by_dual, mapped["e"], d_r)
    if lead:
        d_r = d_r + d_coef[..., :1, :] / total
    nu = r / xp.where(at.by_ridge, penalty, 1.0) if turns else r
    nu = xp.where(at.by_ridge, nu, mapped["u"]) if "u" in mapped else nu

    def weighed(values: Array) -> Array:
        """Idle rows may have overflowed."""
        return xp.where(w == 0, 0.0, w * values) if wanted[2] else w * values

    gradients: list[Array | None] = [None, weighed(d_r + 2 * d_tss * y), None, None, None]
    if wanted[0]:
        left = backend.concat([r, -d_r, nu] if turns else [r, -d_r], axis=-1)
        gradients[0] = weighed(left) @ (vectors[..., : 3 * k, :] if "u" in mapped else vectors)
    if wanted[2] or wanted[3]:
        d_w = (d_r - d_rss * r) * r + d_tss * y * y
        if turns:  # only an idle row can have a part outside the row space
            d_w = d_w + xp.where(w == 0, nu * mapped["z"], 0.0)
        d_w = backend.row_sums(d_w) + d_total
        for index, other in ((2, source.counts), (3, source.weights)):
            gradients[index] = xp.where(at.used, d_w if other is None else d_w * other, 0.0)
    if wanted[4]:
        gradients[4] = -xp.sum(v_inside * b_inside, axis=(-2, -1), keepdims=True)
    return gradients


def _incoming(
    source: Dense, found: Solution, at: Point, grads: Given, y_squares: Array
) -> tuple[Array, Array, Operand, Array]:
    """The gradients of coef, rss, tss and the total weight. A result that is NaN passes none on."""
    backend, xp, dtype = source.backend, source.backend.xp, y_squares.dtype
    d_coef, d_rss, d_r2, d_total = grads

    def known(grad: Array | None, value: Array, may_be_nan: bool = True) -> Array:
        if grad is None:
            return xp.zeros_like(value, dtype=dtype)
        grad = backend.cast(grad, dtype)
        return xp.where((found.nobs > 0) & ~xp.isnan(value), grad, 0.0) if may_be_nan else grad

    d_coef, d_rss, d_total = (
        known(d_coef, at.b, at.used is not None),
        known(d_rss, found.rss),
        known(d_total, found.weight),
    )
    if d_r2 is None:
        return d_coef, d_rss, 0.0, d_total
    tss = backend.cast(xp.sum(y_squares, axis=-2, keepdims=True, dtype=backend.wide), dtype)
    per_tss = known(d_r2, found.r2) / xp.where(tss > 0, tss, 1.0)  # R² = 1 − rss / tss
    return d_coef, d_rss - per_tss, per_tss * known(1 - found.r2, found.r2), d_total


def _product_type(source: Dense, tangent: Tangent) -> DType:
    """The data's own type, unless that would lose digits or range."""
    backend = source.backend
    dtype = backend.product_type(source.dtype, math.inf)
    return dtype if dtype == backend.wide or backend.all(tangent.single_suffices) else backend.wide
