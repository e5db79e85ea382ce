"""The entry point: check the inputs, solve, and warn about dependent columns."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal

from anyols import _inputs, _solver
from anyols._backend import NUMPY, Array, Backend, backend_of
from anyols._errors import RankWarning
from anyols._kernel.backward import pull_back
from anyols._kernel.derivative import Live, follow
from anyols._kernel.inverse import Tangent
from anyols._kernel.rows import Rows
from anyols._kernel.solve import Solution
from anyols._layout import Layout
from anyols._result import Fit


def fit(
    X: Any,
    y: Any,
    *,
    intercept: bool = True,
    weights: Any = None,
    counts: Any = None,
    ridge: Any = 0.0,
    missing: Literal["raise", "drop"] = "raise",
) -> Fit:
    """Fit y on X by least squares. The work and the results stay in X's library and on its device.

    Args:
        X: Shape (..., n, p), or (n,) for one column. Leading axes are a batch of separate regressions,
            and broadcast with those of y, weights and counts.
        y: One target, (..., n), or k targets, (..., n, k), with as many axes as X.
        intercept: Whether to fit a constant term.
        weights: Precision weights, (..., n). Booleans are a mask. Rows of weight 0 may hold anything.
        counts: How many times each row occurs, (..., n).
        ridge: Adds ridge * sum(coef**2) to the sum of squares. A number, or one for each member.
        missing: "raise" makes NaN an error. "drop" leaves out each member's and target's incomplete rows.

    Warns:
        RankWarning: If columns are dependent and there is no ridge. `coef` then has the least norm.
    """
    lead, drop = int(_inputs.read_flag(intercept, "intercept")), _inputs.drops_missing(missing)
    home, given_y = backend_of(X), y
    X, y = _inputs.read_X(home, X), home.adopt(y, "y")
    targets = _inputs.has_target_axis(X, y)
    double = home.float_type(X) != home.single or _inputs.is_double(home, y, given_y)
    batch, arrays = _inputs.read_rows(home, X, y, targets, weights, counts)
    arrays.append(_inputs.read_ridge(home, ridge, batch))

    home = home.for_inputs(arrays)
    single, quiet = home.wide == home.single, not home.readable
    options = _solver.Options(lead, double, single, drop, targets, home.tracked, quiet, home.traced)
    found, tangent = _solver.unpack(home.call(_solver.SOLVE, arrays, options))
    layout = Layout(y.shape[-1] if targets else None, lead, double, separate=found.coef.ndim > len(batch) + 2)
    if found.coef.ndim > 2:  # every array gets the whole batch, so that vmap can split a Fit
        members = found.coef.shape[:-2]
        found = Solution(*[home.xp.broadcast_to(a, (*members, *a.shape[-2:])) for a in found])
    if home.readable and not home.all(found.rank == X.shape[-1]):
        _warn_of_rank(home, found, arrays[-1], layout)
    if tangent is not None:
        # Autodiff cannot tell when host data changes before the backward pass, so it gets a copy.
        lent = [
            home.readable and backend_of(value) is NUMPY for value in (X, given_y, weights, counts, ridge)
        ]
        arrays = [
            home.copy(a, a.dtype) if copy and a is not None else a
            for a, copy in zip(arrays, lent, strict=True)
        ]
        found = _tracked(home, found, tangent, arrays, options, layout)
    return Fit(found, layout)


def _tracked(
    home: Backend,
    found: Solution,
    tangent: Tangent,
    arrays: list[Array],
    options: _solver.Options,
    layout: Layout,
) -> Solution:
    def problem(arrays: Sequence[Array]) -> tuple[Rows, Array | None]:
        rows, ridge = _solver.problem(home, arrays, options)
        return _solver.separated(rows, ridge) if layout.separate else (rows, ridge)

    def model(arrays: Sequence[Array]) -> Sequence[Array]:
        with home.guard():
            return follow(*problem(arrays), found, tangent)

    def backward(arrays: Sequence[Array], grads: Sequence[Array], wanted: Sequence[bool]) -> list[Array]:
        with home.guard():
            X, y, *rest = pull_back(*problem(arrays), found, tangent, Live(*grads), wanted)
        if not layout.separate:
            return [X, y, *rest]
        X, *rest = (None if a is None else home.xp.sum(a, axis=-3) for a in (X, *rest))
        return [X, y[..., 0].mT, *rest]

    values = [found.coef, found.rss, found.r2, found.weight]
    coef, rss, r2, weight = home.with_derivatives(values, arrays, model, backward)
    return found._replace(coef=coef, rss=rss, r2=r2, weight=weight)


def _warn_of_rank(backend: Backend, found: Solution, ridge: Array | None, layout: Layout) -> None:
    xp, p = backend.xp, found.estimable.shape[-2]
    if ridge is not None and backend.all(ridge > 0):
        return
    lost = ~found.estimable & (found.nobs > 0)
    if ridge is not None:
        lost = lost & ((ridge[..., None] if layout.separate else ridge) == 0)
    if backend.all(~lost):
        return
    batched, lost = lost.ndim > 2, xp.reshape(lost, (-1, p))
    columns = xp.nonzero(xp.any(lost, axis=0))[0]
    names = ", ".join(f"x{int(columns[i])}" for i in range(min(10, columns.shape[0])))
    if columns.shape[0] > 10:
        names += f" and {columns.shape[0] - 10:,} more"
    if batched:
        affected = xp.nonzero(xp.any(lost, axis=1))[0].shape[0]
        where = f"in {affected:,} of {lost.shape[0]:,} {'fits' if layout.separate else 'members'}"
    else:
        where = f"(rank {int(found.rank[0, 0]) + layout.lead} for {p + layout.lead} parameters)"
    message = (
        f"X has dependent columns {where}, so the data cannot identify the slopes of {names}. "
        "coef is the solution of least norm; see Fit.estimable. Remove columns, or pass ridge > 0."
    )
    warnings.warn(message, RankWarning, stacklevel=3)
