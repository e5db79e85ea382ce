"""What each name in a formula stands for: a column, a variable of the caller's, or a transform."""

import builtins
import types
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from anyols._errors import needs

with needs("formula"):
    from formulaic.materializers import FactorValues
    from formulaic.transforms import TRANSFORMS
    from formulaic.transforms.contrasts import ContrastsRegistry

COLUMN = object()  # what a lookup gives for a column
_FROM_R = {
    "factor": "C(x)",
    "relevel": 'C(x, Treatment("a"))',
    "sqrt": "np.sqrt(x)",
    "ifelse": "np.where(x, a, b)",
}


class Coding(NamedTuple):
    """How C() was asked to turn categories into columns."""

    contrasts: Any = None
    levels: list[Any] | None = None


def categorical(
    data: Any, contrasts: Any = None, *, levels: Iterable[Any] | None = None, spans_intercept: bool = True
) -> Any:
    """formulaic's C(), but with its options left where they can be read."""
    coding = Coding(contrasts, None if levels is None else list(levels))
    return FactorValues(data, kind="categorical", spans_intercept=spans_intercept, encoder=coding)


def hashed(
    data: Any, levels: int, contrasts: Any = None, *, spans_intercept: bool = False, **more: Any
) -> Any:
    codes = TRANSFORMS["hashed"](data, levels, **more)
    return categorical(codes, contrasts, levels=range(levels), spans_intercept=spans_intercept)


def exp10(data: Any) -> Any:
    return np.power(10.0, data)  # formulaic's is the tenth power


BUILT_IN: dict[str, Any] = {**TRANSFORMS, "C": categorical, "hashed": hashed, "exp10": exp10}


class Scope:
    """Looks up a name by its place in the formula, so that in `C(C)` one is a function and one a column."""

    def __init__(
        self, columns: Collection[str], variables: Mapping[str, Any], length: int | None = None
    ) -> None:
        """With the table's `length`, a variable that has so many rows is a column too."""
        self._columns, self._variables, self._length = columns, variables, length
        self.used: dict[str, Any] = {}  # the variables that were looked up
        self.arrays: dict[str, Any] = {}  # those that were taken as columns instead

    def data(self, name: str) -> Any:
        """For a factor of its own, or a name in backticks."""
        if name in self._columns:
            return COLUMN
        if name not in self._variables:
            fix = f" R's {name}(x) is written {_FROM_R[name]}." if name in _FROM_R else ""
            raise ValueError(f"{name!r} is neither a column of data nor one of your variables.{fix}")
        shape = _shape(value := self._variables[name])
        if not shape or shape[0] != self._length:
            return self._variable(name)
        if len(shape) > 1:
            raise ValueError(f"{name} has a row for each row of data. Put its columns in data.")
        self.arrays[name] = value
        return COLUMN

    def value(self, name: str) -> Any:
        """For a name inside an expression."""
        if name in self._columns or name in self._variables:
            return self.data(name)
        return self._built_in(name)

    def function(self, name: str) -> Any:
        """For a name that is called. C and I are part of the grammar, so nothing replaces them."""
        value = self._variables.get(name)
        library = str(getattr(value, "__module__", "")).partition(".")[0]
        # What these libraries have under a transform's name means the same, but does not work here.
        is_namesake = name in BUILT_IN and library in ("formulaic", "math", "patsy")
        if callable(value) and name not in ("C", "I") and not is_namesake:
            return self._variable(name)
        return self._built_in(name)

    def option(self, name: str) -> Any:
        """For an option of a transform, such as the degree in `poly(x, degree)`."""
        if isinstance(BUILT_IN.get(name), type):  # contrasts, as in C(g, Sum)
            return self.function(name)
        return self._variable(name) if name in self._variables else self._built_in(name)

    def owner(self, name: str, attribute: str) -> Any:
        """For a name before a dot. `time.dt` is a column's even if the module time was imported."""
        if _is_namespace_of(self._variables.get(name), attribute):
            return self._variable(name)
        return BUILT_IN[name] if _is_namespace_of(BUILT_IN.get(name), attribute) else self.value(name)

    def _variable(self, name: str) -> Any:
        value = self._variables[name]
        # A copy, so that changing a list of knots later does not change the fit.
        self.used[name] = value.copy() if isinstance(value, (list, dict, set, np.ndarray)) else value
        return self.used[name]

    def _built_in(self, name: str) -> Any:
        if name in BUILT_IN:
            return BUILT_IN[name]
        return getattr(builtins, name) if hasattr(builtins, name) else self.data(name)


def _shape(value: Any) -> tuple[int, ...]:
    if hasattr(type(value), "shape"):
        return tuple(value.shape)
    return (len(value),) if isinstance(value, list) or hasattr(type(value), "null_count") else ()  # Arrow's


def _is_namespace_of(value: Any, attribute: str) -> bool:
    return (isinstance(value, types.ModuleType) or value is ContrastsRegistry) and hasattr(value, attribute)
