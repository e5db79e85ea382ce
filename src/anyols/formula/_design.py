"""A fitted formula, which makes a fit's arguments from a dataframe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from anyols._backend import frames
from anyols._errors import needs
from anyols.formula import _state
from anyols.formula._arguments import by_position, on_host, weighted_rows
from anyols.formula._fingerprint import Fingerprint
from anyols.formula._learning import learn
from anyols.formula._new_rows import on_fitted_data, on_new_data
from anyols.formula._outcome import Outcome, usable
from anyols.formula._side import Side
from anyols.formula._table import Mask, Table, is_table
from anyols.formula._terms import distinct

with needs("formula"):
    import pandas as pd


@dataclass(eq=False, repr=False)
class Design:
    """Both sides of a formula, with the levels and other state that they took from the fitted rows."""

    formula: str
    right: Side
    targets: list[Side]
    fingerprint: Fingerprint | None  # only if the fitted table needs what new data would not get
    checks_data: bool = True  # whether empty text is missing, and terms that need other rows are refused
    arrays: Mapping[str, Any] = field(default_factory=dict)  # the caller's own, never copied or pickled

    @staticmethod
    def learn(
        formula: str, sides: Sequence[Side], table: Table, weighted: Mask, unlabelled: Mask, drop: bool
    ) -> tuple["Design", Any, Any]:
        """Also returns X and y. `sides` are the right side and then the targets."""
        outcomes = learn(sides, table, weighted & ~unlabelled, drop)
        fitted = [outcome.parts[0][0] for outcome in outcomes]
        fingerprint = None
        if table.arrays or not np.all(fitted) or any(a.needs_other_rows for b in sides for a in b.factors):
            names = {name for side in sides for name in side.kinds}
            fingerprint = Fingerprint.of(
                table, sorted(names), fitted, [a.complete for a in outcomes], unlabelled
            )
        design = Design(formula, sides[0], list(sides[1:]), fingerprint, arrays=table.arrays)
        X = outcomes[0].predictors(design.right.names)
        return design, X, design._y(outcomes[1:], X)

    def predictors(self, data: Any, weights: Any) -> tuple[Any, Any]:
        """X and the weights, for a prediction. Arrays are taken to be those already."""
        if not is_table(data):
            return data, weights
        frames.check_indexes({"data": data, "weights": weights})
        table = Table(data, self.checks_data)
        fitted, everywhere = self._recognise(table, [self.right]), np.ones(table.length, bool)
        outcome = self._outcome(0, table, everywhere, fitted)
        if not fitted:
            outcome.check_refusals(outcome.complete)
        return outcome.predictors(self.right.names), by_position(weights, table)

    def rows(self, data: Any, y: Any, weights: Any, counts: Any, missing: Any) -> tuple[Any, Any, Any, Any]:
        """X, y, the weights and the counts, for a comparison with y. By default y is the left side."""
        if y is None and not (is_table(data) and self.targets):
            reason = "X is an array" if self.targets else "anyols 0.2.0 did not keep the left side"
            raise TypeError(f"y is required, because {reason}. Pass the values of the formula's left side.")
        if not is_table(data):
            return data, y, weights, counts
        frames.check_indexes({"data": data, "y": y, "weights": weights, "counts": counts})
        table, drop = Table(data, self.checks_data), missing == "drop"
        table.arrays.update(self.arrays)
        if not (fitted := self._recognise(table, [self.right, *self._targets_in(table)])):
            table.arrays.clear()
        y, weights, counts = (by_position(value, table) for value in (y, weights, counts))
        wanted = weighted_rows(weights, counts, table.length, drop)
        if fitted and drop:
            wanted &= ~fitted.unpacked(fitted.unlabelled)

        if y is None:
            targets = [self._outcome(1 + j, table, wanted, fitted) for j in range(len(self.targets))]
            has_y = [target.complete for target in targets]
        else:
            targets, has_y = [], self._check_y(y, table, fitted)
        right = self._outcome(0, table, wanted & np.any(has_y, axis=0) if drop else wanted, fitted)
        # residuals takes no weights, so a row that the fit left out and cannot predict is only incomplete.
        if not (fitted and drop and weights is None and counts is None):
            for outcome in (right, *targets):
                if not drop:
                    outcome.check_complete(wanted)
                outcome.check_refusals(usable(right, has_y, wanted) & outcome.complete)
        X = right.predictors(self.right.names)
        return X, self._y(targets, X) if y is None else y, weights, counts

    def __getstate__(self) -> dict[str, Any]:
        return _state.to_plain(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_state.from_plain(state), arrays={})

    def _recognise(self, table: Table, sides: Sequence[Side]) -> Fingerprint | None:
        """The fingerprint, if these sides' columns are the fitted ones."""
        names = [name for side in sides for name in side.kinds]
        matches = names and self.fingerprint and self.fingerprint.matches(table, names)
        return self.fingerprint if matches else None

    def _targets_in(self, table: Table) -> list[Side]:
        return [side for side in self.targets if all(name in table for name in side.kinds)]

    def _outcome(self, place: int, table: Table, wanted: Mask, fitted: Fingerprint | None) -> Outcome:
        """For the right side, at place 0, or for a target."""
        side = [self.right, *self.targets][place]
        if fitted:
            used, complete = (fitted.unpacked(masks[place]) for masks in (fitted.used, fitted.complete))
            return on_fitted_data(side, table, wanted, used, complete)
        return on_new_data(side, table, wanted, self.checks_data)

    def _y(self, outcomes: Sequence[Outcome], X: Any) -> Any:
        """A series, or a dataframe of several targets."""
        names = self._target_names
        columns = [
            outcome.column(j)
            for side, outcome in zip(self.targets, outcomes, strict=True)
            for j in range(len(side.names))
        ]
        if len(names) > 1:
            return pd.DataFrame(dict(zip(names, columns, strict=True)), copy=False)
        y = pd.Series(columns[0], name=names[0], copy=False)
        # Where X shows the gaps too, integers can stay integers, which leave the fit in X's precision.
        if isinstance(y.dtype, np.dtype) or not X.shape[1] or X.iloc[:, 0][y.isna()].notna().any():
            return y
        return y.fillna(0).astype(y.dtype.numpy_dtype)

    @property
    def _target_names(self) -> list[str]:
        return distinct([name for side in self.targets for name in side.names])

    def _check_y(self, y: Any, table: Table, fitted: Fingerprint | None) -> list[Mask]:
        """Refuse a column that the left side transforms. Returns the rows where each target is known."""
        if not (names := self._target_names):  # pickled by 0.2.0
            return [np.ones(table.length, bool)]
        given = on_host(y, "y", names if len(names) > 1 else None)
        given = given[:, None] if given.ndim == 1 else given
        if given.shape != (table.length, len(names)):  # a batch, or an error that the fit will report
            return [np.ones(table.length, bool)]
        for side in self._targets_in(table):
            if side.factors[0].source.code is None or len(side.names) != 1 or side.names[0] not in names:
                continue
            values = given[:, names.index(side.names[0])]
            for name in side.kinds:
                if table[name].dtype.kind in "biuf" and _same(values, on_host(table[name], name)):
                    outcome = self._outcome(1 + self.targets.index(side), table, values == values, fitted)
                    if not _same(values, on_host(pd.Series(outcome.column(0)), "y")):
                        raise ValueError(
                            f"y is the column {name!r}, but the formula's left side is {side.names[0]}. "
                            "Leave y out, and the left side is evaluated."
                        )
        return list((given == given).T)


# Pickles name this class by its public path, so that the files of this package are free to change.
Design.__module__ = "anyols.formula"


def _same(left: Any, right: Any) -> bool:
    """Wherever both are known, and to the precision of float32."""
    known = (left == left) & (right == right)
    return bool(known.any() and np.allclose(left[known], right[known], rtol=1e-6, atol=0))
