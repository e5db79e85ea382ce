"""A sparse X on the host: its rows, and their panel. Whatever else reads a block gets it dense."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from anyols._backend.arithmetic import RUN, Arithmetic
from anyols._backend.panel import Panel
from anyols._backend.types import Array, DType, Native

if TYPE_CHECKING:
    from anyols._backend.portable import Backend


class SparseRows:
    """A CSR matrix without duplicates, after some batch axes of length 1."""

    def __init__(
        self, matrix: Any, home: Backend, names: tuple[str, ...] | None = None, axes: int = 0
    ) -> None:
        """`home` is where results go. `names` are a formula's."""
        self.matrix, self.home, self.names = matrix, home, names
        self.shape, self.dtype = (*[1] * axes, *matrix.shape), matrix.dtype
        self.ndim, self.size, self.itemsize = axes + 2, math.prod(matrix.shape), matrix.dtype.itemsize

    @staticmethod
    def of(matrix: Any, home: Backend) -> SparseRows:
        """From any of SciPy's formats. The user's arrays are never written to."""
        from scipy.sparse import csr_array

        rows = csr_array(matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix)
        if not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        return SparseRows(rows, home)

    def __getitem__(self, index: tuple[Any, ...]) -> Any:
        matrix, axes = self.matrix, self.ndim - 2
        if index[-1] is ...:
            axes = np.empty(self.shape[:-2])[index].ndim
        elif index[1] is None:
            axes += 1
        elif len(index) == 2:
            return (
                np.empty((*self.shape[:-1], 0), self.dtype)
                if index[1] == slice(0)
                else np.asarray(self)[index]
            )
        else:
            matrix = _rows(matrix, index[1])
        rows = SparseRows(matrix, self.home, self.names, axes)
        return np.asarray(rows)[..., None, :] if len(index) == 4 and index[2] is None else rows

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Native:
        return np.asarray(self.matrix.toarray().reshape(self.shape), dtype)

    def astype(self, dtype: DType, copy: bool = True) -> Native:
        return np.asarray(self, dtype)

    def faults(self) -> Native:
        """One column, with NaN or else infinity for the rows that hold any."""
        matrix, column = self.matrix, np.zeros((*self.shape[:-1], 1))
        for test, value in ((np.isinf, np.inf), (np.isnan, np.nan)) if self.dtype.kind == "f" else ():
            column[..., matrix.indptr.searchsorted(np.flatnonzero(test(matrix.data)), "right") - 1, 0] = value
        return column

    def is_full(self) -> Native:
        """Which columns have entries in most rows, (1, p)."""
        return (2 * np.bincount(self.matrix.indices, minlength=self.shape[-1]) > self.shape[-2])[None]


class SparsePanel(Panel):
    """Columns with a shift are held dense, and the others stay sparse."""

    def __init__(
        self, backend: Backend, bare: Panel, X: SparseRows, shift: Native, factors: Native, used: Native
    ) -> None:
        """`bare` has the ones and y."""
        self.backend, self.ones, self.y, matrix = backend, bare.ones, bare.y, X.matrix
        self.places, dtype = np.flatnonzero(shift), bare.y.dtype
        full: Native = (
            matrix[:, self.places].toarray() if len(self.places) else np.empty((matrix.shape[0], 0))
        )
        self.full = backend.shifted(full, shift[:, self.places], dtype, factors, used)
        data, counts = matrix.data.astype(dtype, copy=False), np.diff(matrix.indptr)
        if factors is not None:
            data = np.where(used[:, 0].repeat(counts), data * factors[:, 0].astype(dtype).repeat(counts), 0)
        if len(self.places):
            data = np.where((shift[0] != 0)[matrix.indices], 0, data)
        self.rest = _like(matrix, data, matrix.indices, matrix.indptr)

    @cached_property
    def X(self) -> Array:  # type: ignore[override]
        X: Native = self.rest.toarray()
        X[:, self.places] = self.full
        return X  # type: ignore[no-any-return]

    def times(self, slopes: Native) -> Native:
        product = self.rest @ slopes
        return product + self.full @ slopes[self.places] if len(self.places) else product

    def transposed(self, values: Native) -> Native:
        """Xᵀ·values."""
        product = (self.rest.T @ values).astype(np.float64, copy=False)
        product[self.places] = self.backend.cross(self.full, values)
        return product

    def column_squares(self) -> Native:
        squares = np.bincount(self.rest.indices, self.rest.data**2, self.rest.shape[1]).astype(np.float64)[
            None
        ]
        squares[:, self.places] = self.backend.squares(self.full)
        return squares

    def subtract(self, coef: Native) -> None:
        if coef.ndim > 2:
            return super().subtract(coef)
        lead = self.ones.shape[-1]
        self.y = self.y - self.times(coef[lead:])
        if lead:
            self.y -= self.ones @ coef[:1]
        return None

    def products(self, gram: bool) -> tuple[Array | None, Array, Array]:
        backend, square = self.backend, None
        side = backend.join(self.ones, self.y, axis=-1) if gram else self.y
        if gram:
            square = _gram(self.backend, self.rest)
            square[:, self.places] = border = self.transposed(self.full)
            square[self.places] = border.T
        edge = backend.join(backend.cross(self.ones, side), self.transposed(side), axis=-2)
        return square, edge, backend.squares(self.y)


def _like(matrix: Any, data: Native, indices: Native, starts: Native) -> Any:
    """A matrix with as many columns, over these arrays. SciPy's constructor would copy views."""
    result = type(matrix)((len(starts) - 1, matrix.shape[1]), dtype=data.dtype)
    result.data, result.indices, result.indptr = data, indices, starts
    return result


def _rows(matrix: Any, rows: Any) -> Any:
    if not isinstance(rows, slice) or len(span := range(matrix.shape[0])[rows]) == 0 or span.step != 1:
        return matrix[rows]
    starts = matrix.indptr[span.start : span.stop + 1]
    entries = slice(starts[0], starts[-1])
    return _like(matrix, matrix.data[entries], matrix.indices[entries], starts - starts[0])


def _gram(backend: Arithmetic, matrix: Any) -> Native:
    """Add up the products of each row's pairs of entries. That is far faster than SciPy's product."""
    (n, p), lengths = matrix.shape, np.diff(matrix.indptr)
    gram = np.zeros((p, p))
    if 50 * np.vecdot(lengths, lengths, dtype=float) > n * p * p:  # then BLAS is faster still
        for start in range(0, n, step := RUN * (1 + p // 200)):
            gram += backend.cross(block := _rows(matrix, slice(start, start + step)).toarray(), block)
        return gram
    for length in np.flatnonzero(np.bincount(lengths, minlength=1)[1:]) + 1:
        firsts = matrix.indptr[:-1][lengths == length]
        for part in np.array_split(firsts, 1 + len(firsts) * length // 50_000):
            entries = part + np.arange(length)[:, None]
            columns, values = matrix.indices[entries].astype(np.intp), matrix.data[entries]
            for j in range(length):
                np.add.at(
                    gram.ravel(), (columns[j] * p + columns[j:]).ravel(), (values[j] * values[j:]).ravel()
                )
    np.einsum("ii->i", gram)[:] /= 2
    return gram + gram.T
