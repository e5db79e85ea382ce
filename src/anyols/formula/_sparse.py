"""The dummies of a factor with many levels, and their products, without their zeros."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array

from anyols._backend import NUMPY, SparseRows
from anyols.formula._table import Mask


@dataclass(frozen=True)
class SparseColumn:
    length: int
    rows: NDArray[np.int64]  # in order
    values: NDArray[Any]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        column = np.zeros(self.length, dtype or self.dtype)
        column[self.rows] = self.values
        return column

    def shared_with(self, other: Any) -> tuple["SparseColumn", NDArray[Any]]:
        """This column on the rows where another has entries too, and that one's values there."""
        if not isinstance(other, SparseColumn):
            return self, other[self.rows]
        rows, own, theirs = np.intersect1d(self.rows, other.rows, assume_unique=True, return_indices=True)
        return SparseColumn(self.length, rows, self.values[own]), other.values[theirs]


def matrix_of(parts: Sequence[tuple[Mask, Sequence[Any]]], names: Sequence[str], length: int) -> SparseRows:
    """From some rows and the columns on them. The other rows get NaN."""
    places = [np.flatnonzero(rows) for rows, _ in parts]
    absent = np.flatnonzero(~np.any([rows for rows, _ in parts], axis=0))
    rows, values, ends = [absent], [np.full(len(absent), np.nan)], [0]
    count = len(absent)
    for j in range(len(names)):
        for own, (_, columns) in zip(places, parts, strict=True):
            sparse = isinstance(column := columns[j], SparseColumn)
            rows.append(own[column.rows] if sparse else own)
            values.append(column.values if sparse else column)
            count += len(rows[-1])
        ends.append(count)
    matrix = csc_array((np.concat(values, dtype=float), np.concat(rows), ends), (length, len(names)))
    return SparseRows(matrix.tocsr(), NUMPY, tuple(names))
