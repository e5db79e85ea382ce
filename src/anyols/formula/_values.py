"""A factor's values on some rows, as numbers or categories, and the columns that they make."""

import functools
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anyols import _tuning
from anyols._backend import NUMPY
from anyols._errors import needs
from anyols.formula._evaluation import unwrapped
from anyols.formula._kinds import plain_levels, seconds
from anyols.formula._names import Coding
from anyols.formula._sparse import SparseColumn
from anyols.formula._table import Mask, Series, as_series, real, standard

with needs("formula"):
    import pandas as pd
    from formulaic.materializers.types.factor_values import FactorValuesMetadata
    from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

Columns = list[tuple[str, Any]]  # each with what follows the factor in its name, such as "[T.b]"


class Numbers(NamedTuple):
    columns: Columns
    redundant: str | None = None  # the column to leave out beside an intercept, if they sum to one

    @property
    def spans_intercept(self) -> bool:
        return self.redundant is not None

    def gaps(self) -> Mask:
        return np.asarray(functools.reduce(operator.or_, (values != values for _, values in self.columns)))

    def take(self, rows: NDArray[Any]) -> "Numbers":
        return self._replace(columns=[(suffix, values[rows]) for suffix, values in self.columns])

    def encoded(self, reduced: bool) -> Columns:
        return [column for column in self.columns if not reduced or column[0] != self.redundant]


class Categories(NamedTuple):
    codes: NDArray[np.intp]  # each row's place in `levels`, or −1
    levels: list[Any]
    coding: Coding
    spans_intercept: bool

    def gaps(self) -> Mask:
        return self.codes < 0

    def take(self, rows: NDArray[Any]) -> "Categories":
        return self._replace(codes=self.codes[rows])

    def present(self) -> list[Any]:
        """The levels that some row has, in order."""
        counts = np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]
        return plain_levels([level for level, count in zip(self.levels, counts, strict=True) if count])

    def among(self, levels: list[Any]) -> "Categories":
        """Numbered by other levels, with −1 for those that they lack."""
        if levels == self.levels:
            return self._replace(levels=levels)
        places = {level: place for place, level in enumerate(levels)}
        codes = np.array([*(places.get(level, -1) for level in self.levels), -1])[self.codes]
        return self._replace(codes=codes, levels=levels)

    def encoded(self, reduced: bool) -> Columns:
        """`reduced` leaves out one column, for a model that has the intercept from elsewhere."""
        levels, contrasts = self.levels, _as_contrasts(self.coding.contrasts)
        if len(levels) <= reduced:
            return []
        fields = contrasts.get_coding_column_names(levels, reduced)
        columns: list[Any]
        if isinstance(contrasts, TreatmentContrasts):  # its matrix would have levels² entries
            places = {level: place for place, level in enumerate(levels)}
            codes = self.codes.astype(np.min_scalar_type(-len(levels)))
            if len(codes) * len(levels) > _tuning.SPARSE_DUMMIES and len(levels) > _tuning.SPARSE_LEVELS:
                order, starts = NUMPY.sort_by_code(self.codes.astype(np.int64), len(levels))
                spans = (slice(*starts[places[field] :][:2]) for field in fields)
                columns = [SparseColumn(len(codes), order[a], np.ones(a.stop - a.start, bool)) for a in spans]
            else:
                columns = [codes == places[field] for field in fields]
        else:
            columns = [
                weights[self.codes] for weights in contrasts.get_coding_matrix(levels, reduced).T.values
            ]
        pattern = contrasts.get_factor_format(levels, reduced)
        return [(pattern.format(name="", field=a), b) for a, b in zip(fields, columns, strict=True)]


Values = Numbers | Categories


def as_values(result: Any, length: int, categorical: bool) -> Values:
    """From what an expression gave. With `categorical`, numbers and dates are levels too."""
    note = result.__formulaic_metadata__ if result is not unwrapped(result) else FactorValuesMetadata()
    result = unwrapped(result)
    if note.encoder is not None and not isinstance(note.encoder, Coding):
        raise ValueError("it brings its own encoder. Write C() in the formula itself.")
    if isinstance(result, np.ndarray) and result.ndim == 2:
        result = dict(zip(note.column_names or range(result.shape[1]), result.T, strict=True))
    if isinstance(result, (dict, pd.DataFrame)):
        columns = [
            (note.format.format(name="", field=field), _numbers(_series(part, length)))
            for field, part in result.items()
        ]
        if not columns:
            raise ValueError("it gives no columns.")
        return Numbers(
            columns, note.format.format(name="", field=note.drop_field) if note.spans_intercept else None
        )
    values = _series(result, length)
    marked = note.kind.value == "categorical"
    if not (marked or categorical or values.dtype.kind == "O"):
        return Numbers([("", _numbers(values))])
    codes, levels = pd.factorize(_numbers(values) if values.dtype == np.longdouble else values, sort=True)
    return Categories(
        codes, plain_levels(levels), note.encoder or Coding(), not marked or note.spans_intercept
    )


def _series(result: Any, length: int) -> Series:
    if isinstance(result, np.ndarray) and result.ndim == 0:
        result = result[()]
    if pd.api.types.is_scalar(result):
        return standard(pd.Series(result, range(length)))
    if isinstance(result, (set, type)) or not hasattr(result, "__len__"):
        raise ValueError(f"it gives a {type(result).__name__}, not a value for each row.")
    if len(result) != length:
        raise ValueError(f"it gives {len(result):,} values for {length:,} rows.")
    return standard(as_series(result))


def _numbers(values: Series) -> NDArray[Any]:
    if values.dtype.kind in "mM":
        values = seconds(values)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"it gives values of type {values.dtype}, where real numbers are needed.")
    array: NDArray[Any] = (values if isinstance(values.dtype, np.dtype) else real(values)).to_numpy()
    if array.itemsize > 8:  # from arithmetic on long integers
        known = np.where(np.isnan(array), 0, array)  # the evaluation has noted the gaps
        whole = np.abs(known).max(initial=0) < 2**63 and (known == np.rint(known)).all()
        return known.astype(np.int64) if whole else array.astype(np.float64)
    return array


def _as_contrasts(given: Any) -> Any:
    """C() takes a class such as contr.sum, an instance, or a matrix."""
    if given is None:
        return TreatmentContrasts()
    contrasts = given() if isinstance(given, type) else given
    return contrasts if isinstance(contrasts, Contrasts) else CustomContrasts(contrasts)
