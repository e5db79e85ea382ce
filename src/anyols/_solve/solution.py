"""All that a fit holds. This is the one statement of its arrays; a field is None where it is absent."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

from anyols._backend import Array, Backend, backend_of
from anyols._data.records import Field, Record, axes, each, nested

UNKNOWN_RANK = -1  # after an iterative solve


class Sandwich(Record):
    """A robust covariance, σ²·W·meat·Wᵀ."""

    meat: Array = axes("r·r", "k")
    variances: Array = axes("m", "k")  # each parameter's over its classical one, with digits that meat lost
    lone: Array | None = axes("r", "r")  # the projector onto the rows of leverage 1
    clusters: Array | None = axes(1, 1)  # the smallest number in any way


class Tangent(Record):
    """What derivatives need of a solve, in the user's units. Here G is that of the centred columns."""

    Q: Array = axes("p", "s", "result")
    S: Array = axes("s", "s")  # S·Sᵀ inverts Qᵀ(G + λI)Q
    S0: Array = axes("s", "s")  # the same for λ = 0; of use only where Q is not the identity
    dimension: Array = axes(1, 1, "integer")  # of Q's span
    x_mean: Array = axes(1, "p")  # about the shift; zero without an intercept
    shift_is_small: Array = axes(1, 1, "bool")  # so that X can be multiplied as it is
    single_suffices: Array = axes(1, 1, "bool")  # float32 has the range and the digits for a backward pass


class Undecided(Record):
    """What the rank of a ridge fit can be worked out from. Zeros for a member whose rank is known."""

    gram: Array = axes("m", "m")
    noise: Array = axes(1, "p")
    pending: Array = axes(1, 1, "bool")


class Absorbed(Record):
    """Fixed effects. The rest of the solution is that of the demeaned rows, without an intercept.

    The fitted values are y_centre + level + (X − x_centre)·coef, plus each factor's effect for the row.
    """

    effects: Array = axes("levels", "k")  # one factor after another; NaN for a level without rows
    level: Array = axes(1, "k")
    x_centre: Array = axes(1, "p")
    y_centre: Array = axes(1, "k")
    r2_total: Array = axes(1, "k")
    dummies_rank: Array = axes(1, 1, "integer")
    explained: Array = axes("p", 1, "bool")  # the columns that the factors leave nothing of
    singletons: Array = axes(1, 1, "integer")  # the rows that an effect of their own fits exactly
    within_clusters: Array = axes(1, 1, "integer")  # the rank of factors nested in the clusters, less 1


class Solution(Record):
    """The fitted values are y_shift + [1 | X − x_shift]·coef."""

    coef: Array = axes("m", "k", blank=math.nan)
    x_shift: Array = axes(1, "p", "X")
    y_shift: Array = axes(1, "k", "y")
    rss: Array = axes(1, "k", blank=math.nan)
    r2: Array = axes(1, "k", blank=math.nan)
    weight: Array = axes(1, 1)  # Σ w
    nobs: Array = axes(1, 1, "integer")
    log_weight: Array | None = axes(1, 1)  # Σ count · log weight
    rank: Array = axes(1, 1, "integer")  # of the centred columns
    estimable: Array = axes("p", 1, "bool")

    # W is without the ridge, and only its first column involves the intercept. It is absent where it would
    # be as large as X, and no variance is known.
    W: Array | None = axes("m", "r")
    span: Array | None = axes("m", "1+r")  # at deficient rank: each column's uncertainty, then G·W
    misfit: Array | None = axes(1, "k")  # √rss, where rss itself may be out of range
    failed: Array | None = axes(1, "k", "bool")  # which targets are not yet accurate
    escalated: Array | None = axes(1, 1, "bool")  # which members left the front path, and so may lack rank
    sandwich: Sandwich | None = nested(Sandwich)
    tangent: Tangent | None = nested(Tangent)
    absorbed: Absorbed | None = nested(Absorbed)
    dropped: Array | None = axes(1, 1, "integer")  # the rows with weight that a missing value removed
    undecided: Undecided | None = nested(
        Undecided
    )  # while it is present, rank, estimable and W are not valid

    @property
    def p(self) -> int:
        return self.x_shift.shape[-1]

    @property
    def lead(self) -> int:
        return self.coef.shape[-2] - self.p

    @property
    def line(self) -> Solution:
        """All that predictions need, but for any effects."""
        if (absorbed := self.absorbed) is None:
            return Solution(self.coef, self.x_shift, self.y_shift)
        coef = backend_of(self.coef).join(absorbed.level, self.coef, axis=-2)
        return Solution(coef, absorbed.x_centre, absorbed.y_centre)

    @property
    def whole_rank(self) -> Array:
        """With the intercept, or the dummies of absorbed factors."""
        return self.rank + (self.lead if self.absorbed is None else self.absorbed.dummies_rank)

    @property
    def whole_r2(self) -> Array:
        """With what absorbed factors explain."""
        return self.r2 if self.absorbed is None else self.absorbed.r2_total


