"""NumPy: blocks that fit the cache, threads over blocks, and the BLAS calls that are fastest."""

from __future__ import annotations

import contextvars
import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial, reduce
from typing import Any

import array_api_compat.numpy as xp
import numpy as np
from numpy.linalg import _umath_linalg as lapack  # unlike its wrappers, it marks each failure with NaN

from anyols import _tuning
from anyols._backend.arithmetic import RUN, transposed_product
from anyols._backend.basics import Item, Result
from anyols._backend.host import host_array
from anyols._backend.numpy import blocks, stacks, strips, threads
from anyols._backend.numpy.columns import Columns
from anyols._backend.numpy.sparse import SparsePanel, SparseRows
from anyols._backend.numpy.triangles import invert_by_halves
from anyols._backend.panel import Panel
from anyols._backend.portable import Backend
from anyols._backend.types import DType, Native, Shape

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

# NumPy keeps its settings in the context. Entering a copy of this one is far cheaper than changing them.
_SETTINGS = contextvars.Context()
_SETTINGS.run(np.seterr, all="ignore")
_SETTINGS.run(np.setbufsize, 256)  # spares longer rows a copy through NumPy's buffer


class NumpyBackend(Backend):
    waits = False

    def __init__(self, thread_limit: Callable[[], int]) -> None:
        super().__init__(xp, "cpu")
        self.thread_limit = thread_limit

    def adopt(self, value: Any, name: str) -> Native:
        if type(value) is np.ndarray:
            return value if value.dtype.kind == "f" else host_array(value, name)
        return value if type(value) in (Columns, SparseRows) else super().adopt(value, name)

    def rounded_columns(self, X: Native) -> Native | bool:
        if type(X) is Columns and X.dtype.kind == "f":
            return np.array([[part.dtype.kind == "f" and part.itemsize <= 8 for part in X.parts]])
        if X.dtype.kind == "f" and X.itemsize > 8:  # that is how long integers come beside floats or gaps
            return np.fmax.reduce(np.abs(X), axis=tuple(range(X.ndim - 1)), initial=0)[None] <= 2**53
        return bool(X.dtype.kind == "f")

    def unrounded(self, a: Native, shift: Native) -> tuple[Native, Native]:
        if type(a) is np.ndarray and a.dtype is _FLOAT64:
            return a, shift
        if type(a) is Columns:
            dtype = np.promote_types(self.float_type(a), shift.dtype)
            return a.less(shift, dtype, self.unrounded), np.zeros_like(shift)
        a = np.asarray(a)  # a block of sparse rows
        if a.dtype.kind != "f":
            return super().unrounded(a, shift)
        return (a, shift) if a.itemsize <= 8 else ((a - shift).astype(_FLOAT64), np.zeros_like(shift))

    def holds(self, array: Native) -> bool:
        return True

    def from_host(self, array: Native) -> Native:
        return array

    reclaim = from_host

    def gpu_index(self, array: Native) -> None:
        return None

    def to_host(self, array: Native) -> Native:
        return np.asarray(array)

    def present(self, array: Native) -> Native:
        return array[()] if array.ndim == 0 else array

    def widened(self, array: Native) -> Native:
        return array.astype(_FLOAT64, copy=False)

    def cast(self, array: Native, dtype: DType) -> Native:
        return array.astype(dtype, copy=False)

    def copy(self, array: Native, dtype: DType) -> Native:
        return array.copy() if array.dtype == dtype else super().copy(array, dtype)

    def is_floating(self, array: Native) -> bool:
        return bool(array.dtype.kind == "f")

    def float_type(self, array: Native) -> DType:
        return _FLOAT32 if array.itemsize <= 4 and array.dtype.kind == "f" else _FLOAT64

    def product_type(self, dtype: DType, flops: float) -> DType:
        # For small products, float64 spares a second pass.
        return dtype if flops > _tuning.SMALL_PRODUCT else _FLOAT64

    def full(self, shape: Shape, value: float, dtype: DType = None) -> Native:
        array = np.empty(shape, dtype)
        array.fill(value)
        return array

    @staticmethod
    @lru_cache(32)
    def constant(shape: Shape, value: float, dtype: DType = None) -> Native:
        array = np.full(shape, value, dtype or _FLOAT64)
        array.flags.writeable = False
        return array

    def clip(self, array: Native, low: float | None = None, high: float | None = None) -> Native:
        array = array if low is None else np.maximum(array, low)
        return array if high is None else np.minimum(array, high)

    def light(self, *arrays: Native) -> Sequence[Native]:
        # A float's arithmetic is ten times as fast.
        return tuple(map(np.ndarray.item, arrays)) if arrays[0].shape == (1, 1) else arrays

    def schedule(self, entries: int, cost: int, width: int) -> tuple[int, int]:
        cores, budget = threads.cores(), _tuning.MOST_BLOCK + entries * min(cost, 8) // 32
        block = min(max(budget // cores, _tuning.LEAST_BLOCK), _tuning.MOST_BLOCK)
        workers = max(1, min(cores, budget // block))
        if width > _tuning.WIDE_ROW and 2 * workers < cores:
            return _tuning.MOST_BLOCK // cost, 1
        return block // cost, workers

    def reserved(self, workers: int, work: Callable[[], Result]) -> Result:
        # After a call of their own, BLAS's threads would spin on the cores for a long while.
        return threads.holding(work) if workers > 1 else work()

    def map(self, task: Callable[[Item], Result], items: Sequence[Item], workers: int) -> list[Result]:
        _keep_freed_blocks()
        return threads.run(partial(self.guarded, task), items, min(workers, self.thread_limit()))

    def guarded(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return _SETTINGS.copy().run(work, *arguments)

    def all(self, flags: Native) -> bool:
        if type(flags) is bool:
            return flags
        return bool(flags if flags.size == 1 else np.count_nonzero(flags) == flags.size)

    evidently = all

    def any(self, flags: Native) -> bool:
        return bool(flags if flags.size == 1 else np.count_nonzero(flags))

    def shifted(self, a: Native, shift: Native, dtype: DType, factors: Native, used: Native) -> Native:
        return blocks.shifted(self, a, shift, dtype, factors, used)

    def panel(
        self,
        lead: int,
        X: tuple[Native, Native],
        y: tuple[Native, Native],
        dtype: DType,
        factors: Native,
        used: Native,
    ) -> Panel:
        if type(X[0]) is SparseRows and all(a is None or a.ndim == 2 for a in (*X, *y, factors)):
            bare = super().panel(lead, (y[0][:, :0], y[1][:, :0]), y, dtype, factors, used)
            return SparsePanel(self, bare, *X, factors, used)
        width = lead + X[0].shape[-1] + y[0].shape[-1]
        if width <= _tuning.NARROW or (width <= _tuning.NARROW_IF_SHORT and X[0].shape[-2] <= RUN):
            return blocks.narrow_panel(self, lead, X, y, dtype, factors, used)
        panel = super().panel(lead, X, y, dtype, factors, used)
        if (
            panel.X is X[0]
            and dtype == _FLOAT64
            and 64 < width <= 400
            and np.asarray(X[0]).flags.c_contiguous
        ):
            panel.X = X[0] + 0.0  # strips are faster on a copy in the cache, which memcpy would bypass
        return panel

    def cross(self, a: Native, b: Native) -> Native:
        rows, width = a.shape[-2], a.shape[-1]
        if a is b and rows >= RUN and (sizes := strips.sizes(a)):
            return strips.gram(a, *sizes)
        if a is b and 4 <= width <= 36 and rows >= 256 and a.size >= 4 * RUN * width:
            # NumPy sends AᵀA to syrk, at half the flops, but for narrow A two calls of gemm are faster.
            return np.concat([self.cross(a[..., : width // 2], a), self.cross(a[..., width // 2 :], a)], -2)
        if rows <= RUN:
            product = a.T.dot(b) if a.ndim == b.ndim == 2 and width <= 32 else a.mT @ b
            return product.astype(_FLOAT64, copy=False)
        if a is b and width > 1 and a.dtype == _FLOAT32:
            # syrk sums in short runs of its own, and this saves widening so many of its results.
            return self.in_runs(transposed_product, a, a, RUN * (3 + width // 200))
        if b.shape[-1] == 2 and width > 800:
            # OpenBLAS first copies the operands of any product of over a million terms.
            return self.in_runs(transposed_product, b, a, RUN // 6).mT
        return super().cross(a, b)

    def squares(self, a: Native) -> Native:
        if a.ndim == 2 and a.size <= RUN and a.dtype is _FLOAT64:  # these have the least overhead
            return a.T.dot(a) if a.shape[1] == 1 else np.vecdot(columns := a.T, columns)[None]
        if a.ndim == 2 and len(a) <= RUN and a.shape[1] <= 32:
            return np.vecdot(a.T, a.T, dtype=_FLOAT64)[None]
        if a.shape[-2] <= RUN and a.shape[-1] <= 32:
            squares = _squares_by_row if stacks.is_batch_last(a) else _squares_by_column
            return squares(a, a).astype(_FLOAT64, copy=False)
        by_row = a.shape[-1] > 32 and a.strides[-1] < a.strides[-2]
        return self.in_runs(_squares_by_row if by_row else _squares_by_column, a, a, RUN)

    def count(self, flags: Native) -> Native:
        if flags.shape[-2] < 8 * RUN:
            return np.add.reduce(flags, -2, np.int64, keepdims=True)
        counts = [np.count_nonzero(column) for column in flags.reshape(-1, flags.shape[-2])]  # far faster
        return np.array(counts, np.int64).reshape(*flags.shape[:-2], 1, 1)

    def row_sums(self, a: Native) -> Native:
        return np.add.reduce(a, -1, keepdims=True)

    def take_rows(self, a: Native, index: Native) -> Native:
        if type(a) is not np.ndarray or not a.flags.c_contiguous:  # take would first copy it all
            return a[..., index, :]
        return a.take(index, axis=-2)

    def codes(self, *keys: Native) -> Native:
        if any(key.size != key.shape[-2] for key in keys):
            return super().codes(*keys)

        def numbered(key: Native) -> Native:
            return self.distinct(key.ravel())[0].reshape(key.shape)

        # Renumbered at each step, the combinations of many keys cannot overflow.
        combined = reduce(lambda first, last: numbered(first * (last.max() + 1) + last), keys)
        return combined if len(keys) > 1 else numbered(combined)

    def distinct(self, values: Native) -> tuple[Native, Native]:
        """Each of a flat array's values as its place among the sorted distinct ones; and those."""
        if values.dtype.kind == "i" and values.size:
            low, high = int(values.min()), int(values.max())
            if high - low < 8 * values.size:  # a table is faster than a sort
                offsets = np.subtract(values, low, dtype=np.intp)
                seen = np.zeros(high - low + 1, bool)
                seen[offsets] = True
                distinct = (np.flatnonzero(seen) + low).astype(values.dtype)
                return offsets if seen.all() else (seen.cumsum() - 1)[offsets], distinct
        distinct, codes = np.unique(values, return_inverse=True)
        return codes, distinct

    def sort_by_code(self, codes: Native, size: int) -> tuple[Native, Native]:
        bits = codes.size.bit_length()
        if bits > 31:
            return super().sort_by_code(codes, size)
        keys = codes << bits  # with the positions in their low bits, since sort is much faster than argsort
        keys |= np.arange(codes.size)
        keys.sort()
        starts = keys.searchsorted(np.arange(size + 1) << bits)
        keys &= (1 << bits) - 1
        return keys, starts

    def segment_sum(self, a: Native, codes: Native, size: int) -> Native:
        from scipy.sparse import csc_array  # its product is several times as fast as numpy.add.at

        *batch, _, columns = a.shape
        members = math.prod(batch)
        if members == columns == 1:
            return np.bincount(codes.ravel(), a.ravel(), size).reshape(*batch, size, 1)
        slots = (codes + size * np.arange(members).reshape(*batch, 1, 1)).ravel()
        picks = csc_array(
            (np.ones(slots.size), slots, np.arange(slots.size + 1)), (members * size, slots.size)
        )
        return (picks @ a.reshape(slots.size, columns)).reshape(*batch, size, columns)

    def cholesky(self, matrices: Native) -> Native:
        if matrices.ndim > 2 and (stacks.are_many_and_small(matrices) or stacks.is_batch_last(matrices)):
            return self.cholesky_by_rows(stacks.batch_last(matrices))
        return lapack.cholesky_lo(matrices.mT).mT  # LAPACK reads columns

    def invert_upper(self, upper: Native) -> Native:
        size = upper.shape[-1]
        if size > 32 and upper.ndim == 2 and np.isnan(upper[-1, -1]):  # a factor that failed
            return upper
        if size > 32:
            return invert_by_halves(self, upper, np.zeros(upper.shape))
        return (
            stacks.invert_upper(upper)
            if upper.ndim > 2 and upper.size >= 48 * size**2 > 0
            else lapack.inv(upper)
        )

    def as_stack(self, matrices: Native) -> Native:
        return stacks.batch_last(matrices) if stacks.are_many_and_small(matrices) else matrices

    def triangulate(self, a: Native, b: Native) -> tuple[Native, Native, Native]:
        if b.shape[-1] > (m := a.shape[-1]):
            return super().triangulate(a, b)
        both: Native = self.join(a, b, axis=-1)
        upper: Native = np.linalg.qr(both, mode="r")  # without Q it is half the work
        return upper[..., :m, :m], upper[..., :m, m:], self.norms(upper[..., m:, m:])

    def times(self, a: Native, b: Native) -> Native:
        if a.ndim == b.ndim == 2 and a.size < 4096:
            return a.dot(b)  # it has half of matmul's overhead
        if a.ndim > 2 and (stacks.is_batch_last(a) or stacks.is_batch_last(b)):
            return np.einsum("...ij,...jk->...ik", a, b)
        return a @ b

    def rows_times(self, a: Native, b: Native) -> Native:
        small = a.ndim == b.ndim == 2 and len(a) >= 2 * RUN and 64 <= b.size <= 20_000
        return strips.product(a, b) if small else a @ b

    def pick(self, a: Native, indices: Sequence[Native]) -> Native:
        return a[tuple(indices)]

    def moved(self, a: Native, source: int, destination: int) -> Native:
        return np.moveaxis(a, source, destination).copy()

    def add_diagonal(self, matrices: Native, values: Native | float) -> Native:
        np.einsum("...ii->...i", matrices)[..., None, :] += values
        return matrices

    def diagonal(self, matrices: Native) -> Native:
        return matrices.diagonal(0, -2, -1)[..., None, :]


def _squares_by_row(a: Native, b: Native) -> Native:
    return np.einsum("...ij,...ij->...j", a, b)[..., None, :]


def _squares_by_column(a: Native, b: Native) -> Native:
    return np.vecdot(a.mT, b.mT)[..., None, :]


@cache
def _keep_freed_blocks() -> None:
    """glibc gives freed memory back, to be faulted in again for the next block, beyond twice the largest
    allocation that it has seen freed. So show it one. The pages are never touched."""
    np.empty(30 << 20, np.uint8)


NUMPY = NumpyBackend(threads.cores)
