"""Take the factors' effects out of X and y. A pass sums each level's rows, solves, and subtracts."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

from anyols import _tuning
from anyols._backend import NUMPY, Array, Backend, Native
from anyols._data.block import Block
from anyols._data.partition import Partition
from anyols._data.records import Record, axes, each, joined
from anyols._data.source import Dense
from anyols._effects.elimination import not_converged
from anyols._effects.graph import Graph
from anyols._effects.levels import Levels
from anyols._errors import BadValues
from anyols._solve import bounds


class Labels(NamedTuple):
    """On the host."""

    codes: Sequence[Native]  # (n,) for each factor
    sizes: Sequence[int]


class Demeaned(Record):
    """Some of X's or y's, demeaned."""

    values: Array = axes("n", "k")
    effects: Array = axes("1+levels", "k")
    norms: Array = axes(1, "k")
    whole: Array = axes(1, "k")  # the norms before demeaning
    error: Array = axes(1, "k")  # a bound on its norm


def _summable(backend: Backend, a: Array) -> list[Array]:
    """High parts, any sum of which is exact, and a rest that is too small for its rounding to matter."""
    large = 4 * backend.xp.sum(backend.xp.abs(backend.detach(a)), axis=0, keepdims=True)
    high = (backend.detach(a) + large) - large
    return [high, a - high]


class Demeaner:
    """For members that share their weights."""

    def __init__(self, source: Dense, labels: Labels) -> None:
        backend, xp, block = source.backend, source.backend.xp, source.block()
        self.source, self.backend, self.sizes = source, backend, labels.sizes
        self.codes = [backend.from_host(codes)[:, None] for codes in labels.codes]
        self.used = self.w = None
        self.rows: Native = slice(None)  # those in use
        if block.used is not None:
            if not backend.all(xp.isfinite(block.sqrt_w())):
                raise BadValues
            self.used, self.w = (xp.reshape(a, (source.n, 1)) for a in (block.used, block.w()))
            self.rows = backend.to_host(self.w)[:, 0].nonzero()[0]
        self.graph = Graph([codes[self.rows] for codes in labels.codes], labels.sizes)
        self.levels = NUMPY.guarded(Levels, self.graph, self.on_host(self.w))
        self.weights = [backend.widened(backend.from_host(a)) for a in self.levels.weights]
        # The derivatives take the same passes as the values. One in the weights costs a pass for each order.
        self.least_passes = 1 + backend.tracked
        if self.w is not None and backend.has_derivatives(self.w):
            self._follow_weights(block)
        if self.levels.is_uneven:
            self._check_links()

    def _follow_weights(self, block: Block) -> None:
        """A row of weight 0 has a derivative too, unless a level of its own would fit it."""
        backend, xp, n = self.backend, self.backend.xp, self.source.n
        self.used = xp.all(xp.reshape(block.with_idle_rows().used, (-1, n, 1)), axis=0)
        for weights, codes in zip(self.weights, self.codes, strict=True):
            self.used = self.used & backend.take_rows(weights > 0, codes[:, 0])
        self.w, self.least_passes = xp.reshape(block._replace(used=self.used).w(), (n, 1)), 3
        self.weights = [self._sums(self.w, j) for j in range(len(self.sizes))]

    def _sums(self, values: Array, j: int) -> Array:
        return self.backend.segment_sum(values, self.codes[j], self.sizes[j])

    def _check_links(self) -> None:
        """Links too faint for the solve would pass for none. Then some effects would survive demeaning."""
        backend, xp, one = self.backend, self.backend.xp, self.backend.full((1, 1), 1.0)
        probe = reduce(xp.add, (xp.cos((backend.widened(a) + j) ** 2) for j, a in enumerate(self.codes)))
        left = self._plain_norms(self._of_columns(probe).values) / self._plain_norms(probe)
        if not backend.all(left < 100 * bounds.demeaning_noise(backend, one, one)):
            raise not_converged()

    def demeaned(self, arrays: Sequence[tuple[Array, Array]]) -> list[Demeaned]:
        """Each array, given with its shift. The columns are separate problems, so a few go at a time."""
        backend, xp, source = self.backend, self.backend.xp, self.source
        each_column = source.n * math.prod(source.batch)
        if backend.tracked or each_column * (source.p + source.k) <= _tuning.SMALL:
            return [self._of_batch(*pair) for pair in arrays]
        entries, workers = backend.schedule(each_column * (source.p + source.k), 8, 1)
        # One long column is fastest, but taking it from long rows reads a cache line for each entry.
        least = 1 if source.p <= _tuning.DEMEANED_COLUMNS else _tuning.DEMEANED_COLUMNS
        cuts = [Partition.by(max(least, entries // each_column), a.shape[-1]) for a, _ in arrays]
        results = [
            xp.empty((*a.shape[:-2], a.shape[-1], source.n), dtype=backend.wide, device=backend.device).mT
            for a, _ in arrays
        ]

        def of_span(task: tuple[int, slice]) -> Demeaned:
            i, span = task
            found = self._of_batch(*(a[..., span] for a in arrays[i]))
            results[i] = backend.assign(results[i], (..., span), found.values)
            return found.replace(values=None)

        parts = iter(
            backend.map(of_span, [(i, span) for i, cut in enumerate(cuts) for span in cut.spans], workers)
        )
        return [
            joined(backend, [next(parts) for _ in cut.spans], cut.sizes, -1).replace(values=values)
            for cut, values in zip(cuts, results, strict=True)
        ]

    def _of_batch(self, a: Array, shift: Array) -> Demeaned:
        """The members' columns lie side by side meanwhile."""
        backend, xp = self.backend, self.backend.xp
        values = backend.shifted(a, shift, backend.wide, None, self.used)
        *batch, n, columns = values.shape
        found = self._of_columns(xp.reshape(xp.moveaxis(values, -2, 0), (n, math.prod(batch) * columns)))
        return found.map(lambda b: xp.moveaxis(xp.reshape(b, (b.shape[0], *batch, columns)), 0, -2))

    def _of_columns(self, values: Array) -> Demeaned:
        backend, xp, levels = self.backend, self.backend.xp, self.levels
        starts = list(itertools.accumulate((self.sizes[j] for j in levels.factors), initial=0))
        alpha, whole = backend.full((starts[-1], values.shape[-1]), 0.0), self.norms(values)
        if not backend.all(xp.isfinite(whole)):
            raise BadValues
        given, solve = values, partial(NUMPY.guarded, self._solve)
        for passes in range(bounds.MAX_PASSES):
            before, weighed = values, values if self.w is None else values * self.w
            parts = _summable(backend, weighed) if levels.is_uneven else [weighed]
            sums = [reduce(xp.add, (self._sums(part, j) for part in parts)) for j in levels.factors]
            step = backend.linear(solve, solve, backend.concat(sums, axis=0))
            for start, stop, j in zip(starts, starts[1:], levels.factors, strict=False):
                effects = backend.take_rows(step[start:stop, :], self.codes[j][:, 0])
                if values is before or backend.tracked:
                    values = values - effects
                else:
                    values -= effects
            alpha, norms = alpha + step, self.norms(values)
            if levels.is_uneven:  # the faint rows must settle too
                first, left, moved = map(self._plain_norms, (given, values, values - before))
            else:
                first, left, moved = whole, norms, self.norms(values - before) if passes else whole
            allowed = bounds.demeaning_noise(backend, first, left)
            settled = backend.all(bounds.demeaning_suffices(backend, levels.error, moved, allowed))
            if settled and passes + 1 >= self.least_passes:
                break
        else:
            raise not_converged()
        if backend.any(nothing := (left <= allowed) & (left > 0)):
            values = values - xp.where(nothing, backend.detach(values), 0.0)
        return Demeaned(
            values, self._normalised(alpha), norms, whole, bounds.demeaning_noise(backend, whole, norms)
        )

    def _solve(self, sums: Native) -> Native:
        return self.levels.solve(NUMPY.widened(sums)) if sums.size else sums

    def _normalised(self, alpha: Array) -> Array:
        """The level, and then the factors' effects in the user's order, each with mean 0."""
        backend, xp, start = self.backend, self.backend.xp, 0
        parts = [backend.full((size, alpha.shape[-1]), 0.0) for size in self.sizes]
        level, total = backend.full((1, alpha.shape[-1]), 0.0), xp.sum(self.weights[0])
        for j in self.levels.factors:
            own = alpha[start : (start := start + self.sizes[j]), :]
            mean = backend.cross(self.weights[j] / xp.where(total > 0, total, 1.0), own)
            parts[j], level = own - mean, level + mean
        return backend.concat([level, *parts], axis=0)

    def norms(self, values: Array, live: bool = False) -> Array:
        """The weighted ones. Only if `live` do they have derivatives."""
        backend, xp, w = self.backend, self.backend.xp, self.w
        if not live:
            values, w = each(backend.detach, (values, w))
        squares = backend.squares(values) if w is None else backend.cross(w, values * values)
        if backend.all(plain := bounds.in_range(backend, squares, self.source.n, backend.wide)):
            return xp.sqrt(squares)
        safe = backend.norms(backend.detach(values if w is None else values * xp.sqrt(w)))
        return xp.where(plain, xp.sqrt(xp.where(plain, squares, 1.0)), safe)

    def _plain_norms(self, values: Array) -> Array:
        return self.backend.norms(self.backend.xp.where(self.used, self.backend.detach(values), 0.0))

    def on_host(self, column: Array | None) -> Native | None:
        return None if column is None else self.backend.to_host(column).ravel()[self.rows].astype(float)
