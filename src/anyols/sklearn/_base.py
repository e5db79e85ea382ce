"""What the estimators share."""

import math
from typing import Any, Self

import anyols
from anyols._api.estimators import as_given
from anyols._backend import backend_of, is_host_data
from anyols._errors import needs
from anyols.sklearn._reading import advice_for_estimators, read_weights, read_X, read_y, unknown

with needs("sklearn"):
    from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
    from sklearn.metrics import r2_score
    from sklearn.utils.validation import check_is_fitted, validate_data


class LeastSquares(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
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
        rows = read_X(X)
        y, weights = read_y(y, rows), read_weights(sample_weight, rows)
        if weights is not None and not unknown(weights) and backend_of(weights).all(weights == 0):
            raise ValueError("sample_weight is zero in every row. Give some row a positive weight.")
        with advice_for_estimators():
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
        rows = read_X(X)
        y, weights = read_y(y, rows), read_weights(sample_weight, rows)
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
        with advice_for_estimators():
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
        fit, rows = self._in_use(), read_X(X)
        validate_data(self, rows, reset=False, skip_check_array=True)
        values = fit.predict(rows)
        values = self._shaped(values) if fit._solution.rss is not None else values  # else as coef_ is shaped
        backend = backend_of(values)
        # A bad entry spoils its row's prediction, so X itself needs no scan.
        if not unknown(values) and not backend.all(finite := backend.xp.isfinite(values)):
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
        fit, rows = self._in_use(), read_X(X)
        y, weights = read_y(y, rows), read_weights(sample_weight, rows)
        if is_host_data(rows) and is_host_data(fit.coef):
            return r2_score(y, self.predict(rows), sample_weight=weights)
        validate_data(self, rows, reset=False, skip_check_array=True)
        with advice_for_estimators():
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
            a is not None and not unknown(a) and backend_of(a).any((a != own()) & (a == a))
            for a, own in shown
        ):
            return as_given(self.coef_, self.intercept_)
        return self.fit_

    def _penalty(self, y: Any) -> Any:
        return 0.0

    def _shaped(self, array: Any) -> Any:
        return array
