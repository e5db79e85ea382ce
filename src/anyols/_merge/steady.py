"""Columns that have not changed for many half-lives, as a regime's dummy may not have.

Only faint rows then decide their slopes, and any rounding in the recent rows would drown those. So a range is
cut where each such column last changed. Its parts are condensed apart, and the recent ones get exact zeros.
"""

from __future__ import annotations

from typing import NamedTuple

from anyols._backend import NUMPY, Array, Native
from anyols._data.source import Dense
from anyols._solve import bounds


class Decay(NamedTuple):
    times: Native  # (n,), on the host
    halflife: float

    def halvings(self, rows: Native, now: Native) -> Native:
        return (self.times[now] - self.times[rows]) / self.halflife


class Steady(NamedTuple):
    since: Array  # (..., n, p): the first row since which the rows in use have had one value
    values: Array  # (..., n, p): that value
    cuts: Native  # (n, c), on the host: `since` where that is long ago, and otherwise 0

    @staticmethod
    def of(source: Dense, decay: Decay) -> Steady | None:
        backend, xp, used = source.backend, NUMPY.xp, source.block().used
        if not backend.any(source.X[..., 1:, :] == source.X[..., :-1, :]):
            return None
        X, rows = NUMPY.widened(backend.to_host(source.X)), NUMPY.arange(source.n)[:, None]
        if used is not None:
            latest = _running_max(xp.where(backend.to_host(used), rows, 0))
            X = xp.take_along_axis(*xp.broadcast_arrays(X, latest), axis=-2)
        since = _running_max(xp.where(xp.roll(X, 1, axis=-2) != X, rows, 0))
        small = xp.abs(X) < 2.0**53  # a shift could not hold the others
        stale = decay.halvings(NUMPY.clip(since - 1, 0), rows) > bounds.STALE
        since, cuts = xp.where(small, since, rows + 1), xp.where(small & stale, since, 0)
        cuts = xp.reshape(xp.moveaxis(cuts, -2, -1), (-1, source.n))
        distinct = {own.tobytes(): own for own in list[Native](cuts) if own.any()}  # type: ignore[call-overload]
        if not distinct:
            return None
        return Steady(
            backend.from_host(since), backend.from_host(X), xp.stack(list(distinct.values()), axis=1)
        )


def _running_max(a: Native) -> Native:
    return NUMPY.xp.maximum.accumulate(a, axis=-2)  # type: ignore[attr-defined]
