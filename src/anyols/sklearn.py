"""Least squares as scikit-learn estimators."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any, Self

import numpy as np
from narwhals.dependencies import is_into_dataframe
from scipy.sparse import issparse

import anyols
from anyols._api.estimators import as_given, rows_gram, singular_values, squared_errors
from anyols._backend import NUMPY, backend_of, is_host_data
from anyols._errors import needs
from anyols._inputs.arrays import read_array
from anyols._inputs.frames import is_pandas

with needs("sklearn"):
    from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
    from sklearn.metrics import r2_score
    from sklearn.utils.validation import check_array, check_is_fitted, check_scalar, validate_data

__all__ = ["LinearRegression", "Ridge", "RidgeCV"]


class _LeastSquares(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    fit_intercept: bool
    positive = False  # the defaults in these classes also serve estimators from older pickles
    _solved: anyols.Fit | None  # None while chunks wait for a solve
    _stream: anyols.Accumulator | None  # None until partial_fit
    # The parameters as the last rows came, since set_params must not change a fitted model.
    _intercept: bool
    _ridge: Any
    _positive = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit y on X. Earlier rows are forgotten.

        Parameters
        ----------
        X : array or dataframe, (n, p)
        y : array, (n,) or (n, k)
        sample_weight : float or array, (n,), optional

        Returns
        -------
        self

        Raises
        ------
        ValueError
            For a missing or infinite value, or a bad shape. The estimator stays as it was.

        Warns
        -----
        RankWarning
            If columns are dependent and there is no penalty.

        Examples
        --------
        >>> anyols.sklearn.LinearRegression().fit([[0], [1], [2]], [1, 3, 5]).coef_.round(6)
        array([2.])
        """
        rows = _read_X(X)
        y, weights = _read_y(y, rows), _read_weights(sample_weight, rows)
        if weights is not None and not _unknown(weights) and backend_of(weights).all(weights == 0):
            raise ValueError("sample_weight is zero in every row. Give some row a positive weight.")
        with _advice_for_estimators():
            fit, ridge, more = self._fitted(rows, y, weights)
        validate_data(self, rows, y, skip_check_array=True)  # last, so that a refusal changes nothing
        return self._keep(fit, None, ridge, **more)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result is that of `fit` on all rows so far.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            As in `fit`, and for other columns than before. A refused chunk changes nothing.

        Examples
        --------
        >>> model = anyols.sklearn.LinearRegression().partial_fit([[0], [1]], [1, 3])
        >>> model.partial_fit([[2], [3]], [5, 8]).coef_.round(6)
        array([2.3])
        """
        rows = _read_X(X)
        y, weights = _read_y(y, rows), _read_weights(sample_weight, rows)
        ridge = self._penalty(y)
        if first := not hasattr(self, "_stream"):
            stream = anyols.Accumulator(self.fit_intercept)
        elif self.fit_intercept != self._intercept:
            raise ValueError(
                f"fit_intercept is {self.fit_intercept}, but the rows so far had {self._intercept}. "
                "Set it back, or start again with a clone."
            )
        else:
            validate_data(self, rows, y, reset=False, skip_check_array=True)
            stream = self._stream or anyols.Accumulator._from_fit(self.fit_, self._ridge)
        with _advice_for_estimators():
            stream.update(rows, y, weights=weights)
        if first:
            validate_data(self, rows, y, skip_check_array=True)
        return self._keep(None, stream, ridge)

    @property
    def fit_(self) -> anyols.Fit:
        """The `anyols.Fit`, which has `summary()` and the other statistics."""
        # Chunks are solved on first use. So none pays for a solve, and only a model in use warns of its rank.
        check_is_fitted(self, "_stream")
        if self._solved is None:
            assert self._stream is not None
            self._solved = self._stream.fit(self._ridge, nonnegative=self._positive)
        return self._solved

    @property
    def coef_(self) -> Any:
        """The slopes, (p,) or (k, p). If you assign or edit them, predictions follow."""
        if "_coef" not in vars(self):
            self._coef = self._own_coef()
        return self._coef

    @coef_.setter
    def coef_(self, value: Any) -> None:
        self._coef, self._assigned = value, True

    @property
    def intercept_(self) -> Any:
        """The constant term, a scalar or (k,), which can be changed too. A scalar zero if none was fitted."""
        if "_level" not in vars(self):
            self._level = self._own_intercept()
        return self._level

    @intercept_.setter
    def intercept_(self, value: Any) -> None:
        self._level, self._assigned = value, True

    def predict(self, X: Any) -> Any:
        """The fitted values for new rows.

        Parameters
        ----------
        X : array or dataframe, (n, p)

        Returns
        -------
        array, (n,) or (n, k)

        Raises
        ------
        ValueError
            For a missing or infinite value, or other columns than the fit's.

        Examples
        --------
        >>> anyols.sklearn.LinearRegression().fit([[0], [1], [2]], [1, 3, 5]).predict([[10]]).round(6)
        array([21.])
        """
        fit, rows = self._in_use(), _read_X(X)
        validate_data(self, rows, reset=False, skip_check_array=True)
        values = fit.predict(rows)
        values = self._shaped(values) if fit._solution.rss is not None else values  # else as coef_ is shaped
        backend = backend_of(values)
        # A bad entry spoils its row's prediction, so X itself needs no scan.
        if not _unknown(values) and not backend.all(finite := backend.xp.isfinite(values)):
            row = int(backend.xp.nonzero(~finite)[0][0])
            raise ValueError(f"X has NaN, infinity or too large a value at row {row}. Correct or remove it.")
        return values

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """R² about the mean of y, averaged over the targets.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        float, or a tensor if the predictions are tensors

        Raises
        ------
        ValueError
            As in `predict`.

        Examples
        --------
        >>> model = anyols.sklearn.LinearRegression().fit([[0], [1], [2]], [1, 3, 5])
        >>> round(model.score([[3], [4]], [7, 11]), 6)
        0.5
        """
        fit, rows = self._in_use(), _read_X(X)
        y, weights = _read_y(y, rows), _read_weights(sample_weight, rows)
        if is_host_data(rows) and is_host_data(fit.coef):
            return r2_score(y, self.predict(rows), sample_weight=weights)
        validate_data(self, rows, reset=False, skip_check_array=True)
        with _advice_for_estimators():
            mse = fit.evaluate(rows, y, weights=weights).mse
        # evaluate's own R² is uncentred without an intercept. A fit on no columns gives the variance.
        backend, xp = backend_of(mse), backend_of(mse).xp
        variance = anyols.fit(backend.full((rows.shape[0], 0), 0.0, mse.dtype), y, weights=weights).mse
        varies = variance > 0  # else scikit-learn gives 1 to a perfect prediction, and 0 to any other
        r2 = xp.where(varies, 1 - mse / xp.where(varies, variance, 1.0), backend.cast(mse == 0, mse.dtype))
        return xp.mean(r2 if rows.shape[0] > 1 else r2 * math.nan)  # and NaN to a single row

    def __sklearn_is_fitted__(self) -> bool:
        return "_stream" in vars(self) or {"_coef", "_level"} <= set(vars(self))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _fitted(self, X: Any, y: Any, weights: Any) -> tuple[anyols.Fit, Any, dict[str, Any]]:
        """The fit, its penalty, and any other attributes."""
        ridge, options = self._penalty(y), dict(intercept=self.fit_intercept, nonnegative=self.positive)
        return anyols.fit(X, y, weights=weights, ridge=ridge, **options), ridge, {}  # type: ignore[arg-type]

    def _keep(
        self, fit: anyols.Fit | None, stream: anyols.Accumulator | None, ridge: Any, **more: Any
    ) -> Self:
        for name in ("_coef", "_level", "_assigned", "_rows_gram", "cv_results_"):
            self.__dict__.pop(name, None)
        self._solved, self._stream, self._ridge = fit, stream, ridge
        self._intercept, self._positive = self.fit_intercept, self.positive
        self.__dict__.update(more)
        return self

    def _own_coef(self) -> Any:
        coef = self._shaped(self.fit_.coef)
        return coef if coef.ndim == 1 else coef.mT

    def _own_intercept(self) -> Any:
        intercept = self.fit_.intercept
        return intercept if self._intercept or intercept.ndim == 0 else intercept[0]

    def _in_use(self) -> anyols.Fit:
        """The fit, which loses no digits to offsets, unless `coef_` or `intercept_` has been changed."""
        check_is_fitted(self)
        shown = [
            (vars(self).get(name), own)
            for name, own in (("_coef", self._own_coef), ("_level", self._own_intercept))
        ]
        if "_assigned" in vars(self) or any(
            a is not None and not _unknown(a) and backend_of(a).any((a != own()) & (a == a))
            for a, own in shown
        ):
            return as_given(self.coef_, self.intercept_)
        return self.fit_

    def _penalty(self, y: Any) -> Any:
        return 0.0

    def _shaped(self, array: Any) -> Any:
        return array


class LinearRegression(_LeastSquares):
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
        if X.shape[0] < X.shape[1] + self.fit_intercept and not (_unknown(fit.coef) or fit._is_iterative):
            more["_rows_gram"] = rows_gram(X, weights, self.fit_intercept)
        return fit, ridge, more


class _Penalised(_LeastSquares):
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
        if not _unknown(alpha) and not backend.all((alpha >= 0) & (alpha < math.inf)):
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


def _is_ready(value: Any) -> bool:
    """Whether an array can skip check_array, which is slow on small ones and turns tensors into NumPy's."""
    return value.dtype.kind in "fiub" if isinstance(value, np.ndarray) else not is_host_data(value)


