"""One pass over the rows: cross products about a shift.

A block becomes the panel √w · [1 | X − x_shift | y − y_shift]. Its first m columns are the design A,
whose column of ones (if there is an intercept) absorbs whatever the shift missed of the mean.
"""

from typing import NamedTuple

from anyols._backend import Array, DType
from anyols._kernel.rows import Block, Rows


class Frame(NamedTuple):
    """How a pass looks at the data."""

    x_shift: Array  # (1, p)
    y_shift: Array  # (1, k)
    dtype: DType  # of the products
    coef: Array | None = None  # (m, k): y gives way to the residuals r = y − A·coef


class Moments(NamedTuple):
    gram: Array | None  # (m, m): AᵀA, or ZᵀZ with Z = A·basis
    cross: Array  # (m, k): Aᵀr
    squares: Array  # (1, k): Σ r²
    y_sums: Array  # (lead, k): Σ y about its shift
    y_squares: Array  # (1, k): Σ y² about its shift
    weight: Array  # (1, 1): Σ w
    nobs: Array  # (1, 1)

    def plus(self, other: "Moments") -> "Moments":
        return Moments(*(a if a is None else a + b for a, b in zip(self, other, strict=True)))


def first_frame(rows: Rows, sample_size: int) -> Frame:
    """Shift by the mean of a sample. A bad guess costs a pass and no accuracy."""
    backend, xp = rows.backend, rows.backend.xp
    dtype = backend.product_type(rows.dtype, rows.n * rows.m * rows.width)
    if not (rows.lead and rows.n):
        zeros = (backend.full((1, a.shape[-1]), 0.0, backend.float_type(a)) for a in (rows.X, rows.y))
        return Frame(next(zeros), next(zeros), dtype)
    X, y, root, used = rows.sample(sample_size).read()
    if root is None:
        share = backend.full((1, X.shape[-2]), 1 / X.shape[-2])
    else:
        total = backend.squares(root)
        share = (root * root).mT / xp.where(total > 0, total, 1.0)

    def mean(a: Array) -> Array:
        values = backend.cast(a, backend.wide)
        values = values if used is None else xp.where(used, values, 0.0)
        return backend.cast(share @ values, backend.float_type(a))

    return Frame(mean(X), mean(y), dtype)


def to_mean(rows: Rows, shift: Array, sums: Array, weight: Array) -> Array:
    """Move a shift to the mean, given the weighted sums about it."""
    backend = rows.backend
    offset = sums / backend.xp.where(weight > 0, weight, 1.0)
    return backend.cast(shift + offset, shift.dtype)


def panel(rows: Rows, block: Block, frame: Frame) -> Array:
    shape = (*rows.batch, rows.n, rows.width)
    parts = ((block.X, frame.x_shift), (block.y, frame.y_shift))
    return rows.backend.panel(shape, frame.dtype, parts, block.root, block.used)


def measure(rows: Rows, frame: Frame, *, gram: bool, basis: Array | None = None) -> Moments:
    """One pass. It costs O(n·m·k) without the Gram matrix, and O(n·m²) more with it."""
    backend, m, lead = rows.backend, rows.m, rows.lead
    coef = None if frame.coef is None else backend.cast(frame.coef, frame.dtype)

    def measure_block(rows: Rows) -> Moments:
        block = rows.read()
        data = panel(rows, block, frame)
        if coef is not None:
            y = data[..., m:]
            y_sums, y_squares = backend.cross(data[..., :lead], y), backend.squares(y)
            data = backend.subtract_product(data, coef)
        if gram and basis is None:
            products, squares = backend.products(data, m)
            square, cross = products[..., :m], products[..., m:]
        else:
            design, residuals = data[..., :m], data[..., m:]
            cross, squares = backend.cross(design, residuals), backend.squares(residuals)
            square = None if basis is None else backend.cross(z := design @ basis, z)
        if coef is None:
            y_sums, y_squares = cross[..., :lead, :], squares
        return Moments(square, cross, squares, y_sums, y_squares, *_totals(rows, block))

    return rows.fold(measure_block, Moments.plus)


def _totals(rows: Rows, block: Block) -> tuple[Array, Array]:
    """The total weight and the number of observations."""
    backend, xp = rows.backend, rows.backend.xp
    if block.used is None:
        return backend.full((1, 1), rows.n), backend.full((1, 1), rows.n, backend.integer)
    repeats = (
        block.used if rows.counts is None else xp.where(block.used, rows.counts, xp.zeros_like(rows.counts))
    )
    nobs = xp.sum(backend.cast(repeats, backend.integer), axis=-2, keepdims=True)
    return backend.squares(block.root), nobs
