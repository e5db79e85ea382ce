"""The entry point for rolling regressions."""

from __future__ import annotations

from functools import partial
from typing import Any, Literal

from anyols import _tuning
from anyols._api.pipeline import PLAIN, estimate, present, run, screened
from anyols._autodiff.tracking import completed
from anyols._backend import NUMPY, Array, on_its_gpu
from anyols._data.faults import all_faults
from anyols._data.gather import at_positions
from anyols._data.records import blanked, with_batch
from anyols._data.source import Dense
from anyols._errors import BadValues
from anyols._inputs.arrays import in_one_array, read_ridge
from anyols._inputs.frames import is_pandas
from anyols._inputs.grouping import group_labels
from anyols._inputs.limits import check_result_size
from anyols._inputs.problem import read_problem
from anyols._inputs.windows import Rolling, read_rolling
from anyols._merge.ranges import faded
from anyols._merge.rolling import in_order, solve_rolling
from anyols._results.fit import Fit
from anyols._solve.solution import Solution


@on_its_gpu
def fit_rolling(
    X: Any,
    y: Any,
    window: Any = None,
    *,
    groups: Any = None,
    times: Any = None,
    halflife: Any = None,
    min_rows: int | None = None,
    intercept: bool = True,
    weights: Any = None,
    ridge: Any = 0.0,
    missing: Literal["raise", "drop"] = "raise",
) -> Fit:
    """Fit every window of rows. Fit i is that on the window that ends at row i, in the order given.

    Parameters
    ----------
    X, y, intercept, weights, missing
        As in `anyols.fit`, but X must be dense. A row that is left out keeps its position in the windows.
        One that is dropped for a null label or time is in no window, and its own fit is NaN.
    window : int or duration, optional
        The number of rows, at least 1; with `times`, a duration. The default is all rows so far.
    groups : array, (n,), dataframe, or list of columns, optional
        A label for each row. Window i then holds only rows with the same label as row i, and `window` counts
        only those. Groups may be interleaved.
    times : array, (n,), optional
        Dates or numbers, which never go back within a group. As in pandas, window i then holds the rows up to
        i with a time in (times[i] − window, times[i]]. A duration is text such as "90D" or a timedelta; if
        the times are numbers, it is a number.
    halflife : float or duration, optional
        A row's weight halves with each such distance from the window's last row, on top of any `weights`.
        The distance is in rows, or with `times` in time. After 1,075 half-lives the weight is 0 in float64,
        and the row no longer counts in `nobs`.
    min_rows : int, optional
        Windows with fewer usable rows give NaN, with `nobs` 0. The default is one more than the number of
        parameters, counting the intercept. Without `times`, the shorter windows at the start of each series
        are NaN too, unless you give `min_rows`.
    ridge : float or array, (..., n)
        The penalty, or one for each window.

    Returns
    -------
    Fit
        The windows are a last batch axis, so `coef` is (..., n, p, [k]). Standard errors are classical.

    Raises
    ------
    ValueError
        As in `anyols.fit`, if `window` is shorter than `min_rows` or its default, or if `times` go back.

    Examples
    --------
    >>> anyols.fit_rolling([0, 1, 2, 3, 4], [0, 1, 2, 5, 8], window=3).coef[:, 0].round(6)
    array([nan, nan,  1.,  2.,  3.])
    """
    named = ({} if groups is None else group_labels(groups)) | ({} if times is None else {"times": times})
    problem = read_problem(X, y, intercept, weights, None, missing, labels=named).dense_for("fit_rolling")
    index = next((a.index for a in (X, y) if is_pandas(a)), None)
    rolling, source = read_rolling(problem.source, index, window, min_rows, groups, times, halflife)
    penalty = read_ridge(source.backend, ridge, (*source.batch, source.n), problem.layout.targets)
    problem = problem._replace(source=source, layout=problem.layout._replace(members=rolling.members))
    return present(problem, run(problem, partial(_in_groups, rolling), penalty), penalty)


def _in_groups(rolling: Rolling, source: Dense, ridge: Array | None) -> Solution:
    """Sort the rows by group, fit, and put the results back in the order given."""
    backend, axis = source.backend, len(source.batch)
    method = _as_a_batch if backend.tracked or backend.traced else _rolled
    source = source.replace(X=in_one_array(source.X))
    if rolling.order is None:
        return method(source, ridge, rolling)
    order = backend.from_host(rolling.order)
    if ridge is not None and ridge.shape[-3] > 1:
        ridge = backend.xp.take(ridge, order, axis=axis)
    found = method(source.replace(**source.changed(lambda a: backend.take_rows(a, order))), ridge, rolling)
    back = backend.from_host(NUMPY.assign(NUMPY.arange(source.n), rolling.order, NUMPY.arange(source.n)))
    arrays = with_batch(backend, found, found.coef.shape[:-2]).arrays()
    workers = 1 if source.n <= _tuning.SMALL else len(arrays)
    moved = backend.map(lambda a: in_order(backend, a, back, axis - a.ndim), list(arrays.values()), workers)
    return Solution.of(dict(zip(arrays, moved, strict=True)))


def _rolled(source: Dense, ridge: Array | None, rolling: Rolling) -> Solution:
    check_result_size(source, source.n, "windows")
    if not source.drop and all_faults(source):
        raise BadValues
    if (laid_out := screened(source)).batch == source.batch:
        return solve_rolling(laid_out, ridge, rolling.windows, rolling.min_rows)
    check_result_size(laid_out, source.n, "windows")
    ridge = None if ridge is None else source.backend.xp.moveaxis(ridge, -1, -3)[..., None]
    found = solve_rolling(laid_out, ridge, rolling.windows, rolling.min_rows)
    return found.map(lambda a: source.backend.xp.moveaxis(a, -4, -3))


def _as_a_batch(source: Dense, ridge: Array | None, rolling: Rolling) -> Solution:
    """Autodiff and compilers get each window as rows of its own, at the price of n × window memory."""
    home, windows = source.backend, rolling.windows
    longest = windows.length or int(windows.lengths.max(initial=1))
    if home.readable:
        check_result_size(
            source, source.n, "windows, with their rows for autodiff,", longest * (source.m + source.k)
        )
    positions, starts = (
        home.arange(source.n)[:, None] - home.arange(longest),
        home.adopt(windows.starts, "starts"),
    )
    rows = at_positions(source, home.xp.where(positions >= starts[:, None], positions, -1), (-1, 0))
    if windows.decay is not None:
        ends = NUMPY.arange(source.n)[:, None]
        rows = faded(
            rows,
            windows.decay.halvings(
                NUMPY.xp.maximum(ends - NUMPY.arange(longest), windows.starts[:, None]), ends
            ),
        )
    found = completed(*estimate(PLAIN, rows, ridge, ()))
    wanted = home.adopt(windows.wanted, "windows")[(..., *[None] * (found.coef.ndim - len(rows.batch)))]
    return blanked(home, found, wanted & (found.nobs >= rolling.min_rows))
