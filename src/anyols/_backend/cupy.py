"""CuPy. Imported only once a CuPy array has been seen."""

import math
import os
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import cupy
from cupyx.scipy.linalg import solve_triangular

from anyols._backend.device import DeviceBackend
from anyols._backend.types import DType, Native


class CupyBackend(DeviceBackend):
    @staticmethod
    @cache
    def on(xp: Any, index: int) -> "CupyBackend":
        return CupyBackend(xp, cupy.cuda.Device(index))

    def product_type(self, dtype: DType, flops: float) -> DType:
        return super().product_type(dtype, flops) if os.environ.get("CUPY_TF32", "0") == "0" else self.wide

    def guard(self) -> AbstractContextManager[Any]:
        return cupy.cuda.Device(self.device.id)  # type: ignore[no-any-return]

    def memory(self) -> int:
        return int(self.device.mem_info[1])

    def free_memory(self) -> int:
        return int(self.device.mem_info[0])

    def subtract_into(self, out: Native, a: Native, shift: Native) -> None:
        cupy.subtract(a if self.is_floating(a) else self.cast(a, shift.dtype), shift, out=out)

    def to_host(self, array: Native) -> Native:
        return array.get()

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
