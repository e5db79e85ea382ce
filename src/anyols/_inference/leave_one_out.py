"""Exact leave-one-out errors for many ridge penalties, from one factor.

Rotate the whitened basis so that each axis j adds s_j² to ‖slopes‖². A penalty λ then takes the share
g = λs² / (1 + λs²) from each whitened coefficient θ. The residual r gains z·(g∘θ), 1 − h gains w·z²·g, and
their ratio is the leave-one-out residual. Both only gain, so neither cancels where the fit is nearly exact.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator

from anyols._backend import Array, Backend, DType
from anyols._data.block import Block
from anyols._data.pieces import in_pieces
from anyols._data.records import Record, axes
from anyols._data.source import Dense, Source
from anyols._inference.spectral import unit_of, weighted_squares
from anyols._inference.whitened import COST, Basis, folded, lone_tolerance, polished, products, whitened
from anyols._solve.solve import solve
from anyols._solve.units import rescaled


class Errors(Record):
    mse: Array = axes("penalties", "k")  # weighted


def leave_one_out(source: Dense, ridges: Array) -> Errors:
    """For penalties (penalties, 1)."""
    dtype = source.backend.product_type(source.dtype, source.n * source.m * source.k)
    return in_pieces(
        lambda piece: Errors(_errors(piece, ridges, dtype)), source.replace(dtype=source.backend.wide)
    )


def row_errors(source: Source, ridges: Array) -> Array:
    """Each row's weighted squared error, (n, k, penalties)."""
    backend = source.backend
    _, unit, of_block = _walk(source, ridges, backend.wide)
    blocks = source.fold(
        lambda block: [backend.xp.stack([w * e * e for w, e in of_block(block)], axis=-1)], operator.iadd
    )
    return backend.concat(blocks, axis=-3) * (unit * unit)[..., None]


def _errors(source: Source, ridges: Array, dtype: DType) -> Array:
    backend, (weight, unit, of_block) = source.backend, _walk(source, ridges, dtype)

    def sums(block: Block) -> Array:
        return backend.concat([weighted_squares(backend, *pair) for pair in of_block(block)], axis=-2)

    total: Array = source.fold(sums, operator.iadd, COST)
    return total * unit * unit / backend.xp.where(weight > 0, weight, math.nan)


def _walk(
    source: Source, ridges: Array, dtype: DType
) -> tuple[Array, Array, Callable[[Block], Iterator[tuple[Array, Array]]]]:
    """Σ w; a unit for each target; and for a block, each penalty's w / (1 − h)² and r in that unit.

    `dtype` is that of the product for each penalty.
    """
    backend, xp, count = source.backend, source.backend.xp, ridges.shape[0]
    basis, slopes, weight = _basis(source)
    sums = products(source, basis)
    if not backend.all(xp.isfinite(sums.squares)):
        rescaled(source)  # raises for a bad value
    basis = polished(backend, basis, sums)
    assert basis.polish is not None
    assert basis.step is not None
    least = xp.min(xp.where(ridges > 0, ridges, xp.max(ridges) + 1))
    rotation, sines, cosines = _axes(backend, xp.sqrt(least) * slopes @ basis.polish)
    step = rotation.mT @ basis.step
    basis = folded(backend, basis.replace(polish=basis.polish @ rotation, step=step), sums)
    pull = (ridges / least).mT * sines
    shares = xp.where(pull > 0, pull / (cosines + pull), 0.0)  # (r, penalties)
    unit = unit_of(backend, sums.squares / xp.where(weight > 0, weight, 1.0))
    taken = backend.cast(shares, dtype)[..., None] * backend.cast(step / unit, dtype)[..., None, :]

    def of_block(block: Block) -> Iterator[tuple[Array, Array]]:
        rows = whitened(block, basis)
        rest = 1 - rows.leverage(backend)
        alone = rest < lone_tolerance(backend)
        factors = rows.weights**0.5 / (xp.where(alone, 0.0, rest) + (rows.z * rows.z) @ shares * rows.weights)
        z, plain = (
            backend.cast(rows.z, dtype),
            backend.cast(xp.where(alone, 0.0, rows.residuals / unit), dtype),
        )
        for j in range(count):
            errors = z @ taken[..., j, :]
            errors += plain
            yield factors[..., j : j + 1] ** 2, errors

    return weight, unit, of_block


def _basis(source: Source) -> tuple[Basis, Array, Array]:
    """The whitened basis without a fit; the matrix that takes it to the slopes' norm; and Σ w."""
    backend, xp, lead = source.backend, source.backend.xp, source.lead
    found = solve(source.without_targets(), tangent=True)
    tangent = found.tangent
    assert tangent is not None
    slopes = backend.join(backend.full((tangent.S.shape[-2], lead), 0.0), tangent.S, axis=-1)
    W = tangent.Q @ slopes
    if lead:
        level = backend.eye(slopes.shape[-1])[:1, :] / xp.sqrt(xp.where(found.nobs > 0, found.weight, 1.0))
        W = backend.join(level - tangent.x_mean @ W, W, axis=-2)
    x_shift, y_shift = backend.widened(found.x_shift), backend.widened(source.frame(backend.wide).y_shift)
    return Basis(None, x_shift, y_shift, W, found.nobs > 0), slopes, found.weight


def _axes(backend: Backend, slopes: Array) -> tuple[Array, Array, Array]:
    """The right singular vectors of a matrix, and two columns whose ratio is its squared singular values.

    A plain SVD would lose the small values beside those of a column in tiny units. Then they are found as
    tangents, from sines and cosines, which are at most 1.
    """
    xp, (height, size) = backend.xp, slopes.shape[-2:]
    slopes = backend.join(backend.full((size - height, size), 0.0), slopes, axis=-2)
    if backend.all(xp.abs(slopes) < 100):
        _, tangents, right = backend.svd(slopes)
        return right.mT, tangents[..., None] ** 2, xp.ones_like(tangents[..., None])

    # QR keeps the digits of small rows if the large ones come first, and no column is special.
    steps = xp.arange(size * size, dtype=backend.wide, device=backend.device)
    mixing = backend.qr(xp.reshape(xp.cos(steps * steps), (size, size)))[0]
    both = backend.join(slopes @ mixing, mixing, axis=-2)
    order = xp.argsort(-xp.sum(xp.abs(both), axis=-1, keepdims=True), axis=-2)
    unit = backend.qr(xp.take_along_axis(both, order, axis=-2))[0]
    unit = xp.take_along_axis(unit, xp.argsort(order, axis=-2), axis=-2)
    _, sines, right = backend.svd(unit[..., :size, :])
    axes = unit[..., size:, :] @ xp.flip(right.mT, axis=-1)  # the most accurate first, for QR to leave alone
    return backend.qr(axes)[0], xp.flip(sines, axis=-1)[..., None] ** 2, backend.squares(axes).mT
