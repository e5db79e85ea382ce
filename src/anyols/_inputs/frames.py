"""Dataframes and series, through Narwhals."""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from anyols import _tuning
from anyols._backend.host import has_long_integers, host_array, with_gaps
from anyols._backend.numpy.columns import Columns


def as_table(value: Any, name: str) -> Any:
    """A Narwhals dataframe or series, or None for anything else."""
    kind = type(value)
    if kind is np.ndarray or not (
        hasattr(kind, "to_numpy") or hasattr(kind, "schema") or hasattr(kind, "npartitions")
    ):
        return None
    if hasattr(kind, "npartitions"):
        raise TypeError(f"{name} is from Dask, which only anyols.fit takes, as X or y. Use .compute().")
    import narwhals as nw

    value = _as_series(value)
    if kind.__name__ == "RecordBatch":
        return nw.from_arrow(value, backend="pyarrow")

    try:
        table = nw.from_native(value, pass_through=True, allow_series=True)
    except nw.exceptions.DuplicateError:
        table = None
    if isinstance(table, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy dataframe. Collect it first, or give its parts to an Accumulator.")
    if table is None or (isinstance(table, nw.DataFrame) and _repeated(table.columns)):
        names = _repeated(getattr(value, "column_names", value.columns))
        raise ValueError(f"{name} has more than one column named {names[0]!r}. Give each its own name.")
    return None if table is value and not isinstance(table, nw.DataFrame | nw.Series) else table


def is_pandas(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, (pandas.Series, pandas.DataFrame))


def least_numeric(entries: Sequence[Any]) -> Any:
    """Of a column's entries, the one that best shows why it is not numbers."""
    return next(
        (a for a in entries if not re.fullmatch(r"\s*[-+]?[\d.]+([eE][-+]?\d+)?\s*", str(a))), entries[0]
    )


def names_of(table: Any) -> tuple[str, ...] | None:
    if hasattr(table, "columns"):
        return tuple(map(str, table.columns))
    return None if table.name in (None, "") else (str(table.name),)


def selected(table: Any, names: Sequence[str], name: str) -> Any:
    """A dataframe's columns of these names. A series is taken as it is."""
    if not hasattr(table, "columns") or (own := names_of(table)) == names:
        return table
    places = {column: place for place, column in enumerate(own or ())}
    if absent := [column for column in names if column not in places]:
        raise ValueError(
            f"{name} lacks the column {absent[0]!r}, which the fit has. Columns are matched by name."
        )
    return table[:, [places[column] for column in names]]


def numbers(table: Any, name: str) -> Any:
    """An array with NaN for nulls, or Columns."""
    if not hasattr(table, "columns"):
        return _column(table, name)
    rows, width = table.shape
    large = rows * width > _tuning.LARGE_FRAME and rows > 8 * width
    if table.implementation.is_pandas() and _is_plain(native := table.to_native(), large):
        return native.to_numpy()
    if not large and not table.implementation.is_pandas() and _all_doubles(table):
        return table.to_numpy()
    parts = [_column(column, f"{name}'s column {column.name!r}") for column in table.iter_columns()]
    if not parts:
        return np.empty((rows, 0))
    if len(parts) == 1 and parts[0].itemsize <= 8:
        return parts[0][:, None]
    # Booleans fit any type. Integers beside floats ask for float64, as they would alone.
    kinds = {
        part.dtype if part.dtype.kind in "bf" and part.itemsize <= 8 else np.dtype(float) for part in parts
    }
    integral = all(part.dtype.kind != "f" for part in parts) and np.result_type(*{a.dtype for a in parts})
    columns = Columns(parts, integral or np.result_type(*kinds))
    lazy = large or (columns.dtype.kind == "f" and rows and any(map(has_long_integers, parts)))
    return columns if lazy else columns.whole


def check_indexes(given: dict[str, Any]) -> None:
    """Rows are paired by position, which is right only if pandas' labels agree."""
    indexes = {name: a.index for name, a in given.items() if is_pandas(a)}
    first = next(iter(indexes), None)
    for name, index in indexes.items():
        if first and len(index) == len(indexes[first]) and not index.equals(indexes[first]):
            raise ValueError(
                f"{first} and {name} have different pandas indexes, so their rows may not belong together. "
                f"Align them with .loc or .reindex, or use .to_numpy() to pair them by position."
            )


def _as_series(value: Any) -> Any:
    """A bare array of pandas or Arrow. Beside a null, NumPy would make floats of its integers."""
    pandas, arrow = sys.modules.get("pandas"), sys.modules.get("pyarrow")
    if pandas and isinstance(value, pandas.Index) and not isinstance(value.dtype, np.dtype):
        value = value.array
    if pandas and isinstance(value, pandas.api.extensions.ExtensionArray):
        return pandas.Series(value, copy=False)
    return arrow.chunked_array([value]) if arrow and isinstance(value, arrow.Array) else value


def _is_plain(frame: Any, large: bool) -> bool:
    """Whether a pandas dataframe has one NumPy type and, if it is large, is one block."""
    kinds = set(frame.dtypes.to_numpy())
    if len(kinds) != 1 or not isinstance(kind := kinds.pop(), np.dtype) or kind.kind not in "biuf":
        return False
    return not large or np.may_share_memory(frame.iloc[:1].to_numpy(), frame.iloc[:1].to_numpy())


def _all_doubles(table: Any) -> bool:
    import narwhals as nw

    return set(map(type, table.schema.values())) == {nw.Float64}


def _column(series: Any, name: str) -> Any:
    import narwhals as nw

    dtype = series.dtype
    if dtype.is_nested():
        raise TypeError(f"{name} holds lists or records. Give each of their numbers a column of its own.")
    if isinstance(dtype, (nw.String, nw.Categorical, nw.Enum, nw.dtypes.TemporalType)):
        if not (entries := series.drop_nulls().head(100_000).to_list()):
            return np.full(len(series), np.nan)
        what = "text" if dtype == nw.String else "dates or times" if dtype.is_temporal() else "categories"
        raise TypeError(
            f"{name} holds {what}, such as {least_numeric(entries)!r:.40}. Convert it to numbers."
            + " Or use anyols.formula.fit, which encodes it." * name.startswith("X")
        )
    if isinstance(dtype, (nw.Decimal, nw.Int128, nw.UInt128)):
        if (values := series.cast(nw.Float64).to_numpy()).size and np.nanmax(
            np.abs(values), initial=0
        ) >= 2**53:
            whole = [a if a != a or a % 1 else int(a) for a in series.fill_null(0).to_list()]
            return with_gaps(host_array(np.array(whole, object), name), series.is_null().to_numpy())
        return values
    if dtype.is_integer() and series.null_count():  # left to themselves, they may become float32
        return with_gaps(series.fill_null(0).to_numpy(), series.is_null().to_numpy())
    values = series.to_numpy()
    if values.dtype == object and (dtype == nw.Boolean or dtype.is_numeric()):
        values = series.cast(nw.Float64).to_numpy()
    elif values.dtype == object:
        values = np.where(series.is_null().to_numpy(), None, values)
    return host_array(values, name)


def _repeated(names: Sequence[Any]) -> list[str]:
    return [name for name, count in Counter(map(str, names)).items() if count > 1]
