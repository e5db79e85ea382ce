"""The columns of any dataframe, as pandas series whose types do not depend on the library."""

import hashlib
import numbers
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from anyols._errors import needs
from anyols._inputs import frames

with needs("formula"):
    import pandas as pd

Series: TypeAlias = Any  # of pandas, indexed by position
Mask: TypeAlias = NDArray[np.bool_]  # a flag for each row


def is_table(data: Any) -> bool:
    """Whether `data` has named columns. An array does not."""
    return isinstance(data, Mapping) or frames.as_table(data, "X") is not None


class Table:
    """A dataframe or a dict of columns, with text for names. Only the columns in use are converted."""

    def __init__(self, data: Any, blank_is_missing: bool = True) -> None:
        self._frame = frames.as_table(_from_dict(data) if isinstance(data, Mapping) else data, "data")
        if not hasattr(self._frame, "columns"):
            raise TypeError(f"data must be a dataframe or a dict of columns, not a {type(data).__name__}.")
        self.length = len(self._frame)
        self.places = {str(name): place for place, name in enumerate(self._frame.columns)}
        self.arrays: dict[str, Any] = {}  # the caller's variables that count as columns
        self._blank_is_missing = blank_is_missing
        self._converted: dict[str, Series] = {}
        self._missing: dict[str, Mask] = {}

    def __contains__(self, name: object) -> bool:
        return name in self.places or name in self.arrays

    def __getitem__(self, name: str) -> Series:
        if name not in self._converted:
            values = standard(self._raw(name).reset_index(drop=True))
            values.name = name
            # Of an empty field in a CSV file, PyArrow makes empty text and the others a null.
            if self._blank_is_missing and values.dtype.kind == "O" and (blank := values.isin([""])).any():
                values = values.mask(blank)
            self._converted[name] = values
        return self._converted[name]

    def take(self, name: str, rows: Mask) -> Series:
        """These rows, in the type that they would have without the others."""
        return self[name] if rows.all() else standard(self[name][rows].reset_index(drop=True))

    def labels(self, rows: Mask | None) -> Any:
        """The pandas index of these rows or of all, or None if the table has none."""
        if not self._frame.implementation.is_pandas():
            return None
        index = self._frame.to_native().index
        return index if rows is None or rows.all() else index[rows]

    def missing(self, name: str) -> Mask:
        if name not in self._missing:
            self._missing[name] = np.asarray(self[name].array.isna())
        return self._missing[name]

    def fingerprint(self, name: str) -> bytes:
        """A hash, by which to know a column again without keeping it."""
        values = self[name]
        if values.dtype.kind in "biufmM":
            known = values.array.asi8 if values.dtype.kind in "mM" else standard(values.dropna())
            parts = [np.ascontiguousarray(known).data, np.packbits(self.missing(name)).data]
        else:
            hashable = values.dtype != object or pd.api.types.infer_dtype(values) == "string"
            codes, distinct = pd.factorize(values if hashable else values.map(repr))
            parts = [codes.data, memoryview(repr(distinct.tolist()).encode())]
        return b"".join(hashlib.sha256(part).digest()[:8] for part in parts)

    def _raw(self, name: str) -> Series:
        if name not in self:
            raise ValueError(f"The data lacks the column {name!r}.")
        if name not in self.places:
            return as_series(self.arrays[name])
        if self._frame.implementation.is_pandas():
            return as_series(self._frame.to_native().iloc[:, self.places[name]])
        return as_series(self._frame[:, self.places[name]])


