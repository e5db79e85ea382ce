"""The digest of any range of rows: its ragged ends as they are, and the rest from a tree of digests."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from anyols._backend import NUMPY, Array, Backend, Native
from anyols._data.records import Some, joined
from anyols._data.source import Dense
from anyols._merge.digest import Digest, condensed, copied, shrunk, stacked
from anyols._merge.steady import Decay, Steady

# From (..., rows, c) and an index (ranges, length), to (..., ranges, length, c).
Take = Callable[[Array, Array], Array]


def faded(source: Dense, halvings: Native) -> Dense:
    """With its weights halved so many times, (members, rows)."""
    backend = source.backend
    factors = backend.from_host(NUMPY.xp.exp2(-halvings))[(*[None] * (source.X.ndim - 3), ..., None)]
    return source.replace(
        weights=factors if source.weights is None else backend.widened(source.weights) * factors
    )


class Ranges:
    """A node holds 2ˡ leaves. Under `decay`, its weights are as of its last row. Indices are on the host."""

    def __init__(self, source: Dense, leaf: int, longest: int, decay: Decay | None) -> None:
        """There is no tree if the `longest` range is shorter than a `leaf`."""
        self.source, self.decay, self.leaf = source, decay, leaf if leaf <= longest else source.n + 1
        self.steady = decay and Steady.of(source, decay)
        levels: list[Digest] = []
        while (size := self.leaf << len(levels)) <= longest:
            levels.append(self._parents(levels[-1], size) if levels else self._leaves())
        self.counts = [level.X.shape[-3] for level in levels]
        if levels:  # each array has the nodes' rows one after another
            nodes = joined(source.backend, levels, self.counts, len(source.batch))
            self.nodes = nodes.map(
                lambda a: source.backend.xp.reshape(
                    a, (*source.batch, math.prod(a.shape[-3:-1]), a.shape[-1])
                )
            )

    def digest(
        self, take: Take, batch: tuple[int, ...], starts: Native, stops: Native, least: int = 1
    ) -> Digest:
        """For ranges along the last axis of `batch`, with weights as of each one's last row.

        It has at `least` so many rows.
        """
        if self.steady is None:
            return self._whole(take, batch, starts, stops, least)
        backend, xp, now = self.source.backend, self.source.backend.xp, NUMPY.clip(stops - 1, 0)
        cuts: Native = NUMPY.xp.sort(NUMPY.xp.maximum(self.steady.cuts[now], starts[:, None]), axis=1)
        since, values = (take(a, backend.from_host(now[:, None])) for a in self.steady[:2])
        parts: list[Digest] = []
        flags = []
        for high, low in itertools.pairwise([stops, *cuts.T[::-1], starts]):
            if parts and not (low < high).any():
                continue
            part = self._aged(self._whole(take, batch, low, high, least), NUMPY.clip(high - 1, 0), now)
            exact = (since <= backend.from_host(low)[:, None, None]) & bool(self.source.lead)
            parts.append(
                part.replace(X=xp.where(exact, 0.0, part.X), x_shift=xp.where(exact, values, part.x_shift))
            )
            flags.append(exact)
        whole = stacked(backend, batch, parts)
        shift = xp.where(flags[0], values, whole.x_shift)  # so that the rows yet to come are zeros too
        return whole.replace(X=whole.X + (whole.x_shift - shift), x_shift=shift)

    def _whole(self, take: Take, batch: tuple[int, ...], starts: Native, stops: Native, least: int) -> Digest:
        backend, xp, leaf = self.source.backend, NUMPY.xp, self.leaf
        low, high = -(-starts // leaf), stops // leaf
        left = xp.minimum(low * leaf, stops) - starts
        ragged = left + stops - xp.maximum(high * leaf, starts + left)
        steps: Native = NUMPY.arange(max(least, int(ragged.max())))
        positions = starts[:, None] + steps
        if self.counts:
            positions += (steps >= left[:, None]) * (stops - starts - ragged)[:, None]
        inside, now = steps < ragged[:, None], NUMPY.clip(stops - 1, 0)[:, None]
        index = backend.from_host(positions := xp.minimum(positions, now))

        def rows_of(a: Array) -> Array:
            chosen = take(a, index)
            return backend.xp.broadcast_to(chosen, (*chosen.shape[:-2], len(steps), a.shape[-1]))

        rows = self.source.members(batch, rows_of)
        rows = rows if self.decay is None else faded(rows, self.decay.halvings(positions, now))
        if not inside.all():
            rows = rows.masked(backend.from_host(inside)[(*[None] * (len(batch) - 1), ..., None)])
        nodes = (self._node(take, *found, now[:, 0]) for found in self._cover(low, high))
        return stacked(backend, batch, [copied(rows.block()), *nodes])

    def _cover(self, low: Native, high: Native) -> list[tuple[Native, Native]]:
        """Nodes that make up the leaves from low to high, each with its last row, or −1 for none."""
        xp, nodes, lasts, first = NUMPY.xp, [], [], 0
        for level, count in enumerate(self.counts):
            from_low = (low < high) & (low % 2 == 1)
            from_high = (low + from_low < high) & (high % 2 == 1)
            for taken, place in ((from_low, low), (from_high, high - 1)):
                nodes.append(xp.where(taken, first + place, -1))
                lasts.append(xp.where(taken, ((place + 1) * self.leaf << level) - 1, -1))
            low, high, first = (low + 1) // 2, high // 2, first + count
        if not nodes:
            return []
        table, ends = xp.stack(nodes), xp.stack(lasts)
        order = xp.argsort(-table, axis=0)[: int(xp.max(xp.sum(table >= 0, axis=0))), :]
        return [*zip(*(xp.take_along_axis(a, order, axis=0) for a in (table, ends)), strict=True)]

    def _node(self, take: Take, nodes: Native, lasts: Native, now: Native) -> Digest:
        backend, total = self.source.backend, sum(self.counts)

        def of(a: Array) -> Array:
            rows = a.shape[-2] // total
            return take(a, backend.from_host(NUMPY.clip(nodes, 0)[:, None] * rows + NUMPY.arange(rows)))

        digest, present = self.nodes.map(of), backend.from_host(nodes >= 0)[:, None, None]
        digest = self._aged(digest, lasts, now)
        sizes = {name: getattr(digest, name) for name in ("weights", "nobs", "log_weight")}
        return digest.replace(
            **{name: backend.xp.where(present, a, backend.xp.zeros_like(a)) for name, a in sizes.items()}
        )

    def _leaves(self) -> Digest:
        source, leaf, count = self.source, self.leaf, self.source.n // self.leaf

        def in_leaves(a: Array) -> Array:
            return source.backend.xp.reshape(
                a[..., : count * leaf, :], (*a.shape[:-2], count, leaf, a.shape[-1])
            )

        leaves = source.members((*source.batch, count), in_leaves)
        if self.decay is not None:
            rows = NUMPY.xp.reshape(NUMPY.arange(count * leaf), (count, leaf))
            leaves = faded(leaves, NUMPY.clip(self.decay.halvings(rows, rows[:, -1:]), 0))
        return stacked(source.backend, leaves.batch, [condensed(leaves)])

    def _parents(self, children: Digest, size: int) -> Digest:
        backend, count = self.source.backend, children.X.shape[-3] // 2
        first, second = (children.map(lambda a, i=i: a[..., i : 2 * count : 2, :, :]) for i in (0, 1))  # type: ignore[misc]
        lasts = NUMPY.arange(1, count + 1) * size - 1
        both = [self._aged(first, lasts - size // 2, lasts), second]
        return shrunk(backend, self.source.lead, stacked(backend, (*self.source.batch, count), both))

    def _aged(self, digest: Digest, then: Native, now: Native) -> Digest:
        """Time goes back only between groups, and a node that spans two is never used."""
        if self.decay is None:
            return digest
        backend = self.source.backend
        return aged(backend, digest, NUMPY.clip(self.decay.halvings(then, now), 0), ["weights"])


def aged(backend: Backend, record: Some, halvings: Native, names: Sequence[str]) -> Some:
    """Sums over rows, once the weights of each member are halved so many times. `names` scale with them."""
    factors, logs = (
        backend.from_host(a)[..., None, None] for a in (NUMPY.xp.exp2(-halvings), -math.log(2) * halvings)
    )
    arrays = record.arrays()
    log_weight = arrays["log_weight"] + backend.widened(arrays["nobs"]) * logs
    return record.replace(log_weight=log_weight, **{name: arrays[name] * factors for name in names})
