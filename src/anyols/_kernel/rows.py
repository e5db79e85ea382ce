"""A problem's data, read a block of rows at a time. Nothing here copies X whole."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple, TypeVar

from anyols._backend import Array, Backend, DType
from anyols._backend.arithmetic import RUN
from anyols._errors import NotFinite

Result = TypeVar("Result")
Sums = TypeVar("Sums", bound=tuple[Array, ...])

SMALL = 2**16  # work on this many entries is never divided


class Units(NamedTuple):
    """Powers of two that bring each column, and the root weights, near 1."""

    x: Array
    y: Array
    root: Array


class Origin(NamedTuple):
    """For rows that stand in for other data: how that was rounded."""

    eps: float  # of the type that X was stored in
    offset: Array  # (1, p): what was subtracted from X since, or 0 for columns that were exact


class Block(NamedTuple):
    X: Array
    y: Array
    root: Array | None  # √(weight · count): 0 in rows not used, NaN or infinite where either is bad
    used: Array | None  # None if every row is


class Rows(NamedTuple):
    """X (..., n, p), y (..., n, k), weights and counts (..., n, 1), all with equally many axes."""

    backend: Backend
    batch: tuple[int, ...]
    X: Array
    y: Array
    dtype: DType  # of the results
    lead: int = 0  # columns of ones before X: 1 with an intercept
    weights: Array | None = None
    counts: Array | None = None
    drop: bool = False  # whether NaN removes a row
    units: Units | None = None
    origin: Origin | None = None
    tick: Callable[["Rows"], None] | None = None  # told of each block that a pass has finished
    chosen: Array | None = None  # (n,): the indices of the rows that are meant. Only for many blocks' worth
    names: tuple[str, ...] | None = None  # of X's columns, for messages
    remote: bool = False  # whether the arrays are on the host, and `take` fetches from them

    @property
    def n(self) -> int:
        return self.X.shape[-2] if self.chosen is None else self.chosen.shape[0]  # type: ignore[no-any-return]

    @property
    def m(self) -> int:
        """The number of parameters."""
        return self.lead + self.X.shape[-1]  # type: ignore[no-any-return]

    @property
    def width(self) -> int:
        return self.lead + self.X.shape[-1] + self.y.shape[-1]  # type: ignore[no-any-return]

    @property
    def tolerances(self) -> tuple[float, float]:
        """The relative errors that are always good enough: in coefficients, and in rss and variances."""
        return (1e-5, 1e-4) if self.backend.eps[self.dtype] > 1e-10 else (1e-12, 1e-10)

    @property
    def weighs(self) -> bool:
        return self.weights is not None or self.counts is not None or self.drop

    @property
    def may_be_empty(self) -> bool:
        return self.weighs or self.n == 0

    def take(self, rows: slice | Array) -> "Rows":
        """A range of rows, or a copy of those at some indices."""
        if self.chosen is not None:
            rows = self.chosen[rows] if isinstance(rows, slice) else self.backend.xp.take(self.chosen, rows)
        if self.remote:
            X, y, weights, counts = (a and a.fetch(rows) for a in (self.X, self.y, self.weights, self.counts))
        elif isinstance(rows, slice):
            X, y = self.X[..., rows, :], self.y[..., rows, :]
            weights = None if self.weights is None else self.weights[..., rows, :]
            counts = None if self.counts is None else self.counts[..., rows, :]
        else:
            arrays = self.X, self.y, self.weights, self.counts
            X, y, weights, counts = (a if a is None else self.backend.take_rows(a, rows) for a in arrays)
        rest = self.drop, self.units, self.origin
        return Rows(self.backend, self.batch, X, y, self.dtype, self.lead, weights, counts, *rest)

    def visit(self, task: Callable[["Rows"], Result], rows: slice | Array) -> Result:
        """Run `task` on some of the rows, as part of a pass."""
        result = task(block := self.take(rows))
        if self.tick is not None:
            self.tick(block)
        return result

    def of_members(self, batch: tuple[int, ...], cut: Callable[[Array], Array]) -> "Rows":
        """Some of the members. `cut` takes them from an array, and passes None on."""
        X, y, weights, counts = map(cut, (self.X, self.y, self.weights, self.counts))
        origin = self.origin and self.origin._replace(offset=cut(self.origin.offset))
        return self._replace(batch=batch, X=X, y=y, weights=weights, counts=counts, origin=origin)

    def sample(self, size: int) -> "Rows":
        """About `size` evenly spread rows. An odd step keeps out of phase with most periodic data."""
        return self.take(slice(None, None, self.n // size | 1))

    def read(self) -> Block:
        """These rows, in their units, with their weights. Meant for a block's worth."""
        backend, X, y = self.backend, self.X, self.y
        used = self.used()
        root = None if used is None else self._root(used)
        if self.units is not None:
            X, y = (backend.cast(a, unit.dtype) * unit for a, unit in ((X, self.units.x), (y, self.units.y)))
            root = None if root is None else root * self.units.root
        return Block(X, y, root, used)

    def used(self) -> Array | None:
        """Which rows count, or None if all do."""
        if not self.weighs:
            return None
        backend, xp = self.backend, self.backend.xp
        given = self._factors()
        flags = [a != 0 for a in given]
        if self.drop:
            flags += [~xp.isnan(a) for a in given]
            flags += [~_has_nan(backend, a) for a in (self.X, self.y) if backend.is_floating(a)]
        return reduce(xp.logical_and, flags or [backend.full((self.n, 1), True, xp.bool)])

    def masked(self) -> "Rows":
        """The same rows with a count of 0 in those to drop, so that X or y can be looked at alone."""
        if not self.drop:
            return self
        counts = 1.0 if self.counts is None else self.backend.cast(self.counts, self.backend.wide)
        used, xp = self.used(), self.backend.xp
        weights = None if self.weights is None else xp.where(used, self.weights, xp.zeros_like(self.weights))
        return self._replace(
            weights=weights, counts=xp.where(used, counts + self.backend.nothing(), 0.0), drop=False
        )

    def precisions(self, used: Array | None) -> Array:
        """weight · count, and zero in the rows not `used`."""
        backend, xp = self.backend, self.backend.xp
        factors = self._factors() or [backend.full((self.n, 1), 1.0)]
        return reduce(xp.multiply, factors if used is None else [xp.where(used, a, 0.0) for a in factors])

    def _factors(self) -> list[Array]:
        """Whichever of weights and counts there are, in the wide type."""
        backend = self.backend
        return [backend.cast(a, backend.wide) for a in (self.weights, self.counts) if a is not None]

    def _root(self, used: Array) -> Array:
        backend, xp = self.backend, self.backend.xp
        given = self._factors()
        if not given:
            return backend.cast(used, backend.wide)
        if self.counts is not None and backend.is_floating(self.counts):
            given[-1] = xp.where(given[-1] == xp.floor(given[-1]), given[-1], math.nan)
        root = reduce(xp.multiply, map(xp.sqrt, given))
        return root if len(given) == 1 and not self.drop else xp.where(used, root, 0.0)

    def plan(self, cost: int = 8) -> tuple[int, int]:
        """The rows in a block and the threads for a pass that needs `cost` bytes for each entry."""
        # Autodiff would give each block a gradient of X's size.
        if self.backend.tracked or self.backend.traced:
            return self.n, 1
        n, width = self.n, self.width
        stride = math.prod(self.batch) * width
        if n * stride <= SMALL:
            return n, 1
        cost += 48 // width if self.may_be_empty else 0  # the weights' own arithmetic
        entries, workers = self.backend.schedule(n * stride, cost, width)
        step = max(16, entries // stride)
        if stride == width and n > (m := self.m):
            step = max(step, 3 * m)  # adding up an m × m product must cost little beside making it
        if n <= step * (1 if stride == width else 2):  # a piece of a batch is about a block already
            return n, 1
        workers = min(workers, -(-n // step))
        blocks = workers * -(-n // (step * workers))  # the same number for each thread
        step = -(-n // blocks)
        grain = 3 * RUN if step > 12 * RUN else RUN if step > 2 * RUN else 1
        return step + -step % grain, workers

    def fold(
        self, task: Callable[["Rows"], Result], merge: Callable[[Result, Result], Result], cost: int = 8
    ) -> Result:
        """Run `task` on every block and merge the results in row order."""
        step, workers = self.plan(cost)
        if step >= self.n:
            plain = not (self.tick or self.remote) and self.chosen is None
            return task(self) if plain else self.visit(task, slice(None))
        spans, small = range(0, self.n, step), self.width <= 128
        return fold_spans(self.backend, spans, partial(self.visit, task), merge, workers, small)

    def rescaled(self) -> "Rows":
        """The same rows, in units where their squares neither overflow nor vanish.

        Returns `self` if that is so already. Raises NotFinite if a row in use holds a bad value.
        """
        backend, xp = self.backend, self.backend.xp
        if self.units is not None:
            return self
        peaks = self.fold(_peaks, lambda a, b: tuple(map(xp.maximum, a, b)))
        if not all(backend.all(xp.isfinite(peak)) for peak in peaks):
            raise NotFinite
        exponents = [xp.round(xp.log2(xp.where(peak > 0, peak, 1.0))) for peak in peaks]
        if all(backend.all(xp.abs(e) < backend.max_exponent[self.dtype] // 6) for e in exponents):
            return self
        units = (xp.clip(-e, -(top := backend.max_exponent[e.dtype]), top) for e in exponents)
        return self._replace(units=Units(*map(backend.powers_of_two, units)))


def with_batch(backend: Backend, arrays: Sequence[Array], batch: tuple[int, ...]) -> list[Array]:
    """Views with the whole batch, which vmap and concatenation need of every array."""
    return [backend.xp.broadcast_to(a, (*batch, *a.shape[-2:])) if batch else a for a in arrays]


def with_target_members(arrays: Sequence[Array], per_target: int) -> list[Array]:
    """With each target as a member, along a last batch axis. The first arrays have a column for each."""
    return [a.mT[..., None] if i < per_target else a[..., None, :, :] for i, a in enumerate(arrays)]


def fold_spans(
    backend: Backend,
    starts: range,
    task: Callable[[slice], Result],
    merge: Callable[[Result, Result], Result],
    workers: int,
    small: bool,
) -> Result:
    """Run `task` on the span from each start to the next, and merge the results in order."""

    def run(share: range) -> Result:
        return reduce(merge, (task(slice(start, min(start + starts.step, starts.stop))) for start in share))

    # Many shares even out the threads' progress, where their results are `small` to keep.
    count = min(len(starts), workers * (32 if workers > 1 and small else 1))
    shares = [starts[len(starts) * i // count : len(starts) * (i + 1) // count] for i in range(count)]
    return reduce(merge, backend.map(run, shares, workers))


def add_fields(total: Sums, more: Sums) -> Sums:
    """Merge the named tuples of two blocks' sums. Fields may be None, and `total` may be overwritten."""
    sums = list(total)
    for field, values in enumerate(more):
        if values is not None:
            sums[field] += values
    return type(total)(*sums)


def _has_nan(backend: Backend, a: Array) -> Array:
    """Which rows hold a NaN. A product is the fastest reduction of short rows."""
    a = backend.cast(a, backend.float_type(a))
    columns = a.shape[-1]
    return backend.xp.isnan(a @ backend.full((columns, 1), 0.5 / max(1, columns), a.dtype))


def _peaks(rows: Rows) -> tuple[Array, ...]:
    """The largest magnitude in each column of X, y and the root weights."""
    backend, xp = rows.backend, rows.backend.xp
    X, y, root, used = rows.read()
    sizes = [xp.abs(backend.cast(a, backend.float_type(a))) for a in (X, y)]
    if used is not None:
        sizes = [xp.where(used, size, 0.0) for size in sizes]
    sizes.append(backend.full((1, 1), 1.0) if root is None else root)
    return tuple(xp.max(size, axis=-2, keepdims=True) for size in sizes)
