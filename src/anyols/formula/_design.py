"""A fitted formula, which makes a fit's arguments from a dataframe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from anyols._inputs import frames
from anyols.formula import _state
from anyols.formula._arguments import by_position, factor_labels, weighted_rows
from anyols.formula._fingerprint import Fingerprint
from anyols.formula._learning import learn
from anyols.formula._new_rows import on_fitted_data, on_new_data
from anyols.formula._outcome import Outcome, usable
from anyols.formula._side import Side
from anyols.formula._table import Mask, Table, is_table
from anyols.formula._targets import check_y, make_y


@dataclass(eq=False, repr=False)
class Design:
    """Both sides of a formula, with the levels and other state that they took from the fitted rows."""

    formula: str
    right: Side
    targets: list[Side]
    fingerprint: Fingerprint | None
    checks_data: bool = True  # whether empty text is missing, and terms that need other rows are refused
    arrays: Mapping[str, Any] = field(default_factory=dict)  # the caller's own, never copied or pickled
    absorbed: Sequence[Sequence[str]] = ()  # the columns of each absorbed factor

    @staticmethod
    def learn(
        formula: str, sides: Sequence[Side], table: Table, weighted: Mask, unlabelled: Mask, drop: bool
    ) -> tuple["Design", Any, Any]:
        """Also returns X and y. `sides` are the right side and then the targets."""
        outcomes = learn(sides, table, weighted & ~unlabelled, drop)
        (right, *targets), arrays = sides, table.arrays
        design = Design(
            formula, right, targets, Fingerprint.of(table, sides, outcomes, unlabelled), arrays=arrays
        )
        X = outcomes[0].predictors(right.names)
        return design, X, make_y(targets, outcomes[1:], X)

    def predictors(self, data: Any, weights: Any) -> tuple[Any, Any]:
        """X and the weights, for a prediction. Arrays are taken to be those already."""
        if not is_table(data):
            return data, weights
        frames.check_indexes({"data": data, "weights": weights})
        table = Table(data, self.checks_data)
        fitted, everywhere = self._recognise(table, [self.right]), np.ones(table.length, bool)
        outcome = self._outcome(self.right, table, everywhere, fitted)
        if not fitted:  # the rows that the fit left out may hold anything, and then get NaN
            outcome.check_refusals(outcome.complete)
        return outcome.predictors(self.right.names), by_position(weights, table)

    def factors(self, data: Any) -> tuple[Any, Any]:
        """The labels of the absorbed factors, and the rows whose levels the fit may not have seen."""
        if not is_table(data):
            return None, False
        fitted = self._recognise(table := Table(data), [self.right])
        return factor_labels(self.absorbed, table), ~fitted.unpacked(fitted.used[0]) if fitted else False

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
        fitted = self._recognise(table, [self.right, *(side for side in self.targets if side.is_in(table))])
        if not fitted:  # the caller's arrays go with the fitted rows only
            table.arrays.clear()
        y, weights, counts = (by_position(value, table) for value in (y, weights, counts))
        wanted = weighted_rows(weights, counts, table.length, drop)
        if fitted and drop:
            wanted &= ~fitted.unpacked(fitted.unlabelled)

        def evaluate(side: Side, rows: Mask) -> Outcome:
            return self._outcome(side, table, rows, fitted)

        if y is None:
            targets = [evaluate(side, wanted) for side in self.targets]
            has_y = [target.complete for target in targets]
        else:
            targets, has_y = [], check_y(y, self.targets, table, evaluate)
        right = evaluate(self.right, wanted & np.any(has_y, axis=0) if drop else wanted)
        # residuals takes no weights, so there a row that the fit left out and cannot predict just gets NaN.
        if not (fitted and drop and weights is None and counts is None):
            for outcome in (right, *targets):
                if not drop:
                    outcome.check_complete(wanted)
                outcome.check_refusals(usable(right, has_y, wanted) & outcome.complete)
        X = right.predictors(self.right.names)
        return X, make_y(self.targets, targets, X) if y is None else y, weights, counts

    def __getstate__(self) -> dict[str, Any]:
        return _state.to_plain(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_state.from_plain(state), arrays={})

    def _recognise(self, table: Table, sides: Sequence[Side]) -> Fingerprint | None:
        """The fingerprint, if these sides' columns are the fitted ones."""
        names = [name for side in sides for name in side.kinds]
        matches = names and self.fingerprint and self.fingerprint.matches(table, names)
        return self.fingerprint if matches else None

    def _outcome(self, side: Side, table: Table, wanted: Mask, fitted: Fingerprint | None) -> Outcome:
        if fitted is None:
            return on_new_data(side, table, wanted, self.checks_data)
        place = [self.right, *self.targets].index(side)
        used, complete = fitted.unpacked(fitted.used[place]), fitted.unpacked(fitted.complete[place])
        return on_fitted_data(side, table, wanted, used, complete)


# Pickles name this class by its public path, so that the files of this package are free to change.
Design.__module__ = "anyols.formula"