def _unknown(array: Any) -> bool:
    """Whether the values cannot be read, as under vmap."""
    return not backend_of(array).for_inputs([array]).readable


def _read_X(X: Any) -> Any:
    # anyols finds NaN and infinity in its sums, which saves a pass over the rows.
    if not (_is_ready(X) or is_into_dataframe(X) or issparse(X) or "cupyx" in type(X).__module__) or (
        is_host_data(X) and not _is_table(X)
    ):
        return _checked(X, "X")
    if not _is_table(X):
        raise ValueError(f"X has shape {tuple(X.shape)}, but it must be (n, p), and not empty. Reshape it.")
    return X


def _is_table(X: Any) -> bool:
    return len(X.shape) == 2 and 0 not in X.shape


def _checked(value: Any, name: str) -> Any:
    """By scikit-learn's rules, except that long integers are not rounded."""
    array = check_array(
        value, accept_sparse=name == "X", ensure_2d=name == "X", ensure_all_finite=False, input_name=name
    )
    is_long = array.dtype.kind == "f" and (np.abs(array) >= np.float64(2**53)).any()
    return read_array(backend_of(array), value, name) if is_long else array


def _read_y(y: Any, X: Any) -> Any:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if _is_ready(y) or isinstance(y, (list, tuple)):  # a list takes X's dtype
        return y
    # scikit-learn pairs rows by position, so no pandas index may differ from X's.
    if not is_into_dataframe(y):
        return _checked(y, "y")
    return y.set_axis(X.index) if is_pandas(X) and is_pandas(y) and len(X) == len(y) else y


def _read_weights(sample_weight: Any, X: Any) -> Any:
    if sample_weight is None:
        return None
    backend, n = backend_of(X), X.shape[0]
    weights = read_array(backend, sample_weight, "sample_weight")
    if weights.shape not in ((), (n,)):  # anyols would take more axes for a batch
        raise ValueError(
            f"sample_weight has shape {tuple(weights.shape)}, but X has {n} rows. "
            f"Sample weights must be 1D array or scalar: give ({n},)."
        )
    return backend.xp.broadcast_to(weights, (n,))


@contextmanager
def _advice_for_estimators() -> Iterator[None]:
    """The error for NaN recommends an option that only `anyols.fit` has."""
    try:
        yield
    except ValueError as error:
        fault, option, _ = str(error).partition('Pass missing="drop"')
        if option:
            error.args = (f"{fault}Impute it, or remove the row.",)
        raise
