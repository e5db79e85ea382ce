"""Some rows in memory, with their weights."""

import math
from functools import reduce
from typing import NamedTuple

from anyols._backend import Array, Backend, DType, Panel, SparseRows
from anyols._data.records import Record, axes


class Frame(Record):
    """How a pass looks at the data."""

    x_shift: Array = axes(1, "p", "X")
    y_shift: Array = axes(1, "k", "y")
    dtype: DType = None  # of the products
    coef: Array | None = axes("m", "k")  # if given, y gives way to the residuals r = y − A·coef


class Block(NamedTuple):
    """X (..., n, p), y (..., n, k), weights and counts (..., n, 1), all with equally many axes."""

    backend: Backend
    lead: int  # columns of ones before X: 1 with an intercept
    X: Array
    y: Array
    weights: Array | None = None
    counts: Array | None = None
    used: Array | None = None  # which rows count, or None if all do. The others may hold anything
    unit: Array | None = None  # a factor for √weight
    leverage: Array | None = None  # what absorbed effects add to each row's

    @property
    def n(self) -> int:
        return self.X.shape[-2]

    def factors(self) -> list[Array]:
        """Whichever of weights and counts there are, in the wide type. A mask says no more than `used`."""
        backend = self.backend
        return [
            backend.widened(a)
            for a in (self.weights, self.counts)
            if a is not None and a.dtype != backend.xp.bool
        ]

    def where_used(self, a: Array, other: float = 0.0) -> Array:
        if self.used is None or (self.used.shape[:-1] == a.shape[:-1] and self.backend.evidently(self.used)):
            return a
        return self.backend.xp.where(self.used, a, other)

    def w(self) -> Array:
        """weight · count, and 0 in the rows that are not used."""
        xp, factors = self.backend.xp, self.factors() or [self.backend.full((self.n, 1), 1.0)]
        return reduce(xp.multiply, map(self.where_used, factors))

    def sqrt_w(self) -> Array | None:
        """√w, or None if that is 1. It is NaN or infinite where a weight or a count is bad."""
        if self.used is None:
            return None
        backend, xp, factors = self.backend, self.backend.xp, self.factors()
        if self.counts is not None and backend.is_floating(self.counts):
            factors[-1] = xp.where(factors[-1] == xp.floor(factors[-1]), factors[-1], math.nan)
        if factors:
            root = self.where_used(reduce(xp.multiply, map(xp.sqrt, factors)))
        else:
            root = backend.widened(self.used)
        return root if self.unit is None else root * self.unit

    def panel(self, frame: Frame, factors: Array | None) -> Panel:
        """factors · [1 | X − x_shift | y − y_shift], and zero in the rows that are not used."""
        if self.used is not None and (factors is None or self._is_only_masked()):
            factors = self.used
        X, y = (self.X, frame.x_shift), (self.y, frame.y_shift)
        return self.backend.panel(self.lead, X, y, frame.dtype, factors, self.used)

    def _is_only_masked(self) -> bool:
        given = (a for a in (self.weights, self.counts) if a is not None)
        return self.unit is None and all(a.dtype == self.backend.xp.bool for a in given)

    def scale(self) -> Array | None:
        """The same as `sqrt_w` for `panel` and `totals`, but a mask stays one."""
        return self.used if self.used is None or self._is_only_masked() else self.sqrt_w()

    def totals(self, sqrt_w: Array | None) -> tuple[Array, Array, Array | None]:
        """Σ w; the number of rows, with their counts; and `log_weight`."""
        backend, xp, used, counts = self.backend, self.backend.xp, self.used, self.counts
        if used is None or sqrt_w is None:
            n = self.X.shape[-2]
            return backend.constant((1, 1), float(n)), backend.constant((1, 1), n, backend.integer), None
        if counts is None:
            nobs = backend.count(used)
        else:
            repeats = backend.cast(xp.where(used, counts, xp.zeros_like(counts)), backend.integer)
            nobs = xp.sum(repeats, axis=-2, keepdims=True)
        return backend.widened(nobs) if sqrt_w is used else backend.squares(sqrt_w), nobs, self.log_weight()

    def log_weight(self) -> Array | None:
        """Σ count · log weight, for the likelihood. None without weights, or with a mask."""
        backend, xp = self.backend, self.backend.xp
        if self.weights is None or self.weights.dtype == xp.bool:
            return None
        logs = xp.log(self.where_used(backend.widened(self.weights), 1.0))
        if self.counts is not None:
            logs = logs * self.where_used(backend.widened(self.counts))
        return xp.sum(logs, axis=-2, keepdims=True)

    def with_idle_rows(self) -> "Block":
        """Also use the finite rows of weight 0. They add nothing, but their weights have derivatives."""
        backend, xp = self.backend, self.backend.xp
        if self.used is None or self.weights is None or not backend.has_derivatives(self.weights):
            return self
        # Their squares must be finite too, since 0 · ∞ is NaN.
        X, y, *factors = (backend.widened(backend.detach(a)) for a in (self.X, self.y, *self.factors()))
        size = reduce(xp.add, [backend.row_sums(X * X), backend.row_sums(y * y), *factors])
        narrowest = backend.wider(backend.float_type(self.X), backend.float_type(self.y))
        finite = size < 2.0 ** (backend.max_exponent[narrowest] * 7 // 8)
        return self._replace(
            used=self.used | (finite if self.counts is None else finite & (backend.widened(self.counts) != 0))
        )


def rows_in_use(block: Block, drop: bool) -> Array:
    """Those without a weight or count of 0 and, with `drop`, without NaN."""
    backend, xp = block.backend, block.backend.xp
    factors = [a for a in (block.weights, block.counts) if a is not None]
    flags = [a if a.dtype == xp.bool else a != 0 for a in factors]
    if drop:
        flags += [~xp.isnan(backend.widened(a)) for a in factors if backend.is_floating(a)]
        flags += [~_has_nan(backend, a) for a in (block.X, block.y) if backend.is_floating(a)]
    return reduce(xp.logical_and, flags or [backend.full((block.n, 1), True, xp.bool)])


def _has_nan(backend: Backend, a: Array) -> Array:
    """Which rows hold a NaN. A product is the fastest reduction of short rows."""
    a = a.faults() if isinstance(a, SparseRows) else a
    a, columns = backend.cast(a, backend.float_type(a)), a.shape[-1]
    return backend.xp.isnan(a @ backend.full((columns, 1), 0.5 / max(1, columns), a.dtype))