def as_series(column: Any) -> Series:
    """A column of any library, without rounding its integers or changing its order of categories."""
    if isinstance(column, (pd.Index, pd.api.extensions.ExtensionArray)):
        column = pd.Series(column)
    if isinstance(column, pd.Series) and not isinstance(column.dtype, pd.ArrowDtype):
        return column
    if isinstance(column, (list, tuple)) and any(entry is None for entry in column):
        return pd.Series(column, dtype=object)
    if isinstance(column, np.ma.MaskedArray) and column.dtype.kind in "iu":
        return pd.Series(pd.arrays.IntegerArray(column.data, np.ma.getmaskarray(column)))
    if (series := frames.as_table(column, "A column")) is None:
        return pd.Series(column)
    kind = type(series.dtype).__name__
    if kind in ("Object", "Int128", "UInt128"):  # which Arrow lacks
        return pd.Series(series.to_list(), dtype=object)
    if series.dtype.is_integer() and series.null_count():
        return pd.Series(pd.arrays.IntegerArray(series.fill_null(0).to_numpy(), series.is_null().to_numpy()))
    values = series.to_arrow().to_pandas(date_as_object=False)
    if kind == "Categorical" and series.implementation.is_polars():
        # Polars sorts these as text. Their codes only say which of them the program met first.
        return values.cat.reorder_categories(sorted(values.cat.categories))
    return values


def standard(values: Series) -> Series:
    """Numbers and dates in NumPy's types, except that integers and booleans with gaps are nullable."""
    if isinstance(values.dtype, pd.SparseDtype):
        values = values.sparse.to_dense()
    elif isinstance(values.dtype, pd.ArrowDtype):
        values = as_series(values).rename(values.name)
    if values.dtype == object:
        values = _from_objects(values)
    if values.dtype == np.float16:  # too coarse to compute in
        return values.astype(np.float32)
    if isinstance(values.dtype, np.dtype) or values.dtype.kind not in "biuf":
        return values
    if values.dtype.kind == "f" or not values.hasnans:
        return values.astype(values.dtype.numpy_dtype)
    return values


def real(values: Any) -> Any:
    """Integers or booleans as floats. Long integers keep their digits, where there is a longer float."""
    dtype = np.longdouble if is_long(values) else np.float64
    if not isinstance(values, pd.Series) or not values.hasnans:
        return values.astype(dtype)
    known = values.to_numpy(values.dtype.numpy_dtype, na_value=0).astype(dtype)
    return pd.Series(np.where(values.isna(), np.nan, known), name=values.name)


def is_long(values: Any) -> bool:
    """Whether these are integers that float64 would round."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8:
        return False
    known = np.asarray(values.dropna() if isinstance(values, pd.Series) else values)
    return bool(known.max(initial=0) > 2**53 or known.min(initial=0) < -(2**53))


def _are_long_integers(decimals: Series) -> bool:
    """Databases give long ids as decimals."""
    return all(a.is_finite() and a == int(a) for a in decimals) and max(map(abs, decimals)) > 2**53


def _from_dict(data: Mapping[Any, Any]) -> Any:
    def readable(column: Any) -> Any:
        is_foreign = not frames.is_pandas(column) and frames.as_table(column, "A column") is not None
        is_listed = isinstance(column, (list, tuple, np.ma.MaskedArray))
        return as_series(column).array if is_foreign or is_listed else column

    one_row = not any(map(pd.api.types.is_list_like, data.values()))
    return pd.DataFrame({name: readable(column) for name, column in data.items()}, [0] if one_row else None)


def _from_objects(values: Series) -> Series:
    if (kind := pd.api.types.infer_dtype(values)) == "string":
        return values
    known = values.dropna()
    kind = pd.api.types.infer_dtype(known)  # NaT would have passed for a date
    if kind == "boolean":
        return known.astype("boolean").reindex(values.index)
    if kind == "integer" or (kind == "decimal" and _are_long_integers(known)):
        integers = pd.Series([int(entry) for entry in known], known.index, name=values.name)
        # Beyond 64 bits they stay objects, which still tell one id from another.
        return (integers if integers.dtype == object else integers.convert_dtypes()).reindex(values.index)
    if kind in ("date", "datetime", "datetime64"):
        zones = {getattr(entry, "tzinfo", None) for entry in known}
        return pd.to_datetime(known, utc=len(zones) > 1).reindex(values.index)
    if kind in ("timedelta", "timedelta64", "period"):
        return pd.Series(known.tolist(), known.index, name=values.name).reindex(values.index)
    if all(isinstance(entry, (numbers.Number, np.bool_)) for entry in known) and kind != "complex":
        return known.astype(float).reindex(values.index)
    return values
