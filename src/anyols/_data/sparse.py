"""A source for sparse X. Its moments cost in proportion to the entries."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from anyols import _tuning
from anyols._backend import Array, DType
from anyols._data.block import Block, Frame
from anyols._data.moments import Moments, block_moments, mean_frame
from anyols._data.partition import Partition, divide, fold
from anyols._data.source import Source
from anyols._data.views import View

Result = TypeVar("Result")


class Sparse(View):
    """A shift would fill a column. So only those with a large mean get one, and they are nearly full."""

    def _stand_on(self, inner: Source) -> None:
        super()._stand_on(inner)
        self.verbatim = False  # split products would make every block dense

    def visit(self, task: Callable[[Block], Result], rows: slice | Array | None) -> Result:
        return self.inner.visit(task, rows)

    def frame(self, dtype: DType) -> Frame:
        if self.batch:
            return super().frame(dtype)
        backend, xp, block = self.backend, self.backend.xp, self.block()
        frame = mean_frame(block._replace(X=block.X[..., :0]), backend.wide)
        frame.x_shift = backend.full((1, self.p), 0.0)
        for _ in range(2 * self.lead):  # the second pass corrects the rounding of the first
            sums = self._in_blocks(frame, partial(_column_sums, frame), operator.add)
            weight, mean = sums[2:, :1], sums[:1, :] / xp.where(sums[2:, :1] > 0, sums[2:, :1], 1.0)
            far = (frame.x_shift != 0) | ~(mean * mean * weight <= 0.75 * sums[1:2, :])
            if not backend.any(far):
                break
            frame.x_shift = xp.where(far, frame.x_shift + mean, 0.0)
        return frame

    def moments(
        self, frame: Frame, *, gram: bool, basis: Array | None = None, rotate: bool = False
    ) -> Moments:
        if self.batch or basis is not None:  # then the blocks are dense
            return super().moments(frame, gram=gram, basis=basis, rotate=rotate)
        task = partial(block_moments, frame, gram, None, False)
        return self.finished(frame, self._in_blocks(frame, task, Moments.plus, gram))

    @property
    def row_length(self) -> int:
        """The mean number of entries."""
        return int(self.block().X.matrix.nnz) // max(1, self.n)  # type: ignore[attr-defined]

    def blocks(self, frame: Frame, gram: bool = False) -> Partition:
        """Sized by their entries. Adding up m × m products must cost little beside making them."""
        backend = self.backend
        each = 2 + self.k + self.row_length + int(backend.count(frame.x_shift.mT != 0)[0, 0])
        return divide(backend, self.n, each, 16, min(gram * 2 * self.m**2 // each, self.n // 2) + 1)

    def _in_blocks(
        self,
        frame: Frame,
        task: Callable[[Block], Result],
        merge: Callable[[Result, Result], Result],
        gram: bool = False,
    ) -> Result:
        return fold(self.backend, self.blocks(frame, gram), partial(self.visit, task), merge)


def is_iterative(source: Source) -> bool:
    """Whether X is sparse, with too many columns for a factor. A formula's fit needs one for its table."""
    return source.sparse and source.p > _tuning.SPARSE_FACTOR and source.block().X.names is None  # type: ignore[attr-defined]


def as_sparse(source: Source) -> Source:
    """The source itself, unless it has a sparse X and does not yet make use of that."""
    return Sparse(source) if source.sparse and not isinstance(source, Sparse) else source


def _column_sums(frame: Frame, block: Block) -> Array:
    """Three rows: Σ w·x, Σ w·x² and Σ w."""
    backend = block.backend
    panel: Any = block.panel(frame, block.scale())
    squares = panel.column_squares()
    weight = backend.xp.broadcast_to(backend.squares(panel.ones), squares.shape)
    return backend.concat([panel.transposed(panel.ones).mT, squares, weight], axis=0)
