"""Count the rows that missing values removed from a fit, for its table."""

from collections.abc import Callable
from dataclasses import replace

from anyols._backend import Array
from anyols._data.records import with_batch
from anyols._data.source import Dense
from anyols._results.fit import Fit


def with_dropped(fit: Fit, source: Dense, sums: Callable[[Array], Array] | None = None) -> Fit:
    """`source` has the user's own weights. `sums` adds up a column for each member, if not over all rows."""
    backend, xp, found, home = source.backend, source.backend.xp, fit._solution, fit._backend
    offered = backend.full((1, 1), 1.0)  # by each row
    if source.counts is not None:
        offered = xp.where(xp.isfinite(counts := backend.widened(backend.detach(source.counts))), counts, 1.0)
    if source.weights is not None:
        offered = xp.where(backend.widened(source.weights) != 0, offered, 0.0)
    offered = backend.cast(offered, backend.integer)
    offered = xp.broadcast_to(offered, (*offered.shape[:-2], source.n, 1))
    total = home.reclaim(xp.sum(offered, axis=-2, keepdims=True) if sums is None else sums(offered))
    dropped = (total[..., None, :, :] if fit._layout.separate else total) - found.nobs
    return replace(fit, _solution=found.replace(dropped=with_batch(home, dropped, found.coef.shape[:-2])))
