"""The rank of the centred columns, and the space in which the least-norm solution lies.

The solution of least norm is the one in M's row space, and so is every ridge solution.
"""

import math

from anyols._backend import Array, Backend
from anyols._data.records import Record, axes
from anyols._solve.cholesky_qr import whiten

TIER_BITS = 4  # columns within a factor 2⁴ of each other count as one scale


class Uncertainty(Record):
    """How well M is known."""

    noise: Array = axes(1, "p")  # the norm that each column may be off by
    rows: Array = axes(1, 1)  # how many centred rows there are, which bounds the rank
    arithmetic: Array = axes(1, 1)  # the share of the noise that is the passes' own
    least_share: Array = axes(1, 1)  # squared; a column with less of a dependence is left out of it


class RowSpace(Record):
    Q: Array = axes("p", "s")  # orthonormal columns in the user's units, and zero columns beyond the rank
    MQ: Array = axes("s", "s")
    rank: Array = axes(1, 1, "integer")
    estimable: Array = axes("p", 1, "bool")


def row_space(backend: Backend, M: Array, known: Uncertainty) -> RowSpace:
    """Analyse M, which is (s, p) with s ≤ p."""
    xp, (s, p), noise = backend.xp, M.shape[-2:], known.noise
    if s == 0:
        return RowSpace(M.mT, M[..., :0], _count(backend, M[..., :1] > 0, -2), noise.mT < 0)
    # A column is dead if it varies no more than its noise. Dividing by the noise first avoids overflow.
    signal = M / xp.where(noise > 0, noise, math.inf)
    strength = xp.sqrt(backend.squares(signal))
    alive = strength > 1
    signal, strength = xp.where(alive, signal, 0.0), xp.where(alive, strength, 1.0)

    # The rank, from singular values that do not depend on the columns' units. Pure noise stays under 1,
    # or for many columns under √(columns / rows).
    crowding = backend.clip(backend.row_sums(backend.widened(alive)) / backend.clip(known.rows, 1, s), 1)
    left, singular, _ = backend.svd(_square_factor(backend, signal))
    kept = singular[..., None, :] > xp.sqrt(crowding)
    rank = _count(backend, kept, -1)

    # The row space for columns of unit norm. A slope is estimable if its axis lies inside it.
    spanning = (signal.mT @ xp.where(kept, left, 0.0)) / strength.mT
    white = whiten(backend, spanning)
    unit_Q = spanning @ white.W
    if p <= max(2 * s, 256):  # with the projector itself, small distances do not drown in rounding
        outside, rounding = backend.squares(backend.eye(p) - unit_Q @ unit_Q.mT), (4 * white.error) ** 2
    else:
        outside, rounding = xp.abs(1 - backend.squares(unit_Q.mT)), 4 * white.error

    # Noise in the dependent columns tilts the row space, most along poorly determined slopes.
    # `noise` is a bound, at least four times the typical size.
    tilt = backend.row_sums(xp.where(alive, outside / strength**2, 0.0)) / (16 * crowding)
    tilt = tilt * backend.squares(white.W @ unit_Q.mT)
    estimable = (outside <= rounding + backend.clip(tilt, high=0.01)).mT
    # Where all the rows are independent, nothing was set aside as noise.
    tilt = xp.where(backend.widened(rank) < known.rows, tilt, tilt * known.arithmetic**2)
    blur = white.error**2 + backend.clip(xp.max(tilt, axis=-1, keepdims=True), high=0.01)

    scale = xp.where(alive, xp.log2(strength) + xp.log2(noise), -math.inf)
    graded = _in_user_units(backend, unit_Q, scale.mT, blur, known.least_share)
    Q = graded @ whiten(backend, graded).W
    return RowSpace(Q, M @ Q, rank, estimable)


def _square_factor(backend: Backend, wide: Array) -> Array:
    """A square matrix with the singular values and left singular vectors of a wide one."""
    if wide.shape[-1] == wide.shape[-2]:
        return wide
    factor = whiten(backend, wide.mT)
    return backend.xp.where(factor.norms > 0, factor.R, 0.0).mT


def _in_user_units(backend: Backend, unit_Q: Array, scale: Array, blur: Array, least_share: Array) -> Array:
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
        return unit_Q * 2.0**-depth

    # Σ tier · (projector onto the directions that it claims) has the staircase for its eigenvectors.
    waiting = live
    taken = labelled = 0 * backend.eye(unit_Q.shape[-1])
    least = xp.maximum(4 * blur, least_share)
    while backend.any(waiting):
        current = xp.min(xp.where(waiting, tier, xp.max(tier)), axis=-2, keepdims=True)
        columns = _square_factor(backend, xp.where(waiting & (tier == current), unit_Q, 0.0).mT)
        # Directions that are taken get the singular value 2, so that they cannot mix with faint ones.
        both = backend.join(columns - taken @ columns, 2 * taken, axis=-1)
        directions, singular, _ = backend.svd(both)
        shares = singular[..., None, :] ** 2
        claims = (shares > least) & (shares < 2)
        claimed = xp.where(claims, directions, 0.0)
        projector = claimed @ claimed.mT
        taken, labelled = taken + projector, labelled + current * projector
        # A faint direction is known less well, so what it leaves of later tiers may be mere error.
        faintest = xp.min(xp.where(claims, shares, 1.0), axis=-1, keepdims=True)
        least = xp.maximum(least, backend.clip(4 * blur / faintest, high=0.04))
        waiting = waiting & (tier > current)
    labels, staircase = backend.decomposed("eigh", labelled)
    owner = xp.round(labels)[..., None, :]
    below = depth - (owner - 1) * TIER_BITS
    return xp.where((tier >= owner) & (owner > 0), (unit_Q @ staircase) * 2.0**-below, 0.0)


def _count(backend: Backend, flags: Array, axis: int) -> Array:
    return backend.xp.sum(backend.cast(flags, backend.integer), axis=axis, keepdims=True)
