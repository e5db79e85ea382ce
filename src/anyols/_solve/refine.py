"""The way for members that the front path fails: a trusted factor, the rank, then steps until b is accurate.

Each further step is one cheap pass over the residuals. These are the corrected seminormal equations (Björck,
1987), repeated. Where rounding in that pass would limit the result, it takes split products.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from anyols._backend import Array
from anyols._data.block import Block
from anyols._data.source import Source
from anyols._solve import bounds
from anyols._solve.cholesky import Factored, factor_pass
from anyols._solve.cholesky_qr import by_householder, factorize, factorize_wide
from anyols._solve.deflation import Deflation, deflated, may_deflate
from anyols._solve.inverse import explicit, identified_space, invert, ridge_settles, ridge_space
from anyols._solve.least_norm import RowSpace
from anyols._solve.pilot import plan
from anyols._solve.solution import Solution
from anyols._solve.split import about_zero, split_moments
from anyols._solve.step import Inverse, conclusion, from_guess, least, on_slopes, take_step
from anyols._solve.tangent import tangent_of
from anyols._solve.units import in_user_units, units_of


def refined(source: Source, ridge: Array | None, tangent: bool, first: Factored | None = None) -> Solution:
    """`first` is the front path's pass, if there was one. `failed` marks what ran out of passes or steps."""
    backend, xp = source.backend, source.backend.xp
    if source.n >= source.m:
        first = first or factor_pass(source, *plan(source)[:2])
        if first.frame.dtype != backend.wide and may_deflate(first):
            first = factor_pass(source, first.frame.replace(dtype=backend.wide))
        if (deflation := deflated(first)) and (found := _with_deflation(deflation, ridge, tangent)):
            return found

    factored = _factorize(source, ridge, first)
    noise = factored.noise()
    identified = identified_space(factored, noise)
    if identified and (lightness := _lightness(source, identified)) is not None:
        # The noise is that of the light rows, and the factor must resolve it.
        factored = factorize(factored, lambda _: False) if source.n >= source.m else factored
        floor = bounds.arithmetic_noise(factored.source, factored.factor.norms[..., source.lead :])
        noise = xp.maximum(factored.noise() * xp.sqrt(lightness), floor)
        identified = identified_space(factored, noise)

    source = factored.source
    damping = None if ridge is None else _damping(source, ridge)
    space, inverse = _inverted(factored, identified, damping)
    if identified and factored.basis and not backend.all(bounds.drift_is_harmless(inverse.kappa_squared)):
        identified = identified_space(factored := by_householder(factored), noise)
        space, inverse = _inverted(factored, identified, damping)
    found, last_digits = _stepped(factored, inverse, damping, space is None or space.rank == source.p)
    if identified:
        found.rank, found.estimable = identified.rank, identified.estimable
        has_variance = found.W is not None or backend.any(found.rank + source.lead < found.nobs)
        if ridge is None and inverse.Q is not None and has_variance:
            found.W, found.span = explicit(factored, inverse, inverse.Q, noise)
    if tangent:
        found.tangent = tangent_of(
            factored, inverse, found.rank if space is None else space.rank, space, ridge
        )
    return in_user_units(source, last_digits(found))


def _inverted(
    factored: Factored, space: RowSpace | None, damping: Array | None
) -> tuple[RowSpace | None, Inverse]:
    """From the identified space, that in which the answer lies, and the inverse there."""
    lightest = None if damping is None else least(factored.source.backend, damping)
    if space is not None and lightest is not None:
        space = ridge_space(factored, space, lightest)
    return space, invert(factored, space, lightest)


