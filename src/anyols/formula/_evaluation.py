"""Run a factor's steps on some rows, so that no step can hide a missing value or wrap an integer around."""

from collections.abc import Callable, Collection, Mapping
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
    whole: Collection[str]  # the columns that held whole numbers in the fit
    labels: Any = None  # the rows' own pandas index. The columns are indexed by position
    gaps: Mapping[str, Mask] = {}  # of the columns that may have some

    def take(self, places: NDArray[np.intp]) -> "Inputs":
        few = {name: values.take(places).reset_index(drop=True) for name, values in self.columns.items()}
        return Inputs(few, np.ones(len(places), bool), self.whole)


class Result(NamedTuple):
    value: Any
    nan: Mask  # the rows where the value is NaN, which np.where may yet pass over
    hidden: Mask  # those that are missing whatever the value is, such as a comparison with NaN
    whole: bool = False  # whether it stands for integers, though it may be held as floats


class Evaluation:
    def __init__(self, inputs: Inputs, states: dict[str, Any], guarded: bool) -> None:
        """`states` has that of each transform, and gains those it lacks. For `guarded`, see Factor."""
        self._inputs, self._states, self._guarded = inputs, states, guarded
        self._length = len(inputs.wanted)
        self._nowhere = np.zeros(self._length, bool)
        self.outside = self._nowhere  # the rows that are beyond the range of a spline

    def run(self, node: Node) -> Result:
        if isinstance(node, Constant):
            return Result(node.value, self._nowhere, self._nowhere, type(node.value) is int)
        return self._column(node) if isinstance(node, Column) else self._step(node)

    def _column(self, column: Column) -> Result:
        values = self._inputs.columns[column.name].copy(deep=False)  # a function might change it in place
        missing = self._inputs.gaps.get(column.name, self._nowhere)
        if values.dtype.kind in "biu" and column.role not in ("factor", "category"):
            # Floats cannot wrap around, and they are what pandas reads if the column has a gap.
            exact = values.dtype.kind == "b" or (column.role == "attribute" and is_long(values))
            values = values if exact and not missing.any() else real(values)
        return Result(values, missing, missing, column.name in self._inputs.whole)

    def _step(self, step: Step) -> Result:
        results = [self.run(operand) for operand in step.operands.values()]
        if step.action in ("shift", "window") or (step.action == "group" and results[0].hidden.any()):
            results = [self._with_gaps_shown(result) for result in results]
        values = [result.value for result in results]
        nan, hidden = self._nowhere, self._nowhere
        for result in results:
            nan, hidden = nan | result.nan, hidden | result.hidden

        if step.action == "learn":
            values[0] = partial(self._transform, values[0], step.text, ~(nan | hidden))
        elif _calls_a_function(step):
            values[0] = partial(self._with_labels, values[0])
        value = _call(step, values, [a.whole for a in results], self._guarded)
        if step.text and isinstance(value, (pd.Series, pd.DataFrame)) and value.index.nlevels > 1:
            value = _in_order(value, pd.RangeIndex(self._length))
        whole = step.keeps_whole and all(result.whole for result in results)

        if step.action == "shift":  # the gaps move with the values
            nan, hidden = self._nowhere, hidden & ~nan
            value = _marked_like(values[1] if len(values) > 1 else None, value)
        if step.action == "mark":
            return Result(value, nan, hidden, results[-1].whole and len(results) == 2)
        if (own := self._nan_rows(value)) is None:  # such as x.dt, or a method that is yet to be called
            return Result(value, nan, hidden)
        may_pass_over = step.action == "choice" or not self._guarded
        whole |= isinstance(value, (np.ndarray, pd.Series)) and value.dtype.kind in "iu"
        return Result(value, own, hidden if may_pass_over else hidden | (nan & ~own), whole)

    def _with_labels(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        """A function of the caller's may pair its rows with other series of the dataframe, by their index."""
        positions = pd.RangeIndex(self._length)
        labels = positions if self._inputs.labels is None else self._inputs.labels

        def labelled(a: Any) -> Any:
            return a.set_axis(labels) if type(a) is pd.Series and a.index.equals(positions) else a

        value = function(*map(labelled, args), **{name: labelled(a) for name, a in options.items()})
        if type(value) not in (pd.Series, pd.DataFrame) or len(value) != self._length:
            return value
        columns = [a for a in (*args, *options.values()) if isinstance(a, pd.Series)]
        is_lookup = any(value.index.equals(pd.Index(a)) for a in columns)  # as table.loc[key] is
        return (value if is_lookup else _in_order(value, labels)).reset_index(drop=True)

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
        return Result(_marked_like(result.value, values.mask(gaps)), gaps, result.hidden)

    def _transform(
        self, function: Callable[..., Any], text: str, known: Mask, /, data: Any, *args: Any, **options: Any
    ) -> Any:
        """Call a transform that has a state. A spline marks the rows beyond its range, rather than raise."""
        bounded = function in _SPLINES and options.get("extrapolation", _SPLINES[function]) == "raise"
        if bounded:
            options["extrapolation"] = "clip"
        (data,) = _in_safe_types("product", [data])
        value, rows, origin = None, self._inputs.wanted & known, f"origin of {text}"
        if text not in self._states and _needs_an_origin(function, data, args, options):
            self._states[origin] = int(np.min(data[rows]))
        if origin in self._states:
            data = (data - np.longdouble(self._states[origin])).astype(np.float64)
        if text not in self._states:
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


def _calls_a_function(step: Step) -> bool:
    first = step.operands.get("_0")
    return step.action == "other" and bool(step.text) and isinstance(first, Constant)


def _in_order(value: Any, labels: Any) -> Any:
    """After groupby, rolling and apply list the rows group by group, with their labels last in the index."""
    index = value.index.droplevel(list(range(value.index.nlevels - labels.nlevels)))
    if isinstance(value.index, pd.RangeIndex) or index.nlevels != labels.nlevels or index.equals(labels):
        return value
    if len(index) != len(labels) or not (index.isin(labels).all() and labels.isin(index).all()):
        return value  # its index means something else
    if not index.is_unique:
        raise ValueError("it reorders rows whose index has repeats. Call reset_index on the dataframe.")
    return value.iloc[index.get_indexer(labels)]


def _marked_like(source: Any, value: Any) -> Any:
    """What C() has marked stays categorical."""
    if not isinstance(source, FactorValues):
        return value
    return FactorValues(unwrapped(value), metadata=source.__formulaic_metadata__)


def _needs_an_origin(
    function: Callable[..., Any], data: Any, args: tuple[Any, ...], options: dict[str, Any]
) -> bool:
    """These bases would round long integers. Unless they are given points, any origin gives the same."""
    return (
        (function in _SPLINES or function is BUILT_IN["poly"])
        and getattr(data, "dtype", None) == np.longdouble
        and len(args) <= 1
        and not options.keys() & {"raw", "knots", "lower_bound", "upper_bound"}
    )


def _call(step: Step, values: list[Any], whole: list[bool], guarded: bool) -> Any:
    """Integers are floats here, which cannot wrap around, except for what floats would not do for."""

    def on(operands: list[Any]) -> Any:
        return eval(step.code, dict(zip(step.operands, operands, strict=True)))

    def on_integers() -> Any:
        return on([_as_integers(a) if is_whole else a for a, is_whole in zip(values, whole, strict=True)])

    if not guarded or step.action == "learn":
        return on(values)
    if step.action == "entries" or (step.action == "logic" and int in map(type, values)):  # flags & 4
        return on_integers()
    if step.action != "other" or not any(whole):
        return on(_in_safe_types(step.action, values))
    try:
        value = on(values)
    except (TypeError, IndexError):  # they may be indices
        return on_integers()
    return on_integers() if _is_text(value) else value  # or else 1990 is spelt 1990.0


def _as_integers(values: Any) -> Any:
    if not isinstance(values, (np.ndarray, pd.Series)) or values.dtype.kind != "f":
        return values
    exact = ((values == np.rint(values)) & (np.abs(values) < np.float64(2**63))).all()
    return values.astype(np.int64) if exact else values


def _is_text(value: Any) -> bool:
    is_column = isinstance(value, (list, np.ndarray, pd.Series))
    return is_column and pd.api.types.infer_dtype(value) == "string"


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
