"""Find out whether an expression looks at other rows, by computing a few rows again without the rest."""

import threading
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anyols.formula._table import Mask, Series
from anyols.formula._values import Categories, Numbers, Values

_WARNINGS = threading.RLock()  # two threads in catch_warnings could leave warnings off for good
_TOLERANCE = 1e-6  # of a column's range: a function that works in float32 rounds differently in a batch


def looks_at_other_rows(
    compute: Callable[[NDArray[np.intp]], Values], values: Values, known: Mask, inputs: Iterable[Series]
) -> bool:
    """`compute` gives the values for only the rows at some places. `values` are those for all the rows."""
    if len(known) < 2 or not known.any():
        return False
    # A mean or a quantile matters most to the extreme rows, and a running total to the last.
    outputs = values.codes if isinstance(values, Categories) else values.columns[0][1]
    numbers = [outputs, *(column.to_numpy() for column in inputs if column.dtype.kind in "iuf")]
    numbers = numbers if known.all() else [a[known] for a in numbers]
    extremes = [find(a) for a in numbers for find in (np.argmin, np.argmax)]
    places = np.unique([*extremes, len(numbers[0]) - 1])
    places = places if known.all() else np.flatnonzero(known)[places]
    trials = [*places[:, None], np.concatenate([places[::-1], places])]
    with _WARNINGS, warnings.catch_warnings(action="ignore"):
        try:
            return not all(_agree(compute(trial), values, trial) for trial in trials)
        except ValueError:  # it cannot do without the other rows, as pd.qcut cannot
            return True


def _agree(few: Values, values: Values, places: NDArray[np.intp]) -> bool:
    if isinstance(few, Categories) and isinstance(values, Categories):
        same_coding = repr(few.coding.contrasts) == repr(values.coding.contrasts)  # they may be arrays
        return same_coding and bool((few.among(values.levels).codes == values.codes[places]).all())
    if isinstance(few, Numbers) and isinstance(values, Numbers) and len(few.columns) == len(values.columns):
        pairs = zip(few.columns, values.columns, strict=True)
        return all(a == b and _close(part, whole, places) for (a, part), (b, whole) in pairs)
    return False


def _close(part: NDArray[Any], whole: NDArray[Any], places: NDArray[np.intp]) -> bool:
    if (part == whole[places]).all():
        return True
    if whole.dtype.kind != "f" or not (finite := whole[np.isfinite(whole)]).size:
        return False
    rounding = 16 * np.finfo(whole.dtype).eps
    return np.allclose(part, whole[places], rounding, _TOLERANCE * np.ptp(finite))
