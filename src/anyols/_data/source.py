"""Rows that are read a block at a time. The solve sees data through this alone."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

from anyols import _tuning
from anyols._backend import Array, Backend, DType, Shape, SparseRows, arrange
from anyols._data.block import Block, Frame, rows_in_use
from anyols._data.moments import Moments, added, block_moments, mean_frame
from anyols._data.partition import Partition, divide, fold
from anyols._data.records import Tree, each, leaves

Result = TypeVar("Result")
_EPS = 2.0**-52


class Storage(NamedTuple):
    """How X was rounded before it came here."""

    eps: float  # of the type that it was stored in
    rounded: Array | bool  # which columns that applies to, (1, p). Integers are exact
    offset: Array | None = None  # (1, p): what was subtracted from the rounded columns since
    blur: float = 0.0  # the relative error of rows that stand in for others
    verbatim: bool = True  # whether these are the user's own numbers, and not the result of other arithmetic

    @staticmethod
    def of_noise(noise: Array) -> Storage:
        """For computed rows, each of whose entries may be off by `noise`, (1, p)."""
        return Storage(_EPS, True, noise / (2 * _EPS), verbatim=False)

    @property
    def noise(self) -> Array | None:
        """The reverse."""
        return None if self.offset is None else self.offset * (2 * self.eps)

    def about(self, shift: Array) -> Storage:
        """For rows from which a further shift was subtracted."""
        return self._replace(offset=shift if self.offset is None else self.offset + shift)


class Source:
    backend: Backend
    batch: Shape
    n: int  # rows
    p: int  # columns of X
    k: int  # targets
    lead: int  # columns of ones before X: 1 with an intercept
    m: int  # parameters: lead + p
    dtype: DType  # of the results
    weighs: bool  # whether there are weights, counts or rows to drop
    repeats: bool  # whether there are counts
    drop: bool  # whether NaN removes a row
    verbatim: bool  # as in its storage
    sparse: bool  # whether X is

    # Each kind of source has these three.

    def block(self, rows: slice | Array | None = None) -> Block:
        """A range of rows, those at some indices, or all."""
        raise NotImplementedError

    def storage(self) -> Storage:
        raise NotImplementedError

    def edited(self, edit: Callable[[Dense], Dense]) -> Self:
        """The same kind of source over other members, targets or weights."""
        raise NotImplementedError

    # Passes

    def sample(self, size: int) -> slice:
        """About `size` evenly spread rows. An odd step keeps out of phase with most periodic data."""
        return slice(None, None, self.n // size | 1)

    def frame(self, dtype: DType) -> Frame:
        """About the mean of a sample. A bad guess costs a pass, and no accuracy."""
        if self.lead and self.weighs and not (self.verbatim or self.sparse):
            return mean_frame(self.block(), dtype)  # rows that stand in for others are few, and uneven
        size = max(16, self.m, min(self.n // 32, 256))
        return mean_frame(self.block(self.sample(size) if self.lead else slice(0)), dtype)

    def moments(
        self, frame: Frame, *, gram: bool, basis: Array | None = None, rotate: bool = False
    ) -> Moments:
        """One pass. It costs O(n·m·k), and O(n·m²) more with the Gram matrix.

        With a `basis` W, that is the Gram matrix of A·W. With `rotate`, `cross` is in the basis too.
        """
        cost = (4 if frame.dtype == self.backend.single else 8) * (1 if basis is None else 3)
        task = partial(block_moments, frame, gram, basis, rotate)
        return self.finished(frame, self.fold(task, partial(added, self.backend), cost))

    def finished(self, frame: Frame, sums: Moments) -> Moments:
        if sums.gram is not None:
            sums.gram, sums.cross = arrange(self.backend, sums.gram, sums.cross)
        if frame.coef is None:
            sums.y_sums, sums.y_squares = sums.cross[..., : self.lead, :], sums.squares
        return sums

    def fold(
        self, task: Callable[[Block], Result], merge: Callable[[Result, Result], Result], cost: int = 8
    ) -> Result:
        """Run a task that needs `cost` bytes for each entry on every block, and merge in row order."""
        if (blocks := self.partition(cost)) is None:
            return self.visit(task, None)
        return fold(self.backend, blocks, lambda rows: self.visit(task, rows), merge)

    def visit(self, task: Callable[[Block], Result], rows: slice | Array | None) -> Result:
        """Run a task on some rows, as part of a pass."""
        return task(self.block(rows))

    def partition(self, cost: int = 8) -> Partition | None:
        """The blocks for a pass, or None if all rows make one."""
        members, width = math.prod(self.batch), self.m + self.k
        if self.backend.traced or self.n * members * width <= _tuning.SMALL:
            return None
        cost += 16 // width if self.weighs else 0  # the weights' own arithmetic
        # Adding up an m × m product must cost little beside making it.
        least = max(_tuning.LEAST_ROWS, 3 * self.m if members == 1 and self.n > self.m else 0)
        blocks = divide(self.backend, self.n, members * width, cost, least, width)
        if len(blocks.spans) <= (1 if members == 1 else 2):  # a piece of a batch is about a block already
            return None
        return blocks._replace(shares=32 if width <= 128 else 1)

    @property
    def workers(self) -> int:
        blocks = self.partition()
        return 1 if blocks is None else blocks.workers

    # Other sources from this one

    def loaded(self, rows: slice | None = None) -> Dense:
        """Some rows or all, read once and for all."""
        backend, lead, X, y, weights, counts, *_ = self.block(rows)
        return Dense(backend, self.batch, lead, self.dtype, X, y, weights, counts, self.drop, self.storage())

    def with_one_idle_row(self) -> Dense:
        """In place of no rows at all, one of weight 0."""
        X, y, weights = (
            self.backend.full((*self.batch, 1, size), 0.0, self.dtype) for size in (self.p, self.k, 1)
        )
        return Dense(self.backend, self.batch, self.lead, self.dtype, X, y, weights)

    def members(self, batch: Shape, cut: Callable[[Array], Array]) -> Self:
        """Some of the members, which `cut` takes from an array."""

        def edit(dense: Dense) -> Dense:
            origin = dense.origin and dense.origin._replace(offset=each(cut, dense.origin.offset))
            return dense.replace(batch=batch, origin=origin, **dense.changed(cut))

        return self.edited(edit)

    def targets(self, span: slice) -> Self:
        return self.edited(lambda dense: dense.replace(y=dense.y[..., span]))

    def by_target(self) -> Self:
        """With each target as a member, along a last batch axis, so that each can lose its own rows."""

        def edit(dense: Dense) -> Dense:
            wider = dense.members((*dense.batch, dense.k), lambda a: a[..., None, :, :])
            return wider.replace(y=dense.y.mT[..., None])

        return self.edited(edit)

    def without_targets(self) -> Self:
        """X alone. Rows that y would drop stay dropped."""

        def edit(dense: Dense) -> Dense:
            kept = dense.masked(dense.block().used) if dense.drop else dense
            return kept.replace(y=dense.y[..., :0], drop=False)

        return self.edited(edit)

    def levelled(self) -> Self:
        """X alone, with the same weight in all the rows that are used."""
        return self.edited(
            lambda dense: dense.replace(
                y=dense.y[..., :0], weights=dense.block().used, counts=None, drop=False
            )
        )


Rows = TypeVar("Rows", bound=Source)


class Dense(Source):
    """X (..., n, p), y (..., n, k), weights and counts (..., n, 1), all with equally many axes."""

    def __init__(
        self,
        backend: Backend,
        batch: Shape,
        lead: int,
        dtype: DType,
        X: Array,
        y: Array,
        weights: Array | None = None,
        counts: Array | None = None,
        drop: bool = False,
        origin: Storage | None = None,
    ) -> None:
        """`drop` says that NaN removes a row. `origin` is for rows that stand in for other data."""
        self.backend, self.batch, self.lead, self.dtype = backend, batch, lead, dtype
        self.X, self.y, self.weights, self.counts = X, y, weights, counts
        self.drop, self.origin = drop, origin
        self.n, self.p, self.k = X.shape[-2], X.shape[-1], y.shape[-1]
        self.m, self.sparse = lead + self.p, isinstance(X, SparseRows)
        self.repeats, self.verbatim = counts is not None, origin is None or origin.verbatim
        self.weighs = weights is not None or self.repeats or drop

    def block(self, rows: slice | Array | None = None) -> Block:
        X, y, weights, counts = self.X, self.y, self.weights, self.counts
        if isinstance(rows, slice):
            X, y = X[..., rows, :], y[..., rows, :]
            weights = None if weights is None else weights[..., rows, :]
            counts = None if counts is None else counts[..., rows, :]
        elif rows is not None:
            X, y, weights, counts = each(lambda a: self.backend.take_rows(a, rows), self.arrays)
        block = Block(self.backend, self.lead, X, y, weights, counts)
        return block._replace(used=rows_in_use(block, self.drop)) if self.weighs else block

    def storage(self) -> Storage:
        backend = self.backend
        return self.origin or Storage(
            backend.eps[backend.float_type(self.X)], backend.rounded_columns(self.X)
        )

    def edited(self, edit: Callable[[Dense], Dense]) -> Any:
        return edit(self)

    @property
    def arrays(self) -> tuple[Array, Array, Array | None, Array | None]:
        return self.X, self.y, self.weights, self.counts

    def replace(self, **changes: Any) -> Dense:
        given = {"backend": self.backend, "batch": self.batch, "lead": self.lead, "dtype": self.dtype}
        return Dense(
            **{**given, **self.changed(lambda a: a), "drop": self.drop, "origin": self.origin, **changes}
        )

    def changed(self, change: Callable[[Array], Array]) -> dict[str, Array | None]:
        """The four arrays after a change, as arguments for `replace`."""
        return dict(zip(("X", "y", "weights", "counts"), each(change, self.arrays), strict=True))

    def on(self, backend: Backend, arrays: Any) -> Dense:
        """The same rows, as other arrays of the same or another backend."""
        dtype = backend.wide if self.dtype != self.backend.single else backend.single
        X, y, weights, counts = arrays
        return Dense(backend, self.batch, self.lead, dtype, X, y, weights, counts, self.drop, self.origin)

    def delegated(self, given: Tree) -> tuple[Dense, Tree]:
        """On the fastest backend that can read the rows and some other arrays in place, which then knows
        whether they have derivatives."""
        home = self.backend.for_inputs(arrays := leaves(*self.arrays, given))
        if (worker := home.worker(arrays)) is home:
            return self.on(home, self.arrays), given
        rows = [a if a is None else home.to_host(a) for a in self.arrays]
        origin = self.origin and self.origin._replace(offset=each(home.to_host, self.origin.offset))
        return self.on(worker, rows).replace(origin=origin), each(home.to_host, given)

    def with_gaps_masked(self) -> Dense:
        """With a weight of 0 in the rows to drop."""
        return self.masked(self.block().used).replace(drop=False) if self.drop else self

    def masked(self, keep: Any) -> Dense:
        """With a weight of 0 in the rows that are not to be kept."""
        backend, weights = self.backend, self.weights
        if weights is not None:
            keep = backend.xp.where(keep, weights, backend.full((), 0, weights.dtype))
        return self.replace(weights=keep)
