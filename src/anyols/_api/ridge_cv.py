"""The entry point for choosing a ridge penalty."""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple

from anyols._api.fit import fit_problem
from anyols._api.pipeline import PLAIN, present, run, screened, without_bad_members
from anyols._autodiff.opaque import Opaque, Outline, Setting
from anyols._backend import Array, Backend, Native, backend_of, on_its_gpu
from anyols._data.records import Record, axes
from anyols._data.source import Dense
from anyols._data.sparse import as_sparse
from anyols._inference.leave_one_out import leave_one_out
from anyols._inference.spectral import Tall, Wide
from anyols._inputs.arrays import check_ridge, read_array, read_flag, read_ridge, with_axes
from anyols._inputs.limits import check_memory
from anyols._inputs.problem import read_problem
from anyols._inputs.values import check_some_rows
from anyols._results.fit import Fit
from anyols._solve.solution import Solution


class RidgeCV(NamedTuple):
    """The penalty with the least leave-one-out error, and its fit. `anyols.ridge_cv` returns it.

    Attributes
    ----------
    fit : Fit
        The fit with that penalty. Only this has gradients.
    ridge : array, (...), or (..., k) with `per_target`
        The penalty.
    loo_mse : array, (..., penalties), or (..., penalties, k) with `per_target`
        Each penalty's leave-one-out mean squared error. It is weighted, and unless `per_target`, averaged
        over the targets. It is NaN for a penalty of 0 if a row has leverage 1.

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
    """The last column is for all the targets together."""

    errors: Array = axes("penalties", "k+1")
    best: Array = axes(1, "k+1", "integer")


@on_its_gpu
def ridge_cv(
    X: Any,
    y: Any,
    ridges: Any,
    *,
    intercept: bool = True,
    weights: Any = None,
    missing: Literal["raise", "drop"] = "raise",
    per_target: bool = False,
) -> RidgeCV:
    """Choose a ridge penalty by exact leave-one-out error, at about the cost of a few fits.

    Each regression of a batch gets its own penalty.

    Parameters
    ----------
    X, y, intercept, weights, missing
        As in `anyols.fit`.
    ridges : array, (penalties,)
        The penalties to try.
    per_target : bool
        Whether each target gets its own penalty. Otherwise they share one.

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

    apart = read_flag(per_target, "per_target") and problem.layout.targets is not None
    columns, k = slice(-1) if apart else slice(-1, None), problem.source.k if apart else 1

    def work(source: Dense, column: Array) -> tuple[_Search, Solution | None]:
        return _quick_search(source, column, columns) or (
            _SEARCH(source, column, Setting.of(source.backend)),
            None,
        )

    search, found = run(problem, work, with_axes(penalties[:, None], len(batch) + 2))
    xp, search = backend.xp, search.map(lambda a: backend.reclaim(a[..., columns]))
    ridge = xp.reshape(xp.take(penalties, xp.reshape(search.best, (-1,))), (*batch, k) if apart else batch)
    penalty = read_ridge(backend, ridge, batch, problem.layout.targets)
    if found is None or backend_of(y).for_inputs([y]).tracked:  # as it may be beside a sparse X
        fit = fit_problem(problem, penalty, (), PLAIN, (X, y, weights, None, ridge))
    else:
        fit = present(problem, found, penalty)
    with home.guard():
        errors = home.reclaim(search.errors if apart else search.errors[..., 0])
        return RidgeCV(fit, home.present(home.reclaim(ridge)), home.cast(errors, problem.layout.dtype(home)))


def _quick_search(source: Dense, ridges: Array, columns: slice) -> tuple[_Search, Solution | None] | None:
    """For one regression, one spectrum gives the errors, and mostly the fit. None where it does not."""
    backend, xp = source.backend, source.backend.xp
    if (
        source.batch
        or source.drop
        or backend.tracked
        or backend.traced
        or 0 in (source.k, source.p)
        or source.n < 2
    ):
        return None
    if not backend.all((ridges > 0) & (ridges < math.inf)):
        return None
    check_memory(source)
    way = Wide(source) if source.n < source.m else Tall(as_sparse(source))
    if (errors := way.errors(ridges)) is None:
        return None
    search = _chosen(backend, errors)
    found = way.solution(xp.take(ridges[:, 0], search.best[0, columns])[None, :])
    return search, None if found.failed is not None and backend.any(found.failed) else found.replace(
        failed=None
    )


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
    errors = backend.full((*source.batch, ridges.shape[0], source.k), math.nan)
    if source.n:
        errors = leave_one_out(screened(source, setting.fixed), ridges).mse
    return _chosen(backend, errors[..., 0].mT if errors.ndim > len(source.batch) + 2 else errors)


def _chosen(backend: Backend, errors: Array) -> _Search:
    xp = backend.xp
    known = ~xp.all(xp.isnan(errors), axis=-2, keepdims=True)  # a target may have no rows
    pooled = backend.row_sums(xp.where(known, errors, 0.0)) / backend.row_sums(backend.widened(known))
    errors = backend.join(errors, pooled, axis=-1)
    best = xp.argmin(xp.where(xp.isnan(errors), math.inf, errors), axis=-2, keepdims=True)
    return _Search(errors, backend.cast(best, backend.integer))


def _outline(source: Dense, column: Array, setting: Setting) -> Outline:
    return Outline(source.batch, {"penalties": column.shape[-2], "k+1": source.k + 1}, ["errors", "best"])


_SEARCH = Opaque(_Search, _search, _outline)
