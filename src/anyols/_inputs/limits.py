"""Refuse what cannot fit, before any of the work."""

import math

from anyols import _tuning
from anyols._backend import Backend
from anyols._data.faults import overcounted
from anyols._data.source import Dense, Source
from anyols._data.sparse import is_iterative
from anyols._errors import TooLargeError


def check_memory(source: Source, may_iterate: bool = False) -> None:
    """The factors of a problem, and its results."""
    if not (source.sparse and is_iterative(source)):
        _check_factors(source, source.n, "Use fewer columns or regressions, or a sparse X.")
    elif not may_iterate:
        raise ValueError(
            f"X is sparse, with {source.p:,} columns. Beyond {_tuning.SPARSE_FACTOR:,}, ridge_cv and "
            "nonnegative do not take it."
        )


def check_chunk(source: Source) -> None:
    """A stream keeps a factor, however few entries its rows have."""
    if source.sparse and is_iterative(source):
        _check_factors(source, source.m, "Stack the sparse chunks and use anyols.fit, which needs no factor.")
    else:
        check_memory(source)


def _check_factors(source: Source, n: int, fix: str) -> None:
    m, k = source.m, source.k
    if not source.batch and m + k < 1000:
        return
    side, members = min(n, m), math.prod(source.batch)
    copy = 0 if n >= m else n * m // 2  # the least: wide X is copied, if only in float32
    needed = 8 * (8 * side * side + copy + members * m * (k + (m if n >= m else 0)))
    if needed > 2**28 and needed > (memory := source.backend.memory()):
        batch = f" in each of {members:,} regressions" if members > 1 else ""
        raise TooLargeError(
            f"Fitting {source.n:,} rows by {source.p:,} columns{batch} needs about {needed / 1e9:,.1f} GB "
            f"for its {side:,} × {side:,} factors and results, but the device has {memory / 1e9:,.1f} GB. "
            + fix
        )


def check_result_size(source: Source, members: int, noun: str, extra: int = 0) -> None:
    """The results of so many groups or windows, with `extra` numbers for each."""
    m, k = source.m, source.k
    needed = 8 * members * math.prod(source.batch) * ((m + 3) * k + m * m + m + 4 + extra)
    if needed > 2**28 and needed > (memory := source.backend.memory()):
        raise TooLargeError(
            f"The results for {members:,} {noun} need about {needed / 1e9:,.1f} GB, but the device has "
            f"{memory / 1e9:,.1f} GB. Fit fewer columns or targets, or a part of the rows at a time."
        )


def most_rows(backend: Backend) -> int:
    """Two such numbers still add up without wrapping around."""
    return int(backend.xp.iinfo(backend.integer).max) // 2


def check_counts(source: Dense) -> None:
    if source.backend.readable and overcounted(source, most := most_rows(source.backend)) is not None:
        raise too_many_rows(most)


def too_many_rows(most: int) -> ValueError:
    return ValueError(
        f"counts add up to more than {most:,} rows, which nobs cannot hold. Pass them as weights=."
    )
