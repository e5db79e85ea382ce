"""Apply a solution to new rows. This works about the fit's shift, so large offsets cost no digits."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from anyols._backend import Array, Backend, Operand
from anyols._data.block import Block, Frame, rows_in_use
from anyols._data.faults import keeping_gaps
from anyols._data.source import Source
from anyols._inference.safe import masked
from anyols._inference.variances import Variances
from anyols._inputs.new_rows import NewRows
from anyols._inputs.values import check_some_rows, check_values


def predictions(new: NewRows) -> list[Array]:
    source, frame = new.laid_out, new.frame
    backend, lead = source.backend, source.lead
    with backend.guard():
        coef, y_shift = _finite_coef(backend, new.found.coef, frame.y_shift)
        level = backend.cast(y_shift + coef[..., :1, :] if lead else y_shift, frame.dtype)
        slopes = backend.cast(coef[..., lead:, :], frame.dtype)

        def of_block(block: Block) -> list[Array]:
            known = _known_rows(block)
            plain = not lead and known is None
            X = block.X if plain else backend.shifted(block.X, frame.x_shift, frame.dtype, None, known)
            X = backend.cast(X, frame.dtype)
            return [_with_gaps(source, (X * slopes if new.multiplied else X @ slopes) + level, known)]

        fitted = _whole(backend, source.fold(of_block, operator.iadd))
        return [fitted if new.effects is None else backend.cast(fitted + new.effects, source.dtype)]


def residuals(new: NewRows) -> list[Array]:
    source = new.laid_out.replace(drop=False)

    def of_block(block: Block) -> list[Array]:
        return [source.backend.cast(_residuals(new, source, block), source.dtype)]

    with source.backend.guard():
        errors = _whole(source.backend, source.fold(of_block, operator.iadd))
        return [errors if new.effects is None else source.backend.cast(errors - new.effects, source.dtype)]


def limits(new: NewRows, model: Variances, critical: Array, weight: Operand | None) -> list[Array]:
    """The lower and upper limits, and whether any is unknown for a reason that deserves a warning.

    They are for the mean if `weight` is None. Else they are for observations, of that weight times their own.
    """
    source, backend, xp = new.laid_out, model.backend, model.backend.xp
    frame = Frame(model.x_shift, model.x_shift[..., :0], backend.wide)

    def of_block(block: Block) -> list[list[Array]]:
        known = _known_rows(block)
        design = Block(backend, block.lead, block.X, block.X[..., :0], used=known).panel(frame, None).design()
        middle, (stderr, estimable, doubtful) = model.value(design), model.of(design)
        if weight is not None:
            own = weight if block.weights is None else weight * backend.widened(block.weights)
            stderr = xp.hypot(stderr, model.sigma / own**0.5)
        known = estimable if known is None else estimable & known
        ends = [_with_gaps(source, middle + half, known) for half in (-critical * stderr, critical * stderr)]
        return [[*ends, xp.any(doubtful, axis=(-2, -1), keepdims=True)]]

    per_row = model.found.coef.shape[-1] * (2 * source.m if model.sandwich else 6)
    blocks = source.fold(of_block, operator.iadd, 40 + 8 * per_row // max(1, source.m))
    return [backend.concat(field, axis=-2) for field in zip(*blocks, strict=True)]


def scores(new: NewRows) -> list[Array]:
    """The mse and R²."""
    source = new.laid_out
    backend, xp, failed = source.backend, source.backend.xp, _failed(source.backend, new.found.coef)

    def of_block(block: Block) -> list[list[Array]]:
        """Its weight, mse and variance, its mean in two parts, and whether its values are good."""
        errors, good = backend.widened(_residuals(new, source, block)), ~failed
        errors = errors if new.effects is None else errors - new.effects
        bare = block._replace(y=block.y[..., :0])  # each target loses only its own rows
        bare = bare._replace(used=rows_in_use(bare, source.drop)) if source.weighs else bare
        if (sqrt_w := bare.sqrt_w()) is not None:  # where values cannot raise, bad weights show here
            good = good & xp.all(xp.isfinite(sqrt_w), axis=-2, keepdims=True)
        block = bare._replace(y=block.y).with_idle_rows()
        if source.drop and block.used is not None:
            block = block._replace(used=block.used & ~xp.isnan(backend.widened(block.y)))
        errors = masked(backend, errors, good if block.used is None else good & block.used, 0.0)
        weights = _Shares(backend, block.w() if source.weighs else None, block.n)
        y, shift, rest = weights.centred(block.y, block.used, source.lead)
        sums = weights.total, weights.mean(errors * errors), weights.mean(y * y), shift, rest, good
        return [list(sums if block.n == source.n else xp.broadcast_arrays(*sums))]

    with backend.guard():
        rows, cost = keeping_gaps(source), 8 + 32 * source.k // (source.m + source.k or 1)
        blocks = rows.fold(of_block, operator.iadd, cost) if new.effects is None else of_block(rows.block())
        w, mse, variance, shifts, rests, good = (_whole(backend, a) for a in zip(*blocks, strict=True))
        weights = _Shares(backend, w, len(blocks))
        if backend.readable and source.k:
            # Bad values show in the residuals, unless their rows might have been passed over.
            if source.weighs or not backend.all(xp.isfinite(mse) & good):
                check_values(new.source, new.layout)
            check_some_rows(new.source, weights.total)
        if source.lead and len(blocks) > 1:
            between = weights.centred(shifts, None, 1)[0] + (rests - weights.mean(rests))
            variance = variance + between * between
        if len(blocks) > 1:
            mse, variance = weights.mean(mse), weights.mean(variance)
        r2 = xp.where(variance > 0, 1 - mse / xp.where(variance > 0, variance, 1.0), math.nan)
        known = xp.all(good, axis=-2, keepdims=True) & (weights.total != 0)
        return [backend.cast(xp.where(known, a, math.nan), source.dtype) for a in (mse, r2)]


class _Shares:
    """Means over rows, with the weights w or with equal ones."""

    def __init__(self, backend: Backend, w: Array | None, n: int) -> None:
        xp, self.backend = backend.xp, backend
        if w is None:
            self.total, self.shares = backend.full((1, 1), float(n)), backend.full((n, 1), 1 / max(1, n))
        else:
            self.total = xp.sum(w, axis=-2, keepdims=True)
            self.shares = w / xp.where(self.total > 0, self.total, 1.0)

    def mean(self, values: Array) -> Array:
        if self.shares.shape[-1] == 1:
            return self.backend.cross(self.shares, values)
        return self.backend.xp.sum(self.shares * values, axis=-2, keepdims=True)

    def centred(self, y: Array, used: Array | None, lead: int) -> tuple[Array, Array, Array]:
        """y less its mean if there is an intercept; and that mean, as a shift and a small rest."""
        backend, zero = self.backend, self.backend.full((1, 1), 0.0)
        values = backend.widened(y) if used is None else backend.xp.where(used, backend.widened(y), 0.0)
        if not lead:
            return values, zero, zero
        rough = self.mean(values)
        shift = backend.detach(rough + self.mean(values - rough))  # so corrected, that of a constant is exact
        rest = self.mean(values := backend.shifted(y, shift, backend.wide, None, used))
        return values - rest, shift, rest


def _residuals(new: NewRows, source: Source, block: Block) -> Array:
    backend, known, frame = source.backend, _known_rows(block), new.frame
    coef, y_shift = _finite_coef(backend, new.found.coef, frame.y_shift)
    y = backend.xp.broadcast_to(block.y, (*source.batch, *block.y.shape[-2:]))
    panel = Block(backend, block.lead, block.X, y, used=known).panel(frame.replace(y_shift=y_shift), None)
    coef = backend.cast(coef, frame.dtype)
    if new.multiplied:
        panel.y = panel.y - panel.X * coef[..., block.lead :, :] - panel.ones @ coef[..., : block.lead, :]
    else:
        panel.subtract(coef)
    return panel.y if known is None else backend.xp.where(known, panel.y, math.nan)


def _whole(backend: Backend, blocks: Sequence[Array]) -> Array:
    return blocks[0] if len(blocks) == 1 else backend.concat(blocks, axis=-2)


def _known_rows(block: Block) -> Array | None:
    """The rows of X that are finite, if others could spoil a gradient: 0 · NaN is NaN."""
    backend, xp = block.backend, block.backend.xp
    if not (backend.tracked and backend.is_floating(block.X)):
        return None
    known = xp.isfinite(
        backend.row_sums(0 * backend.cast(backend.detach(block.X), backend.float_type(block.X)))
    )
    return None if backend.readable and backend.all(known) else known


def _with_gaps(source: Source, values: Array, known: Array | None) -> Array:
    backend = source.backend
    return backend.cast(values if known is None else backend.xp.where(known, values, math.nan), source.dtype)


def _failed(backend: Backend, coef: Array) -> Array:
    """Which members and targets have no fit."""
    return backend.xp.any(backend.xp.isnan(coef), axis=-2, keepdims=True)


def _finite_coef(backend: Backend, coef: Array, y_shift: Array) -> tuple[Array, Array]:
    """With a failed member's NaN moved to the shift, where it spoils no gradient."""
    if not backend.tracked:
        return coef, y_shift
    xp, failed = backend.xp, _failed(backend, coef)
    return xp.where(failed, 0.0, coef), xp.where(failed, math.nan, y_shift)
