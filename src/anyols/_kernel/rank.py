"""The rank of the centred columns, and the space in which the least-norm solution lies.

Everything here works on a small factor M of the centred columns: MᵀM is their Gram matrix.
The solution of least norm is the one in M's row space, and so is every ridge solution.
"""

import math
from typing import NamedTuple

from anyols._backend import Array, Backend
from anyols._kernel.factor import whiten

TIER_BITS = 4  # columns within a factor 2⁴ of each other count as one scale


class RowSpace(NamedTuple):
    basis: Array  # (p, r): orthonormal columns in the user's units, and zero columns beyond the rank
    reduced: Array  # (r, r): M·basis
    rank: Array  # (1, 1)
    estimable: Array  # (p, 1)


def row_space(backend: Backend, factor: Array, noise: Array) -> RowSpace:
    """Analyse M (r, p) with r ≤ p, whose column j is known only to within a norm of noise[j]."""
    xp, (r, p) = backend.xp, factor.shape[-2:]
    if r == 0:
        return RowSpace(factor.mT, factor[..., :0], _count(backend, factor[..., :1] > 0, -2), noise.mT < 0)
    # A column is dead if it varies no more than its noise. Dividing by the noise first avoids overflow.
    signal = factor / xp.where(noise > 0, noise, math.inf)
    strength = xp.sqrt(backend.squares(signal))
    alive = strength > 1
    signal = xp.where(alive, signal, 0.0)
    strength = xp.where(alive, strength, 1.0)

    # The rank, from singular values that do not depend on the columns' units. Pure noise stays under 1,
    # or for many columns under √(columns / rows).
    crowding = xp.clip(xp.sum(backend.cast(alive, backend.wide), axis=-1, keepdims=True) / r, min=1.0)
    left, singular, _ = xp.linalg.svd(_square_factor(backend, signal))
    kept = singular[..., None, :] > xp.sqrt(crowding)

    # The row space for columns of unit norm. A slope is estimable if its axis lies inside it.
    spanning = (signal.mT @ xp.where(kept, left, 0.0)) / strength.mT
    white = whiten(backend, spanning)
    unit_basis = spanning @ white.root
    if p <= max(2 * r, 256):  # with the projector itself, small distances do not drown in rounding
        outside, rounding = (
            backend.squares(backend.eye(p) - unit_basis @ unit_basis.mT),
            (4 * white.error) ** 2,
        )
    else:
        outside, rounding = xp.abs(1 - backend.squares(unit_basis.mT)), 4 * white.error
    # Noise in the dependent columns tilts the row space, most along poorly determined slopes.
    # `noise` is a bound, at least four times the typical size.
    tilt = xp.sum(xp.where(alive, outside / strength**2, 0.0), axis=-1, keepdims=True) / (16 * crowding)
    tilt = xp.clip(tilt * backend.squares(white.root @ unit_basis.mT), max=0.01)

    scale = xp.where(alive, xp.log2(strength) + xp.log2(noise), -math.inf)
    graded = _in_user_units(
        backend, unit_basis, scale.mT, white.error**2 + xp.max(tilt, axis=-1, keepdims=True)
    )
    basis = graded @ whiten(backend, graded).root
    return RowSpace(basis, factor @ basis, _count(backend, kept, -1), (outside <= rounding + tilt).mT)


def _square_factor(backend: Backend, wide: Array) -> Array:
    """A square matrix with the singular values and left singular vectors of a wide one."""
    if wide.shape[-1] == wide.shape[-2]:
        return wide
    factor = whiten(backend, wide.mT)
    return backend.xp.where(factor.norms > 0, factor.upper, 0.0).mT


def _in_user_units(backend: Backend, unit_basis: Array, scale: Array, blur: Array) -> Array:
    """Multiply row j of an orthonormal basis by 2^scale[j], without magnifying its rounding errors.

    Done naively, rounding in the rows of large columns swamps the rows of small ones. So the basis is first
    rotated into a staircase: each tier of scale, from the largest down, claims the directions that it
    spans, and is exactly zero in the directions left to smaller tiers. `blur` is the basis's squared error.
    """
    xp = backend.xp
    live = xp.isfinite(scale)
    depth = xp.where(live, xp.max(scale, axis=-2, keepdims=True) - scale, math.inf)
    tier = xp.where(live, xp.floor(depth / TIER_BITS), -1.0) + 1  # from 1; dead columns are in tier 0
    if backend.all(tier <= 1):
        return unit_basis * 2.0**-depth

    # Σ tier · (projector onto the directions that it claims) has the staircase for its eigenvectors.
    # A share under √eps counts as none: to use it, large coefficients would have to cancel in the fit.
    waiting, taken, labelled = live, 0 * backend.eye(unit_basis.shape[-1]), 0.0
    least = xp.clip(4 * blur, min=backend.eps[backend.wide])
    while not backend.all(~waiting):
        current = xp.min(xp.where(waiting, tier, xp.max(tier)), axis=-2, keepdims=True)
        members = _square_factor(backend, xp.where(waiting & (tier == current), unit_basis, 0.0).mT)
        # Directions that are taken get the singular value 2, so that they cannot mix with faint ones.
        both = backend.join(members - taken @ members, 2 * taken, axis=-1)
        directions, singular, _ = xp.linalg.svd(both, full_matrices=False)
        shares = singular[..., None, :] ** 2
        claims = (shares > least) & (shares < 2)
        claimed = xp.where(claims, directions, 0.0)
        projector = claimed @ claimed.mT
        taken, labelled = taken + projector, labelled + current * projector
        # A faint direction is known less well, so what it leaves of later tiers may be mere error.
        faintest = xp.min(xp.where(claims, shares, 1.0), axis=-1, keepdims=True)
        least = xp.maximum(least, xp.clip(4 * blur / faintest, max=0.04))
        waiting = waiting & (tier > current)
    labels, staircase = xp.linalg.eigh(labelled)
    owner = xp.round(labels)[..., None, :]
    below = depth - (owner - 1) * TIER_BITS
    return xp.where((tier >= owner) & (owner > 0), (unit_basis @ staircase) * 2.0**-below, 0.0)


def _count(backend: Backend, flags: Array, axis: int) -> Array:
    return backend.xp.sum(backend.cast(flags, backend.integer), axis=axis, keepdims=True)
