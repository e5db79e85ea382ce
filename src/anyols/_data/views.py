"""Sources that stand on another."""

import copy
import math
from collections.abc import Callable
from typing import Any, Self, TypeVar

from anyols import _tuning
from anyols._backend import Array, Backend
from anyols._data.block import Block
from anyols._data.partition import Partition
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
        self.verbatim, self.sparse = inner.verbatim, inner.sparse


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
        host, device = self.inner.backend, self.backend
        if not (rows is None or isinstance(rows, slice)):
            return self._sent(host.from_host(device.to_host(rows)))
        # Read-only or strided rows and dataframes are copied on the way, so send only a few at a time.
        wanted = range(self.n)[rows or slice(None)]
        step = max(1, _tuning.MOST_BLOCK // max(1, 8 * math.prod(self.batch) * (self.m + self.k)))
        if len(wanted) <= step:
            return self._sent(rows)
        whole: list[Any] = []
        for span in Partition.by(step, len(wanted)).spans:
            part = self._sent(slice(wanted[span].start, wanted[span].stop, wanted.step))[2:]
            whole = whole or each(lambda a: self._room_for(a, len(wanted)), list(part))
            for array, values in zip(whole, part, strict=True):
                if array is not None:
                    array[..., span, :] = values
        return Block(device, self.lead, *whole)

    def _sent(self, rows: slice | Array | None) -> Block:
        host, device = self.inner.backend, self.backend
        arrays: list[Any] = list(self.inner.block(rows)[2:])
        return Block(device, self.lead, *each(lambda a: device.from_host(host.to_host(a)), arrays))

    def _room_for(self, like: Array, rows: int) -> Array:
        shape = (*like.shape[:-2], rows, like.shape[-1])
        return self.backend.xp.empty(shape, dtype=like.dtype, device=self.backend.device)

    def storage(self) -> Storage:
        storage, send = self.inner.storage(), self.backend.from_host
        rounded = storage.rounded if isinstance(storage.rounded, bool) else send(storage.rounded)
        offset = each(lambda a: send(self.inner.backend.to_host(a)), storage.offset)
        return storage._replace(rounded=rounded, offset=offset)


class Units(Record):
    """Powers of two that multiply each column, and √w."""

    x: Array = axes(1, "p")
    y: Array = axes(1, "k")
    sqrt_w: Array = axes(1, 1)


class Rescaled(View):
    """The same rows in other units."""

    def __init__(self, inner: Source, units: Units) -> None:
        super().__init__(inner)
        self.units, self.sparse = units, False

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
