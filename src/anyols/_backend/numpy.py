"""NumPy: blocks that fit the cache, threads over blocks, and the BLAS calls that are fastest."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import array_api_compat.numpy as xp
import numpy as np

from anyols._backend import threads
from anyols._backend.host import host_array
from anyols._backend.portable import RUN, Array, Backend, DType, Item, Result

_CORES = os.cpu_count() or 1
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


class NumpyBackend(Backend):
    def __init__(self, thread_limit: Callable[[], int]) -> None:
        super().__init__(xp, "cpu")
        self.single, self.wide = _FLOAT32, _FLOAT64
        self.eps = {np.dtype(dtype): eps for dtype, eps in self.eps.items()}
        self.max_exponent = {np.dtype(dtype): top for dtype, top in self.max_exponent.items()}
        self.thread_limit = thread_limit

    def adopt(self, value: Any, name: str) -> Array:
        return host_array(value, name) if type(value) is np.ndarray else super().adopt(value, name)

    def from_host(self, array: Array) -> Array:
        return array

    def present(self, array: Array) -> Array:
        return array[()] if array.ndim == 0 else array

    def cast(self, array: Array, dtype: DType) -> Array:
        return array.astype(dtype, copy=False)

    def is_floating(self, array: Array) -> bool:
        return bool(array.dtype.kind == "f")

    def float_type(self, array: Array) -> DType:
        return _FLOAT32 if array.dtype.kind == "f" and array.itemsize <= 4 else _FLOAT64

    def product_type(self, dtype: DType, flops: float) -> DType:
        # Small products cost the same in float64, which then spares a second pass.
        return dtype if flops > 2**18 else _FLOAT64

    def block_size(self, entries: int) -> int:
        return 2**18

    def shares(self, blocks: int, width: int) -> int:
        # Each share holds a block in memory, so their number grows more slowly than the data.
        shares = min(_CORES, blocks, max(4, blocks // 32))
        return 1 if width > 256 and 2 * shares < _CORES else shares  # BLAS shares wide products well

    def map(self, task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        def guarded(item: Item) -> Result:
            with self.guard():
                return task(item)

        return threads.run(guarded, items, self.thread_limit())

    def all(self, flags: Array) -> bool:
        return bool(np.count_nonzero(flags) == flags.size)

    def panel(
        self,
        shape: tuple[int, ...],
        dtype: DType,
        parts: Sequence[tuple[Array, Array]],
        factors: Array | None,
        used: Array | None,
    ) -> Array:
        # NumPy's inner loop runs along the output's contiguous axis, and is slow when that is short.
        *batch, rows, width = shape
        widest = max(parts, key=lambda part: part[0].shape[-1])[0]
        if width <= 16 or abs(widest.strides[-2]) < abs(widest.strides[-1]):
            panel = np.empty((*batch, width, rows), dtype).mT
        else:
            panel = np.empty(shape, dtype)
        by_column = panel.strides[-2] < panel.strides[-1]
        stop = width
        for a, shift in reversed(parts):
            start = stop - a.shape[-1]
            out, exact = panel[..., start:stop], self.wider(dtype, shift.dtype)
            if by_column:
                np.subtract(a.mT, shift.mT, out=out.mT, dtype=exact, order="C")
            else:
                np.subtract(a, shift, out=out, dtype=exact)
            stop = start
        panel[..., :stop] = 1
        if factors is not None:
            panel *= factors.astype(dtype, copy=False)
        if used is not None and not self.all(used):
            panel[np.broadcast_to(~used[..., 0], shape[:-1])] = 0
        return panel

    def squares(self, a: Array) -> Array:
        if a.shape[-1] > 8 and a.strides[-1] < a.strides[-2]:
            return self.in_runs(_squares_by_row, a, a, RUN)
        return self.in_runs(_squares_by_column, a, a, RUN)

    def products(self, panel: Array, split: int) -> tuple[Array, Array]:
        # NumPy sends AᵀA to syrk, at half the flops. For narrow panels gemm is faster all the same.
        if split < 32 or panel.shape[-1] > 1.5 * split:
            return super().products(panel, split)
        full = self.cross(panel, panel)
        return full[..., :split, :], self.diagonal(full)[..., split:]

    def cholesky(self, matrices: Array) -> Array | None:
        try:
            return np.linalg.cholesky(matrices).mT
        except np.linalg.LinAlgError:
            return None

    def invert_upper(self, upper: Array) -> Array:
        size = upper.shape[-1]
        if size <= 32:
            return np.linalg.inv(upper)
        # LAPACK's general inverse does eight times the work of this recursion on halves.
        half = size // 2
        inverse = np.zeros(upper.shape)
        inverse[..., :half, :half] = first = self.invert_upper(upper[..., :half, :half])
        inverse[..., half:, half:] = last = self.invert_upper(upper[..., half:, half:])
        inverse[..., :half, half:] = -(first @ upper[..., :half, half:]) @ last
        return inverse

    def add_diagonal(self, matrices: Array, values: Array | float) -> Array:
        np.einsum("...ii->...i", matrices)[..., None, :] += values
        return matrices

    def diagonal(self, matrices: Array) -> Array:
        return matrices.diagonal(0, -2, -1)[..., None, :]


def _squares_by_row(a: Array, b: Array) -> Array:
    return np.einsum("...ij,...ij->...j", a, b)[..., None, :]


def _squares_by_column(a: Array, b: Array) -> Array:
    return np.vecdot(a.mT, b.mT)[..., None, :]


NUMPY = NumpyBackend(lambda: _CORES)