def _stepped(
    factored: Factored, inverse: Inverse, damping: Array | None, whole: Array | bool
) -> tuple[Solution, Callable[[Solution], Solution]]:
    """The solution as if at full rank, and what to do to it last. `whole` says whose b may lie anywhere."""
    source, frame, moments, factor, _ = factored
    backend, inverse = source.backend, inverse.for_each_target(source.backend, source.lead, damping)
    if damping is not None:
        units = units_of(source)
        damping = damping * on_slopes(source, backend.full((1, 1), 1.0) if units is None else units.x.mT)
    if frame.coef is not None and whole is not True:  # the guess may lie outside its space
        frame = frame.replace(coef=None)
        moments = source.moments(frame, gram=False)

    cuts, norms = 0, factor.norms[..., source.lead :]
    for remaining in reversed(range(bounds.MAX_STEPS)):
        step = take_step(backend, frame, moments, inverse, damping)
        needed = bounds.cuts_needed(factored, inverse, step, whole)
        done = needed <= cuts and backend.all(bounds.step_suffices(factored, moments, inverse, step, cuts))
        if done or not remaining:
            break
        frame, cuts = from_guess(source, frame, moments, step.b), max(cuts, needed)
        moments = (
            split_moments(source, frame, moments, norms, cuts) if cuts else source.moments(frame, gram=False)
        )

    found = conclusion(source, frame, moments, step, factor.W if source.n >= source.m else None)
    found.failed = None if done else ~bounds.step_suffices(factored, moments, inverse, step, 0)
    found.escalated = backend.full((1, 1), True, backend.xp.bool)
    if not (cuts and source.lead) or frame.coef is None:
        return found, lambda found: found
    squares = backend.join(norms * norms, moments.y_squares, axis=-1)
    return found, partial(about_zero, source, start=frame.coef, change=step.change, squares=squares)


def _with_deflation(deflation: Deflation, ridge: Array | None, tangent: bool) -> Solution | None:
    source = deflation.factored.source
    damping = None if ridge is None else _damping(source, ridge)
    inverse = deflation.inverse if damping is None else deflation.penalised(least(source.backend, damping))
    if inverse is None:
        return None
    return _stepped(deflation.factored, inverse, damping, False)[0].replace(
        rank=deflation.rank,
        estimable=deflation.estimable,
        W=deflation.inverse.W,
        span=deflation.span() if ridge is None else None,
        tangent=deflation.tangent(inverse) if tangent else None,
    )


def _factorize(source: Source, ridge: Array | None, first: Factored | None = None) -> Factored:
    def coarse_will_do(factored: Factored) -> bool:
        """A weak ridge answers to the numbers as they are, however they were rounded."""
        if ridge is None:
            return True
        damping = _damping(factored.source, least(source.backend, ridge))
        return source.backend.all((damping == 0) | ridge_settles(factored, damping))

    if source.n < source.m:
        return factorize_wide(source)
    return factorize(first or factor_pass(source, *plan(source)[:2]), coarse_will_do)


def _damping(source: Source, ridge: Array) -> Array:
    units, damping = units_of(source), source.backend.xp.sqrt(ridge)
    return damping if units is None else damping * units.sqrt_w


def _lightness(source: Source, identified: RowSpace) -> Array | None:
    """Weights cannot change the rank, but the rounding of a few heavy rows can drown the others.

    Where equal weights show more, this is the weights' harmonic mean over their mean, and elsewhere 1.
    """
    backend, xp = source.backend, source.backend.xp
    if not source.weighs:
        return None

    def sums(block: Block) -> Array:
        w = block.w()
        terms = backend.concat([w, xp.where(w > 0, 1 / w, 0.0), backend.widened(w > 0)], axis=-1)
        return xp.sum(terms, axis=-2, keepdims=True)

    totals = source.fold(sums, xp.add)
    rows = totals[..., 2:]
    ratio = rows / totals[..., :1] * rows / totals[..., 1:2]
    hidden = (ratio < 1 / bounds.UNEVEN) & (
        backend.widened(identified.rank) < backend.clip(rows - source.lead, high=source.p)
    )
    if not backend.any(hidden):
        return None
    level = _factorize(source.levelled(), None)
    if (shown := identified_space(level, level.noise())) is not None:
        hidden = hidden & (shown.rank > identified.rank)
    return xp.where(hidden, ratio, 1.0) if backend.any(hidden) else None
