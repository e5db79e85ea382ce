"""PyTorch. Imported only once a tensor has been seen."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np
import torch

from anyols._backend.host import sparse_error
from anyols._backend.numpy import NumpyBackend
from anyols._backend.portable import Array, Backend, DType

_NUMPY = NumpyBackend(torch.get_num_threads)


class TorchBackend(Backend):
    @staticmethod
    @cache
    def on(xp: Any, device: Any) -> "TorchBackend":
        return TorchBackend(xp, device)

    def check_type(self, array: Array, name: str) -> None:
        if getattr(array, "layout", torch.strided) != torch.strided:
            raise sparse_error(name, "to_dense")
        super().check_type(array, name)

    def delegate(self, arrays: Sequence[Array]) -> tuple[Backend, Sequence[Array]]:
        # NumPy has syrk and cheaper calls, so it is about twice as fast on the same memory.
        if self.device.type == "cpu" and all(a is None or _numpy_can_view(a) for a in arrays):
            return _NUMPY, [None if a is None else a.numpy(force=True) for a in arrays]
        return self, arrays

    def reclaim(self, array: Array) -> Array:
        return torch.from_numpy(array) if isinstance(array, np.ndarray) else array

    def product_type(self, dtype: DType, flops: float) -> DType:
        # These settings are process-wide, so we step around them rather than change them.
        settings = torch.backends.cuda if self.device.type == "cuda" else torch.backends.mkldnn
        return dtype if settings.matmul.fp32_precision in ("none", "ieee") else self.wide

    def guard(self) -> AbstractContextManager[Any]:
        if torch.is_autocast_enabled(self.device.type):
            return torch.autocast(self.device.type, enabled=False)  # type: ignore[no-any-return]
        return nullcontext()

    def memory(self) -> int:
        if self.device.type == "cuda":
            return int(torch.cuda.get_device_properties(self.device).total_memory)
        return super().memory()

    def cholesky(self, matrices: Array) -> Array | None:
        lower, failures = torch.linalg.cholesky_ex(matrices)
        return lower.mT if self.all(failures == 0) else None

    def invert_upper(self, upper: Array) -> Array:
        return torch.linalg.solve_triangular(upper, self.eye(upper.shape[-1]), upper=True)


def _numpy_can_view(tensor: Array) -> bool:
    has_gradient = tensor.requires_grad and torch.is_grad_enabled()
    return not has_gradient and tensor.dtype != torch.bfloat16
