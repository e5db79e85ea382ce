"""The arguments that go with a table's rows: y, weights, counts and cluster labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anyols._backend import NUMPY
from anyols._errors import needs
from anyols._inputs import frames
from anyols._inputs.arrays import read_array
from anyols._inputs.labels import host_codes, is_list_of_columns
from anyols.formula._table import Mask, Table, as_series

with needs("formula"):
    import pandas as pd


def by_position(value: Any, table: Table) -> Any:
    """A column if `value` names one. A pandas index is dropped, so it must have been checked."""
    if isinstance(value, str):
        return table[value]
    return value.reset_index(drop=True) if frames.is_pandas(value) else value


def labels(way: Any, table: Table) -> Any:
    """Cluster labels. A named column becomes its codes, with NaN for null."""
    if not isinstance(way, str):
        return by_position(way, table)
    if table[way].dtype == np.int64:
        return table[way]
    codes = pd.factorize(table[way])[0]
    return np.where(codes < 0, np.nan, codes) if (codes < 0).any() else codes


def columns(value: Any, table: Table) -> Any:
    """The same as `by_position`, where a list of names means those columns."""
    if isinstance(value, (list, tuple)) and value and all(isinstance(a, str) and a in table for a in value):
        return pd.DataFrame({name: table[name] for name in value}, copy=False)
    if is_list_of_columns(value):
        return pd.DataFrame({str(j): as_series(by_position(a, table)) for j, a in enumerate(value)})
    return by_position(value, table)


def factor_labels(factors: Sequence[Sequence[str]], table: Table) -> dict[str, Any]:
    parts = {":".join(names): [table[name] for name in names] for names in factors}
    return {name: own[0] if len(own) == 1 else columns(own, table) for name, own in parts.items()}


def weighted_rows(weights: Any, counts: Any, length: int, drop: bool) -> Mask:
    """The rows that have a weight and a count. Bad values and shapes are left for the fit to report."""
    rows = np.ones(length, bool)
    for name, value in {"weights": weights, "counts": counts}.items():
        if value is not None:
            numbers = on_host(value, name)
            rows &= ~_in_every_member((numbers == 0) | ((numbers != numbers) & drop), length)
    return rows


def unlabelled_rows(ways: Sequence[Any], length: int) -> Mask:
    rows = np.zeros(length, bool)
    for way in ways:
        if frames.is_pandas(way) and way.ndim == 1 and way.dtype != object:
            rows |= _in_every_member(way.isna().to_numpy(), length)
        elif way is not None:
            rows |= _in_every_member(host_codes(way)[0] < 0, length)
    return rows


def on_host(value: Any, name: str, columns: Sequence[str] | None = None) -> NDArray[Any]:
    """As a NumPy array. Of a dataframe, `columns` are taken by name."""
    if (table := frames.as_table(value, name)) is not None:
        value = frames.numbers(frames.selected(table, columns, name) if columns else table, name)
    return np.asarray(read_array(NUMPY, value, name))


def _in_every_member(flags: Mask, length: int) -> Mask:
    """Weights and labels may have batch axes before that of the rows."""
    if flags.shape[-1:] != (length,):
        return np.zeros(length, bool)
    return np.asarray(flags.all(axis=tuple(range(flags.ndim - 1))))
