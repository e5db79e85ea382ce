"""The entry point for rolling regressions."""

from __future__ import annotations

import numbers
from typing import Any, Literal

from anyols._api.pipeline import PLAIN, estimate, present, run, screened
from anyols._autodiff.tracking import completed
from anyols._backend import Array, on_its_gpu
from anyols._data.faults import all_faults
from anyols._data.gather import at_positions
from anyols._data.records import blanked
from anyols._data.source import Dense
from anyols._errors import BadValues
from anyols._inputs.arrays import in_one_array, read_ridge
from anyols._inputs.layout import WINDOWS
from anyols._inputs.limits import check_result_size
from anyols._inputs.problem import read_problem
from anyols._merge.rolling import solve_rolling
from anyols._results.fit import Fit
from anyols._solve.solution import Solution


@on_its_gpu
def fit_rolling(
    X: Any,
    y: Any,
    window: int | None,
    *,
    min_rows: int | None = None,
    intercept: bool = True,
    weights: Any = None,
    ridge: Any = 0.0,
    missing: Literal["raise", "drop"] = "raise",
) -> Fit:
    """Fit every window of rows. Fit i is that on the `window` positions that end at row i.

    Parameters
    ----------
    X, y, intercept, weights, missing
        As in `anyols.fit`. A row that is left out keeps its position.
    window : int or None
        The number of positions, or None for all rows so far.
    min_rows : int, optional
        Windows with fewer usable rows give NaN. The default is one more than the parameters, with NaN also
        until the first window is complete.
    ridge : float or array, (..., n)
        The penalty, or one for each window.

    Returns
    -------
    Fit
        The windows are a last batch axis, so `coef` is (..., n, p, [k]). Standard errors are classical.

    Raises
    ------
    ValueError
        As in `anyols.fit`, and if `window` is shorter than `min_rows`.

    Examples
    --------
    >>> anyols.fit_rolling([0, 1, 2, 3, 4], [0, 1, 2, 5, 8], window=3).coef[:, 0].round(6)
    array([nan, nan,  1.,  2.,  3.])
    """
    problem = read_problem(X, y, intercept, weights, None, missing)
    problem.check_dense("fit_rolling")
    n, m = problem.source.n, problem.source.m
    length = max(1, n) if window is None else _read_count(window, "window")
    least = m + 1 if min_rows is None else _read_count(min_rows, "min_rows")
    if window is not None and least > length:
        subject = f"min_rows is {least}" + (", one more than the parameters" if min_rows is None else "")
        raise ValueError(f"{subject}, but a window has only {length} rows. Lengthen it, or lower min_rows.")
    first = min(length - 1, n) if window is not None and min_rows is None else 0
    penalty = read_ridge(problem.source.backend, ridge, (*problem.source.batch, n), problem.layout.targets)

    def work(source: Dense, ridge: Array | None) -> Solution:
        method = _as_a_batch if source.backend.tracked or source.backend.traced else _rolled
        return method(source, ridge, min(length, max(1, n)), first, min(least, n + 1))

    problem = problem._replace(layout=problem.layout._replace(members=WINDOWS))
    return present(problem, run(problem, work, penalty), penalty)


def _rolled(source: Dense, ridge: Array | None, window: int, first: int, min_rows: int) -> Solution:
    check_result_size(source, source.n, "windows")
    source = source.replace(X=in_one_array(source.X))
    if not source.drop and all_faults(source):
        raise BadValues
    if (laid_out := screened(source)).batch == source.batch:
        return solve_rolling(laid_out, ridge, window, first, min_rows)
    check_result_size(laid_out, source.n, "windows")
    found = solve_rolling(
        laid_out,
        None if ridge is None else source.backend.xp.moveaxis(ridge, -1, -3)[..., None],
        window,
        first,
        min_rows,
    )
    return found.map(lambda a: source.backend.xp.moveaxis(a, -4, -3))


def _as_a_batch(source: Dense, ridge: Array | None, window: int, first: int, min_rows: int) -> Solution:
    """Autodiff and compilers get each window as rows of its own, at the price of n × window memory."""
    home = source.backend
    if home.readable:
        check_result_size(
            source, source.n, "windows, with their rows for autodiff,", window * (source.m + source.k)
        )
    ends = home.arange(source.n)
    windows = at_positions(source, ends[:, None] - home.arange(window), (-1, 0))
    found = completed(*estimate(PLAIN, windows, ridge, ()))
    complete = (ends >= first)[(..., *[None] * (found.coef.ndim - len(windows.batch)))]
    return blanked(home, found, complete & (found.nobs >= min_rows))


def _read_count(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number of rows or None, but it is {value!r}.")
    if value < 1:
        raise ValueError(f"{name} must be at least 1, but it is {value}.")
    return int(value)
