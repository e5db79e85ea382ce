"""Inference for a fit. A Summary derives each statistic when asked for it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, overload

from anyols._backend import PYTREES, Array, Backend, Native, Operand, Shape, backend_of, on_its_gpu
from anyols._data.records import leaves
from anyols._errors import InferenceWarning, warn
from anyols._inference.distributions import quantile, tail
from anyols._inference.safe import directions, masked
from anyols._inference.variances import Variances
from anyols._inference.wald import overall, wald
from anyols._inputs import contrasts
from anyols._inputs.hypotheses import Names
from anyols._inputs.layout import listed
from anyols._inputs.new_rows import NewRows, read_new_rows
from anyols._inputs.terms import formula_terms
from anyols._results import anova, frame, predict, table
from anyols._results.outcomes import Contrast, WaldTest
from anyols._results.selection import Selection
from anyols._results.storage import Held

__all__ = ["Contrast", "Summary", "WaldTest"]


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Held):
    """Standard errors, tests and intervals. `Fit.summary` returns it, and it prints as a regression table.

    The m parameters are the intercept, if any, then the slopes. Those that are not estimable have NaN for
    everything but `estimate`. In the shapes, ``...`` is the batch and `[k]` the target axis, if y had one.
    `summary[name]` is the `Contrast` of one parameter. `summary[i]` or `summary[i, j]` is the summary of one
    regression or target, and `sel` finds those by label.

    Estimates, standard errors, t, F and the likelihood have gradients. P-values and the t quantiles in
    intervals come from SciPy, on the CPU, and have none.

    Examples
    --------
    >>> summary = anyols.fit([0, 1, 2, 3], [1, 3, 5, 8]).summary()
    >>> summary.names, summary.t.round(2)
    (('Intercept', 'x0'), array([ 2.47, 13.28]))
    """

    _group: str = ""  # the group or window that this was taken from, in words

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters' names, which are "Intercept", if there is one, and then `Fit.feature_names`."""
        return ("Intercept",) * self._layout.lead + self._layout.names(self._solution.p)

    @property
    def estimate(self) -> Native:
        """The intercept, if any, and the slopes, (..., m, [k])."""
        with self._open() as model:
            estimates = masked(model.backend, model.estimates(), self._solution.nobs > 0)
            return self._layout.floats(model.backend, estimates, per_row=True)

    @property
    def stderr(self) -> Native:
        """The standard errors of `estimate`, under the fit's covariance, (..., m, [k])."""
        with self._open() as model:
            return self._floats(*model.of_parameters()[:2], per_row=True)

    @property
    def t(self) -> Native:
        """`estimate` over `stderr`, (..., m, [k])."""
        with self._open() as model:
            return self._floats(model.ratio(model.estimates(), model.of_parameters()), per_row=True)

    @property
    def pvalue(self) -> Native:
        """Two-sided, from Student's t on `df`, (..., m, [k])."""
        return self._pvalues(log=False)

    @property
    def log_pvalue(self) -> Native:
        """The natural logarithm of `pvalue`, finite where that underflows, (..., m, [k])."""
        return self._pvalues(log=True)

    @property
    def cov(self) -> Native:
        """The covariance of `estimate`, (..., [k], m, m). The classical one is built when you ask for it."""
        with self._open() as model:
            matrix, layout = model.matrix(), self._layout
            if layout.packing:
                xp, (*batch, members, slots, m, _) = model.backend.xp, matrix.shape
                matrix = xp.reshape(matrix, (*batch, members * slots, m, m))
                matrix = xp.take(
                    matrix, model.backend.adopt(layout.packing.places, "places"), axis=len(batch)
                )
            elif layout.separate or layout.targets is None:
                matrix = matrix[..., 0, :, :]
            return model.backend.cast(matrix, layout.dtype(model.backend))

    @property
    def df(self) -> Native:
        """The degrees of freedom of the t tests, (..., [k]).

        They are `Fit.df_resid`. With clusters, they are the number of clusters among the rows used, less 1;
        with several ways of clustering, the smallest such number. With `cov="known"` they are infinite.
        """
        with self._open() as model:
            return self._floats(model.df) if model.cov.knows_scale else self._integers(model.df)

    @property
    def sigma(self) -> Native:
        """The residual standard deviation, as in R's `summary.lm`, (..., [k])."""
        with self._open() as model:
            return self._floats(model.residual_sd, model.df_resid > 0)

    @property
    def r2(self) -> Native:
        """As `Fit.r2`, (..., [k])."""
        return self._layout.floats(self._backend, self._solution.whole_r2)

    @property
    def r2_within(self) -> Native:
        """As `Fit.r2_within`, (..., [k])."""
        return self._layout.floats(self._backend, self._solution.r2)

    @property
    def r2_adj(self) -> Native:
        """R² adjusted for the degrees of freedom, (..., [k])."""
        with self._open() as model:
            ratio = (model.nobs - int(self._layout.has_constant)) / model.backend.clip(model.df_resid, 1)
            return self._floats(1 - (1 - self._solution.whole_r2) * ratio, model.df_resid > 0)

    @property
    def f(self) -> Native:
        """Wald's F test that all the slopes are 0, under the fit's covariance, (..., [k])."""
        with self._open() as model:
            root, known, _ = overall(model)
            return self._floats(root * root, known)

    @property
    def f_pvalue(self) -> Native:
        """The p-value of `f`, (..., [k])."""
        return self._f_tail(log=False)

    @property
    def loglik(self) -> Native:
        """The Gaussian log-likelihood, as R's `logLik`, (..., [k])."""
        with self._open() as model:
            return self._floats(model.log_likelihood())

    @property
    def aic(self) -> Native:
        """Akaike's information criterion. Like R's, it counts an unknown σ as a parameter, (..., [k])."""
        with self._open() as model:
            return self._floats(2 * model.estimated() - 2 * model.log_likelihood())

    @property
    def bic(self) -> Native:
        """The Bayesian information criterion, as R's, (..., [k])."""
        with self._open() as model:
            penalty = model.backend.xp.log(model.nobs) * model.estimated()
            return self._floats(penalty - 2 * model.log_likelihood())

    @property
    def vif(self) -> Native:
        """The variance inflation factors, whatever the `cov`, (..., p, [k]). Uncentred with no intercept."""
        with self._open() as model:
            slopes = (..., slice(model.lead, None), slice(model.lead, None))
            own, plain = (directions(model.backend, a[slopes])[1] for a in (model.W, model.factor().mT))
            return self._floats((own * plain) ** 2, self._solution.estimable & (own > 0), per_row=True)

    def conf_int(self, level: float = 0.95) -> tuple[Native, Native]:
        """Confidence intervals for the parameters.

        Parameters
        ----------
        level : float
            The share of such intervals that hold the true value.

        Returns
        -------
        lower, upper : array, (..., m, [k])

        Raises
        ------
        ValueError
            If `level` is not between 0 and 1.

        Examples
        --------
        >>> lower, upper = anyols.fit([0, 1, 2, 3], [1, 3, 5, 8]).summary().conf_int(0.9)
        >>> lower.round(2), upper.round(2)
        (array([-0.15,  1.79]), array([1.75, 2.81]))
        """
        with self._open() as model:
            spread, estimates = model.of_parameters(), model.estimates()
            half = spread.stderr * quantile(model.backend, level, model.df)
            lower, upper = (self._floats(estimates + a, spread.known, per_row=True) for a in (-half, half))
            return lower, upper

    def contrast(self, c: Any, q: Any = 0) -> Contrast:
        """The t test of `c @ estimate = q`.

        Parameters
        ----------
        c : str, dict or array, (m,)
            Text such as "a - b" or "a = 2 * b + 1", weights by name, or a weight for each parameter. In
            text, the parameters move to the left side, and the numbers are added to `q`.
        q : float or array, (..., [k])
            The value under the null hypothesis.

        Returns
        -------
        Contrast

        Raises
        ------
        ValueError
            If `c` has the wrong length, names no parameter, or is not linear.
        ImportError
            If text has operators, and formulaic is not installed.

        Examples
        --------
        >>> summary = anyols.fit([0, 1, 2, 3], [1, 3, 5, 8]).summary()
        >>> print(summary.contrast([1, 10]).estimate.round(6))  # the mean at x = 10
        23.8
        """
        with self._open() as model:
            row, null = contrasts.read_contrast(model, self._layout, self.names, c, q)
            estimate, spread = model.value(row), model.of(row)
            self._warn(spread.doubtful, "the contrast")
            t = model.ratio(estimate - null, spread)
            tails = (self._floats(_t_tail(model, t, log)) for log in (False, True))
            estimate = self._floats(estimate, self._solution.nobs > 0)
            outcome = Contrast(estimate, self._floats(*spread[:2]), self._floats(t), *tails)
        outcome._df = self.df
        return outcome

    def test(self, R: Any, q: Any = 0) -> WaldTest:
        """Wald's F test of `R @ estimate = q`.

        Parameters
        ----------
        R : str, list of str or of dicts, or array, (restrictions, m)
            Equations such as "a = 2 * b, c = 0", or a contrast in each row. A name alone says that its
            parameter is 0, or that all those of a formula's term are.
        q : float or array, (restrictions,)
            The values under the null hypothesis.

        Returns
        -------
        WaldTest

        Raises
        ------
        ValueError
            If the rows of `R` have the wrong length, name no parameter, or depend on each other.
        ImportError
            If text has operators, and formulaic is not installed.

        Examples
        --------
        >>> summary = anyols.fit([0, 1, 2, 3], [1, 3, 5, 8]).summary()
        >>> print(summary.test("Intercept = 1, x0 = 2").pvalue.round(3))
        0.3
        """
        with self._open() as model:
            backend = model.backend
            rows, null, words = contrasts.read_restrictions(model, self._layout, self.names, R, q)
            root, known, _ = spread = wald(model, rows, null)
            self._warn(spread.doubtful, "the restrictions")
            count = backend.xp.full_like(model.df, rows.shape[-2])
            tails = (self._floats(tail(backend, root, count, model.df, log), known) for log in (False, True))
            outcome = WaldTest(self._floats(root * root, known), self._integers(count), self.df, *tails)
        outcome.hypothesis = words
        return outcome

    @on_its_gpu
    def anova(self) -> Any:
        """An F test for each term, under the fit's covariance, as R's `car::Anova` of type II.

        Each term is tested after all others, except the interactions that contain it. Without a formula, each
        column is a term.

        Returns
        -------
        pandas.DataFrame
            With `df`, `f` and `pvalue` for each term of each regression and target. A term that adds nothing
            to the others has a `df` of 0, and NaN.

        Raises
        ------
        ImportError
            If pandas is not installed.

        Examples
        --------
        >>> data = {"g": list("aabbcc"), "y": [1, 2, 4, 5, 3, 4]}
        >>> anyols.formula.fit("y ~ g", data).summary().anova().loc["g"].round(3).to_dict()
        {'df': 2.0, 'f': 9.333, 'pvalue': 0.052}
        """
        return anova.of_summary(self)

    @on_its_gpu
    def sel(self, *, target: Any = None, group: Any = None) -> "Summary":
        """The summary of one target or group, by its label.

        Parameters
        ----------
        target : str or int, optional
            The name of a column of y, or its number if the columns have no names.
        group : label, optional
            One of `Fit.groups`.

        Returns
        -------
        Summary
            Without the axes that were chosen from.

        Raises
        ------
        KeyError
            If no target or group has that label.
        ValueError
            For a group, if the fit has none.

        Examples
        --------
        >>> fit = anyols.fit_groups([0, 1, 2, 0, 1, 2], [0, 2, 5, 0, 5, 9], list("aaabbb"))
        >>> print(fit.summary().sel(group="b")["x0"].estimate.round(6))
        4.5
        """
        taken = Selection(self._solution, self._layout, self._group)
        taken = taken if group is None else taken.by_group(group)
        return Summary(*(taken if target is None else taken.by_target(target)))

    @on_its_gpu
    def predict_interval(
        self,
        X: Any,
        kind: Literal["mean", "observation"] = "mean",
        level: float = 0.95,
        *,
        member: Any = None,
        weights: Any = None,
    ) -> tuple[Native, Native]:
        """Intervals for the mean of y at new rows, or for new observations of y.

        Parameters
        ----------
        X, member
            As in `Fit.predict`.
        kind : {"mean", "observation"}
            An observation's interval also allows for its own error.
        level : float
            The share of such intervals that hold the true value.
        weights : float or array, (..., n), optional
            The new observations' weights. They are needed after a fit whose weights were more than a mask.

        Returns
        -------
        lower, upper : array, (..., n, [k])

        Raises
        ------
        ValueError
            If observations need weights and have none, or for a bad shape, weight or level.

        Examples
        --------
        >>> summary = anyols.fit([0, 1, 2, 3], [1, 3, 5, 8]).summary()
        >>> [limit.round(2) for limit in summary.predict_interval([4], kind="observation")]
        [array([7.37]), array([12.63])]
        """
        self._layout.check_unabsorbed("predict_interval")
        if not isinstance(kind, str) or kind not in ("mean", "observation"):
            raise ValueError(f'kind must be "mean" or "observation", but it is {kind!r}.')
        shared = float(weights) if isinstance(weights, (int, float)) else None
        own = weights if shared is None else None

        def limits(new: NewRows) -> list[Array]:
            with new.source.backend.guard():
                model, given = Variances(new.source.backend, new.found, self._layout.cov), new.source.weights
                weight = _observation_weight(model, shared, given) if kind == "observation" else None
                return predict.limits(new, model, quantile(model.backend, level, model.df), weight)

        new = read_new_rows(self._solution, self._layout, X, member=member, weights=own, only_values=False)
        lower, upper, doubtful = new.applied(limits)
        self._warn(doubtful, "some predictions")
        return new.result(lower), new.result(upper)

    @on_its_gpu
    def to_frame(self) -> Any:
        """The table's numbers, for pandas.

        Returns
        -------
        pandas.DataFrame
            One row for each parameter of each regression and target.

        Raises
        ------
        ImportError
            If pandas is not installed.

        Examples
        --------
        >>> list(anyols.fit([0, 1, 2, 3], [1, 3, 5, 8]).summary().to_frame())
        ['estimate', 'stderr', 't', 'pvalue', 'lower', 'upper']
        """
        return frame.of_summary(self)

    @overload
    def __getitem__(self, index: str) -> Contrast: ...
    @overload
    def __getitem__(self, index: int | tuple[int, ...]) -> "Summary": ...
    @on_its_gpu
    def __getitem__(self, index: Any) -> "Contrast | Summary":
        """A parameter by its name, or a regression or target by its position along the axes of `sigma`."""
        if isinstance(index, str):
            place = Names(self.names, formula_terms(self._layout)).parameter(index)
            return self.contrast([float(j == place) for j in range(len(self.names))])
        return Summary(*Selection(self._solution, self._layout, self._group).by_position(index))

    __iter__ = None  # Python would otherwise iterate by index, and find nothing in a single regression

    @on_its_gpu
    def __repr__(self) -> str:
        return table.text(table.of_summary(self))

    @on_its_gpu
    def _repr_html_(self) -> str:
        return table.html(table.of_summary(self))

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"group": self._group}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        vars(self).update(_group=state.get("group", ""))

    @property
    def _backend(self) -> Backend:
        return backend_of(self._solution.coef).for_inputs(leaves(self._solution))

    @property
    def _shape(self) -> Shape:
        """That of `sigma`."""
        batch, targets = self._layout.batch(self._solution.coef), self._layout.targets
        return batch if targets is None else (*batch, targets)

    @contextmanager
    def _open(self) -> Iterator[Variances]:
        backend = self._backend
        with backend.guard():
            yield Variances(backend, self._solution, self._layout.cov)

    def _floats(self, array: Array, known: Array | None = None, per_row: bool = False) -> Native:
        """For an array that is no part of the solution."""
        backend, layout = self._backend, self._layout
        with backend.guard():
            array = backend.cast(
                array if known is None else masked(backend, array, known), layout.dtype(backend)
            )
        return layout.shape(backend, array, per_row)

    def _integers(self, array: Array) -> Native:
        backend = self._backend
        return self._layout.shape(backend, backend.cast(array, self._solution.nobs.dtype))

    def _pvalues(self, log: bool) -> Native:
        with self._open() as model:
            t = model.ratio(model.estimates(), model.of_parameters())
            return self._floats(_t_tail(model, t, log), per_row=True)

    def _f_tail(self, log: bool) -> Native:
        with self._open() as model:
            root, known, _ = overall(model)
            return self._floats(tail(model.backend, root, self._solution.rank, model.df, log), known)

    def _warn_of_parameters(self) -> None:
        if self._layout.cov.doubt and self._backend.readable:
            with self._open() as model:
                self._warn(model.of_parameters().doubtful, None)

    def _warn(self, doubtful: Array, subject: str | None) -> None:
        backend = backend_of(doubtful).for_inputs([doubtful])
        if not backend.readable or backend.all(~doubtful):
            return
        if subject is None:
            flags = backend.to_host(doubtful).any(axis=-1).reshape(-1, len(self.names)).any(axis=0)
            subject = listed([name for name, flag in zip(self.names, flags, strict=True) if flag])
        warn(f"The variance of {subject} is NaN: {self._layout.cov.doubt}", InferenceWarning)


PYTREES.append(Summary)


def _t_tail(model: Variances, t: Array, log: bool) -> Array:
    return tail(model.backend, t, model.backend.full((1, 1), 1.0), model.df, log)


def _observation_weight(model: Variances, shared: float | None, own: Array | None) -> Operand:
    """A factor for the new rows' `own` weights. It is NaN where some are needed and cannot be asked for."""
    backend = model.backend
    if (shared is not None and not shared >= 0) or (
        own is not None and backend.readable and backend.any(backend.widened(own) < 0)
    ):
        raise ValueError("weights has a negative value. Weights must be zero or more.")
    if shared is not None or own is not None:
        return 1.0 if shared is None else shared
    weighted = model.is_weighted()
    if backend.readable and backend.any(weighted):
        raise ValueError(
            "The fit has weights, so the interval for a new observation depends on that observation's own. "
            "Pass weights=, on the same scale."
        )
    return 1.0 if backend.readable else backend.xp.where(weighted, math.nan, backend.full((), 1.0))
