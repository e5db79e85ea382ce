"""Bad and missing values.

A valid fit needs no scan, because bad values show in the moments. These run once they have, and before a
fit that drops rows.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

from anyols._backend import Array
from anyols._data.block import Block
from anyols._data.source import Dense, Source


class Fault(NamedTuple):
    name: str  # of the argument
    what: str

    def is_error(self, drop: bool) -> bool:
        return not (drop and self.what == "NaN")


def keeping_gaps(source: Source) -> Source:
    return source.edited(lambda dense: dense.replace(drop=False))


def for_scanning(source: Source) -> Source:
    """With its gaps, and in place of a sparse X, one column that has each row's fault."""
    if source.sparse:
        source = source.edited(lambda dense: dense.replace(X=dense.X.faults()))  # type: ignore[attr-defined]
    return keeping_gaps(source)


def all_faults(source: Source) -> set[Fault]:
    """Those in the rows that have weight."""
    return for_scanning(source).fold(lambda block: {fault for fault, _ in faults(block)}, operator.or_)


def targets_differ(source: Source) -> bool:
    """Whether some row with weight has NaN for one target and not for another."""

    def of_block(block: Block) -> bool:
        return block.backend.any(uneven_gaps(block)[1])

    return source.k > 1 and for_scanning(source).fold(of_block, operator.or_)


def uneven_gaps(block: Block) -> tuple[Array, Array]:
    """Where y has NaN in the rows with weight; and which rows have some but not all, (..., n)."""
    backend, xp = block.backend, block.backend.xp
    gaps = xp.isnan(backend.cast(block.y, backend.float_type(block.y)))
    gaps = gaps if block.used is None else gaps & block.used
    return gaps, xp.any(gaps, axis=-1) & ~xp.all(gaps, axis=-1)


def faults(block: Block) -> Iterator[tuple[Fault, Array]]:
    """Each that occurs in a row in use, with flags for where."""
    backend, xp = block.backend, block.backend.xp
    given = {"weights": block.weights, "counts": block.counts}
    factors = {name: backend.widened(a) for name, a in given.items() if a is not None}
    tests = [(Fault(name, "a negative value"), a < 0) for name, a in factors.items()]
    if (counts := factors.get("counts")) is not None:
        tests.append((Fault("counts", "a fraction"), counts > xp.floor(counts)))
    for name, a in {"X": block.X, "y": block.y, **factors}.items():
        if backend.is_floating(a) and not backend.all(xp.isfinite(a)):
            tests += [(Fault(name, "NaN"), xp.isnan(a)), (Fault(name, "infinity"), xp.isinf(a))]
    for fault, flags in tests:
        if backend.any(flags) and backend.any(flags := flags if block.used is None else flags & block.used):
            yield fault, flags


def bad_members(source: Dense) -> Array:
    """Which members hold a bad value, (..., 1, 1)."""
    backend, xp = source.backend, source.backend.xp

    def of_block(block: Block) -> Array:
        flags = (flags for fault, flags in faults(block) if fault.is_error(source.drop))
        return reduce(xp.logical_or, [xp.any(a, axis=(-2, -1), keepdims=True) for a in flags], none)

    none = backend.full((*source.batch, 1, 1), False, xp.bool)
    return for_scanning(source).fold(of_block, lambda first, second: first | second)


def overcounted(source: Dense, most: int) -> Array | None:
    """Which members' counts add up to more than `most`, or None if that is so for none."""
    backend, xp, counts = source.backend, source.backend.xp, source.counts
    if counts is None or 0 in counts.shape or float(xp.max(counts)) * source.n < most:
        return None
    total = source.fold(
        lambda block: xp.sum(block._replace(weights=None).w(), axis=-2, keepdims=True), operator.add
    )
    over = (total > float(most)) & xp.isfinite(total)
    return over if backend.any(over) else None
