"""What libraries for GPUs share: few launches, few bytes moved, and no loop over a batch."""

import numpy as np

from anyols import _tuning
from anyols._backend.panel import JoinedPanel, Panel
from anyols._backend.portable import Backend
from anyols._backend.types import Array, DType, Native


class DeviceBackend(Backend):
    """For a library whose arrays can be written in place."""

    def is_accelerator(self) -> bool:
        return True

    def free_memory(self) -> int:
        return self.memory()

    def subtract_into(self, out: Native, a: Native, shift: Native) -> None:
        """out = a − shift, computed in the shift's type, in one kernel."""
        raise NotImplementedError

    def product_type(self, dtype: DType, flops: float) -> DType:
        return dtype if flops > _tuning.SMALL_DEVICE_PRODUCT else self.wide

    def schedule(self, entries: int, cost: int, width: int) -> tuple[int, int]:
        if not self.is_accelerator():
            return super().schedule(entries, cost, width)
        block = _tuning.LEAST_DEVICE_BLOCK
        if entries * cost > block:
            block = min(max(self.free_memory() // 8, block), _tuning.MOST_DEVICE_BLOCK)
        return max(1, block // cost), 1

    def panel(
        self,
        lead: int,
        X: tuple[Array, Array],
        y: tuple[Array, Array],
        dtype: DType,
        factors: Array | None,
        used: Array | None,
    ) -> Panel:
        (n, p), k = X[0].shape[-2:], y[0].shape[-1]
        if self.tracked or self.traced or k > max(8, p // 2):  # y's own products would be wasted
            return super().panel(lead, X, y, dtype, factors, used)
        batch = np.broadcast_shapes(*(a.shape[:-2] for a in (*X, *y, factors) if a is not None))
        whole: Native = self.xp.empty((*batch, n, lead + p + k), dtype=dtype, device=self.device)
        whole[..., :lead] = 1
        for (a, shift), out in ((X, whole[..., lead : lead + p]), (y, whole[..., lead + p :])):
            a, shift = self.unrounded(a, shift)
            self.subtract_into(
                out, self.xp.broadcast_to(a, out.shape), self.cast(shift, self.wider(dtype, shift.dtype))
            )
        if factors is not None:
            whole *= self.cast(factors, dtype)
        return JoinedPanel(self, whole if used is None else self.xp.where(used, whole, 0.0), lead, lead + p)
