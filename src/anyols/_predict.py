"""Apply a solution to new rows. This works about the fit's shift, so large offsets cost no digits."""

import math
import operator
from typing import Any, NamedTuple

from anyols import _inputs
from anyols._backend import NUMPY, Array, Backend, backend_of
from anyols._kernel.moments import Frame, panel
from anyols._kernel.pieces import solve_in_pieces
from anyols._kernel.rows import Block, Rows
from anyols._kernel.solve import Solution
from anyols._layout import Layout, one_member_per_target
from anyols._values import check_some_rows, check_values


class NewData(NamedTuple):
    home: Backend  # where the results go
    layout: Layout  # of the results
    rows: Rows
    frame: Frame


def prepare(
    found: Solution,
    layout: Layout,
    X: Any,
    *y: Any,
    weights: Any = None,
    counts: Any = None,
    missing: Any = "raise",
) -> NewData:
    """Check X, and y if it is given, against a fit."""
    home = backend_of(found.coef)
    if home is NUMPY:  # a fit on the host follows X, like any other host data
        home = backend_of(X)
    X, targets = _read_X(home, X, found.x_shift.shape[-1]), layout.targets is not None
    if y:
        values = _read_y(home, y[0], layout.targets)
        double = _inputs.needs_double(home, X, values, y[0])
    else:
        values, double = (
            home.full((X.shape[-2], 0), 0.0),
            home.is_floating(X) and home.float_type(X) != home.single,
        )
    batch, arrays = _inputs.read_rows(home, X, values, targets or not y, weights, counts, layout.batch)
    layout = layout._replace(batch=batch, double=layout.double or double)

    fitted = [home.adopt(a, "The fit") for a in (found.x_shift, found.y_shift, found.coef)]
    backend, (X, values, weights, counts, x_shift, y_shift, coef) = home.delegate([*arrays, *fitted])
    dtype, drop = layout.dtype(backend), _inputs.drops_missing(missing)
    rows = Rows(backend, batch, X, values, dtype, layout.lead, weights, counts, drop)
    if backend.float_type(X) != x_shift.dtype:
        x_shift = backend.cast(x_shift, backend.wide)
    if y and backend.float_type(values) != y_shift.dtype:
        y_shift = backend.cast(y_shift, backend.wide)
    return NewData(home, layout, rows, Frame(x_shift, y_shift, backend.product_type(dtype, math.inf), coef))


def predictions(data: NewData) -> Array:
    rows, frame = data.rows, data.frame
    backend, lead = rows.backend, rows.lead
    if data.layout.separate:
        rows = rows._replace(batch=(*rows.batch, frame.coef.shape[-3]), X=rows.X[..., None, :, :])

    def predict_block(block: Rows) -> list[Array]:
        centred = backend.shifted(block.X, frame.x_shift, frame.dtype, None, None) if lead else block.X
        return [backend.cast(backend.cast(centred, frame.dtype) @ slopes + level, rows.dtype)]

    with backend.guard():
        level = frame.y_shift + frame.coef[..., :1, :] if lead else frame.y_shift
        level, slopes = (backend.cast(a, frame.dtype) for a in (level, frame.coef[..., lead:, :]))
        blocks = rows._replace(lead=0).fold(predict_block, operator.iadd)
        return data.home.reclaim(backend.xp.concat(blocks, axis=-2))


def residuals(data: NewData) -> Array:
    rows = one_member_per_target(data.rows) if data.layout.separate else data.rows
    with rows.backend.guard():
        return data.home.reclaim(_residuals(rows, data.frame))


def scores(data: NewData) -> list[Array]:
    """The mse and R². Each sum of squares is the rss of a fit on no columns, with its weights and gaps."""
    rows, layout = data.rows, data.layout
    backend, xp = rows.backend, rows.backend.xp
    with backend.guard():
        check_values(rows, layout.targets is not None)
        rows = one_member_per_target(rows) if layout.separate else rows
        errors = _residuals(rows._replace(dtype=backend.wide), data.frame)
        known = xp.isfinite(errors)
        y = xp.where(known, backend.cast(rows.y, backend.wide), math.nan)
        blank = rows._replace(X=rows.X[..., :0], dtype=backend.wide, drop=not backend.all(known))
        split = blank.drop and y.shape[-1] > 1
        unexplained, total = (
            solve_in_pieces(one_member_per_target(part) if split else part, None)
            for part in (blank._replace(y=xp.where(known, errors, math.nan), lead=0), blank._replace(y=y))
        )
        check_some_rows(data.rows, total.nobs)
        mse, r2 = (
            unexplained.rss / unexplained.weight,
            1 - unexplained.rss / xp.where(total.rss > 0, total.rss, math.nan),
        )
        return [data.home.reclaim(backend.cast(a[..., 0].mT if split else a, rows.dtype)) for a in (mse, r2)]


def _residuals(rows: Rows, frame: Frame) -> Array:
    backend = rows.backend
    coef = backend.cast(frame.coef, frame.dtype)
    rows = rows._replace(y=backend.xp.broadcast_to(rows.y, (*rows.batch, *rows.y.shape[-2:])))

    def residual_block(block: Rows) -> list[Array]:
        data = panel(block, Block(block.X, block.y, None, None), frame)
        data.subtract(coef)
        return [backend.cast(data.y, rows.dtype)]

    return backend.xp.concat(rows.fold(residual_block, operator.iadd), axis=-2)


def _read_X(home: Backend, value: Any, p: int) -> Array:
    X = home.adopt(value, "X")
    if (X.shape[-1] if X.ndim > 1 else 1) != p:
        fix = (
            "For a single row pass X[None]."
            if X.ndim == 1
            else "Pass the columns that were fitted, in order."
        )
        raise ValueError(
            f"X has shape {tuple(X.shape)}, but the fit has {p} columns, so X must be (..., n, {p}). {fix}"
        )
    return _inputs.read_X(home, X)


def _read_y(home: Backend, value: Any, targets: int | None) -> Array:
    y = home.adopt(value, "y")
    if y.ndim < (1 if targets is None else 2) or (targets is not None and y.shape[-1] != targets):
        expected = "(..., n)" if targets is None else f"(..., n, {targets})"
        raise ValueError(
            f"y has shape {tuple(y.shape)}, but this fit predicts shape {expected}. Give y that shape."
        )
    return y
