"""A column of a formula's data: its places along an axis, and its typical values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import anyols
from anyols._errors import needs
from anyols._inputs import frames
from anyols.plot._curves import STEPS, Axis
from anyols.plot._formula import kind_of, own_array
from anyols.plot._reading import Values

with needs("formula"):
    import pandas as pd
with needs("plot"):
    from matplotlib.dates import date2num

Series = Any  # of pandas

_FEW = 5  # distinct numbers, which then get a curve each
_OWN = 2000  # of the data's values along a curve, which is enough for the seasons of a century


class Column:
    """On the rows that are drawn. A value is named by a row that has it, so that it keeps its type."""

    def __init__(self, fit: anyols.Fit, data: Any, name: str, used: Values) -> None:
        kind, orders = kind_of(fit, name)
        values = _read(fit, data, name)[used].reset_index(drop=True)
        kind = kind or ("numbers" if values.dtype.kind in "iuf" else "categories")
        if kind == "dates" and isinstance(values.dtype, pd.PeriodDtype):
            values = values.dt.to_timestamp()
        self.name, self.kind, self.levels = name, kind, None
        self.values = _CONVERSIONS[kind](values) if kind in _CONVERSIONS else values
        if kind in _CONVERSIONS:
            self.places = self.places_of(self.values)
        else:
            codes, levels = pd.factorize(values.astype(object), sort=True)
            order = next((a for a in orders if set(levels) <= set(a)), list(levels))
            ranks = np.argsort(pd.Index(order, dtype=object).get_indexer(levels))
            self.places, self.levels = np.argsort(ranks)[codes], [_text(levels[i]) for i in ranks]

    @property
    def axis(self) -> Axis:
        return Axis(self.name + " (seconds)" * (self.kind == "durations"), self.levels, self.kind == "dates")

    def places_of(self, values: Series) -> Values:
        """For a column that has no levels."""
        if self.kind == "dates":
            return np.asarray(date2num(values.dt.tz_localize(None).to_numpy()))  # by the local clock
        return np.asarray(values.dt.total_seconds() if self.kind == "durations" else values, float)

    def describe(self, row: int) -> str:
        value = self.values.iloc[row]
        if self.kind == "numbers":
            value = f"{value:.4g}" if abs(value) < 1000 else f"{value:.1f}".removesuffix(".0")
        return f"{self.name} = {_text(value)}"

    def typical(self, shares: Values) -> int:
        """A row that has the most common level, or the median."""
        if self.levels is None:
            return int(self._quantiles([0.5], shares)[0])
        return int(np.argmax(self.places == np.bincount(self.places, shares).argmax()))

    def groups(self, shares: Values) -> tuple[Values, Values]:
        """A row for each level, or for each of a few quantiles; and which of these is nearest to each row."""
        marks, rows = np.unique(self.places, return_index=True)
        if self.levels is None and len(marks) > _FEW:
            rows = self._quantiles([0.1, 0.5, 0.9], shares)
            marks, first = np.unique(self.places[rows], return_index=True)
            rows = rows[first]
        return rows, np.searchsorted((marks[1:] + marks[:-1]) / 2, self.places)

    def spread(self, rows: Values) -> tuple[Series, Series]:
        """Values across the range of these sorted rows: some of their own, and those plus even steps."""
        # Their own values are close together where the data is, as a logarithm needs.
        own = self.values.iloc[rows[np.unique(np.linspace(0, len(rows) - 1, _OWN).round().astype(int))]]
        low, high = own.iloc[0], own.iloc[-1]
        even = pd.Series([low + (high - low) * float(a) for a in np.linspace(0, 1, STEPS)[1:-1]])
        return own, pd.concat([own, even]).drop_duplicates().sort_values()

    def _quantiles(self, levels: list[float], shares: Values) -> Values:
        order = np.argsort(self.places, kind="stable")
        totals = np.cumsum(shares[order])
        return np.asarray(order[np.searchsorted(totals, totals[-1] * np.array(levels))])


def table_of(along: Column, values: Series, held: Mapping[Column, int]) -> Any:
    """A dataframe where one column takes these values, and each of the others keeps that of a row."""
    columns = {column.name: column.values.array.take([row] * len(values)) for column, row in held.items()}
    return pd.DataFrame({along.name: values.array, **columns})


def _dates(values: Series) -> Series:
    has_zones = values.dtype == object and getattr(values.iloc[0], "tzinfo", None) is not None
    return pd.to_datetime(values, utc=has_zones)


_CONVERSIONS: dict[str, Any] = {
    "numbers": lambda values: pd.Series(values.to_numpy(float)),
    "dates": _dates,
    "durations": pd.to_timedelta,
}


def _read(fit: anyols.Fit, data: Any, name: str) -> Series:
    keys = {str(key): key for key in (data if isinstance(data, Mapping) else _frame(data).columns)}
    if name not in keys:
        column = own_array(fit, name)
    else:
        column = (
            data[keys[name]] if isinstance(data, Mapping) or frames.is_pandas(data) else _frame(data)[name]
        )
    if isinstance(getattr(column, "dtype", None), pd.ArrowDtype):
        column = column.array.__arrow_array__()
    foreign = None if frames.is_pandas(column) else frames.as_table(column, name)
    return pd.Series(column if foreign is None else foreign.to_pandas())


def _frame(data: Any) -> Any:
    return frames.as_table(data, "X")


def _text(value: Any) -> str:
    """Without the decimals of a whole number, or a time of midnight."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, pd.Timestamp):
        value = value.tz_localize(None)
    return str(value).removesuffix(" 00:00:00" * isinstance(value, (pd.Timestamp, pd.Timedelta)))
