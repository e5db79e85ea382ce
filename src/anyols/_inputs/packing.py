"""Targets that lose the same rows to NaN are packed into one member of a batch, and so share its factor."""

from __future__ import annotations

import operator
from dataclasses import dataclass

import numpy as np

from anyols._backend import Array, Backend, Native
from anyols._data.block import Block
from anyols._data.faults import for_scanning, uneven_gaps
from anyols._data.records import Field, Some
from anyols._data.source import Dense, Rows, Source


@dataclass(frozen=True, eq=False)
class Packing:
    """The members lie along a last batch axis. All have equally many slots, so some repeat a target."""

    patterns: Native  # (k,): numbers from 0, equal for targets that lose the same rows
    slots: Native  # (members, slots): the target in each
    places: Native  # (k,): each target's slot, counted through all members

    @staticmethod
    def of(patterns: Native, m: int) -> Packing:
        sizes = np.bincount(patterns)
        # A member costs a copy of X and its Gram matrix, and a slot one product with X.
        widths = {*(-(-sizes.max() // np.arange(1, 5))), *2 ** np.arange(int(sizes.max()).bit_length())}
        width = min(sorted(widths), key=lambda c: (-(-sizes // c)).sum() * (m * (m + 60) + c * (2 * m + 100)))
        rooms, order = -(-sizes // width) * width, patterns.argsort(kind="stable")
        places = np.empty_like(order)
        places[order] = np.arange(len(order)) + (np.cumsum(rooms - sizes) - (rooms - sizes)).repeat(sizes)
        slots = order[sizes.cumsum() - 1].repeat(rooms)
        slots[places] = np.arange(len(order))
        return Packing(patterns, slots.reshape(-1, width), places)

    @staticmethod
    def singly(k: int) -> Packing:
        """Each target as a member, which is how files hold them."""
        return Packing(targets := np.arange(k), targets[:, None], targets)

    def packed(self, backend: Backend, a: Array) -> Array:
        """From (..., rows, k) to (..., members, rows, slots)."""
        xp = backend.xp
        taken = xp.take(a, backend.adopt(self.slots.ravel(), "slots"), axis=a.ndim - 1)
        return xp.moveaxis(xp.reshape(taken, (*a.shape[:-1], *self.slots.shape)), -2, -3)

    def unpacked(self, backend: Backend, a: Array) -> Array:
        """The reverse. One column stands for all of a member's slots."""
        xp, (members, width) = backend.xp, self.slots.shape
        batch, (rows, columns) = a.shape[:-3], a.shape[-2:]
        a = xp.moveaxis(xp.broadcast_to(a, (*batch, members, rows, columns)), -3, -2)
        places = backend.adopt(self.places if columns == width else self.places // width, "places")
        return xp.take(xp.reshape(a, (*batch, rows, members * columns)), places, axis=len(batch) + 1)

    def rows(self, source: Rows) -> Rows:
        def edit(dense: Dense) -> Dense:
            wider = dense.members((*dense.batch, len(self.slots)), lambda a: a[..., None, :, :])
            return wider.replace(y=self.packed(dense.backend, dense.y)) if dense.k else wider

        return source.edited(edit)

    def repacked(self, backend: Backend, record: Some, old: Packing | None) -> Some:
        """A record in this packing, from a coarser one or from none."""

        def moved(field: Field, arrays: list[Array]) -> Array:
            (a,) = arrays
            if field.columns == "k":
                return self.packed(backend, a if old is None else old.unpacked(backend, a))
            if old is None or a.ndim < 3 or a.shape[-3] == 1:
                return a[..., None, :, :] if old is None else a
            members = old.places[self.slots[:, 0]] // old.slots.shape[1]
            return backend.xp.take(a, backend.adopt(members, "members"), axis=a.ndim - 3)

        return record.combine([record], moved)


def packing_for(source: Source) -> Packing | None:
    """None if all targets lose the same rows."""
    if not (source.drop and source.k > 1):
        return None

    def of_block(block: Block) -> list[Native]:
        gaps, rows = uneven_gaps(block)
        return [np.packbits(block.backend.to_host(gaps[rows]), axis=0)]

    bits = np.concatenate(for_scanning(source).fold(of_block, operator.iadd))
    if not len(bits):
        return None
    return Packing.of(_numbered(bits.T.copy().view(f"V{len(bits)}")[:, 0]), source.m)


def for_members(backend: Backend, ridge: Array | None, packing: Packing | None) -> Array | None:
    """A penalty, once the targets lie along a last batch axis."""
    if ridge is None:
        return None
    return packing.packed(backend, ridge) if packing and ridge.shape[-1] > 1 else ridge.mT[..., None]


def finer(first: Packing | None, second: Packing | None, m: int) -> Packing | None:
    """One that keeps apart all that either does. It is `first` if that will do."""
    if first is None or second is None:
        return first or second
    patterns = _numbered(first.patterns * len(second.patterns) + second.patterns)
    return first if patterns.max() == first.patterns.max() else Packing.of(patterns, m)


def _numbered(values: Native) -> Native:
    return np.unique(values, return_inverse=True)[1]
