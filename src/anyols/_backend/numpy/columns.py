"""A dataframe's columns as a matrix, without putting them together."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anyols._backend.host import has_long_integers


class Columns:
    """Rows are selected column by column, and each column is centred in its own type, so that long integers
    keep their digits beside floats. For anything else it acts as the array that it stands for."""

    def __init__(self, parts: Sequence[NDArray[Any]], dtype: Any) -> None:
        self.parts, self.dtype = parts, np.dtype(dtype)
        self.shape = (*parts[0].shape, len(parts))
        self.ndim, self.itemsize = len(self.shape), self.dtype.itemsize

    @cached_property
    def whole(self) -> NDArray[Any]:
        return self._joined(self.dtype)

    def exact(self) -> NDArray[Any]:
        """As one array, of a longer float if that keeps long integers whole."""
        rounds = self.dtype.kind == "f" and any(map(has_long_integers, self.parts))
        return self._joined(np.longdouble) if rounds else self.whole

    def less(self, shift: NDArray[Any], dtype: Any, unrounded: Callable[..., Any]) -> NDArray[Any]:
        """self − shift as a new array. `unrounded` shifts one column of integers."""
        shape = np.broadcast_shapes(self.shape, shift.shape)
        if "whole" in vars(self) or shape != self.shape:
            centred = np.subtract(self.whole, shift, dtype=dtype)
        else:
            centred = self._joined(dtype)
            centred -= shift
        largest = np.abs(shift).max(axis=tuple(range(shift.ndim - 1)), initial=0)
        for j in np.flatnonzero(largest > 2**50).tolist():
            centred[..., j] = np.subtract(*unrounded(self.parts[j], shift[..., j]))
        return centred  # type: ignore[no-any-return]

    def _joined(self, dtype: Any) -> NDArray[Any]:
        flat = np.concatenate(self.parts, axis=None, dtype=dtype)
        return np.moveaxis(flat.reshape(len(self.parts), *self.shape[:-1]), 0, -1)

    def __getitem__(self, index: Any) -> Any:
        index = index if isinstance(index, tuple) else (index,)
        axes = sum(i is not None for i in index)
        parts = self.parts
        if index[-1] is not ... and (index[0] is ... or axes >= self.ndim):
            if not isinstance(index[-1], slice):
                return self.whole[index]
            parts, index = parts[index[-1]], index[:-1]
        if not parts:
            return np.empty((*self.parts[0][index].shape, 0), self.dtype)
        return Columns([part[index] for part in parts], self.dtype)

    def reshape(self, shape: Sequence[int], **options: Any) -> "Columns":
        """The last axis must stay."""
        return Columns([part.reshape(shape[:-1], **options) for part in self.parts], self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.whole, dtype, copy=copy)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("parts", "whole"):
            raise AttributeError(name)
        return getattr(self.whole, name)
