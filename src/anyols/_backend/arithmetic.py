"""A backend's passes over rows and groups of rows, in plain Array API."""

from collections.abc import Callable, Sequence
from functools import reduce

from anyols._backend.basics import Basics
from anyols._backend.panel import Panel
from anyols._backend.types import Array, DType, Native

# Rounding error grows with the length of a sum, so products are summed in runs of this many rows.
# Powers of two are slow: they collide in the cache.
RUN = 600


def transposed_product(a: Array, b: Array) -> Array:
    return a.mT @ b


class Arithmetic(Basics):
    # Passes over rows

    def join(self, first: Array, last: Array, axis: int) -> Array:
        """Concatenate matrices, whose batch axes broadcast. If one is empty, the other is not copied."""
        if not (first.shape[axis] and last.shape[axis]):
            return first if first.shape[axis] else last
        if first.shape[:-2] != last.shape[:-2]:
            batch = self.xp.broadcast_arrays(first[..., :0, :0], last[..., :0, :0])[0].shape[:-2]
            first, last = (self.xp.broadcast_to(a, (*batch, *a.shape[-2:])) for a in (first, last))
        return self.concat([first, last], axis)

    def concat(self, parts: Sequence[Array], axis: int) -> Array:
        return self.xp.concat(parts, axis=axis)

    def unrounded(self, a: Array, shift: Array) -> tuple[Array, Array]:
        """A pair with the same difference. Integers too long for a float are shifted in two parts."""
        if (
            self.is_floating(a)
            or not self.xp.isdtype(a.dtype, "integral")
            or self.xp.iinfo(a.dtype).bits < 32
        ):
            return a, shift
        if self.evidently(self.xp.abs(shift) < 0.25 / self.eps[self.wide]):
            return a, shift
        low = a % 2048
        return self.cast(a - low, self.wide) - shift + self.cast(low, self.wide), self.xp.zeros_like(shift)

    def shifted(
        self, a: Array, shift: Array, dtype: DType, factors: Array | None, used: Array | None
    ) -> Array:
        """(a − shift) · factors in `dtype`, and zero in the rows that are not used.

        The difference is taken in the wider of `dtype` and the shift's type.
        """
        a, shift = self.unrounded(a, shift)
        exact = self.wider(dtype, shift.dtype)
        result = self.cast(self.cast(a, exact) - self.cast(shift, exact), dtype)
        if factors is not None:
            result = result * factors
        return result if used is None else self.xp.where(used, result, 0.0)

    def panel(
        self,
        lead: int,
        X: tuple[Array, Array],
        y: tuple[Array, Array],
        dtype: DType,
        factors: Array | None,
        used: Array | None,
    ) -> Panel:
        """`lead` columns of ones, then X and y, each given with its shift and treated as by `shifted`."""
        if factors is None:
            ones = self.full((X[0].shape[-2], lead), 1.0, dtype)
        else:
            factors = self.cast(factors, dtype)
            ones = factors[..., :lead]
        return Panel(
            self, ones, self.shifted(*X, dtype, factors, used), self.shifted(*y, dtype, factors, used)
        )

    def cross(self, a: Array, b: Array) -> Array:
        """aᵀb, in the wide type."""
        return self.in_runs(transposed_product, a, b, self.run_length(min(a.shape[-1], b.shape[-1])))

    def run_length(self, columns: int) -> int:
        """Longer for wider products, so that adding them up costs little beside making them."""
        return RUN * (1 + columns // 200)

    def squares(self, a: Array) -> Array:
        """Each column's sum of squares, as a row, in the wide type."""
        return self.xp.sum(a * a, axis=-2, keepdims=True, dtype=self.wide)

    def count(self, flags: Array) -> Array:
        """How many rows of a column are true."""
        return self.xp.sum(self.cast(flags, self.integer), axis=-2, keepdims=True)

    def row_sums(self, a: Array) -> Array:
        return self.xp.sum(a, axis=-1, keepdims=True)

    def diagonal(self, matrices: Array) -> Array:
        """The diagonal, as a row."""
        return self.xp.linalg.diagonal(matrices)[..., None, :]

    def in_runs(self, product: Callable[[Array, Array], Array], a: Array, b: Array, run: int) -> Array:
        """Add up a product over runs of rows, in the wide type."""
        rows = a.shape[-2]
        if rows <= run:
            return self.cast(product(a, b), self.wide)
        count, rest = divmod(rows, run)
        whole = rows - rest
        stacks = (
            self.xp.reshape(c[..., :whole, :], (*c.shape[:-2], count, run, c.shape[-1])) for c in (a, b)
        )
        total = self.add_runs(product(*stacks))
        return total + product(a[..., whole:, :], b[..., whole:, :]) if rest else total

    def add_runs(self, products: Array) -> Array:
        return self.xp.sum(products, axis=-3, dtype=self.wide)

    # Groups of rows

    def take_rows(self, a: Array, index: Array) -> Array:
        return self.xp.take(a, index, axis=a.ndim - 2)

    def pick(self, a: Array, indices: Sequence[Array]) -> Array:
        """Index the leading axes with arrays that broadcast together."""
        rest = a.shape[len(indices) :]
        ranges = [self.arange(n)[(..., *[None] * i)] for i, n in enumerate(rest[::-1])]
        return a[(*(index[(..., *[None] * len(rest))] for index in indices), *ranges[::-1])]

    def moved(self, a: Array, source: int, destination: int) -> Array:
        """A copy with an axis moved, in memory too."""
        moved = self.xp.moveaxis(a, source, destination)
        return self.xp.reshape(self.copy(self.xp.reshape(moved, (-1,)), a.dtype), moved.shape)

    def codes(self, *keys: Array) -> Array:
        """Number the distinct rows of some columns (..., n, 1) in order, from 0 in each member."""
        xp, (*earlier, last) = self.xp, self.xp.broadcast_arrays(*keys)
        order = xp.argsort(last, axis=-2, stable=True)
        for key in reversed(earlier):
            again = xp.argsort(xp.take_along_axis(key, order, axis=-2), axis=-2, stable=True)
            order = xp.take_along_axis(order, again, axis=-2)
        ordered = (xp.take_along_axis(key, order, axis=-2) for key in (*earlier, last))
        changes = reduce(xp.logical_or, (key[..., 1:, :] != key[..., :-1, :] for key in ordered))
        ranks = self.running_sum(self.cast(changes, self.integer))
        return xp.take_along_axis(ranks, xp.argsort(order, axis=-2), axis=-2)

    def sort_by_code(self, codes: Array, size: int) -> tuple[Array, Native]:
        """The stable order of flat codes, and on the host where each of 0 to `size` starts in it."""
        xp, order = self.xp, self.xp.argsort(codes, stable=True)
        slots = xp.arange(size + 1, dtype=codes.dtype, device=self.device)
        return order, self.to_host(xp.searchsorted(xp.take(codes, order), slots))

    def running_sum(self, a: Array) -> Array:
        """The sums of the first 0, 1, ... n rows."""
        first = self.full((*a.shape[:-2], 1, a.shape[-1]), 0, a.dtype)
        return self.concat([first, self.xp.cumulative_sum(a, axis=-2)], axis=-2)

    def segment_sum(self, a: Array, codes: Array, size: int) -> Array:
        """Add up the rows of (..., n, c) that have the same code, (..., n, 1), into (..., size, c)."""
        slots = self.xp.arange(size, dtype=codes.dtype, device=self.device)
        runs = (slice(start, min(start + RUN, a.shape[-2])) for start in range(0, a.shape[-2], RUN))
        sums = (self.cast(codes[..., run, :] == slots, a.dtype).mT @ a[..., run, :] for run in runs)
        return reduce(self.xp.add, sums)
