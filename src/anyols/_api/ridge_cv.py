"""The entry point for choosing a ridge penalty."""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple

from anyols._api.fit import fit_problem
from anyols._api.pipeline import PLAIN, run, screened, without_bad_members
from anyols._autodiff.opaque import Opaque, Outline, Setting
from anyols._backend import Array, Native, on_its_gpu
from anyols._data.records import Record, axes
from anyols._data.source import Dense
from anyols._inference.leave_one_out import leave_one_out
from anyols._inputs.arrays import check_ridge, read_array, read_ridge, with_axes
from anyols._inputs.limits import check_memory
from anyols._inputs.problem import read_problem
from anyols._inputs.values import check_some_rows
from anyols._results.fit import Fit


class RidgeCV(NamedTuple):
    """The penalty with the least leave-one-out error, and its fit. `anyols.ridge_cv` returns it.

    Attributes
    ----------
    fit : Fit
        The fit with that penalty. Only this has gradients.
    ridge : array, (...)
        The penalty.
    loo_mse : array, (..., penalties)
        Each penalty's leave-one-out mean squared error: weighted, and averaged over the targets.

    Examples
    --------
    >>> fit, ridge, loo_mse = anyols.ridge_cv([0, 1, 2, 3], [1, 3, 5, 8], [0.01, 10])
    >>> print(ridge, loo_mse.round(2))
    0.01 [0.45 8.17]
    """

    fit: Fit
    ridge: Native
    loo_mse: Native


class _Search(Record):
    errors: Array = axes("penalties", 1)
    best: Array = axes(1, 1, "integer")


@on_its_gpu
def ridge_cv(
    X: Any,
    y: Any,
    ridges: Any,
    *,
    intercept: bool = True,
    weights: Any = None,
    missing: Literal["raise", "drop"] = "raise",
) -> RidgeCV:
    """Choose a ridge penalty by exact leave-one-out error, at about the cost of a few fits.

    Each regression of a batch gets its own penalty, and the targets share one.

    Parameters
    ----------
    X, y, intercept, weights, missing
        As in `anyols.fit`.
    ridges : array, (penalties,)
        The penalties to try.

    Returns
    -------
    RidgeCV

    Raises
    ------
    ValueError
        As in `anyols.fit`, and for a negative penalty.

    Examples
    --------
    >>> anyols.ridge_cv([0, 1, 2, 3], [1, 3, 5, 8], [0.01, 10]).fit.coef.round(3)
    array([2.295])
    """
    problem = read_problem(X, y, intercept, weights, None, missing)
    home, backend, batch = problem.home, problem.source.backend, problem.source.batch
    penalties = backend.widened(backend.detach(read_array(backend, ridges, "ridges")))
    if penalties.ndim != 1 or penalties.shape[0] == 0:
        raise ValueError(
            f"ridges has shape {tuple(penalties.shape)}, but it must list one or more penalties."
        )

    def work(source: Dense, column: Array) -> _Search:
        return _SEARCH(source, column, Setting.of(source.backend))

    search = run(problem, work, with_axes(penalties[:, None], len(batch) + 2)).map(backend.reclaim)
    ridge = backend.xp.reshape(backend.xp.take(penalties, backend.xp.reshape(search.best, (-1,))), batch)
    fit = fit_problem(problem, read_ridge(backend, ridge, batch), (), PLAIN, (X, y, weights, None, ridge))
    with home.guard():
        errors = home.cast(home.reclaim(search.errors[..., 0]), problem.layout.dtype(home))
        return RidgeCV(fit, home.present(home.reclaim(ridge)), errors)


def _search(source: Dense, column: Array, setting: Setting) -> _Search:
    backend, xp = source.backend, source.backend.xp
    ridges = xp.reshape(column, (column.shape[-2], 1))
    if setting.quiet:
        source, _ = without_bad_members(source, None, setting)
    else:
        check_ridge(backend, ridges)
        if source.n == 0:
            check_some_rows(source, backend.full((1, 1), 0.0))
    check_memory(source)
    errors = backend.full((*source.batch, *ridges.shape), math.nan)
    if source.n:
        errors = leave_one_out(screened(source, setting.fixed), ridges).mse
    errors = errors[..., 0].mT if errors.ndim > len(source.batch) + 2 else errors
    known = ~xp.all(xp.isnan(errors), axis=-2, keepdims=True)  # a target may have no rows
    errors = backend.row_sums(xp.where(known, errors, 0.0)) / backend.row_sums(backend.widened(known))
    best = xp.argmin(xp.where(xp.isnan(errors), math.inf, errors), axis=-2, keepdims=True)
    return _Search(errors, backend.cast(best, backend.integer))


def _outline(source: Dense, column: Array, setting: Setting) -> Outline:
    return Outline(source.batch, {"penalties": column.shape[-2]}, ["errors", "best"])


_SEARCH = Opaque(_Search, _search, _outline)
