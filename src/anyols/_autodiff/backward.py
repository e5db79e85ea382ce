"""The transpose of one step in `implicit`, worked out so that a backward pass reads X only once.

Let g be the gradient of the slopes b, v = (G + λI)⁻¹g its solution in the row space, and z its part outside.
With e = X·v, the gradient is w·e for y, r·e for w, −vᵀb for λ, and w·(r·vᵀ − e·bᵀ + ν·zᵀ) for X.

Everything here is transposed, with the targets first: that is quicker to stack, and has long inner loops.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from anyols._autodiff.implicit import Point, point
from anyols._backend import Array, Backend, Given
from anyols._data.source import Dense
from anyols._solve.solution import Solution, Tangent


class Incoming(NamedTuple):
    """Gradients, with None for those that are zero."""

    coef: Array  # (k, m)
    rss: Array | None  # (k, 1)
    tss: Array | None
    weight: Array | None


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
    single, unshifted, whole, valid = backend.alls(
        [tangent.single_suffices, tangent.shift_is_small, tangent.dimension == source.p, found.nobs > 0]
    )
    dtype, turns = (
        backend.product_type(source.dtype, math.inf) if single else backend.wide,
        k > 0 and not whole,
    )
    plain = valid and not (turns and wanted[2]) and _needs_no_mask(source)
    unshifted = unshifted and plain  # spares a copy of X
    at = point(source, ridge, found, tangent, None if unshifted else found.x_shift, dtype, plain, turns)
    x_mean, y, w = backend.cast(tangent.x_mean, dtype), at.y.mT, None if at.w is None else at.w.mT
    if lead:  # the fit passes through the means
        y = y - backend.cast(at.b[..., :1, :] + backend.times(tangent.x_mean, at.b[..., 1:, :]), dtype).mT
    d = _incoming(backend, found, at, grads, y)

    # The slopes also move the intercept.
    g = d.coef[..., 1:] - d.coef[..., :1] * x_mean if lead else d.coef
    names, vectors, d_ridge = _vectors(source, tangent, at, g, None if ridge is None else d.rss, turns)
    stacked = backend.times(vectors, at.X.mT)
    if lead:
        centre = x_mean + backend.cast(found.x_shift, dtype) if unshifted else x_mean
        stacked -= backend.times(vectors, centre.mT)
    mapped = {name: stacked[..., i * k : (i + 1) * k, :] for i, name in enumerate(names)}
    r, penalty = y - mapped["b"], backend.cast(at.ridge, dtype)
    if "u" in mapped:
        r = xp.where(at.by_dual.mT, penalty * mapped["u"], r)
    d_r = mapped["v"] if d.rss is None else mapped["v"] + 2 * d.rss * r
    if "e" in mapped:
        d_r = xp.where(at.by_dual.mT, mapped["e"], d_r)
    if lead:
        d_r = d_r + d.coef[..., :1] / backend.cast(at.total, dtype)
    nu = r / xp.where(at.by_ridge.mT, penalty, 1.0) if turns else r
    nu = xp.where(at.by_ridge.mT, nu, mapped["u"]) if "u" in mapped else nu

    def weighed(values: Array) -> Array:
        if w is None:
            return values
        return xp.where(w == 0, 0.0, w * values) if wanted[2] else w * values  # idle rows may have overflowed

    gradients: list[Array | None] = [None, None, None, None, d_ridge]
    if wanted[0]:
        left = weighed(backend.concat([r, -d_r, nu] if turns else [r, -d_r], axis=-2))
        gradients[0] = backend.times(left.mT, vectors[..., : 3 * k, :] if "u" in mapped else vectors)
    if wanted[1]:
        gradients[1] = weighed(d_r if d.tss is None else d_r + 2 * d.tss * y).mT
    if w is not None and (wanted[2] or wanted[3]):
        d_w = (d_r if d.rss is None else d_r - d.rss * r) * r
        d_w = d_w if d.tss is None else d_w + d.tss * y * y
        if turns:  # only an idle row can have a part outside the row space
            d_w = d_w + xp.where(w == 0, nu * mapped["z"], 0.0)
        d_w = d_w.mT if k == 1 else backend.row_sums(d_w.mT)
        d_w = d_w if d.weight is None else d_w + d.weight
        for index, other in ((2, source.counts), (3, source.weights)):
            if wanted[index]:
                own = d_w if other is None else d_w * other
                gradients[index] = own if at.used is None else xp.where(at.used, own, 0.0)
    return gradients


def _vectors(
    source: Dense, tangent: Tangent, at: Point, g: Array, d_rss: Array | None, turns: bool
) -> tuple[list[str], Array, Array]:
    """The vectors that X must map, by name and stacked; and the gradient of λ. `d_rss` counts under ridge."""
    backend, xp, dtype, k = source.backend, source.backend.xp, g.dtype, source.k
    Q, penalty = backend.cast(tangent.Q, dtype), backend.cast(at.ridge, dtype)

    def solved(S: Array, inside: Array) -> Array:
        return backend.cast(backend.times(backend.times(backend.widened(inside), S), S.mT), dtype)

    b = backend.cast(at.b[..., source.lead :, :], dtype).mT
    g_inside, b_inside = backend.times(g, Q), backend.times(b, Q)
    v_inside = solved(tangent.S, g_inside if d_rss is None else g_inside - 2 * penalty * d_rss * b_inside)
    inside = {"v": v_inside, "b": b_inside}
    if turns:
        inside["z"] = -g_inside
    if turns and not backend.all(at.by_ridge):
        inside["u"] = u_inside = solved(tangent.S0, b_inside)
        if d_rss is not None:  # where r = λ·X·u, this gives e + 2·d_rss·r without their cancellation
            inside["e"] = solved(tangent.S, g_inside + 2 * penalty * penalty * d_rss * u_inside)
    vectors = backend.times(backend.concat(list(inside.values()), axis=-2), Q.mT)
    if turns:
        vectors = backend.assign(vectors, z := (..., slice(2 * k, 3 * k), slice(None)), vectors[z] + g)
    return list(inside), vectors, -xp.sum(v_inside * b_inside, axis=(-2, -1), keepdims=True)


def _incoming(backend: Backend, found: Solution, at: Point, grads: Given, y: Array) -> Incoming:
    """`y` is centred. A result that is NaN passes no gradient on."""
    xp, dtype, (d_coef, d_rss, d_r2, d_weight) = backend.xp, y.dtype, grads

    def known(grad: Array, value: Array) -> Array:
        return xp.where((found.nobs > 0) & ~xp.isnan(value), backend.cast(grad, dtype), 0.0).mT

    if d_coef is None:
        d_coef = xp.zeros_like(at.b.mT, dtype=dtype)
    else:
        d_coef = backend.cast(d_coef, dtype).mT if at.used is None else known(d_coef, at.b)
    d_rss = None if d_rss is None else known(d_rss, found.rss)
    d_weight = None if d_weight is None else known(d_weight, found.weight)
    if d_r2 is None:
        return Incoming(d_coef, d_rss, None, d_weight)
    squares = y * y if at.w is None else at.w.mT * y * y
    tss = backend.cast(xp.sum(squares, axis=-1, keepdims=True, dtype=backend.wide), dtype)
    per_tss = known(d_r2, found.r2) / xp.where(tss > 0, tss, 1.0)  # R² = 1 − rss / tss
    d_rss = -per_tss if d_rss is None else d_rss - per_tss
    return Incoming(d_coef, d_rss, per_tss * known(1 - found.r2, found.r2), d_weight)


def _needs_no_mask(source: Dense) -> bool:
    """Whether the rows that are not used hold nothing that a weight of 0 would fail to cancel."""
    backend, xp, weights = source.backend, source.backend.xp, source.weights
    if source.drop or source.repeats or source.n == 0 or weights is None:
        return not (source.drop or source.repeats or source.n == 0)
    if weights.dtype != xp.bool and backend.all(weights != 0):
        return True
    sizes = [xp.linalg.vector_norm(backend.cast(a, backend.float_type(a))) for a in (source.X, source.y)]
    return all(backend.alls([size < 2.0 ** (backend.max_exponent[backend.single] // 4) for size in sizes]))
