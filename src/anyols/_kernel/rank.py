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
    # In units of their noise, columns of pure noise have singular values under this.
    threshold = math.sqrt(p / r)

    if r < p:  # independent, well-conditioned rows are a basis as they stand
        white = whiten(backend, factor.mT)
        limit = threshold * xp.max(noise, axis=-1, keepdims=True)
        clear = xp.sum(backend.squares(white.root * limit), axis=-1, keepdims=True) < 1
        if white.direct and backend.all(clear & xp.all(white.norms > 0, axis=-1, keepdims=True)):
            basis = factor.mT @ white.root
            estimable = 1 - backend.squares(basis.mT) <= 4 * white.error
            return RowSpace(basis, white.upper.mT, _count(backend, white.norms > 0, -1), estimable.mT)

    # A column is dead if it varies no more than its noise. Dividing by the noise first avoids overflow.
    signal = factor / xp.where(noise > 0, noise, math.inf)
    strength = xp.sqrt(backend.squares(signal))
    alive = strength > 1
    signal = xp.where(alive, signal, 0.0)
    strength = xp.where(alive, strength, 1.0)

    # The rank, from singular values that do not depend on the columns' units.
    small = signal if r == p else _square_factor(backend, signal)
    left, singular, _ = xp.linalg.svd(small)
    kept = singular[..., None, :] > threshold

    # The row space for columns of unit norm. A slope is estimable if its axis lies inside it.
    spanning = (signal.mT @ xp.where(kept, left, 0.0)) / strength.mT
    white = whiten(backend, spanning)
    unit_basis = spanning @ white.root
    outside = 1 - backend.squares(unit_basis.mT)
    # Noise in the dependent columns tilts the row space, most along poorly determined slopes.
    # `noise` is a bound, at least four times the typical size.
    tilt = (
        xp.sum(xp.where(alive, xp.abs(outside) / strength**2, 0.0), axis=-1, keepdims=True)
        / (4 * threshold) ** 2
    )
    doubt = xp.clip(4 * white.error + tilt * backend.squares(white.root @ unit_basis.mT), max=0.01)

    scale = xp.where(alive, xp.log2(strength) + xp.log2(noise), -math.inf)
    graded = _in_user_units(backend, unit_basis, scale.mT, xp.max(doubt, axis=-1, keepdims=True))
    basis = graded @ whiten(backend, graded).root
    return RowSpace(basis, factor @ basis, _count(backend, kept, -1), (outside <= doubt).mT)


def _square_factor(backend: Backend, wide: Array) -> Array:
    """A square matrix with the singular values and left singular vectors of a wide one."""
    factor = whiten(backend, wide.mT)
    return backend.xp.where(factor.norms > 0, factor.upper, 0.0).mT


def _in_user_units(backend: Backend, unit_basis: Array, scale: Array, doubt: Array) -> Array:
    """Multiply row j of an orthonormal basis by 2^scale[j], without magnifying its rounding errors.

    Done naively, rounding in the rows of large columns swamps the rows of small ones. So the basis is first
    rotated into a staircase: each tier of scale, from the largest down, claims the directions that it
    spans, and is exactly zero in the directions left to smaller tiers.
    """
    xp = backend.xp
    live = xp.isfinite(scale)
    depth = xp.where(live, xp.max(scale, axis=-2, keepdims=True) - scale, math.inf)
    tier = xp.where(live, xp.floor(depth / TIER_BITS), -1.0) + 1  # from 1; dead columns are in tier 0
    if backend.all(tier <= 1):
        return unit_basis * 2.0**-depth

    # Σ tier · (projector onto the directions that it claims) has the staircase for its eigenvectors.
    unclaimed, waiting = unit_basis, live
    labelled = backend.full((1, 1), 0.0)
    while not backend.all(~waiting):
        current = xp.min(xp.where(waiting, tier, xp.max(tier)), axis=-2, keepdims=True)
        members = xp.where(waiting & (tier == current), unclaimed, 0.0)
        weights, directions = xp.linalg.eigh(members.mT @ members)
        claimed = xp.where(weights[..., None, :] > doubt, directions, 0.0)
        projector = claimed @ claimed.mT
        labelled = labelled + current * projector
        unclaimed = unclaimed - unclaimed @ projector
        waiting = waiting & (tier > current)
    labels, staircase = xp.linalg.eigh(labelled)
    owner = xp.round(labels)[..., None, :]
    below = depth - (owner - 1) * TIER_BITS
    return xp.where((tier >= owner) & (owner > 0), (unit_basis @ staircase) * 2.0**-below, 0.0)


def _count(backend: Backend, flags: Array, axis: int) -> Array:
    return backend.xp.sum(backend.cast(flags, backend.integer), axis=axis, keepdims=True)
