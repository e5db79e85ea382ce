"""CuPy. Imported only once a CuPy array has been seen."""

import os
from contextlib import AbstractContextManager
from typing import Any

import cupy
import cupyx

from anyols._backend.portable import Array, Backend, DType


class CupyBackend(Backend):
    def product_type(self, dtype: DType, flops: float) -> DType:
        return dtype if os.environ.get("CUPY_TF32", "0") == "0" else self.wide

    def guard(self) -> AbstractContextManager[Any]:
        return cupy.cuda.Device(self.device.id)  # type: ignore[no-any-return]

    def memory(self) -> int:
        return int(self.device.mem_info[1])

    def cholesky(self, matrices: Array) -> Array | None:
        with cupyx.errstate(linalg="raise"):  # CuPy otherwise returns a failed factor in silence
            return super().cholesky(matrices)
