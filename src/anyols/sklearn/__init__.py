"""Least squares as scikit-learn estimators."""

import math
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import issparse

import anyols
from anyols._api.estimators import rows_gram, singular_values, squared_errors
from anyols._backend import NUMPY, backend_of, is_host_data
from anyols._errors import needs
from anyols._inputs.arrays import read_array
from anyols.sklearn._base import LeastSquares
from anyols.sklearn._reading import unknown

with needs("sklearn"):
    from sklearn.utils.validation import check_array, check_is_fitted, check_scalar

__all__ = ["LinearRegression", "Ridge", "RidgeCV"]


class LinearRegression(LeastSquares):
    """Ordinary least squares, in place of `sklearn.linear_model.LinearRegression`.

    Parameters
    ----------
    fit_intercept : bool
        Whether to fit a constant term.
    copy_X, tol, n_jobs
        These steer scikit-learn's solvers, and change nothing here.
    positive : bool
        Whether to hold the slopes to at least 0. As in scikit-learn, X must then be dense.

    Examples
    --------
    >>> model = anyols.sklearn.LinearRegression().fit([[0], [1], [2], [3]], [1, 3, 5, 8])
    >>> model.coef_.round(6), model.fit_.summary().stderr.round(3)
    (array([2.3]), array([0.324, 0.173]))
    """

    copy_X, tol, n_jobs = True, 1e-6, None

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: Any = None,
        positive: bool = False,
    ) -> None:
        self.fit_intercept, self.positive = fit_intercept, positive
        self.copy_X, self.tol, self.n_jobs = copy_X, tol, n_jobs

    @property
    def rank_(self) -> int:
        """The rank of X, centred if there is an intercept."""
        if self.fit_._is_iterative:
            raise AttributeError(
                "rank_ is unknown, since a sparse X with so many columns is solved by iteration."
            )
        rank = self.fit_.rank
        return int(rank[0] if rank.ndim else rank) - int(self._intercept)

    @property
    def singular_(self) -> Any:
        """The singular values of X, weighted and centred as in the fit. Those beyond the rank are 0."""
        return singular_values(self.fit_, self.rank_, vars(self).get("_rows_gram"), self._stream)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not self.positive
        return tags

    def _fitted(self, X: Any, y: Any, weights: Any) -> tuple[anyols.Fit, Any, dict[str, Any]]:
        if self.positive and issparse(X):
            check_array(X, input_name="X")  # which refuses it
        fit, ridge, more = super()._fitted(X, y, weights)
        if X.shape[0] < X.shape[1] + self.fit_intercept and not (unknown(fit.coef) or fit._is_iterative):
            more["_rows_gram"] = rows_gram(X, weights, self.fit_intercept)
        return fit, ridge, more


class _Penalised(LeastSquares):
    def _shaped(self, array: Any) -> Any:
        # scikit-learn's Ridge, unlike its LinearRegression, drops a target axis of length 1.
        return array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array


