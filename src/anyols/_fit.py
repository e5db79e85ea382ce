"""The entry point: check the inputs, solve, and warn about dependent columns."""

import warnings
from typing import Any, Literal

from anyols import _inputs
from anyols._backend import Array, backend_of
from anyols._errors import NotFinite, RankWarning
from anyols._kernel.pieces import solve_in_pieces
from anyols._kernel.rows import Rows
from anyols._kernel.solve import Solution
from anyols._layout import Layout, one_member_per_target
from anyols._result import Fit
from anyols._values import check_some_rows, check_values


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
    double = _inputs.needs_double(home, X, y, given_y)
    batch, arrays = _inputs.read_rows(home, X, y, targets, weights, counts)
    backend, (X, y, weights, counts, ridge) = home.delegate([*arrays, _inputs.read_ridge(home, ridge, batch)])
    layout = Layout(batch, y.shape[-1] if targets else None, lead, double)
    rows = Rows(backend, batch, X, y, layout.dtype(backend), lead, weights, counts, drop)
    _inputs.check_memory(rows)

    with backend.guard():
        incomplete = check_values(rows, targets) if drop else set()
        solved = rows._replace(drop=bool(incomplete)) if drop else rows
        if "y" in incomplete and y.shape[-1] > 1:
            layout = layout._replace(separate=True)
            solved = one_member_per_target(solved)
            ridge = None if ridge is None else ridge[..., None]
            _inputs.check_memory(solved)
        try:
            solution = solve_in_pieces(solved, ridge)
        except NotFinite:
            check_values(rows, targets)
            raise ValueError("X and y are too large for their dtype. Divide them by a constant.") from None
        check_some_rows(rows, solution.nobs)
        if not backend.all(solution.estimable):
            _warn_of_rank(solved, solution, ridge, layout.separate)

    if backend is not home:
        solution = Solution(*map(home.reclaim, solution))
    return Fit(solution, layout)


def _warn_of_rank(rows: Rows, solution: Solution, ridge: Array | None, separate: bool) -> None:
    backend, xp = rows.backend, rows.backend.xp
    lost = ~solution.estimable & (solution.nobs > 0)
    if ridge is not None:
        lost = lost & (ridge == 0)
    if backend.all(~lost):
        return
    lost = xp.reshape(xp.broadcast_to(lost, (*rows.batch, *lost.shape[-2:])), (-1, lost.shape[-2]))
    columns = xp.nonzero(xp.any(lost, axis=0))[0]
    names = ", ".join(f"x{int(columns[i])}" for i in range(min(10, columns.shape[0])))
    if columns.shape[0] > 10:
        names += f" and {columns.shape[0] - 10:,} more"
    if rows.batch:
        affected = xp.nonzero(xp.any(lost, axis=1))[0].shape[0]
        where = f"in {affected:,} of {lost.shape[0]:,} {'fits' if separate else 'members'}"
    else:
        where = f"(rank {int(solution.rank[0, 0]) + rows.lead} for {rows.m} parameters)"
    message = (
        f"X has dependent columns {where}, so the data cannot identify the slopes of {names}. "
        "coef is the solution of least norm; see Fit.estimable. Remove columns, or pass ridge > 0."
    )
    warnings.warn(message, RankWarning, stacklevel=3)
