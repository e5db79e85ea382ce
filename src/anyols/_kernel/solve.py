"""The coefficients: step from a guess by b += W·Wᵀ(Aᵀr − λb), until the estimated error is small.

W·Wᵀ inverts AᵀA + λI on the space where the answer lies. From b = 0 the step is the normal equations.
Further steps each cost one cheap pass over the residuals, and are taken only if digits were lost.
"""

import math
from typing import NamedTuple

from anyols._backend import Array
from anyols._kernel.factor import (
    GROWTH,
    Factored,
    factorize,
    factorize_wide,
    noise,
    surely_full_rank,
    tolerance,
    whiten,
)
from anyols._kernel.moments import measure, to_mean
from anyols._kernel.rank import row_space
from anyols._kernel.rows import Rows

MAX_STEPS = 6


class Solution(NamedTuple):
    """The fitted values are y_shift + [1 | X − x_shift]·coef."""

    # One column for each target.
    coef: Array  # (m, k)
    y_shift: Array  # (1, k)
    rss: Array  # (1, k)
    r2: Array  # (1, k)
    # The same for all targets.
    x_shift: Array  # (1, p)
    weight: Array  # (1, 1)
    nobs: Array  # (1, 1)
    rank: Array  # (1, 1)
    estimable: Array  # (p, 1)
    root: Array  # (p, p): W for the centred columns, up to their units, whatever the ridge; (p, 0) if wide


class Inverse(NamedTuple):
    root: Array  # (m, r): W
    error: Array  # (1, 1): as in Factor
    direct: bool
    rank: Array
    estimable: Array


def solve(rows: Rows, ridge: Array | None) -> Solution:
    """Fit every member and target of `rows`. `ridge` is None or has shape (..., 1, 1)."""
    backend, xp, lead = rows.backend, rows.backend.xp, rows.lead
    factored = factorize(rows) if rows.n >= rows.m else factorize_wide(rows)
    rows, frame, moments, factor = factored
    damping = None if ridge is None else xp.sqrt(ridge)
    if damping is not None and rows.units is not None:
        damping = damping * rows.units.root
    inverse = _invert(factored, damping)
    if frame.coef is not None and not backend.all(inverse.estimable):  # the guess is outside the row space
        frame = frame._replace(coef=None)
        factored = factored._replace(frame=frame, moments=measure(rows, frame, gram=False))
    coef, y_shift, rss, r2 = _refine(factored, inverse, damping)

    if rows.may_be_empty:
        coef, rss, r2 = (xp.where(moments.nobs > 0, a, math.nan) for a in (coef, rss, r2))
    root = coef[..., lead:, :0] if factor.root is None else factor.root[..., lead:, lead:]
    shared = (frame.x_shift, moments.weight, moments.nobs, inverse.rank, inverse.estimable, root)
    return _in_user_units(rows, Solution(coef, y_shift, rss, r2, *shared))


def _invert(factored: Factored, damping: Array | None) -> Inverse:
    """Find W. With full rank and no ridge, the factor has it already."""
    rows, _, moments, factor = factored
    backend, xp, lead, p = rows.backend, rows.backend.xp, rows.lead, rows.m - rows.lead
    rank = backend.full((*rows.batch, 1, 1), p, backend.integer)
    estimable = backend.full((*rows.batch, p, 1), True, xp.bool)
    clear = None if factor.root is None else surely_full_rank(factored)
    all_clear = clear is not None and backend.all(clear)
    if all_clear and damping is None:
        return Inverse(factor.root, factor.error, factor.direct, rank + lead, estimable)

    # Write the slopes as Q·z, where Q spans the row space. The fit for z has full rank, and ‖Qz‖ = ‖z‖.
    # Least norm and ridge both mean the user's units.
    centred, column_noise = factor.upper[..., lead:, lead:], noise(factored)
    if clear is not None and not all_clear:
        centred = xp.where(factor.norms[..., lead:] > 0, centred, 0.0)
    if rows.units is not None:
        centred, column_noise = centred / rows.units.x, column_noise / rows.units.x
    if all_clear:
        space = None
    elif clear is None:
        space, rank, estimable = row_space(backend, centred, column_noise)
    else:
        doubtful = ~clear[..., 0, 0]
        space = backend.full((*rows.batch, 1, 1), 1.0) * backend.eye(p)
        found = row_space(backend, centred[doubtful], column_noise[doubtful])
        space[doubtful], rank[doubtful], estimable[doubtful] = found
        if damping is not None:
            # A ridge that outweighs the arithmetic's rounding settles the null directions by itself.
            least = math.sqrt(backend.eps[backend.wide] / tolerance(backend, rows.dtype)[0])
            strong = xp.all(xp.sqrt(backend.squares(centred)) * least < damping, axis=-1, keepdims=True)
            space = xp.where(strong, backend.eye(p), space)

    reduced = centred if space is None else centred @ space
    if damping is not None:
        penalty = xp.broadcast_to(damping * backend.eye(reduced.shape[-1]), reduced.shape)
        reduced = xp.concat([reduced, penalty], axis=-2)
    small = whiten(backend, reduced)
    root = small.root if space is None else space @ small.root
    if rows.units is not None:
        root = root / rows.units.x.mT
    if lead and rows.n:  # [[ρ, u], [0, M]]⁻¹ = [[1/ρ, −u·M⁻¹/ρ], [0, M⁻¹]]
        rho, u = factor.upper[..., :1, :1], factor.upper[..., :1, 1:]
        top = xp.concat([xp.ones_like(rho), -(u @ root)], axis=-1) / xp.where(rho > 0, rho, 1.0)
        root = xp.concat([top, xp.concat([xp.zeros_like(root[..., :1]), root], axis=-1)], axis=-2)
    return Inverse(root, factor.error + small.error, False, rank + lead, estimable)


