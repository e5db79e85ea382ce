"""The moments of moving windows. Nothing is subtracted, so a row that has left leaves no trace.

The windows of a cell share a core, to which each adds some rows at either side. The core gives them all their
shift and, if they need it, their basis and their first guess.
"""

from __future__ import annotations

from collections.abc import Sequence

from anyols._backend import Array, Backend, Operand
from anyols._data.block import Frame
from anyols._data.moments import Moments, mean_frame
from anyols._data.records import each
from anyols._data.source import Dense
from anyols._merge.constants import set_aside
from anyols._merge.digest import Digest
from anyols._merge.plans import Sides
from anyols._solve import bounds
from anyols._solve.cholesky import Factor, Factored, cholesky


def factor_windows(source: Dense, core: Digest, sides: Sides, constant: Array | None) -> Factored:
    """For the windows of some cells, as a batch (..., cells, s), less any `constant` columns."""
    backend, xp = source.backend, source.backend.xp
    guess, sums, basis = _measure_core(source, core, None if constant is None else xp.any(constant, axis=-3))
    frame = Frame(core.x_shift, core.y_shift, backend.wide, guess)
    if source.lead and not backend.evidently(has_core := core.nobs > 0):
        near = mean_frame(sides.rows.block(), backend.wide)
        frame.x_shift = xp.where(has_core, frame.x_shift, backend.widened(near.x_shift))
        frame.y_shift = xp.where(has_core, frame.y_shift, backend.widened(near.y_shift))
    moments = sides.finished(_add_sides(sides, frame, sums, basis))
    moments = moments if constant is None else set_aside(backend, moments, constant)

    frame, basis = each(lambda a: a[..., None, :, :], (frame, basis))
    factor = cholesky(backend, moments.gram, backend.wide, basis, source.n)
    return Factored(source, frame, moments, factor, basis)


def _measure_core(
    source: Dense, core: Digest, constant: Array | None
) -> tuple[Array | None, Moments, Factor | None]:
    """The cores' moments. If many would lose digits, they come with a guess and in a basis."""
    backend, xp, own = source.backend, source.backend.xp, core.source(source.backend, source.lead)
    frame = Frame(xp.zeros_like(core.x_shift), xp.zeros_like(core.y_shift), backend.wide)
    sums, basis = own.moments(frame, gram=True), None
    varying = sums if constant is None else set_aside(backend, sums, constant)
    factor = cholesky(backend, backend.as_stack(varying.gram), backend.wide, None, own.n)
    rotated = backend.times(factor.W.mT, varying.cross)
    usable = (factor.error < 0.1) & (core.nobs >= 2 * source.m)
    easy = bounds.first_step_suffices(
        source, 4 * factor.error, sums.squares, 4 * (sums.squares - backend.squares(rotated))
    )
    if float(xp.mean(backend.widened(xp.any(usable & ~easy, axis=-1)))) >= 0.1:
        R, W = (xp.where(usable, a, backend.eye(source.m)) for a in (factor.R, factor.W))
        basis, frame.coef = Factor(R, W), xp.where(usable, backend.times(W, rotated), 0.0)
        sums = own.moments(frame, gram=True, basis=W)
    return frame.coef, sums.replace(nobs=core.nobs, log_weight=core.log_weight), basis


def _add_sides(cells: Sides, frame: Frame, core: Moments, basis: Factor | None) -> Moments:
    """Each window's moments. Here the columns come first, so that the rows are the inner loop."""
    sides, windowed = cells.rows, cells.summed
    backend, xp, m, k, block = sides.backend, sides.backend.xp, sides.m, sides.k, sides.block()
    panel = block.panel(frame, sqrt_w := block.sqrt_w())

    def columns(a: Array) -> Array:
        return backend.moved(xp.broadcast_to(a, (*sides.batch, *a.shape[-2:])), -1, 0)

    def as_row(values: Array, shared: Array) -> Array:
        return windowed(values, shared[..., 0, :])[..., None, :]

    A, y, sums = columns(design := panel.design()), columns(panel.y), Moments()
    Z = A if basis is None else columns(design @ basis.W)
    sums.gram = _symmetric(
        backend, [windowed(Z[i : i + 1, ...] * Z[i:, ...], core.gram[..., i, i:]) for i in range(m)]
    )
    if frame.coef is not None:
        sums.y_squares = as_row(y * y, core.y_squares)
        sums.y_sums = as_row(A[:1, ...] * y, core.y_sums) if sides.lead else sums.y_squares[..., :0, :]
        panel.subtract(frame.coef)
        y = columns(panel.y)
    pairs = xp.reshape(A[:, None, ...] * y[None, ...], (m * k, *A.shape[1:]))
    cross = windowed(pairs, xp.reshape(core.cross, (*core.cross.shape[:-2], m * k)))
    sums.cross, sums.squares = xp.reshape(cross, (*cross.shape[:-1], m, k)), as_row(y * y, core.squares)
    if frame.coef is None:
        sums.y_sums, sums.y_squares = sums.cross[..., : sides.lead, :], sums.squares

    if block.used is None or sqrt_w is None:
        added: Operand | None = cells.each
        if added is None:
            added = as_row(columns(backend.full((sides.n, 1), 1.0)), xp.zeros_like(core.weight))
        sums.weight = backend.widened(core.nobs)[..., None, :, :] + added
        sums.nobs = backend.cast(sums.weight, backend.integer)
        return sums
    sums.weight = as_row(columns(sqrt_w) ** 2, core.weight)
    counted = as_row(columns(backend.widened(block.used)), xp.zeros_like(core.weight))
    sums.nobs = backend.cast(counted, backend.integer) + core.nobs[..., None, :, :]
    if block.weights is not None and block.weights.dtype != xp.bool and core.log_weight is not None:
        logs = xp.log(xp.where(block.used, backend.widened(block.weights), 1.0))
        sums.log_weight = as_row(columns(logs), core.log_weight)
    return sums


def _symmetric(backend: Backend, upper: Sequence[Array]) -> Array:
    """Matrices from the rows of their upper triangles, still with the batch as the inner loop."""
    xp, m = backend.xp, len(upper)
    entries = [upper[min(i, j)][..., abs(i - j)] for i in range(m) for j in range(m)]
    stack = xp.moveaxis(xp.stack(entries), 0, -1)
    return xp.reshape(stack, (*stack.shape[:-1], m, m))
