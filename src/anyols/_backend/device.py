"""What libraries for GPUs share: few launches, few bytes moved, and no loop over a batch."""

import math
from typing import Any

import numpy as np

from anyols import _tuning
from anyols._backend.arithmetic import RUN
from anyols._backend.panel import JoinedPanel, Panel
from anyols._backend.portable import Backend
from anyols._backend.types import Array, DType, Native

JACOBI = 32  # cuSOLVER takes a whole batch for an SVD or eigh only if no side is longer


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
        if factors is not None and factors is not used:
            whole *= self.cast(factors, dtype)
        return JoinedPanel(self, whole if used is None else self.xp.where(used, whole, 0.0), lead, lead + p)

    def as_index(self, flags: Array) -> Any:
        return self.xp.nonzero(flags)  # or else each use would wait to count them

    def run_length(self, columns: int) -> int:
        return RUN + 3 * columns

    def add_runs(self, products: Array) -> Array:
        """CUDA widens a whole array before it sums it. So first add a few at a time, for a rounding or so."""
        *batch, count, rows, columns = products.shape
        if products.dtype == self.wide or count < 2 * (few := 16):
            return super().add_runs(products)
        whole = count - count % few
        groups = self.xp.reshape(products[..., :whole, :, :], (*batch, count // few, few, rows, columns))
        return super().add_runs(self.xp.sum(groups, axis=-3)) + super().add_runs(products[..., whole:, :, :])

    def triangulate(self, a: Array, b: Array) -> tuple[Array, Array, Array]:
        """For a batch, by modified Gram-Schmidt on [a | b]. That is Householder's QR of the same matrix
        under rows of zeros (Björck and Paige, 1992), so these results are as accurate."""
        xp, m = self.xp, a.shape[-1]
        if not self.is_accelerator() or math.prod(a.shape[:-2]) <= 1 + m // 8:
            return super().triangulate(a, b)
        both = self.join(a, b, axis=-1)
        sizes = self.clip(self.norms(both), tiny := 2.0 ** -self.max_exponent[self.wide])
        rest = both / sizes  # so that no square overflows
        upper: Native = self.full((*rest.shape[:-2], m, rest.shape[-1]), 0.0)
        for j in range(m):
            sums = self.cross(column := rest[..., :1], rest)
            square = self.clip(sums[..., :1], tiny)
            upper[..., j : j + 1, j:] = sums / xp.sqrt(square)
            rest = self.less_product(rest[..., 1:], column, sums[..., 1:] / square)
        upper *= sizes
        return upper[..., :m], upper[..., m:], self.norms(rest) * sizes[..., m:]

    def less_product(self, a: Native, column: Array, row: Array) -> Native:
        """a − column·row, in a's memory."""
        a -= column * row
        return a

    def decomposed(self, name: str, a: Array, **options: bool) -> Any:
        """LAPACK on the host is far sooner done with a batch than cuSOLVER with a call for each matrix."""
        one_by_one = math.prod(a.shape[:-2]) > 1 and (name == "qr" or max(a.shape[-2:]) > JACOBI)
        lacking = not self.has_float64 and name != "qr"  # on Apple's GPUs
        if self.traced or self.has_derivatives(a) or not (self.is_accelerator() and (one_by_one or lacking)):
            return super().decomposed(name, a, **options)
        # LAPACK would refuse the whole batch for one member's NaN.
        values = self.to_host(a)
        good = np.isfinite(values).all(axis=(-2, -1))
        found = getattr(np.linalg, name)(np.where(good[..., None, None], values, 0), **options)
        for part in found if isinstance(found, tuple) else [found]:
            part[~good] = np.nan
        return tuple(map(self.from_host, found)) if isinstance(found, tuple) else self.from_host(found)
