"""Wald's statistics, as √F, which does not overflow."""

import math

from anyols._backend import Array
from anyols._inference.safe import directions, safe_sqrt
from anyols._inference.variances import Spread, Variances
from anyols._inference.whitened import lone_tolerance
from anyols._solve import bounds


def wald(model: Variances, c: Array, null: Array, given: int = 0) -> Spread:
    """√F for c·coef = null, where the q rows of c are independent. The first `given` are taken to hold."""
    backend, xp, q = model.backend, model.backend.xp, c.shape[-2]
    spread = model.of(c)
    known = xp.all(spread.known, axis=-2, keepdims=True)
    if q > model.W.shape[-1]:  # too many to be estimable
        return Spread(model.sigma, known & False, spread.doubtful)
    unit, sizes = directions(backend, c @ model.W)
    usable = xp.any(known, axis=-1, keepdims=True)
    basis, R = backend.qr(xp.where(usable, unit, backend.eye(unit.shape[-1])[:q, :]).mT)
    usable = usable & xp.all(backend.diagonal(R) != 0, axis=-1, keepdims=True)
    gap = (model.value(c) - null) / xp.where(sizes > 0, sizes, 1.0)
    gap = xp.linalg.inv(xp.where(usable, R, backend.eye(q))).mT @ gap
    found = distance(model, gap, basis, backend.full((1, 1), q - given), known & usable, given)
    return found._replace(doubtful=found.doubtful | xp.any(spread.doubtful, axis=-2, keepdims=True))


def overall(model: Variances) -> Spread:
    """√F for all the slopes that can be estimated. The whitened slopes are R·coef."""
    backend, xp, found, lead = model.backend, model.backend.xp, model.found, model.lead
    R = model.factor()[..., lead:, lead:]
    active = xp.any(model.W[..., lead:, lead:] != 0, axis=-2, keepdims=True)
    basis = backend.eye(model.W.shape[-1])[:, lead:] * backend.cast(active, backend.wide)
    known = supported(model, basis) & (found.rank > 0)
    slopes = model.finite(found.coef[..., lead:, :])
    gap = R @ slopes
    gap = gap + R @ (slopes - model.W[..., lead:, lead:] @ gap)  # R is an inverse, which rounds by κ·eps
    return distance(model, gap, basis, backend.cast(found.rank, backend.wide), known)


def supported(model: Variances, basis: Array) -> Array:
    """Whether these whitened directions have a variance: no row of leverage 1 decides any."""
    if not model.sandwich or model.sandwich.lone is None:
        return model.defined
    share = model.backend.xp.sum(basis * (model.sandwich.lone @ basis), axis=(-2, -1), keepdims=True)
    return model.defined & (share <= lone_tolerance(model.backend))


def distance(model: Variances, gap: Array, basis: Array, q: Array, known: Array, given: int = 0) -> Spread:
    """√(gapᵀ·V⁻¹·gap / q), where V = σ²·BᵀM·B, and B's columns are orthonormal or zero.

    The first `given` rows of the gap do not count, nor does what they predict of the others.
    """
    backend, xp, scale = model.backend, model.backend.xp, model.scale
    gap = gap / xp.where(scale > 0, scale, 1.0)
    solved, doubtful = gap, known & False
    if model.sandwich and gap.shape[-2]:
        basis, identity = basis[..., None, :, :], backend.eye(gap.shape[-2])
        inner = basis.mT @ model.meat @ basis
        inner = xp.where(xp.isfinite(inner), inner, 0.0)
        top = xp.max(xp.abs(backend.diagonal(backend.detach(inner))), axis=-1, keepdims=True)
        top = backend.clip(top, 1)  # the classical size, beside which all of M may be rounding
        inner = inner + identity * (backend.cast(backend.squares(basis) == 0, backend.wide) * top)
        lowest = backend.decomposed("eigvalsh", backend.detach(inner))[..., None, :1]
        definite = lowest > gap.shape[-2] * bounds.rounding(backend, backend.wide) * top
        inner, columns = xp.where(definite, inner, identity), gap.mT[..., None]
        if given:
            slopes = xp.linalg.inv(inner[..., :given, :given]) @ columns[..., :given, :]
            columns = columns - inner[..., :given] @ slopes
        gap, solved = columns[..., 0].mT, (xp.linalg.inv(inner) @ columns)[..., 0].mT
        definite = definite[..., 0].mT
        doubtful, known = known & ~definite & model.cov.may_be_negative, known & definite
    squares = xp.sum((gap * solved)[..., given:, :], axis=-2, keepdims=True)
    root = safe_sqrt(backend, squares / xp.where(q > 0, q, 1.0))
    return Spread(xp.where(scale > 0, root, math.inf), known & ((scale > 0) | (squares > 0)), doubtful)
