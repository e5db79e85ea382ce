"""Check new rows against a fit, and bring the two together."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from anyols import _inputs
from anyols._backend import NUMPY, Array, Backend, backend_of, frames
from anyols._kernel.moments import Frame
from anyols._kernel.rows import Rows
from anyols._kernel.solution import Solution, with_single_shifts
from anyols._layout import Layout
from anyols._members import read_members


class NewData(NamedTuple):
    home: Backend  # where the results go
    layout: Layout  # of the results
    rows: Rows
    frame: Frame
    kept: Sequence[Array]  # the arrays that `prepare` was asked to keep, where the rows are

    def by_row(self, array: Array) -> Array:
        """A result with a value for each row, in the shape of y."""
        return self.layout.shape(self.home, array, per_row=self.layout.members is None)


def prepare(
    found: Solution,
    layout: Layout,
    X: Any,
    *y: Any,
    weights: Any = None,
    counts: Any = None,
    missing: Any = "raise",
    member: Any = None,
    keep: Callable[[Solution], Sequence[Array]] = lambda found: (),
) -> NewData:
    """Check X, and y if it is given, against a fit."""
    if layout.design and y:
        X, left, weights, counts = layout.design.rows(X, y[0], weights, counts, missing)
        y = (left,)
    elif layout.design:
        X, weights = layout.design.predictors(X, weights)
    home = own = backend_of(found.coef)
    if home is NUMPY:  # a fit on the host follows X, like any other host data
        home = backend_of(X)
    given, targets = [X, *y], layout.targets is not None
    if y or member is not None:
        frames.check_indexes({"X": X, "y": given[-1], "weights": weights, "counts": counts, "member": member})
    X = read_X(home, layout, X, found.x_shift.shape[-1])
    values = _read_y(home, layout, y[0], X.shape[-2]) if y else home.full((X.shape[-2], 0), 0.0)
    double = any(_inputs.is_double(home, a, value) for a, value in zip((X, values), given, strict=False))
    members = layout.batch(found.coef)[: -1 if layout.members else None]
    batch, arrays = _inputs.read_rows(home, X, values, targets or len(y) == 0, weights, counts, members)
    layout = layout._replace(double=layout.double or double)

    if home.wide == home.single and own.wide != own.single:
        found = with_single_shifts(own, found)
    fitted = [home.adopt(a, "The fit") for a in (found.x_shift, found.y_shift, found.coef, *keep(found))]
    if layout.members or member is not None:  # each row becomes a member, with its own fit
        index, valid = read_members(home, layout, found, member, X.shape[-2])
        axis = fitted[0].ndim - 3 - layout.separate
        fitted = [home.xp.take(a, index, axis=axis) for a in fitted]
        if valid is not None:
            fitted[2] = home.xp.where(valid[(..., *[None] * (2 + layout.separate))], fitted[2], math.nan)
        batch, arrays = (*batch, X.shape[-2]), [None if a is None else a[..., None, :] for a in arrays]
    home = home.for_inputs([*arrays, *fitted])
    backend, (X, values, weights, counts, x_shift, y_shift, coef, *kept) = home.delegate([*arrays, *fitted])
    dtype, drop = layout.dtype(backend), _inputs.drops_missing(missing)
    rows = Rows(backend, batch, X, values, dtype, layout.lead, weights, counts, drop, names=layout.features)
    if backend.float_type(X) != x_shift.dtype:
        x_shift = backend.cast(x_shift, backend.wide)
    if y and backend.float_type(values) != y_shift.dtype:
        y_shift = backend.cast(y_shift, backend.wide)
    return NewData(
        home, layout, rows, Frame(x_shift, y_shift, backend.product_type(dtype, math.inf), coef), kept
    )


def read_X(home: Backend, layout: Layout, value: Any, p: int) -> Array:
    X, _ = _inputs.read_columns(home, value, "X", layout.features)
    if (X.shape[-1] if X.ndim > 1 else 1) != p:
        fix = (
            "For a single row pass X[None]."
            if X.ndim == 1
            else "Pass the columns that were fitted, in order."
        )
        raise ValueError(
            f"X has shape {tuple(X.shape)}, but the fit has {p} columns, so X must be (..., n, {p}). {fix}"
        )
    return _inputs.as_matrix(X)


def _read_y(home: Backend, layout: Layout, value: Any, n: int) -> Array:
    (y, _), targets = _inputs.read_columns(home, value, "y", layout.target_names), layout.targets
    y = home.cast(y, y.dtype)
    if targets is None and y.ndim > 1 and y.shape[-1] == 1 != n:
        raise ValueError(f"y has shape {tuple(y.shape)}, but this fit has no target axis. Pass y[..., 0].")
    if y.ndim < (1 if targets is None else 2) or (targets is not None and y.shape[-1] != targets):
        expected = "(..., n)" if targets is None else f"(..., n, {targets})"
        raise ValueError(
            f"y has shape {tuple(y.shape)}, but this fit predicts shape {expected}. Give y that shape."
        )
    return y
