"""Fits with slopes of at least 0. Their derivatives are those of the ordinary fit on the free columns."""

from __future__ import annotations

from collections.abc import Callable

from anyols._autodiff.opaque import Opaque, Outline, Setting
from anyols._backend import Array
from anyols._data.records import Record, axes
from anyols._data.source import Dense, Source
from anyols._data.sparse import as_sparse
from anyols._inputs.packing import for_members
from anyols._merge.nonnegative import solve_nonnegative
from anyols._merge.stream import Stream
from anyols._solve.solution import Solution

Fitter = Callable[[Dense, Array | None, Setting], Solution]


class _Constrained(Record):
    slopes: Array = axes("p", 1)
    rank: Array = axes(1, 1, "integer")
    estimable: Array = axes("p", 1, "bool")
    W: Array | None = axes("m", "m")


def constrained(source: Source, ridge: Array | None) -> Solution:
    backend, source = source.backend, source if source.n else source.with_one_idle_row()

    def work() -> Solution:
        stream = Stream(source.batch, source.lead).plus_rows(as_sparse(source))
        blur = backend.eps[backend.single] if stream.coarse else 0.0
        return solve_nonnegative(
            backend, source.lead, stream.whole(backend), ridge, source.storage()._replace(blur=blur)
        )

    return backend.reserved(source.workers, work)


class Differentiable:
    """`from_values` makes a constrained fit of real numbers."""

    def __init__(self, from_values: Fitter) -> None:
        def work(source: Dense, ridge: Array | None, setting: Setting) -> _Constrained:
            found = from_values(source, ridge, setting._replace(tangent=False))
            W = found.W if source.n >= source.m else None
            return _Constrained(found.coef[..., source.lead :, :], found.rank, found.estimable, W)

        self.opaque = Opaque(_Constrained, work, _outline)

    def __call__(
        self,
        source: Dense,
        ridge: Array | None,
        setting: Setting,
        ordinary: Callable[[Dense, Array | None], Solution],
    ) -> Solution:
        backend, xp, lead = source.backend, source.backend.xp, source.lead
        if source.k > 1:
            source, ridge = source.by_target(), for_members(backend, ridge, None)
        known = self.opaque(source, ridge, setting)
        free, X = known.slopes > 0, backend.widened(source.X) if source.X.dtype == xp.bool else source.X
        found = ordinary(
            source.replace(X=X * backend.cast(free.mT, X.dtype)), ridge
        )  # NaN still drops its row
        slopes = known.slopes + backend.zero(xp.where(free, found.coef[..., lead:, :], 0.0))
        coef = backend.join(found.coef[..., :lead, :], slopes, axis=-2)
        return found.replace(coef=coef, rank=known.rank, estimable=known.estimable, W=known.W, span=None)


def _outline(source: Dense, ridge: Array | None, setting: Setting) -> Outline:
    names = [name for name in _Constrained.SCHEMA if name != "W" or source.n >= source.m]
    return Outline(source.batch, {"p": source.p, "m": source.m}, names)
