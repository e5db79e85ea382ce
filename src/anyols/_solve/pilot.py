"""How the first pass should look at the data. For long data, factoring a sample foretells what it needs.

The pass is judged by the same bounds whatever the sample said, so a misleading one costs only time.
"""

from typing import NamedTuple

from anyols import _tuning
from anyols._backend import Array
from anyols._data.block import Frame
from anyols._data.moments import centred, mean_frame
from anyols._data.source import Source
from anyols._solve import bounds
from anyols._solve.cholesky import Factor, Factored, factor_pass
from anyols._solve.cholesky_qr import factorize, weakest_last
from anyols._solve.deflation import deflated
from anyols._solve.step import Inverse, take_step


class Plan(NamedTuple):
    frame: Frame
    basis: Factor | None = None  # for ill-conditioned columns
    twice: bool = False  # whether to take a second step without asking


def plan(source: Source) -> Plan:
    backend, n, m = source.backend, source.n, source.m
    if source.sparse:  # a sample would cost more than a pass
        return Plan(source.frame(backend.wide))
    k = source.k if backend.waits or source.k < m else m  # more add as much to a second step as to the first
    dtype = backend.product_type(source.dtype, n * m * (m + k))
    if (
        n * (m + source.k) < _tuning.PILOT_ENTRIES
        or n < _tuning.PILOT_PARTS * _sample_size(m)
        or not backend.readable
    ):
        # Float32 often needs a second step. A device takes it unasked; for few columns float64 is cheaper.
        dtype = backend.wide if m <= _tuning.THIN and not backend.waits else dtype
        return Plan(source.frame(dtype), None, backend.waits and dtype == backend.single)
    sample = source.loaded(source.sample(_sample_size(m)))
    pilot = factor_pass(sample, mean_frame(sample.block(), backend.wide))

    frame, b, rss = _sample_fit(pilot)
    usable = (pilot.moments.nobs > 2 * m) & bounds.surely_full_rank(pilot, pilot.noise())
    # The margin is for the rest of the rows. A guess costs a CPU little, since each block is in its cache.
    loss = (1.5 if backend.waits else 4) * bounds.expected_loss(pilot)
    choices = {}
    for kind in (dtype, backend.wide):
        rounding = bounds.rounding(backend, kind)
        from_zero, guessed = (
            frame.replace(dtype=kind),
            frame.replace(dtype=kind, coef=backend.cast(b, kind)),
        )
        choices[from_zero] = bounds.first_step_suffices(source, rounding * loss, pilot.moments.squares, rss)
        choices[guessed] = bounds.factor_suffices(source, rounding * pilot.factor.loss)
    *suits, trusted = backend.alls([*choices.values(), usable])
    if trusted and any(suits):
        return Plan(list(choices)[suits.index(True)])

    if deflated(pilot) is not None:
        return Plan(pilot.frame)
    pilot = factorize(pilot)
    if pilot.source is not sample or not backend.all(pilot.moments.nobs > 2 * m):
        return Plan(source.frame(dtype))
    if pilot.basis is not None:
        return Plan(pilot.frame, weakest_last(source, pilot.factor))
    # Columns that are zero here are often rare dummies, which float32 handles well.
    fine = backend.all(bounds.factor_suffices(source, bounds.rounding(backend, dtype) * pilot.factor.loss))
    return Plan(pilot.frame.replace(dtype=dtype if fine else backend.wide))


def _sample_size(m: int) -> int:
    return max(_tuning.PILOT_ROWS, 16 * m, m * m // 16)


def _sample_fit(pilot: Factored) -> tuple[Frame, Array, Array]:
    """The frame at the sample's means, and the sample's b and rss in it."""
    source, start, moments, factor, _ = pilot
    backend, xp = source.backend, source.backend.xp
    step = take_step(backend, start, moments, Inverse.of(backend, factor, True), None)
    if not source.lead:
        return start, step.b, step.rss
    frame = centred(backend, start, moments)
    # Columns that are centred already need no shift, which can spare a copy of each block.
    offsets = xp.sqrt(moments.weight) * frame.x_shift / factor.norms[..., 1:]
    frame.x_shift = xp.where(backend.squares(offsets.mT) < 0.25, 0.0, frame.x_shift)
    x_move, y_move = (
        backend.widened(frame.x_shift) - start.x_shift,
        backend.widened(frame.y_shift) - start.y_shift,
    )
    slopes = step.b[..., 1:, :]
    return frame, backend.join(step.b[..., :1, :] + x_move @ slopes - y_move, slopes, axis=-2), step.rss
