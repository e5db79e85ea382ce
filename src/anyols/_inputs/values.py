"""Say where bad values and dependent columns are."""

from __future__ import annotations

import math
import operator

from anyols._backend import Array, Backend
from anyols._data.faults import Fault, all_faults, faults, for_scanning, keeping_gaps
from anyols._data.records import each
from anyols._data.source import Dense, Source
from anyols._errors import RankWarning, warn
from anyols._inputs.layout import CONSTRAINED, Layout, listed
from anyols._solve.solution import Solution

NO_ROWS = "There are no rows to use: every row has weight 0, count 0 or a missing value."


def check_values(source: Dense, layout: Layout) -> None:
    """Raise ValueError for a bad value in a row that has weight, if the values can be read."""
    backend = source.backend
    if backend.readable:
        values = each(backend.detach, source.arrays)
        source = source.on(backend.for_inputs(values), values)
        with backend.guard():
            if errors := {fault for fault in all_faults(source) if fault.is_error(source.drop)}:
                raise ValueError(_described(source, errors, layout))


def check_some_rows(source: Source, nobs: Array) -> None:
    """Outside a batch, having no rows is an error."""
    if not source.batch and not source.backend.any(nobs != 0):
        raise ValueError(NO_ROWS if source.n else "There are no rows to use: X has no rows.")


def warn_of_rank(backend: Backend, found: Solution, ridge: Array | None, layout: Layout) -> None:
    """Name the dependent columns, if there are any and no ridge settles them."""
    xp, p = backend.xp, found.p
    if not backend.readable:
        return
    lost = ~found.estimable & (found.nobs > 0) & (found.rank < p)
    if ridge is not None:
        free = xp.any(ridge == 0, axis=-1, keepdims=True)
        lost = lost & (free[..., None] if layout.separate else free)
    if layout.packing:
        lost = layout.packing.unpacked(backend, lost).mT[..., None]
    batched, flags = lost.ndim > 2, xp.reshape(lost, (math.prod(lost.shape[:-2]), p))
    columns = backend.to_host(xp.any(flags, axis=0)).nonzero()[0].tolist()
    if not columns:
        return
    names = listed([layout.name(j) for j in columns[:10]], len(columns))
    if batched:
        affected = xp.nonzero(xp.any(flags, axis=1))[0].shape[0]
        where = f"in {affected:,} of {flags.shape[0]:,} {'fits' if layout.separate else 'regressions'}"
    else:
        where = f"(rank {int(found.rank[0, 0]) + layout.lead} for {p + layout.lead} parameters)"
    answer = "one of the best fits" if layout.no_inference == CONSTRAINED else "the solution of least norm"
    message = (
        f"X has dependent columns {where}, so the data cannot identify the slopes of {names}. "
        f"coef is {answer}; see Fit.estimable. Remove columns, or pass ridge > 0."
    )
    if ones := [layout.name(j) for j in _columns_of_ones(backend, found) if j in columns]:
        message += f" The intercept is already there, so leave out the column of ones, {listed(ones)}."
    if found.absorbed is not None:
        explained = backend.to_host(found.absorbed.explained).reshape(-1, p).any(axis=0)
        if absorbed := [layout.name(j) for j in columns if explained[j]]:
            message = (
                f"The fixed effects absorbed {listed(absorbed)}: no variation is left, so the data cannot "
                f"identify the slopes of {names}. See Fit.estimable, and remove those columns."
            )
    warn(message, RankWarning)


def _columns_of_ones(backend: Backend, found: Solution) -> list[int]:
    """In every member. A constant is its own shift, and has no part in W."""
    if found.W is None or not found.lead:
        return []
    xp, empty, batch = backend.xp, found.nobs == 0, tuple(range(found.x_shift.ndim - 1))
    ones = (xp.abs(found.x_shift - 1) < 1e-6) | empty
    if backend.any(xp.all(ones, axis=batch)):  # W is much larger, and seldom needs a look
        ones = ones & (xp.all(found.W[..., 1:, :] == 0, axis=-1, keepdims=True).mT | empty)
        return list(backend.to_host(ones).reshape(-1, found.p).all(axis=0).nonzero()[0].tolist())
    return []


def _described(source: Dense, errors: set[Fault], layout: Layout) -> str:
    def between(start: int, stop: int) -> Source:
        rows = source.replace(**source.changed(lambda a: a[..., start:stop, :]))
        return for_scanning(rows) if stop - start > 1 else keeping_gaps(rows)

    # Bisect for the first row with a fault, so that only that row's flags are ever whole in memory.
    start, stop = 0, source.n
    while stop - start > 1:
        middle = (start + stop) // 2
        found = between(start, middle).fold(
            lambda block: any(f in errors for f, _ in faults(block)), operator.or_
        )
        start, stop = (start, middle) if found else (middle, stop)
    (name, what), flags = next(pair for pair in faults(between(start, stop).block()) if pair[0] in errors)
    *member, _, column = (int(index[0]) for index in source.backend.xp.nonzero(flags))

    place = f"row {start}"
    if name == "X":
        place += f", column {repr(layout.features[column]) if layout.features else column}"
    elif name == "y" and layout.targets is not None:
        place += f", target {repr(layout.target_names[column]) if layout.target_names else column}"
    if member:
        place += f", regression {member[0] if len(member) == 1 else tuple(member)}"
    if what == "NaN":
        return (
            f'{name} has a missing value (NaN) at {place}. Pass missing="drop" to leave out incomplete rows.'
        )
    fixes = {
        "infinity": "Correct it, or give the row a weight of 0.",
        "a negative value": f"{name.capitalize()} must be zero or more.",
        "a fraction": "Counts must be whole numbers; pass precision weights as weights=.",
    }
    return f"{name} has {what} at {place}. {fixes[what]}"
