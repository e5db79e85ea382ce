"""Apply a solution to new rows. This works about the fit's shift, so large offsets cost no digits."""

from __future__ import annotations

import math
import operator

from anyols._backend import Array, Backend, Operand
from anyols._data.block import Block, Frame
from anyols._data.source import Source
from anyols._inference.variances import Variances
from anyols._inputs.new_rows import NewRows
from anyols._inputs.values import check_some_rows, check_values


def predictions(new: NewRows) -> Array:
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
            return [_with_gaps(source, backend.cast(X, frame.dtype) @ slopes + level, known)]

        return backend.concat(source.fold(of_block, operator.iadd), axis=-2)


def residuals(new: NewRows, source: Source) -> Array:
    """`source` is `new.laid_out`, perhaps with another type for the results."""
    backend, frame = source.backend, new.frame
    with backend.guard():
        coef, frame.y_shift = _finite_coef(backend, new.found.coef, frame.y_shift)
        coef = backend.cast(coef, frame.dtype)

        def of_block(block: Block) -> list[Array]:
            y, known = (
                backend.xp.broadcast_to(block.y, (*source.batch, *block.y.shape[-2:])),
                _known_rows(block),
            )
            panel = Block(backend, block.lead, block.X, y, used=known).panel(frame, None)
            panel.subtract(coef)
            return [_with_gaps(source, panel.y, known)]

        return backend.concat(source.fold(of_block, operator.iadd), axis=-2)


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
    backend, xp = source.backend, source.backend.xp
    with backend.guard():
        errors = residuals(new, source.replace(dtype=backend.wide, weights=None, counts=None, drop=False))
        # Bad values show in the residuals, unless their rows might have been passed over.
        if backend.readable and (source.weighs or not backend.all(xp.isfinite(errors))):
            check_values(new.source, new.layout)
        block, failed = source.replace(y=source.y[..., :0]).block(), _failed(backend, new.found.coef)
        if (
            sqrt_w := block.sqrt_w()
        ) is not None:  # where values cannot raise, bad weights and counts show here
            failed = failed | xp.any(~xp.isfinite(sqrt_w), axis=-2, keepdims=True)
        block = block._replace(y=source.y).with_idle_rows()
        if source.drop and block.used is not None:  # each target loses only its own rows
            block = block._replace(used=block.used & ~xp.isnan(backend.widened(source.y)))
        w, errors = block.w(), xp.where(failed if block.used is None else failed | ~block.used, 0.0, errors)
        weight = xp.sum(w, axis=-2, keepdims=True)
        if backend.readable:
            check_some_rows(new.source, weight)
        share = w / xp.where(weight > 0, weight, 1.0)

        def mean(values: Array) -> Array:
            return xp.sum(share * values, axis=-2, keepdims=True)

        y = (
            backend.widened(block.y)
            if block.used is None
            else xp.where(block.used, backend.widened(block.y), 0.0)
        )
        if source.lead:  # with its own error corrected, the mean of a constant is exact
            rough = mean(y)
            y = backend.shifted(
                block.y, backend.detach(rough + mean(y - rough)), backend.wide, None, block.used
            )
            y = y - mean(y)
        mse, variance = mean(errors * errors), mean(y * y)
        r2 = xp.where(variance > 0, 1 - mse / xp.where(variance > 0, variance, 1.0), math.nan)
        return [backend.cast(xp.where(failed | (weight == 0), math.nan, a), source.dtype) for a in (mse, r2)]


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
