"""The results. A Fit holds the kernel's solution, and derives each statistic when asked for it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from anyols import _files, _new_data, _predict
from anyols._backend import PYTREES, Array, Backend, backend_of
from anyols._kernel.solution import Solution
from anyols._layout import Layout
from anyols._statistics.covariance import Sandwich, condition_number
from anyols._summary import Summary


class Evaluation(NamedTuple):
    """How well a fit predicts some data."""

    mse: Array
    r2: Array


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted regression, or a batch of them. It holds none of the rows.

    In the shapes below, `...` is the batch and `[k]` the target axis, present if y had one.
    """

    _solution: Solution
    _layout: Layout
    _sandwich: Sandwich | tuple[()] = ()
    _later: Callable[[], Sequence[Array]] | None = None  # root, span and log_weight, with derivatives

    @property
    def coef(self) -> Array:
        """The slopes, (..., p, [k])."""
        return self._floats(self._slopes, per_row=True)

    @property
    def intercept(self) -> Array:
        """The constant term, (..., [k]). Zero if none was fitted."""
        found, backend = self._solution, self._backend
        with backend.guard():  # without an intercept the shifts are zero
            at_zero = found.y_shift - backend.times(backend.cast(found.x_shift, backend.wide), self._slopes)
            return self._floats(at_zero + found.coef[..., :1, :] if self._layout.lead else at_zero)

    @property
    def rss(self) -> Array:
        """The weighted sum of squared residuals, (..., [k])."""
        return self._floats(self._solution.rss)

    @property
    def mse(self) -> Array:
        """`rss` over the total weight, (..., [k])."""
        with self._backend.guard():
            return self._floats(self._solution.rss / self._solution.weight)

    @property
    def r2(self) -> Array:
        """R², (..., [k]). Uncentred without an intercept, as in R; NaN if y does not vary."""
        return self._floats(self._solution.r2)

    @property
    def nobs(self) -> Array:
        """The number of rows used, with their counts, (..., [k])."""
        return self._shaped(self._solution.nobs)

    @property
    def rank(self) -> Array:
        """The rank of the design, counting the intercept, (..., [k])."""
        found = self._solution
        return self._shaped(self._backend.xp.minimum(found.rank + self._layout.lead, found.nobs))

    @property
    def df_resid(self) -> Array:
        """The residual degrees of freedom, (..., [k])."""
        return self.nobs - self.rank

    @property
    def estimable(self) -> Array:
        """False for slopes that the data cannot identify, (..., p, [k])."""
        return self._shaped(self._solution.estimable, per_row=True)

    @property
    def condition_number(self) -> Array:
        """That of the centred, scaled columns, (..., [k]). Infinite if they are dependent."""
        found, backend = self._solution, self._backend
        with backend.guard():
            return self._floats(condition_number(backend, found))

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names of X's columns."""
        return self._layout.names(self._solution.x_shift.shape[-1])

    @property
    def groups(self) -> Array | None:
        """The sorted labels of a grouped fit, one for each member. None for other fits."""
        labels = self._layout.members.labels if self._layout.members else None
        return None if labels is None else backend_of(labels).copy(labels, labels.dtype)

    def predict(self, X: Any, *, member: Any = None) -> Array:
        """The fitted values for X, which is (..., n, p), or (n,) if p = 1.

        Grouped and rolling fits need `member`: each row's group label or window index, or one for all rows.
        """
        data = _new_data.prepare(self._solution, self._layout, X, member=member)
        return data.by_row(_predict.predictions(data))

    def residuals(self, X: Any, y: Any = None, *, member: Any = None) -> Array:
        """y less the fitted values for X."""
        data = _new_data.prepare(self._solution, self._layout, X, y, missing="drop", member=member)
        return data.by_row(_predict.residuals(data))

    def evaluate(
        self,
        X: Any,
        y: Any = None,
        *,
        weights: Any = None,
        counts: Any = None,
        missing: Literal["raise", "drop"] = "raise",
    ) -> Evaluation:
        """The mse and R² on this data, which need not be what was fitted. The options are `fit`'s."""
        self._layout.check_ungrouped("evaluate", "Use residuals(X, y, member=...).")
        data = _new_data.prepare(
            self._solution, self._layout, X, y, weights=weights, counts=counts, missing=missing
        )
        return Evaluation(*(data.layout.shape(data.home, score) for score in _predict.scores(data)))

    def summary(self) -> Summary:
        """Standard errors, tests and intervals, with the covariance that `fit` was given.

        Warns:
            InferenceWarning: If a variance is NaN because of leverage 1 or a negative multiway estimate.
        """
        self._layout.check_inference("summary")
        summary = Summary(self._complete(), self._layout, self._sandwich)
        summary._warn_of_parameters()
        return summary

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to exactly this path, as plain arrays. `anyols.load` reads it back."""
        if self._layout.design:
            raise TypeError(
                "A formula's fit cannot be saved, because a formula is code and load never runs any. "
                "Use pickle for files that you trust, or fit the columns themselves with anyols.fit."
            )
        found = self._solution._asdict() | (self._sandwich._asdict() if self._sandwich else {})
        arrays = {name: self._backend.to_host(array) for name, array in found.items()}
        if (labels := self.groups) is not None:
            arrays["groups"] = _files.plain_labels(backend_of(labels).to_host(labels))
        _files.write(path, {"kind": "fit", **_files.describe(self._layout)}, arrays)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (found := state["_solution"]).span is None:  # pickled by 0.1.0, which kept only the slopes' W
            backend, p = backend_of(found.coef), found.x_shift.shape[-1]
            nothing = backend.xp.zeros_like(found.weight)
            root = found.root if found.root.shape[-1] == p else nothing
            state["_solution"] = found._replace(root=root, span=nothing, log_weight=nothing)
            state["_layout"] = state["_layout"]._replace(barred="anyols 0.1.0 made it. Fit it again.")
        self.__dict__.update(state)

    def __repr__(self) -> str:
        layout, p = self._layout, self._solution.x_shift.shape[-1]
        if self._batch or layout.targets is not None or not self._backend.for_inputs(self._solution).readable:
            parts = {"batch": self._batch or None, "features": p, "targets": layout.targets}
            listed = ", ".join(f"{name}={value}" for name, value in parts.items() if value is not None)
            return f"Fit({listed}, coef.shape={tuple(self.coef.shape)})"
        coef, intercept, r2 = map(self._backend.detach, (self.coef, self.intercept, self.r2))
        slopes = [f"{float(coef[j]):.6g}" for j in range(min(p, 6))] + [f"... {p - 6:,} more"] * (p > 6)
        return (
            f"Fit(intercept={float(intercept):.6g}, coef=[{', '.join(slopes)}], "
            f"r2={float(r2):.6g}, nobs={int(self.nobs)}, rank={int(self.rank)})"
        )

    @property
    def _backend(self) -> Backend:
        return backend_of(self._solution.coef)

    @property
    def _batch(self) -> tuple[int, ...]:
        return self._layout.batch(self._solution.coef)

    @property
    def _slopes(self) -> Array:
        return self._solution.coef[..., self._layout.lead :, :]

    def _columns(self, X: Any) -> Array:
        """X as the array (..., n, p) that the fit sees."""
        X = self._layout.design.predictors(X, None)[0] if self._layout.design else X
        home = backend_of(X)
        columns = _new_data.read_X(home, self._layout, X, self._solution.x_shift.shape[-1])
        return home.cast(columns, columns.dtype)

    def _complete(self) -> Solution:
        """The solution, with all its derivatives."""
        if self._later is None:
            return self._solution
        root, span, log_weight = self._later()
        root = self._solution.root if self._sandwich else root
        return self._solution._replace(root=root, span=span, log_weight=log_weight)

    def _shaped(self, array: Array, per_row: bool = False) -> Array:
        return self._layout.shape(self._backend, self._backend.copy(array, array.dtype), per_row)

    def _floats(self, array: Array, per_row: bool = False) -> Array:
        return self._layout.floats(backend_of(array), array, per_row)


PYTREES.append(Fit)


def check_fit(fit: Any) -> None:
    if not isinstance(fit, Fit):
        raise TypeError(f"fit must be the result of anyols.fit, but it is a {type(fit).__name__}.")
