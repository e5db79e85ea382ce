"""How the kernel's arrays, all (..., rows, targets), map to the shapes that users see."""

from typing import NamedTuple

from anyols._backend import Array, Backend, DType
from anyols._kernel.rows import Rows


class Layout(NamedTuple):
    targets: int | None  # the length of y's target axis, if it has one
    lead: int  # 1 with an intercept
    double: bool  # whether results are float64
    separate: bool = False  # whether each target is a member of its own, along a last batch axis

    def dtype(self, backend: Backend) -> DType:
        return backend.wide if self.double else backend.single

    def batch(self, array: Array) -> tuple[int, ...]:
        """The user's batch shape, from one of a solution's arrays."""
        return tuple(array.shape[: -3 if self.separate else -2])

    def shape(self, backend: Backend, array: Array, per_row: bool = False) -> Array:
        """(..., rows, [k]) if `per_row`, else (..., [k])."""
        if self.separate:
            array = array[..., 0].mT
        if self.targets is not None and array.shape[-1] != self.targets:
            array = backend.xp.broadcast_to(array, (*array.shape[:-1], self.targets))
        index = (..., slice(None) if per_row else 0, 0 if self.targets is None else slice(None))
        return backend.present(array[index])


def one_member_per_target(rows: Rows) -> Rows:
    """Move the target axis into the batch, so that each target can lose its own rows."""
    X, weights, counts = (
        None if a is None else a[..., None, :, :] for a in (rows.X, rows.weights, rows.counts)
    )
    batch = (*rows.batch, rows.y.shape[-1])
    return rows._replace(batch=batch, X=X, y=rows.y.mT[..., None], weights=weights, counts=counts)