def _refine(factored: Factored, inverse: Inverse, damping: Array | None) -> tuple[Array, Array, Array, Array]:
    """Step until coefficients and rss are as accurate as promised. Returns coef, y_shift, rss and R²."""
    rows, frame, moments, factor = factored
    backend, xp, lead, root = rows.backend, rows.backend.xp, rows.lead, inverse.root
    coef_tolerance, rss_tolerance = tolerance(backend, rows.dtype)
    roundoff, rounding = backend.eps[rows.dtype] / 2, GROWTH * backend.eps[frame.dtype]
    norms = factor.norms.mT
    if damping is not None:
        damping = damping * xp.concat([backend.full((lead, 1), 0.0), backend.full((rows.m - lead, 1), 1.0)])
        if rows.units is not None:
            damping = damping * _with_lead(rows, rows.units.x.mT)
    if inverse.direct:
        kappa_squared, error = inverse.error / rounding, inverse.error
    else:  # a change of basis costs another κ·eps
        kappa_squared = xp.sum(backend.squares(root * norms), axis=-1, keepdims=True)
        error = inverse.error + GROWTH * backend.eps[backend.wide] * xp.sqrt(kappa_squared)
    qr_error_squared = roundoff**2 * kappa_squared

    for remaining in reversed(range(MAX_STEPS)):
        start = None if frame.coef is None else backend.cast(frame.coef, backend.wide)
        slope = (
            moments.cross if start is None or damping is None else moments.cross - damping * (damping * start)
        )
        whitened = root.mT @ slope
        step = root @ whitened
        coef = step if start is None else start + step
        moved = backend.squares(whitened)  # the fall in rss + λ‖b‖²
        rss = moments.squares - moved
        if damping is not None:
            rss = rss - xp.sum(
                damping * step * (damping * (coef if start is None else coef + start)), axis=-2, keepdims=True
            )

        # All in squares, and for columns of unit norm.
        size = backend.squares((norms * coef)[..., lead:, :])
        if inverse.direct:
            reach = backend.squares(norms * step)
            rss_error = rounding * (moments.squares + reach)
        else:
            reach = kappa_squared * moved
            rss_error = rounding * moments.squares + error * xp.sqrt(moved) * xp.sqrt(moments.squares)
        coef_good = error * error * reach <= coef_tolerance**2 * size + qr_error_squared * (size + rss)
        rss_good = rss_error <= rss_tolerance * rss + roundoff**2 * size
        varies = moments.y_squares > 0
        if not remaining or backend.all((coef_good & rss_good) | ~varies):
            break

        y_shift = frame.y_shift
        if lead:
            y_shift = to_mean(rows, y_shift, moments.y_sums, moments.weight)
            coef[..., :1, :] -= backend.cast(y_shift, backend.wide) - frame.y_shift
        frame = frame._replace(y_shift=y_shift, coef=backend.cast(coef, frame.dtype))
        moments = measure(rows, frame, gram=False)

    rss = xp.where(varies & (rss > 0), rss, 0.0)
    total = moments.y_squares
    if lead:
        total = total - moments.y_sums * (moments.y_sums / moments.weight)
    return xp.where(varies, coef, 0.0), frame.y_shift, rss, 1 - rss / total


def _with_lead(rows: Rows, column: Array) -> Array:
    """Extend a value for each slope with a 1 for the intercept."""
    backend = rows.backend
    ones = backend.full((*column.shape[:-2], rows.lead, 1), 1.0)
    return backend.xp.concat([ones, backend.cast(column, backend.wide)], axis=-2)


def _in_user_units(rows: Rows, found: Solution) -> Solution:
    if rows.units is None:
        return found
    x, y, root = rows.units
    return found._replace(
        coef=found.coef * _with_lead(rows, x.mT) / y,
        y_shift=found.y_shift / y,
        rss=found.rss / (y * root) / (y * root),
        x_shift=found.x_shift / x,
        weight=found.weight / root / root,
    )
