"""PyTorch. Imported only once a tensor has been seen. torch.compile must be able to trace all of this."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import array_api_compat.torch as xp
import numpy as np
import torch

from anyols._backend import torch_transforms
from anyols._backend.arithmetic import RUN
from anyols._backend.device import DeviceBackend
from anyols._backend.host import dtype_error, sparse_error
from anyols._backend.numpy import NumpyBackend
from anyols._backend.portable import Backend, Backward, HostMap, Model
from anyols._backend.tasks import Task
from anyols._backend.types import DType, Native

_NUMPY = NumpyBackend(torch.get_num_threads)
_ONE_PRECISION_SETTING = torch.__version__ < "2.9"


class TorchBackend(DeviceBackend):
    def __init__(
        self, device: Any, readable: bool = True, tracked: bool = False, traced: bool = False
    ) -> None:
        wide = torch.float32 if device.type == "mps" else torch.float64
        super().__init__(xp, device, (torch.float32, wide, torch.int64))
        self.readable, self.tracked, self.traced = readable, tracked, traced

    def for_inputs(self, arrays: Sequence[Native]) -> Backend:
        state = torch_transforms.inspect([a for a in arrays if a is not None])
        return (
            self if state == (self.readable, self.tracked, self.traced) else TorchBackend(self.device, *state)
        )

    def adopt(self, value: Any, name: str) -> Native:
        if not isinstance(value, torch.Tensor):
            if torch.compiler.is_compiling():  # it cannot trace the checks of host data
                return torch.as_tensor(np.asarray(value), device=self.device)
            return super().adopt(value, name)
        self.check_type(value, name)
        if value.device == self.device:
            return value
        if value.device.type == "cpu":
            return value.to(self.device, self.wide if value.dtype == torch.float64 else value.dtype)
        raise self.device_error(value.device, name)

    def staged(self, value: Any, name: str) -> Any:
        if isinstance(value, torch.Tensor):
            return value
        return self.adopt(value, name) if torch.compiler.is_compiling() else super().staged(value, name)

    def check_type(self, array: Native, name: str) -> None:
        if array.layout != torch.strided:
            raise sparse_error(name, "to_dense")
        if array.is_complex():
            raise dtype_error(name, array.dtype)

    def sparse_matrix(self, value: Any) -> Any:
        if value.layout == torch.strided:
            return None
        from scipy.sparse import coo_array

        if (state := self.for_inputs([value])).tracked or state.traced:
            raise TypeError("A sparse X takes no gradients or transforms. Detach it, or pass X.to_dense().")
        entries = value.to_sparse_coo().coalesce()
        if entries.dense_dim():
            raise sparse_error("X", "to_dense")
        values = entries.values().float() if value.dtype == torch.float16 else entries.values()
        return coo_array((self.to_host(values), tuple(self.to_host(entries.indices()))), tuple(value.shape))

    def linear(self, forward: HostMap, adjoint: HostMap, array: Native) -> Native:
        return torch_transforms.Linear.apply(array, partial(Backend.linear, self), forward, adjoint)

    def export(self, array: Native) -> Native:
        return array.detach().float() if array.dtype == torch.bfloat16 else array.detach()

    def to_host(self, array: Native) -> Native:
        if torch._C._are_functorch_transforms_active():  # before version 2.11, it would wrap the values again
            with torch._C._DisableFuncTorch():
                return self.export(array).numpy(force=True)
        return (self.export(array) if array.dtype == torch.bfloat16 else array).numpy(force=True)

    def worker(self, arrays: Sequence[Native]) -> Backend:
        # NumPy has syrk and cheaper calls, so it is about twice as fast on the same memory.
        plain = self.device.type == "cpu" and not (self.tracked or self.traced)
        return _NUMPY if plain and all(a is None or _numpy_can_view(a) for a in arrays) else self

    def reclaim(self, array: Native) -> Native:
        if isinstance(array, torch.Tensor):
            return array
        tensor = torch.from_numpy(array if array.flags.writeable else array.copy())
        return self.adopt(tensor, "The result") if self.is_accelerator() else tensor

    def has_derivatives(self, array: Native) -> bool:
        return super().has_derivatives(array) and (self.traced or array.requires_grad)

    def detach(self, array: Native) -> Native:
        return array.detach()

    def twice_differentiable(self, array: Native) -> Native:
        return torch_transforms.twice_differentiable(array)

    def call(self, task: Task, arrays: Sequence[Native], options: Sequence[int]) -> list[Native]:
        detached = [None if a is None else a.detach() for a in arrays]
        if self.traced:
            return torch_transforms.call(task, detached, options)
        return Backend.call(TorchBackend(self.device), task, detached, options)

    def with_derivatives(
        self,
        values: Sequence[Native],
        arrays: Sequence[Native],
        models: tuple[Model, Model],
        backward: Backward,
    ) -> tuple[Sequence[Native], Callable[[], Sequence[Native]] | None]:
        if torch.compiler.is_compiling():  # it removes what is not used
            return [*models[0](arrays), *models[1](arrays)], None
        if self.traced:
            return super().with_derivatives(values, arrays, models, backward)
        return torch_transforms.OnDemand.apply(values, models, backward, *arrays), None

    def arange(self, start: int, stop: int | None = None) -> Native:
        return torch.arange(*([start] if stop is None else [start, max(start, stop)]), device=self.device)

    def cast(self, array: Native, dtype: DType) -> Native:
        return array.to(dtype)

    def copy(self, array: Native, dtype: DType) -> Native:
        return array.to(dtype, copy=True)

    def clip(self, array: Native, low: float | None = None, high: float | None = None) -> Native:
        return array.clamp(low, high)

    def is_floating(self, array: Native) -> bool:
        return bool(array.dtype.is_floating_point)

    def float_type(self, array: Native) -> DType:
        return self.single if array.dtype.is_floating_point and array.dtype != torch.float64 else self.wide

    def concat(self, parts: Sequence[Native], axis: int) -> Native:
        return torch.cat(parts, axis)  # a vectorised backward pass has no rule for the alias torch.concat

    def product_type(self, dtype: DType, flops: float) -> DType:
        # TF32 settings are process-wide, so we step around them rather than change them. A trace can
        # neither read them nor keep autocast out of its backward pass. Both leave float64 alone.
        if self.traced:
            return self.wide
        return super().product_type(dtype, flops) if _has_full_float32(self.device) else self.wide

    def guard(self) -> AbstractContextManager[Any]:
        if self.device.type != "meta" and torch.is_autocast_enabled(self.device.type):
            return torch.autocast(self.device.type, enabled=False)  # type: ignore[no-any-return]
        return nullcontext()

    def memory(self) -> int:
        if self.device.type == "cuda":
            return int(torch.cuda.get_device_properties(self.device).total_memory)
        return super().memory()

    def free_memory(self) -> int:
        if self.device.type != "cuda":
            return self.memory()
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return int(torch.cuda.mem_get_info(self.device)[0] + cached)

    def is_accelerator(self) -> bool:
        return bool(self.device.type != "cpu")

    def subtract_into(self, out: Native, a: Native, shift: Native) -> None:
        promotes = a.dtype in (torch.float64, torch.float32, torch.float16, torch.bfloat16)
        torch.sub(a if promotes else a.to(shift.dtype), shift, out=out)

    def squares(self, a: Native) -> Native:
        if self.tracked or self.traced:
            return super().squares(a)
        if a.dtype == torch.float64:
            return torch.linalg.vector_norm(a, dim=-2, keepdim=True).square_()  # one read, and no temporary
        return self.in_runs(lambda a, b: torch.sum(a * b, -2, keepdim=True), a, a, RUN)

    def times(self, a: Native, b: Native) -> Native:
        # On a CPU, so thin a product is several times as fast by hand.
        if a.shape[-1] == 1:
            return a * b
        if b.shape[-2:] == (2, 1) and not self.is_accelerator():
            return (a[..., :1] * b[..., :1, :]).addcmul(a[..., 1:], b[..., 1:, :])
        return a @ b

    def less_product(self, a: Native, column: Native, row: Native) -> Native:
        return a.addcmul_(column, row, value=-1)

    def take_rows(self, a: Native, index: Native) -> Native:
        return a.index_select(-2, index)

    def segment_sum(self, a: Native, codes: Native, size: int) -> Native:
        return a.new_zeros((*a.shape[:-2], size, a.shape[-1])).scatter_add(-2, codes.expand(a.shape), a)

    def cholesky(self, matrices: Native) -> Native:
        lower, failures = torch.linalg.cholesky_ex(matrices)
        lower.diagonal(0, -2, -1).masked_fill_((failures != 0)[..., None], torch.nan)
        return lower.mT

    def invert_upper(self, upper: Native) -> Native:
        return torch.linalg.solve_triangular(upper, self.eye(upper.shape[-1]), upper=True)


def _has_full_float32(device: Any) -> bool:
    if _ONE_PRECISION_SETTING:  # later versions may refuse this question
        tf32 = device.type == "cuda" and torch.backends.cuda.matmul.allow_tf32
        return not tf32 and torch.get_float32_matmul_precision() == "highest"
    settings = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    return settings.matmul.fp32_precision in ("none", "ieee")


def _numpy_can_view(tensor: Native) -> bool:
    return tensor.dtype in (torch.float64, torch.float32, torch.float16) or not tensor.is_floating_point()


CPU = TorchBackend(torch.device("cpu"))
torch_transforms.register(TorchBackend)