def failures(backend: Backend, *tests: Array) -> Array | None:
    """A Solution's `failed`, from tests of the members and of the targets. There may be no targets."""
    if all(map(backend.evidently, tests)):
        return None
    return ~reduce(
        backend.xp.logical_and, (test for test in tests if isinstance(test, bool) or test.shape[-1:] != (0,))
    )


def with_targets(backend: Backend, found: Solution, chosen: Array, other: Solution) -> Solution:
    """The `chosen` targets, (..., 1, k), from another solution for the same rows."""
    move = backend.widened(found.x_shift) - backend.widened(other.x_shift)
    pair = [found, reshifted(backend, other, move, backend.full((1, 1), 0.0))]
    if (found.misfit is None) != (other.misfit is None):
        pair = [a.replace(misfit=backend.xp.sqrt(a.rss)) if a.misfit is None else a for a in pair]

    def merged(field: Field, arrays: list[Any]) -> Any:
        if field.columns != "k":
            return arrays[0]
        first, second = (False if a is None else a for a in arrays)  # only `failed` can be absent
        return backend.xp.where(chosen, second, first)

    return Solution.combine(pair, merged).replace(undecided=found.undecided)


def for_single(backend: Backend, found: Solution) -> Solution:
    """For a device without float64: round the shifts to float32, and let the intercept make up for it."""
    x_shift, y_shift = (backend.cast(a, backend.single) for a in (found.x_shift, found.y_shift))
    x_move, y_move = x_shift - found.x_shift, y_shift - found.y_shift
    tangent = found.tangent and found.tangent.replace(x_mean=found.tangent.x_mean - x_move)
    misfit = each(backend.xp.sqrt, found.rss)  # a solution for predictions alone has none
    moved = reshifted(backend, found, x_move, y_move)
    if (absorbed := found.absorbed) is not None:
        line = for_single(backend, found.line)
        absorbed = absorbed.replace(level=line.coef[..., :1, :], x_centre=line.x_shift, y_centre=line.y_shift)
    return moved.replace(x_shift=x_shift, y_shift=y_shift, misfit=misfit, tangent=tangent, absorbed=absorbed)


def reshifted(backend: Backend, found: Solution, x_move: Array, y_move: Array) -> Solution:
    """The same fit, once these moves are added to its shifts. That is left to the caller."""
    if not found.lead:  # then there are no shifts
        return found
    x_move, W, span = backend.widened(x_move), found.W, found.span

    def moved(a: Array, less: Array | float = 0.0) -> Array:
        return backend.join(a[..., :1, :] - less + x_move @ a[..., 1:, :], a[..., 1:, :], axis=-2)

    if span is not None:
        ones = backend.join(backend.xp.zeros_like(span[..., :1, :1]), span[..., :1, 1:], axis=-1)
        span = backend.join(span[..., :1, :], span[..., 1:, :] - x_move.mT * ones, axis=-2)
    return found.replace(coef=moved(found.coef, y_move), W=None if W is None else moved(W), span=span)
