"""The y of a formula's fit: made from the left side, or checked against it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anyols._errors import needs
from anyols.formula._arguments import on_host
from anyols.formula._outcome import Outcome
from anyols.formula._side import Side
from anyols.formula._table import Mask, Table
from anyols.formula._terms import distinct

with needs("formula"):
    import pandas as pd


def make_y(targets: Sequence[Side], outcomes: Sequence[Outcome], X: Any) -> Any:
    """A series, or a dataframe of several targets."""
    names, columns = _names(targets), []
    for target, outcome in zip(targets, outcomes, strict=True):
        columns += [outcome.column(j) for j in range(len(target.names))]
    if len(names) > 1:
        return pd.DataFrame(dict(zip(names, columns, strict=True)), copy=False)
    y = pd.Series(columns[0], name=names[0], copy=False)
    if (
        isinstance(y.dtype, np.dtype)
        or not X.shape[1]
        or not hasattr(X, "iloc")
        or X.iloc[:, 0][y.isna()].notna().any()
    ):
        return y
    # X shows the gaps too, so integers can stay integers, which leave the fit in X's precision.
    return y.fillna(0).astype(y.dtype.numpy_dtype)


def check_y(
    y: Any, targets: Sequence[Side], table: Table, evaluate: Callable[[Side, Mask], Outcome]
) -> list[Mask]:
    """Refuse a column that the left side would have transformed. Returns where each target is known."""
    names, everywhere = _names(targets), [np.ones(table.length, bool)]
    if not names:  # in a pickle of 0.2.0
        return everywhere
    given = on_host(y, "y", names if len(names) > 1 else None)
    given = given[:, None] if given.ndim == 1 else given
    if given.shape != (table.length, len(names)):  # a batch, or an error that the fit will report
        return everywhere
    by_name = dict(zip(names, given.T, strict=True))
    for target in targets:
        label, code = target.factors[0].source
        if code is None or label not in by_name or not target.is_in(table):
            continue
        values = by_name[label]
        raw = [name for name in target.kinds if _same(values, table[name])]
        if raw and not _same(values, pd.Series(evaluate(target, ~np.isnan(values)).column(0))):
            raise ValueError(
                f"y is the column {raw[0]!r}, but the formula's left side is {label}. "
                "Leave y out, and the left side is evaluated."
            )
    return list(~np.isnan(given.T))


def _names(targets: Sequence[Side]) -> list[str]:
    return distinct([name for target in targets for name in target.names])


def _same(values: NDArray[Any], column: Any) -> bool:
    """Wherever both are known, and to the precision of float32."""
    if column.dtype.kind not in "biuf":
        return False
    other = on_host(column, "y")
    known = ~np.isnan(values) & ~np.isnan(other)
    return bool(known.any() and np.allclose(values[known], other[known], rtol=1e-6, atol=0))
