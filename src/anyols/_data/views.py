"""Sources that stand on another."""

import copy
from collections.abc import Callable
from typing import Self, TypeVar

from anyols._backend import Array, Backend
from anyols._data.block import Block
from anyols._data.records import Record, axes, each
from anyols._data.source import Dense, Source, Storage

Result = TypeVar("Result")


class View(Source):
    def __init__(self, inner: Source) -> None:
        self.backend, self.dtype, self.n = inner.backend, inner.dtype, inner.n
        self._stand_on(inner)

    def block(self, rows: slice | Array | None = None) -> Block:
        return self.inner.block(rows)

    def storage(self) -> Storage:
        return self.inner.storage()

    def edited(self, edit: Callable[[Dense], Dense]) -> Self:
        view = copy.copy(self)
        view._stand_on(self.inner.edited(edit))
        return view

    def _stand_on(self, inner: Source) -> None:
        self.inner, self.batch, self.weighs, self.repeats = inner, inner.batch, inner.weighs, inner.repeats
        self.lead, self.p, self.m, self.k, self.drop = inner.lead, inner.p, inner.m, inner.k, inner.drop


class Indexed(View):
    """The rows at some indices."""

    def __init__(self, inner: Source, index: Array) -> None:
        super().__init__(inner)
        self.index, self.n = index, index.shape[0]

    def block(self, rows: slice | Array | None = None) -> Block:
        if rows is None or isinstance(rows, slice):
            return self.inner.block(self.index if rows is None else self.index[rows])
        return self.inner.block(self.backend.xp.take(self.index, rows))


class Offloaded(View):
    """Rows on the host, which a device fetches a block at a time."""

    def __init__(self, inner: Source, device: Backend) -> None:
        super().__init__(inner)
        self.backend, self.dtype = (
            device,
            device.single if inner.dtype == inner.backend.single else device.wide,
        )

    def block(self, rows: slice | Array | None = None) -> Block:
        device = self.backend
        host = self.inner.backend
        index = rows if rows is None or isinstance(rows, slice) else host.from_host(device.to_host(rows))
        _, lead, *arrays = self.inner.block(index)
        return Block(device, lead, *each(lambda a: device.from_host(host.to_host(a)), arrays))  # type: ignore[arg-type]

    def storage(self) -> Storage:
        eps, rounded, *_ = self.inner.storage()
        return Storage(eps, rounded if isinstance(rounded, bool) else self.backend.from_host(rounded))


class Units(Record):
    """Powers of two that multiply each column, and √w."""

    x: Array = axes(1, "p")
    y: Array = axes(1, "k")
    sqrt_w: Array = axes(1, 1)


class Rescaled(View):
    """The same rows in other units."""

    def __init__(self, inner: Source, units: Units) -> None:
        super().__init__(inner)
        self.units = units

    def block(self, rows: slice | Array | None = None) -> Block:
        return self._rescaled(self.inner.block(rows))

    def visit(self, task: Callable[[Block], Result], rows: slice | Array | None) -> Result:
        return self.inner.visit(lambda block: task(self._rescaled(block)), rows)

    def storage(self) -> Storage:
        storage = self.inner.storage()
        return storage._replace(offset=each(lambda offset: offset * self.units.x, storage.offset))

    def _rescaled(self, block: Block) -> Block:
        backend, units = self.backend, self.units
        X, y = (backend.cast(a, unit.dtype) * unit for a, unit in ((block.X, units.x), (block.y, units.y)))
        return block._replace(X=X, y=y, unit=units.sqrt_w)


class Watched(View):
    """The same rows. `tick` is told how many of them, times members and targets, a pass has finished."""

    def __init__(self, inner: Source, tick: Callable[[int, Source], None]) -> None:
        super().__init__(inner)
        self.tick = tick

    def visit(self, task: Callable[[Block], Result], rows: slice | Array | None) -> Result:
        result = task(block := self.block(rows))
        self.tick(block.n, self)
        return result
