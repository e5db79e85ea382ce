"""Where squares overflow or vanish, multiply each column by a power of two, which rounds nothing."""

from anyols._backend import Array
from anyols._data.block import Block
from anyols._data.source import Source
from anyols._data.views import Rescaled, Units
from anyols._errors import BadValues
from anyols._solve.solution import Solution
from anyols._solve.step import on_slopes


def rescaled(source: Source) -> Source:
    """The same rows, in units near 1, or `source` itself if its own will do. Bad values show here."""
    backend, xp = source.backend, source.backend.xp
    if isinstance(source, Rescaled):
        return source
    peaks = source.fold(_peaks, lambda first, second: list(map(xp.maximum, first, second)))
    exponents = [xp.round(xp.log2(xp.where(peak == 0, 1.0, peak))) for peak in peaks]
    if all(backend.alls([xp.abs(e) < backend.max_exponent[source.dtype] // 6 for e in exponents])):
        return source
    if not all(backend.alls([xp.isfinite(e) for e in exponents])):
        raise BadValues
    limited = (backend.clip(-e, -(top := backend.max_exponent[e.dtype]), top) for e in exponents)
    return Rescaled(source, Units(*map(backend.powers_of_two, limited)))


def units_of(source: Source) -> Units | None:
    return source.units if isinstance(source, Rescaled) else None


def by_user_column(source: Source, values: Array) -> Array:
    """Values in the units of X's columns, in the user's. Least norm and ridge both mean those."""
    return values / source.units.x if isinstance(source, Rescaled) else values


def in_user_units(source: Source, found: Solution) -> Solution:
    if (units := units_of(source)) is None:
        return found
    per_coef, per_residual = on_slopes(source, units.x.mT, intercept=1.0), units.y * units.sqrt_w
    return found.replace(
        coef=found.coef * per_coef / units.y,
        x_shift=found.x_shift / units.x,
        y_shift=found.y_shift / units.y,
        rss=found.rss / per_residual / per_residual,
        misfit=source.backend.xp.sqrt(found.rss) / per_residual,
        weight=found.weight / units.sqrt_w / units.sqrt_w,
        W=None if found.W is None else found.W * per_coef * units.sqrt_w,
        span=None if found.span is None else found.span / per_coef / units.sqrt_w,
    )


def _peaks(block: Block) -> list[Array]:
    """The largest magnitude in each column of X, y and √w."""
    backend, xp, sqrt_w = block.backend, block.backend.xp, block.sqrt_w()
    sizes = [xp.abs(backend.cast(a, backend.float_type(a))) for a in (block.X, block.y)]
    if block.used is not None:
        sizes = [xp.where(block.used, size, 0.0) for size in sizes]
    sizes.append(backend.full((1, 1), 1.0) if sqrt_w is None else sqrt_w)
    return [xp.max(size, axis=-2, keepdims=True) for size in sizes]
