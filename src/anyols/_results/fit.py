"""A fit, and what it predicts."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from anyols._autodiff.tracking import Later, completed
from anyols._backend import PYTREES, Array, Backend, Native, Shape, backend_of, on_its_gpu
from anyols._data.records import leaves, with_batch
from anyols._inference.variances import condition_number
from anyols._inputs.layout import ITERATIVE
from anyols._inputs.new_rows import read_new_rows
from anyols._results import files, predict, storage
from anyols._results.summary import Summary
from anyols._solve.ridge import decided
from anyols._solve.solution import UNKNOWN_RANK, Solution


class Evaluation(NamedTuple):
    """How well a fit predicts some data. `Fit.evaluate` returns it.

    Attributes
    ----------
    mse : array, (..., [k])
        The weighted mean of the squared residuals.
    r2 : array, (..., [k])
        R², about that data's own mean.

    Examples
    --------
    >>> mse, r2 = anyols.fit([0, 1, 2], [1, 3, 5]).evaluate([3, 4], [8, 10])
    >>> print(f"{mse:.2f}")
    1.00
    """

    mse: Native
    r2: Native


class Effects(NamedTuple):
    """One absorbed factor's fixed effects. `Fit.effects` holds one for each factor.

    Attributes
    ----------
    levels : NumPy array, (levels,)
        The factor's labels, sorted.
    values : array, (..., levels, [k])
        What each level adds to the fitted values. Their mean over the rows, with the weights, is 0.

    Examples
    --------
    >>> fit = anyols.fit([0, 1, 0, 1], [1, 3, 11, 13], absorb={"shop": ["a", "a", "b", "b"]})
    >>> levels, values = fit.effects["shop"]
    >>> levels.tolist(), values.round(6).tolist()
    (['a', 'b'], [-5.0, 5.0])
    """

    levels: Native
    values: Native


@dataclass(frozen=True, eq=False, repr=False)
class Fit(storage.Held):
    """A fitted regression, or a batch of them. `anyols.fit` returns it.

    It is immutable and holds none of the rows. It can be pickled, and passed into and out of PyTorch's and
    JAX's transforms, as a pytree. Its results are arrays of X's library, on X's device. In their shapes,
    ``...`` is the batch of separate regressions, p the number of columns, and `[k]` the axis of targets,
    which is present if y had one.

    `rank`, `estimable` and `condition_number` describe the data, whatever the ridge. A ridge fit has a unique
    solution even where they show dependent columns. For float32 data, it may compute them only when you ask.

    Examples
    --------
    >>> fit = anyols.fit([0, 1, 2, 3], [1, 3, 5, 8])
    >>> fit
    Fit(intercept=0.8, coef=[2.3], r2=0.988785, nobs=4, rank=2)
    >>> fit.predict([10]).round(6)
    array([23.8])
    """

    _later: Later | None = None

    @property
    def coef(self) -> Native:
        """The slopes, (..., p, [k])."""
        coef, layout = self._solution.coef, self._layout
        return layout.floats(backend_of(coef), coef[..., layout.lead :, :], per_row=True)

    @property
    def intercept(self) -> Native:
        """The constant term, (..., [k]). Zero if none was fitted."""
        backend = backend_of(self._solution.coef)
        return self._layout.shape(backend, backend.guarded(self._at_zero, backend))

    @property
    def rss(self) -> Native:
        """The weighted sum of squared residuals, (..., [k])."""
        return self._floats(self._solution.rss)

    @property
    def mse(self) -> Native:
        """`rss` over the total weight, (..., [k])."""
        with self._backend.guard():
            return self._floats(self._solution.rss / self._solution.weight)

    @property
    def r2(self) -> Native:
        """R², (..., [k]). Uncentred without an intercept, as in R. NaN if its denominator is 0."""
        return self._floats(self._solution.whole_r2)

    @property
    def r2_within(self) -> Native:
        """R² after absorbed effects are removed from X and y, (..., [k]). Without any, it is `r2`."""
        return self._floats(self._solution.r2)

    @property
    def effects(self) -> dict[str, Effects]:
        """Each absorbed factor's `levels` and `values`, by its name. Empty without `absorb`."""
        effects, start, absorbed = {}, 0, self._solution.absorbed
        for factor in self._layout.factors:
            assert absorbed is not None
            values = absorbed.effects[..., start : (start := start + len(factor.levels)), :]
            effects[factor.name] = Effects(factor.levels.copy(), self._floats(values, per_row=True))
        return effects

    @property
    def nobs(self) -> Native:
        """The number of rows used, with their counts, (..., [k])."""
        return self._shaped(self._solution.nobs)

    @property
    @on_its_gpu
    def rank(self) -> Native:
        """The rank of the design, counting the intercept and absorbed levels, (..., [k])."""
        found = self._with_rank("rank")
        rank = self._backend.xp.minimum(found.whole_rank, found.nobs)
        return self._shaped(self._backend.cast(rank, found.rank.dtype))

    @property
    @on_its_gpu
    def df_resid(self) -> Native:
        """The residual degrees of freedom, (..., [k])."""
        return self.nobs - self.rank

    @property
    def estimable(self) -> Native:
        """False for slopes that the data cannot identify, (..., p, [k])."""
        return self._shaped(self._with_rank("estimable").estimable, per_row=True)

    @property
    def condition_number(self) -> Native:
        """The condition number of the centred, scaled columns, (..., [k]). Infinite if they are dependent."""
        found, backend = self._with_rank("condition_number"), self._backend
        with backend.guard():
            return self._floats(condition_number(backend, found))

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names of X's columns. Without a dataframe or a formula, they are x0, x1 and so on."""
        return self._layout.names(self._solution.p)

    @property
    def groups(self) -> Native:
        """The sorted labels of a grouped fit, in the order of its results. None for other fits."""
        labels = self._layout.members.labels if self._layout.members else None
        return None if labels is None else backend_of(labels).copy(labels, labels.dtype)

    @on_its_gpu
    def predict(self, X: Any, *, member: Any = None, absorb: Any = None) -> Native:
        """The fitted values for new rows.

        Unlike `X @ coef + intercept`, this loses no digits on columns with large offsets.

        Parameters
        ----------
        X : array or dataframe, (..., n, p), or (n,) if p = 1
            A dataframe's columns are matched by name. Leading axes broadcast with the fit's batch. A NumPy
            fit follows an X of another library to its device.
        member : label, index or array of them, optional
            Which regression of a grouped or rolling fit to use: one value for all rows, or one for each row.
            Such fits require it, and the result has no axis of groups or windows. For groups it is a label
            in `groups`, not a position. For n windows it is an index from −n to n − 1, so −1 is the latest.
        absorb : array, (n,), or a list, dataframe or dict of them, optional
            If the fit absorbed effects, the new rows' labels. A formula finds them in X.

        Returns
        -------
        array, (..., n, [k])
            NaN for a row with a missing value.

        Raises
        ------
        ValueError
            If X lacks a column of the fit, or has a group or a level that the fit has not seen.

        Examples
        --------
        >>> anyols.fit([0, 1, 2], [1, 3, 5]).predict([10, 20]).round(6)
        array([21., 41.])
        """
        new = read_new_rows(self._line, self._layout, X, member=member, absorb=absorb)
        return new.result(new.applied(predict.predictions)[0])

    @on_its_gpu
    def residuals(self, X: Any, y: Any = None, *, member: Any = None, absorb: Any = None) -> Native:
        """y less the fitted values for X.

        Parameters
        ----------
        X, member, absorb
            As in `predict`.
        y : array or dataframe, (..., n, [k])
            A formula's fit needs none, since it evaluates its left side on X.

        Returns
        -------
        array, (..., n, [k])
            NaN for a row with a missing value.

        Raises
        ------
        ValueError
            If the shapes of X or y are not those of the fit.

        Examples
        --------
        >>> anyols.fit([0, 1, 2], [1, 3, 5]).residuals([3, 4], [8, 7]).round(6)
        array([ 1., -2.])
        """
        new = read_new_rows(self._line, self._layout, X, y, missing="drop", member=member, absorb=absorb)
        return new.result(new.applied(predict.residuals)[0])

    @on_its_gpu
    def evaluate(
        self,
        X: Any,
        y: Any = None,
        *,
        weights: Any = None,
        counts: Any = None,
        absorb: Any = None,
        missing: Literal["raise", "drop"] = "raise",
    ) -> Evaluation:
        """The mean squared error and R² on some data, which need not be what was fitted.

        Parameters
        ----------
        X, y, absorb
            As in `residuals`.
        weights, counts, missing
            As in `anyols.fit`, for these rows.

        Returns
        -------
        Evaluation

        Raises
        ------
        ValueError
            For a bad value or shape, or if the fit is grouped or rolling. For those, use `residuals`.

        Examples
        --------
        >>> print(anyols.fit([0, 1, 2], [1, 3, 5]).evaluate([3, 4], [8, 7]).mse.round(6))
        2.5
        """
        self._layout.check_ungrouped("evaluate", "Use residuals(X, y, member=...).")
        new = read_new_rows(
            self._line, self._layout, X, y, weights=weights, counts=counts, missing=missing, absorb=absorb
        )
        return Evaluation(*(new.result(score, per_row=False) for score in predict.scores(new)))

    @on_its_gpu
    def summary(self) -> Summary:
        """Standard errors, tests and intervals, with the covariance that `fit` was given.

        Returns
        -------
        Summary
            It prints as a regression table.

        Raises
        ------
        ValueError
            If the fit has a ridge or non-negative slopes, or a sparse X of over 5,000 columns.

        Warns
        -----
        InferenceWarning
            If a variance is NaN, because of a row of leverage 1 or a negative multiway estimate.

        Examples
        --------
        >>> anyols.fit([0, 1, 2, 3], [1, 3, 5, 8]).summary().stderr.round(4)
        array([0.324 , 0.1732])
        """
        self._layout.check_inference("summary")
        summary = Summary(self._complete(), self._layout)
        summary._warn_of_parameters()
        return summary

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit as plain arrays, for `anyols.load`.

        Parameters
        ----------
        path : str or path
            No suffix is added. An old file is replaced in one step, so a failure leaves it whole.

        Raises
        ------
        TypeError
            For a formula's fit, or for labels that only a pickle can hold: tuples, mixed types and other
            Python objects. Labels that are all numbers, all strings or all dates can be saved.
        OSError
            If the folder does not exist, or the path is not that of a regular file, as with a pipe.

        Examples
        --------
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     anyols.fit([0, 1, 2], [1, 3, 5]).save(f"{folder}/fit.npz")
        ...     anyols.load(f"{folder}/fit.npz").coef.round(6)
        array([2.])
        """
        if self._layout.design:
            raise TypeError(
                "A formula's fit cannot be saved, because a formula is code and load never runs any. "
                "Use pickle for files that you trust, or fit the columns themselves with anyols.fit."
            )
        header, arrays = storage.fit_contents(storage.for_file(self._unpacked()[0]), self._layout)
        for name, labels in storage.labels_of(self._layout).items():
            arrays[name] = storage.plain_labels(backend_of(labels).to_host(labels), name.startswith("index"))
        files.write(path, header, arrays)

    def __repr__(self) -> str:
        layout, p = self._layout, self._solution.p
        if (
            self._batch
            or layout.targets is not None
            or not self._backend.for_inputs([self._solution.coef]).readable
        ):
            parts = {"batch": self._batch or None, "features": p, "targets": layout.targets}
            listed = ", ".join(f"{name}={value}" for name, value in parts.items() if value is not None)
            return f"Fit({listed}, coef.shape={tuple(self.coef.shape)})"
        coef, intercept, r2 = map(self._backend.detach, (self.coef, self.intercept, self.r2))
        slopes = [f"{float(coef[j]):.6g}" for j in range(min(p, 6))] + [f"... {p - 6:,} more"] * (p > 6)
        rank = "" if self._is_iterative else f", rank={int(self.rank)}"
        return (
            f"Fit(intercept={float(intercept):.6g}, coef=[{', '.join(slopes)}], "
            f"r2={float(r2):.6g}, nobs={int(self.nobs)}{rank})"
        )

    @property
    def _backend(self) -> Backend:
        return backend_of(self._solution.coef)

    @property
    def _batch(self) -> Shape:
        return self._layout.batch(self._solution.coef)

    @property
    def _line(self) -> Solution:
        """All that predictions need."""
        found = self._solution
        return found.line if self._backend.has_float64 and found.absorbed is None else found

    @property
    def _ranked(self) -> Solution:
        return self._solution if self._solution.undecided is None else self._decided

    @property
    def _is_iterative(self) -> bool:
        found, backend = self._solution, self._backend
        if (
            found.W is not None
            or not self._layout.no_inference
            or not backend.for_inputs([found.rank]).readable
        ):
            return False
        return backend.any(found.rank == UNKNOWN_RANK)

    def _with_rank(self, what: str) -> Solution:
        if self._is_iterative:
            raise ValueError(f"This fit has no {what}, because {ITERATIVE}")
        return self._ranked

    @cached_property
    def _decided(self) -> Solution:
        home, found = self._backend, self._solution
        backend, values = home.worker(leaves(found)), found.map(home.detach)
        new = backend.guarded(decided, backend, values if backend is home else values.map(home.to_host))
        new = with_batch(home, new.map(home.reclaim), found.coef.shape[:-2])
        return found.replace(W=new.W, rank=new.rank, estimable=new.estimable, undecided=None)

    def _at_zero(self, backend: Backend) -> Array:
        lead = (found := self._solution.line).lead
        value = found.y_shift - backend.times(backend.widened(found.x_shift), found.coef[..., lead:, :])
        return backend.cast(value + found.coef[..., :1, :] if lead else value, self._layout.dtype(backend))

    def _complete(self) -> Solution:
        return completed(self._ranked, self._later)

    def _shaped(self, array: Array, per_row: bool = False) -> Native:
        backend = self._backend
        return self._layout.shape(backend, backend.copy(array, array.dtype), per_row)

    def _floats(self, array: Array, per_row: bool = False) -> Native:
        return self._layout.floats(backend_of(array), array, per_row)


PYTREES.append(Fit)


def check_fit(fit: Any) -> None:
    if not isinstance(fit, Fit):
        raise TypeError(f"fit must be the result of anyols.fit, but it is a {type(fit).__name__}.")