class Ridge(_Penalised):
    """Penalised least squares, in place of `sklearn.linear_model.Ridge`.

    Parameters
    ----------
    alpha : float or array, (k,)
        Adds `alpha * sum(coef**2)` to the sum of squares. One number, or one for each target.
    fit_intercept : bool
        Whether to fit a constant term, which has no penalty.
    copy_X, max_iter, tol, solver, random_state
        These steer scikit-learn's solvers, and change nothing here.
    positive : bool
        Whether to hold the slopes to at least 0.

    Examples
    --------
    >>> anyols.sklearn.Ridge(alpha=2.0).fit([[0], [1], [2]], [1, 3, 5]).coef_.round(6)
    array([1.])
    """

    copy_X, max_iter, tol, solver, random_state = True, None, 1e-4, "auto", None

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: Any = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
    ) -> None:
        self.alpha, self.fit_intercept, self.positive = alpha, fit_intercept, positive
        self.copy_X, self.max_iter, self.tol, self.solver, self.random_state = (
            copy_X,
            max_iter,
            tol,
            solver,
            random_state,
        )

    @property
    def solver_(self) -> str:
        """The one that was asked for. All of them mean the same solve."""
        check_is_fitted(self)
        return "cholesky" if self.solver == "auto" else self.solver

    @property
    def n_iter_(self) -> int:
        """Always 1."""
        check_is_fitted(self)
        return 1

    def _penalty(self, y: Any) -> Any:
        alpha = read_array(backend_of(self.alpha), self.alpha, "alpha")
        backend, k = backend_of(alpha), (np.shape(y)[1:] or (1,))[0]
        if not unknown(alpha) and not backend.all((alpha >= 0) & (alpha < math.inf)):
            raise ValueError(f"alpha must be finite and not negative, but it is {self.alpha}.")
        if (count := math.prod(alpha.shape)) not in (1, k):
            raise ValueError(f"Number of targets and number of penalties do not correspond: {count} != {k}")
        if count == 1 and backend is NUMPY:
            return float(alpha.item())  # type: ignore[attr-defined]
        return backend.xp.reshape(backend.copy(alpha, alpha.dtype), () if count == 1 else (k,))


class RidgeCV(_Penalised):
    """Ridge with the penalty of least leave-one-out error, in place of `sklearn.linear_model.RidgeCV`.

    Parameters
    ----------
    alphas : array, (penalties,)
        The positive penalties to try.
    fit_intercept : bool
        Whether to fit a constant term, which has no penalty.
    scoring, cv
        Only None. For others, search over `Ridge` with `GridSearchCV`.
    gcv_mode
        This steers scikit-learn's solver, and changes nothing here.
    store_cv_results : bool
        Whether to keep each row's squared error for each penalty, as `cv_results_`.
    alpha_per_target : bool
        Whether each target gets its own penalty.

    Attributes
    ----------
    alpha_, best_score_
        The penalty, and minus its mean squared error.

    Examples
    --------
    >>> anyols.sklearn.RidgeCV([0.01, 10]).fit([[0], [1], [2], [3]], [1, 3, 5, 8]).alpha_
    0.01
    """

    partial_fit = property()  # leaving a row out needs all the rows

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
    ) -> None:
        self.alphas, self.fit_intercept, self.scoring, self.cv = alphas, fit_intercept, scoring, cv
        self.gcv_mode, self.store_cv_results, self.alpha_per_target = (
            gcv_mode,
            store_cv_results,
            alpha_per_target,
        )

    def _fitted(self, X: Any, y: Any, weights: Any) -> tuple[anyols.Fit, Any, dict[str, Any]]:
        if self.cv is not None or self.scoring is not None:
            raise ValueError(
                "RidgeCV chooses by leave-one-out squared error. For another cv or scoring, use "
                'GridSearchCV(Ridge(), {"alpha": alphas}, cv=cv, scoring=scoring).'
            )
        given = self.alphas if is_host_data(self.alphas) else backend_of(self.alphas).to_host(self.alphas)
        several = np.ndim(given) > 0
        alphas = [
            check_scalar(
                alpha,
                f"alphas[{i}]" if several else "alphas",
                Real,
                min_val=0.0,
                include_boundaries="neither",
            )
            for i, alpha in enumerate(given if several else [given])
        ]
        apart = self.alpha_per_target and (np.shape(y)[1:] or (1,))[0] > 1
        found = anyols.ridge_cv(X, y, alphas, intercept=self.fit_intercept, weights=weights, per_target=apart)
        errors = backend_of(found.loo_mse).xp.min(found.loo_mse, axis=0)
        score = -errors * (
            found.fit._solution.weight[0, 0] / X.shape[0]
        )  # scikit-learn's mean is over the rows
        more = {"alpha_": found.ridge, "best_score_": backend_of(errors).cast(score, errors.dtype)}
        more = more if apart else {name: float(backend_of(a).detach(a)) for name, a in more.items()}
        if self.store_cv_results:
            more["cv_results_"] = squared_errors(X, y, weights, self.fit_intercept, alphas)
        return found.fit, found.ridge, more
