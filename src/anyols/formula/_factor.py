"""One factor of a formula, with the state that it took from the fitted rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anyols.formula._evaluation import Evaluation, Inputs
from anyols.formula._expression import Column, Expression
from anyols.formula._kinds import plain_levels
from anyols.formula._names import Scope
from anyols.formula._parsing import Source
from anyols.formula._probe import looks_at_other_rows
from anyols.formula._table import Mask
from anyols.formula._values import Categories, Values, as_values


class Computed(NamedTuple):
    values: Values
    missing: Mask
    outside: Mask  # beyond the range of a spline
    inputs: Inputs


@dataclass(eq=False)
class Factor:
    source: Source
    expression: Expression
    states: dict[str, Any] = field(default_factory=dict)  # of its transforms, by their text
    levels: list[Any] | None = None  # if it is categorical
    sees_all_rows: bool = False  # as lag does, which needs the neighbours of a row even if they are left out
    needs_other_rows: bool = False  # so that it means nothing on new data
    guarded: bool = True  # if not, as in old pickles, its steps may hide a NaN or add booleans as "or"

    @staticmethod
    def compile(source: Source, scope: Scope, **state: Any) -> "Factor":
        with errors_name(source):
            expression = Expression(source, scope)
        return Factor(source, expression, **{"sees_all_rows": expression.uses_neighbours, **state})

    def compute(self, inputs: Inputs) -> Computed:
        """On the rows that are wanted. A transform that has no state yet takes it from those."""
        evaluation = Evaluation(inputs, self.states, self.guarded)
        with errors_name(self.source), np.errstate(all="ignore"):  # NaN and infinity are reported by row
            result = evaluation.run(self.expression.root)
            values = as_values(result.value, len(inputs.wanted), self.levels is not None)
        missing, outside, rows = result.nan | result.hidden, evaluation.outside, inputs.wanted
        if not isinstance(self.expression.root, Column):  # a function may give a list, with gaps of its own
            missing = missing | values.gaps()
        if not rows.all():
            values, missing, outside = values.take(rows), missing[rows], outside[rows]
        return Computed(values, missing, outside, inputs)

    def learn(self, computed: Computed) -> None:
        """Take the levels from the fitted rows, and find out whether it can be computed on others."""
        if isinstance(values := computed.values, Categories):
            given = values.coding.levels
            self.levels = values.present() if given is None else plain_levels(given)
        self.needs_other_rows = self.sees_all_rows or self.looks_at_other_rows(computed)

    def looks_at_other_rows(self, computed: Computed) -> bool:
        def again(places: NDArray[np.intp]) -> Values:
            return self.compute(computed.inputs.take(places)).values

        return self.expression.is_opaque and looks_at_other_rows(
            again, computed.values, ~computed.missing, computed.inputs.columns.values()
        )


@contextmanager
def errors_name(source: Source) -> Iterator[None]:
    """Around the user's own code, which may raise anything."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        reason = error if type(error) is ValueError else f"{type(error).__name__}: {error}"
        fix = ". For a power, write ** in place of ^." * (
            isinstance(error, TypeError) and " ^ " in source.label
        )
        raise ValueError(f"The term {source.label} cannot be evaluated: {reason}{fix}") from error
