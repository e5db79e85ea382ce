"""Least squares as scikit-learn estimators."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any, Self

import numpy as np
from narwhals.dependencies import is_into_dataframe

import anyols
from anyols._backend import backend_of, is_host_data
from anyols._errors import needs
from anyols._inputs.arrays import read_array
from anyols._inputs.frames import is_pandas

with needs("sklearn"):
    from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
    from sklearn.metrics import r2_score
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data

__all__ = ["LinearRegression", "Ridge"]


class _LeastSquares(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    fit_intercept: bool
    _solved: anyols.Fit | None  # None while chunks wait for a solve
    _stream: anyols.Accumulator | None  # None until partial_fit
    # The parameters as the last rows came, since set_params must not change a fitted model.
    _intercept: bool
    _ridge: float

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
        ridge, rows = self._penalty(), _read_X(X)
        y, weights = _read_y(y, rows), _read_weights(sample_weight, rows)
        if weights is not None and not _unknown(weights) and backend_of(weights).all(weights == 0):
            raise ValueError("sample_weight is zero in every row. Give some row a positive weight.")
        with _advice_for_estimators():
            fit = anyols.fit(rows, y, intercept=self.fit_intercept, weights=weights, ridge=ridge)
        validate_data(self, rows, y, skip_check_array=True)  # last, so that a refusal changes nothing
        self._solved, self._stream, self._intercept, self._ridge = fit, None, self.fit_intercept, ridge
        return self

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
        ridge, rows = self._penalty(), _read_X(X)
        y, weights = _read_y(y, rows), _read_weights(sample_weight, rows)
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
        self._solved, self._stream, self._intercept, self._ridge = None, stream, self.fit_intercept, ridge
        return self

    @property
    def fit_(self) -> anyols.Fit:
        """The `anyols.Fit`, which has `summary()` and the other statistics."""
        # Chunks are solved on first use. So none pays for a solve, and only a model in use warns of its rank.
        check_is_fitted(self)
        if self._solved is None:
            assert self._stream is not None
            self._solved = self._stream.fit(self._ridge)
        return self._solved

    @property
    def coef_(self) -> Any:
        """The slopes, (p,) or (k, p)."""
        coef = self._shaped(self.fit_.coef)
        return coef if coef.ndim == 1 else coef.mT

    @property
    def intercept_(self) -> Any:
        """The constant term, a scalar or (k,). A scalar zero if none was fitted."""
        intercept = self.fit_.intercept
        return intercept if self._intercept or intercept.ndim == 0 else intercept[0]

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
        fit, rows = self.fit_, _read_X(X)
        validate_data(self, rows, reset=False, skip_check_array=True)
        values = self._shaped(fit.predict(rows))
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
        fit, rows = self.fit_, _read_X(X)
        y, weights = _read_y(y, rows), _read_weights(sample_weight, rows)
        if is_host_data(rows) and is_host_data(fit.rss):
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

    def _penalty(self) -> float:
        return 0.0

    def _shaped(self, array: Any) -> Any:
        return array


class LinearRegression(_LeastSquares):
    """Ordinary least squares, in place of `sklearn.linear_model.LinearRegression`.

    Parameters
    ----------
    fit_intercept : bool
        Whether to fit a constant term.

    Examples
    --------
    >>> model = anyols.sklearn.LinearRegression().fit([[0], [1], [2], [3]], [1, 3, 5, 8])
    >>> model.coef_.round(6), model.fit_.summary().stderr.round(3)
    (array([2.3]), array([0.324, 0.173]))
    """

    def __init__(self, *, fit_intercept: bool = True) -> None:
        self.fit_intercept = fit_intercept

    @property
    def rank_(self) -> int:
        """The rank of X, centred if there is an intercept."""
        rank = self.fit_.rank
        return int(rank[0] if rank.ndim else rank) - int(self._intercept)


class Ridge(_LeastSquares):
    """Penalised least squares, in place of `sklearn.linear_model.Ridge`.

    Parameters
    ----------
    alpha : float
        Adds `alpha * sum(coef**2)` to the sum of squares. One number for all targets.
    fit_intercept : bool
        Whether to fit a constant term, which has no penalty.

    Examples
    --------
    >>> anyols.sklearn.Ridge(alpha=2.0).fit([[0], [1], [2]], [1, 3, 5]).coef_.round(6)
    array([1.])
    """

    def __init__(self, alpha: float = 1.0, *, fit_intercept: bool = True) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept

    def _penalty(self) -> float:
        if not isinstance(self.alpha, Real):
            raise TypeError(
                f"alpha must be one number, but it is {self.alpha!r}. "
                "For a penalty for each target, fit a Ridge to each."
            )
        if not 0 <= (alpha := float(self.alpha)) < math.inf:
            raise ValueError(f"alpha must be finite and not negative, but it is {alpha}.")
        return alpha

    def _shaped(self, array: Any) -> Any:
        # scikit-learn's Ridge, unlike its LinearRegression, drops a target axis of length 1.
        return array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array


def _is_ready(value: Any) -> bool:
    """Whether an array can skip check_array, which is slow on small ones and turns tensors into NumPy's."""
    return value.dtype.kind in "fiub" if isinstance(value, np.ndarray) else not is_host_data(value)


def _unknown(array: Any) -> bool:
    """Whether the values cannot be read, as under vmap."""
    return not backend_of(array).for_inputs([array]).readable


def _read_X(X: Any) -> Any:
    # anyols finds NaN and infinity in its sums, which saves a pass over the rows.
    if not (_is_ready(X) or is_into_dataframe(X)) or (is_host_data(X) and not _is_table(X)):
        return _checked(X, "X")
    if not _is_table(X):
        raise ValueError(f"X has shape {tuple(X.shape)}, but it must be (n, p), and not empty. Reshape it.")
    return X


def _is_table(X: Any) -> bool:
    return len(X.shape) == 2 and 0 not in X.shape


def _checked(value: Any, name: str) -> Any:
    """By scikit-learn's rules, except that long integers are not rounded."""
    array = check_array(value, ensure_2d=name == "X", ensure_all_finite=False, input_name=name)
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
        raise ValueError(f"sample_weight has shape {tuple(weights.shape)}, but X has {n} rows. Give ({n},).")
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
