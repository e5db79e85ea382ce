"""The columns that one side of a formula gave for a table, and why it gave none for the other rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anyols._errors import needs
from anyols.formula._sparse import SparseColumn, matrix_of
from anyols.formula._table import Mask, is_long

with needs("formula"):
    import pandas as pd


class Outcome:
    """Each mask has a flag for every row of the table."""

    def __init__(self, length: int) -> None:
        self.parts: list[tuple[Mask, list[NDArray[Any]]]] = []  # some rows, and the columns on them
        self.refusals: list[tuple[Mask, Exception]] = []  # complete rows that the fit cannot take
        self.complete = np.ones(length, bool)
        self._gaps: list[tuple[Mask, str, str]] = []

    def add_gaps(self, rows: Mask, problem: str, place: str) -> None:
        if rows.any():
            self.complete = self.complete & ~rows
            self._gaps.append((rows, problem, place))

    def gap_counts(self) -> dict[str, int]:
        """For each column or term that has some."""
        return {place: int(np.count_nonzero(rows)) for rows, _, place in self._gaps}

    def check_refusals(self, needed: Mask) -> None:
        for rows, error in self.refusals:
            if (rows & needed).any():
                raise error

    def check_complete(self, needed: Mask) -> None:
        if (incomplete := needed & ~self.complete).any():
            row = int(incomplete.argmax())
            problem, place = next(gap[1:] for gap in self._gaps if gap[0][row])
            raise ValueError(
                f'{problem} a missing value at row {row}, {place}. Pass missing="drop" to leave out '
                "incomplete rows."
            )

    def predictors(self, names: Sequence[str]) -> Any:
        """A dataframe or a sparse matrix with every row in its place, and NaN in those without values."""
        columns = [column for _, part in self.parts for column in part]
        if any(is_long(column) for column in columns if not isinstance(column, SparseColumn)):
            return pd.DataFrame({name: self.column(j) for j, name in enumerate(names)}, copy=False)
        if any(isinstance(column, SparseColumn) for column in columns):
            return matrix_of(self.parts, names, len(self.complete))
        narrow = columns and all(column.dtype.kind == "f" and column.itemsize <= 4 for column in columns)
        if len(columns) == len(names) == 1 and columns[0].dtype in (np.float32, np.float64):
            return pd.DataFrame({names[0]: self.column(0)}, copy=False)
        # In one array, which the fit can read without a copy.
        matrix = np.empty((len(names), len(self.complete)), np.float32 if narrow else np.float64)
        for j, target in enumerate(matrix):
            self._write(j, target, np.nan)
        return pd.DataFrame(matrix.T, columns=names, copy=False)

    def column(self, place: int) -> Any:
        """One column for all the rows. Integers and booleans with gaps are nullable, so none is rounded."""
        pieces, length = [np.asarray(part[place]) for _, part in self.parts], len(self.complete)
        if len(pieces) == 1 and len(pieces[0]) == length:
            return pieces[0]
        dtype = np.result_type(np.uint8, *pieces) if pieces else np.dtype(float)
        if dtype.kind == "f":
            return self._write(place, np.empty(length, dtype), np.nan)
        gaps = ~np.any([rows for rows, _ in self.parts], axis=0)
        return pd.arrays.IntegerArray(self._write(place, np.empty(length, dtype), 0), gaps)

    def _write(self, place: int, target: NDArray[Any], filler: float) -> NDArray[Any]:
        if len(self.parts) == 1 and len(whole := np.asarray(self.parts[0][1][place])) == len(target):
            target[:] = whole
            return target
        target[:] = filler
        for rows, part in self.parts:
            target[rows] = part[place]
        return target


def usable(right: Outcome, targets: Sequence[Mask], weighted: Mask) -> Mask:
    """The rows that count: those with a weight, every predictor, and at least one target."""
    return np.asarray(weighted & right.complete & np.any(targets, axis=0))


def spread(flags: Mask, rows: Mask) -> Mask:
    """Flags for some rows, as flags for all of them."""
    if len(flags) == len(rows):
        return flags
    whole = np.zeros(len(rows), bool)
    whole[rows] = flags
    return whole
