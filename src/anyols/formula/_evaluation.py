"""Run a factor's steps on some rows, so that no step can hide a missing value or wrap an integer around."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anyols._errors import needs
from anyols.formula._expression import Action, Column, Constant, Node, Step
from anyols.formula._names import BUILT_IN
from anyols.formula._table import Mask, Series, is_long, real, standard

with needs("formula"):
    import pandas as pd
    from formulaic.materializers import FactorValues

_ARRAYS = (np.ndarray, pd.Series, pd.DataFrame, pd.Index, pd.api.extensions.ExtensionArray)
_SPLINES = {BUILT_IN["bs"]: "raise", BUILT_IN["cc"]: "extend", BUILT_IN["cr"]: "extend"}  # by default


class Inputs(NamedTuple):
    columns: Mapping[str, Series]
    wanted: Mask  # the rows whose values will be used. The others are there as neighbours
    gaps: Mapping[str, Mask] = {}  # of the columns that may have some

    def take(self, places: NDArray[np.intp]) -> "Inputs":
        few = {name: values.take(places).reset_index(drop=True) for name, values in self.columns.items()}
        return Inputs(few, np.ones(len(places), bool))


class Result(NamedTuple):
    value: Any
    nan: Mask  # the rows where the value is NaN, which np.where may yet pass over
    hidden: Mask  # those that are missing whatever the value is, such as a comparison with NaN


class Evaluation:
    def __init__(self, inputs: Inputs, states: dict[str, Any], guarded: bool) -> None:
        """`states` has that of each transform, and gains those it lacks. For `guarded`, see Factor."""
        self._inputs, self._states, self._guarded = inputs, states, guarded
        self._length = len(inputs.wanted)
        self._nowhere = np.zeros(self._length, bool)
        self.outside = self._nowhere  # the rows that are beyond the range of a spline

    def run(self, node: Node) -> Result:
        if isinstance(node, Constant):
            return Result(node.value, self._nowhere, self._nowhere)
        return self._column(node) if isinstance(node, Column) else self._step(node)

    def _column(self, column: Column) -> Result:
        values = self._inputs.columns[column.name].copy(deep=False)  # a function might change it in place
        missing = self._inputs.gaps.get(column.name, self._nowhere)
        if values.dtype.kind in "biu" and column.role not in ("factor", "category"):
            # Floats cannot wrap around, and they are what pandas reads if the column has a gap.
            exact = values.dtype.kind == "b" or (column.role == "attribute" and is_long(values))
            values = values if exact and not missing.any() else real(values)
        return Result(values, missing, missing)

    def _step(self, step: Step) -> Result:
        results = [self.run(operand) for operand in step.operands.values()]
        if step.action in ("shift", "window"):
            results = [self._with_gaps_shown(result) for result in results]
        values = [result.value for result in results]
        nan, hidden = self._nowhere, self._nowhere
        for result in results:
            nan, hidden = nan | result.nan, hidden | result.hidden

        if step.action == "learn":
            values[0] = partial(self._transform, values[0], step.text, ~(nan | hidden))
        elif self._guarded:
            values = _in_safe_types(step.action, values)
        value = eval(step.code, dict(zip(step.operands, values, strict=True)))

        if step.action == "shift":  # the gaps move with the values
            nan, hidden = self._nowhere, hidden & ~nan
        if step.action == "mark":
            return Result(value, nan, hidden)
        if (own := self._nan_rows(value)) is None:  # such as x.dt, or a method that is yet to be called
            return Result(value, nan, hidden)
        may_pass_over = step.action == "choice" or not self._guarded
        return Result(value, own, hidden if may_pass_over else hidden | (nan & ~own))

    def _nan_rows(self, value: Any) -> Mask | None:
        """None unless `value` has an entry for each row."""
        value = unwrapped(value)
        if isinstance(value, dict):
            masks = [mask for part in value.values() if (mask := self._nan_rows(part)) is not None]
            return np.any(masks, axis=0) if masks else None
        if not isinstance(value, _ARRAYS) or value.shape[:1] != (self._length,):
            return None
        flags = np.asarray(pd.isna(value.array if isinstance(value, pd.Series) else value))
        return flags if flags.ndim == 1 else np.asarray(flags.any(axis=tuple(range(1, flags.ndim))))

    def _with_gaps_shown(self, result: Result) -> Result:
        """With NaN in the hidden gaps too, so that the rows around them get it."""
        value = unwrapped(result.value)
        if not isinstance(value, _ARRAYS) or value.shape != (self._length,):
            return result
        values, gaps = standard(pd.Series(value)), result.nan | result.hidden
        values = real(values) if values.dtype.kind in "biu" else values
        return Result(values.mask(gaps), gaps, result.hidden)

    def _transform(
        self, function: Callable[..., Any], text: str, known: Mask, /, data: Any, *args: Any, **options: Any
    ) -> Any:
        """Call a transform that has a state. A spline marks the rows beyond its range, rather than raise."""
        bounded = function in _SPLINES and options.get("extrapolation", _SPLINES[function]) == "raise"
        if bounded:
            options["extrapolation"] = "clip"
        (data,) = _in_safe_types("product", [data])
        value = None
        if text not in self._states:
            rows = self._inputs.wanted & known
            sample = data if rows.all() else _take(data, rows)
            if getattr(sample, "dtype", None) in (np.float32, np.float64) and np.isinf(sample).any():
                raise ValueError("its data holds infinity. Correct it, or give the row a weight of 0.")
            learned = function(sample, *args, _state=self._states.setdefault(text, {}), **options)
            value = learned if sample is data else None
        state = self._states[text]
        if bounded:
            points = np.asarray(data).ravel()
            self.outside = self.outside | (points < state["lower_bound"]) | (points > state["upper_bound"])
        return function(data, *args, _state=state, **options) if value is None else value


def unwrapped(value: Any) -> Any:
    """Without formulaic's note on how to encode it."""
    return value.__wrapped__ if isinstance(value, FactorValues) else value


def _take(data: Any, rows: Mask) -> Any:
    return {name: part[rows] for name, part in data.items()} if isinstance(data, dict) else data[rows]


def _in_safe_types(action: Action, values: list[Any]) -> list[Any]:
    """In NumPy, True + True is True, the log of a boolean is a float16, and integers wrap around."""
    kinds = [a.dtype.kind if isinstance(a, (np.ndarray, pd.Series, pd.Index)) else None for a in values]
    if action == "logic":
        return [_as_flags(a) if kind == "f" else a for a, kind in zip(values, kinds, strict=True)]
    if action not in ("sum", "product") or "f" in kinds:
        return values
    return [
        _widened(a, action) if kind in ("b", "i", "u") else a for a, kind in zip(values, kinds, strict=True)
    ]


def _widened(values: Any, action: Action) -> Any:
    fits_int64 = isinstance(values.dtype, np.dtype) and values.dtype != np.uint64
    return values.astype(np.int64) if action == "sum" and fits_int64 else real(values)


def _as_flags(values: Any) -> Any:
    return values == 1 if ((values == 0) | (values == 1) | np.isnan(values)).all() else values
