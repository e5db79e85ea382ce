"""Cross products about a shift.

A block becomes the panel √w · [1 | X − x_shift | y − y_shift]. Its first m columns are the design A,
whose column of ones (if there is an intercept) absorbs whatever the shift missed of the mean.
"""

import math

from anyols._backend import Array, Backend, DType, SparseRows, arrange
from anyols._data.block import Block, Frame
from anyols._data.records import Record, axes


class Moments(Record):
    gram: Array = axes("m", "m")  # G = AᵀA, or ZᵀZ for Z = A·basis; absent unless it was asked for
    cross: Array = axes("m", "k")  # Aᵀr
    squares: Array = axes(1, "k")  # Σ w·r²
    y_sums: Array = axes("lead", "k")  # Σ w·y, about its shift
    y_squares: Array = axes(1, "k")  # Σ w·y², about its shift
    weight: Array = axes(1, 1)  # Σ w
    nobs: Array = axes(1, 1, "integer")
    log_weight: Array | None = axes(1, 1)  # Σ count · log weight


def block_moments(frame: Frame, gram: bool, basis: Array | None, rotate: bool, block: Block) -> Moments:
    """One block's share of `Source.moments`, in the form of `Panel.products`."""
    backend, sqrt_w, sums = block.backend, block.scale(), Moments()
    panel = block.panel(frame, sqrt_w)
    if frame.coef is not None:
        sums.y_sums, sums.y_squares = backend.cross(panel.ones, panel.y), backend.squares(panel.y)
        panel.subtract(backend.cast(frame.coef, frame.dtype))
    square, sums.cross, sums.squares = panel.products(gram and basis is None)
    if basis is not None:
        square = backend.cross(Z := backend.rows_times(panel.design(), basis), Z)
        sums.cross = backend.cross(Z, panel.y) if rotate else sums.cross
    if square is not None:
        sums.gram = square
    sums.weight, sums.nobs, sums.log_weight = block.totals(sqrt_w)
    return sums


def added(backend: Backend, first: Moments, second: Moments) -> Moments:
    """The shares of two blocks. A short block may have its products in the other form."""
    if first.cross.shape[-1] != second.cross.shape[-1]:
        for sums in (first, second):
            sums.gram, sums.cross = arrange(backend, sums.gram, sums.cross)
    return first.plus(second)


def mean_frame(block: Block, dtype: DType) -> Frame:
    """Shift by the mean of a block, if there is an intercept. A shift has the type of what it shifts."""
    backend, xp = block.backend, block.backend.xp
    if not block.lead:
        x_shift, y_shift = (
            backend.full((1, a.shape[-1]), 0.0, backend.float_type(a)) for a in (block.X, block.y)
        )
        return Frame(x_shift, y_shift, dtype)
    n, p = block.X.shape[-2:]
    if block.used is None or (sqrt_w := block.sqrt_w()) is None:
        shares = backend.constant((1, n), 1 / n)
    else:
        total = backend.squares(sqrt_w)
        shares = (sqrt_w * sqrt_w).mT / xp.where(total > 0, total, 1.0)
    # All of a wide X is too much to widen, and so is a sample of each member on a device.
    x_type = dtype if n <= p else backend.wide
    if backend.waits and n > p and block.X.ndim > 2:
        x_type = backend.product_type(backend.float_type(block.X), math.inf)
    return Frame(_mean(block, shares, block.X, x_type), _mean(block, shares, block.y, backend.wide), dtype)


def _mean(block: Block, shares: Array, a: Array, dtype: DType) -> Array:
    backend = block.backend
    if block.used is None and a.dtype == backend.wide and not isinstance(a, SparseRows):
        return backend.times(shares, a)
    values = block.where_used(backend.cast(a, dtype))
    return backend.cast(backend.cast(shares, dtype) @ values, backend.float_type(a))


def centred(backend: Backend, frame: Frame, moments: Moments) -> Frame:
    """The frame at the means, given the moments in this one."""
    x_shift = to_mean(backend, frame.x_shift, moments.gram[..., :1, 1:], moments.weight)
    return Frame(x_shift, to_mean(backend, frame.y_shift, moments.y_sums, moments.weight), frame.dtype)


def to_mean(backend: Backend, shift: Array, sums: Array, weight: Array) -> Array:
    """Move a shift to the mean, given the weighted sums about it."""
    return backend.cast(shift + sums / backend.xp.where(weight > 0, weight, 1.0), shift.dtype)
