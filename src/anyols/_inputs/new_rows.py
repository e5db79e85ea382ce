"""Check new rows against a fit, and bring the two together."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from anyols._backend import NUMPY, Array, Backend, Native, SparseRows, backend_of
from anyols._data.block import Frame
from anyols._data.partition import divide, run
from anyols._data.records import leaves
from anyols._data.source import Dense
from anyols._inputs import arrays, factors, frames
from anyols._inputs.layout import Layout
from anyols._inputs.members import read_members
from anyols._inputs.sparse import multiplied_out
from anyols._solve.solution import Solution, for_single

NO_Y: Any = object()


class NewRows(NamedTuple):
    home: Backend  # where the results go
    layout: Layout  # of the results
    source: Dense
    found: Solution  # where the rows are
    member: Array | None = None  # each row's place among the fit's groups or windows
    valid: Array | None = None  # which of those exist, where that cannot raise
    multiplied: bool = False  # whether X has one column for each target, and the fit one row of slopes
    effects: Array | None = None  # what absorbed factors add to each row, laid out like the fit

    def applied(self, task: Callable[["NewRows"], list[Array]]) -> list[Array]:
        """A task's results. Rows with a `member` each take a copy of its fit, so they come in blocks."""
        if self.member is None:
            return task(self)
        backend, axis = self.source.backend, -3 - self.layout.separate
        each_row = sum(math.prod(a.shape) // max(1, a.shape[axis]) for a in leaves(self.found))
        blocks = divide(backend, self.source.n, max(1, each_row), cost=24)
        parts = run(backend, blocks, lambda rows: task(self._as_members(rows)))
        return [backend.concat(field, axis) for field in zip(*parts, strict=True)]

    def _as_members(self, rows: slice) -> "NewRows":
        assert self.member is not None
        xp, index, separate = self.source.backend.xp, self.member[rows], self.layout.separate
        found = self.found.map(lambda a: xp.take(a, index, axis=a.ndim - 3 - separate))
        if self.valid is not None:
            found.coef = xp.where(self.valid[(rows, *[None] * (2 + separate))], found.coef, math.nan)
        source = self.source.members((*self.source.batch, index.shape[0]), lambda a: a[..., rows, None, :])
        return NewRows(self.home, self.layout, source, found)

    @property
    def laid_out(self) -> Dense:
        """With an axis for the targets if each is a member."""
        source = self.source
        if not self.layout.separate:
            return source
        if self.layout.packing:
            return self.layout.packing.rows(source)
        if source.k:
            return source.by_target()
        return source.members((*source.batch, self.found.coef.shape[-3]), lambda a: a[..., None, :, :])

    @property
    def frame(self) -> Frame:
        """The fit's shifts, in a type that keeps the rows' digits."""
        backend, source, found = self.source.backend, self.source, self.found
        x_shift, y_shift = found.x_shift, found.y_shift
        if backend.float_type(source.X) != x_shift.dtype:
            x_shift = backend.widened(x_shift)
        if source.k and backend.float_type(source.y) != y_shift.dtype:
            y_shift = backend.widened(y_shift)
        return Frame(x_shift, y_shift, backend.product_type(source.dtype, math.inf), found.coef)

    def result(self, array: Array, per_row: bool = True) -> Native:
        """In the shape that users see: that of y, if it has a value for each row."""
        return self.layout.shape(self.home, self.home.reclaim(array), per_row and self.layout.members is None)


def read_new_rows(
    found: Solution,
    layout: Layout,
    X: Any,
    y: Any = NO_Y,
    *,
    weights: Any = None,
    counts: Any = None,
    missing: Any = "raise",
    member: Any = None,
    absorb: Any = None,
    only_values: bool = True,
) -> NewRows:
    """`found` needs only the arrays that will be used. With `only_values`, X is for fitted values alone."""
    if absorb is not None and not layout.factors:
        raise ValueError("absorb is only for a fit that absorbed effects. Leave it out.")
    absorbed, excused = found.absorbed, False
    if absorbed is not None:
        found, layout = found.line, layout._replace(lead=1)
        if layout.design and absorb is None:
            absorb, excused = layout.design.factors(X)
        else:
            frames.check_indexes({"X": X, **factors.for_messages(factors.named_factors(absorb))})
    if layout.design and y is NO_Y:
        X, weights = layout.design.predictors(X, weights)
    elif layout.design:
        X, y, weights, counts = layout.design.rows(X, y, weights, counts, missing)
    if y is not NO_Y or member is not None or weights is not None:
        frames.check_indexes({"X": X, "y": y, "weights": weights, "counts": counts, "member": member})
    own = backend_of(found.coef)  # a fit on the host follows X, like any other host data
    given_X, _, home = arrays.read_X(X, layout.features, None if own is NUMPY else own)
    multiplied = False
    if type(given_X) is SparseRows and only_values and not (layout.members or layout.factors):
        checked_X(given_X, found.p)  # type: ignore[arg-type]
        # An error is to name the place of a bad value in X itself.
        if y is NO_Y or missing == "drop" or NUMPY.all(given_X.faults() == 0):
            given_X, found, layout = multiplied_out(given_X, found, layout, home)
            own, multiplied = home, True
    given = {"X": given_X}
    if y is not NO_Y:
        given["y"] = arrays.read_columns(y, "y", layout.target_names, whole=True)[0]
    backend, moved = arrays.read_together(home, given)
    double = layout.double or any(arrays.is_double(backend, moved[name], a) for name, a in given.items())
    X = checked_X(moved["X"], found.p)
    n = X.shape[-2]
    values = backend.full((n, 0), 0.0) if y is NO_Y else _checked_y(moved["y"], layout.targets, n)
    source = arrays.read_source(
        backend,
        X,
        values,
        weights,
        counts,
        targets=layout.targets is not None or y is NO_Y,
        lead=layout.lead,
        double=double,
        drop=arrays.drops_missing(missing),
        fitted=layout.batch(found.coef)[: -1 if layout.members else None],
    )

    if backend is not own:
        if own.has_float64 and not backend.has_float64:
            found = for_single(own, found)
        found = found.map(lambda a: backend.adopt(a, "The fit") if backend is home else own.to_host(a))
        if not own.has_float64 and backend is not home:
            _check_level(found)
    places: Sequence[Any] = (
        read_members(backend, layout, found, member, n) if layout.members or member is not None else ()
    )
    effects = None
    if absorbed is not None:
        levels, source = factors.read_places(layout.factors, absorb, source, excused)
        table = absorbed.effects
        table = backend.adopt(table, "The fit") if backend is home else backend_of(table).to_host(table)
        effects = factors.row_effects(backend, table, levels)
    if backend is not NUMPY:
        others: list[Any] = [found, effects, *places]
        source, others = source.delegated(others)
        found, effects, *places = others
    layout = layout if double == layout.double else layout._replace(double=double)
    new = NewRows(home, layout, source, found, *places)
    return new._replace(multiplied=multiplied, effects=effects) if multiplied or absorbed else new


def checked_X(X: Array, p: int) -> Array:
    if (X.shape[-1] if X.ndim > 1 else 1) != p:
        fix = (
            "For a single row pass X[None]."
            if X.ndim == 1
            else "Pass the columns that were fitted, in order."
        )
        raise ValueError(
            f"X has shape {tuple(X.shape)}, but the fit has {p} columns, so X must be (..., n, {p}). {fix}"
        )
    return arrays.as_matrix(X)


def _checked_y(y: Array, targets: int | None, n: int) -> Array:
    if targets is None and y.ndim > 1 and y.shape[-1] == 1 != n:
        raise ValueError(f"y has shape {tuple(y.shape)}, but this fit has no target axis. Pass y[..., 0].")
    if y.ndim < (1 if targets is None else 2) or (targets is not None and y.shape[-1] != targets):
        expected = "(..., n)" if targets is None else f"(..., n, {targets})"
        raise ValueError(
            f"y has shape {tuple(y.shape)}, but this fit predicts shape {expected}. Give y that shape."
        )
    return y


def _check_level(found: Solution) -> None:
    """Long integers stay whole on the host, but a fit in float32 holds their mean to only 14 digits."""
    with NUMPY.guard():
        level, spread = found.coef[..., : found.lead, :], (found.rss / (1 - found.r2) / found.weight) ** 0.5
        if NUMPY.any(abs(level) > 1e3 * spread):
            raise ValueError(
                "The fit was on integers that vary too little beside their size for this device to predict "
                "them. Subtract an offset before fitting, or in JAX enable x64."
            )
