"""CuPy. Imported only once a CuPy array has been seen."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import cupy
import cupyx
from cupyx.scipy.linalg import solve_triangular

from anyols._backend.device import DeviceBackend
from anyols._backend.host import dtype_error
from anyols._backend.types import DType, Native


class CupyBackend(DeviceBackend):
    @staticmethod
    @cache
    def on(xp: Any, index: int) -> "CupyBackend":
        return CupyBackend(xp, cupy.cuda.Device(index))

    def product_type(self, dtype: DType, flops: float) -> DType:
        return super().product_type(dtype, flops) if os.environ.get("CUPY_TF32", "0") == "0" else self.wide

    @contextmanager
    def guard(self) -> Iterator[None]:
        with cupy.cuda.Device(self.device.id), cupyx.errstate(linalg="ignore"):
            yield

    # CuPy's bfloat16 is ml_dtypes', which NumPy's tests of a type do not know.

    def is_floating(self, array: Native) -> bool:
        return bool(array.dtype.kind == "f" or array.dtype.name == "bfloat16")

    def float_type(self, array: Native) -> DType:
        return self.single if self.is_floating(array) and array.itemsize <= 4 else self.wide

    def check_type(self, array: Native, name: str) -> None:
        if array.dtype.kind == "c":
            raise dtype_error(name, array.dtype)

    def export(self, array: Native) -> Native:
        return self.copy(array, self.single) if array.dtype.name == "bfloat16" else array

    def from_host(self, array: Native) -> Native:
        with self.guard():
            return super().from_host(array)

    def memory(self) -> int:
        return int(self.device.mem_info[1])

    def free_memory(self) -> int:
        return int(self.device.mem_info[0])

    def subtract_into(self, out: Native, a: Native, shift: Native) -> None:
        cupy.subtract(a if a.dtype.kind == "f" else self.cast(a, shift.dtype), shift, out=out)

    def to_host(self, array: Native) -> Native:
        return self.export(array).get()

    def segment_sum(self, a: Native, codes: Native, size: int) -> Native:
        *batch, _, columns = a.shape
        members = math.prod(batch)
        slots = (codes + size * cupy.arange(members).reshape(*batch, 1, 1)).ravel()
        sums = cupy.zeros((members * size, columns), a.dtype)
        cupy.add.at(sums, slots, a.reshape(slots.size, columns))
        return sums.reshape(*batch, size, columns)

    def cholesky(self, matrices: Native) -> Native:
        # CuPy returns a failed factor in silence, and asking it to raise would make the host wait.
        upper, squares = cupy.linalg.cholesky(matrices).mT, self.diagonal(matrices)
        good = (cupy.abs(self.squares(upper) - squares) < 1e-9 * squares) & (self.diagonal(upper) > 0)
        return cupy.where(good.all(axis=-1, keepdims=True), upper, math.nan)

    def invert_upper(self, upper: Native) -> Native:
        # cupy.linalg.inv factors the transpose, and its pivoting would lose the triangle.
        if not upper.size:
            return upper
        return solve_triangular(upper, cupy.broadcast_to(self.eye(upper.shape[-1]), upper.shape).copy())
