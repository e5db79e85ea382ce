"""Robust and clustered errors for Dask arrays, by more passes over the blocks."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np

from anyols._api.dask.blocks import Part, reduce_blocks
from anyols._backend import NUMPY, Array, Native
from anyols._data.block import Block
from anyols._data.records import with_batch
from anyols._data.source import Source
from anyols._inference import clusters
from anyols._inference.covariances import Clustered
from anyols._inference.sandwich import with_sandwich
from anyols._inference.scores import Meat, Scorer
from anyols._inputs.labels import host_codes
from anyols._inputs.layout import Layout
from anyols._inputs.problem import Problem
from anyols._solve.solution import Solution

Result = TypeVar("Result")


def with_covariance(
    found: Solution, layout: Layout, blocks: list[Any], read: Callable[[Part], Problem]
) -> Solution:
    cov = _ByTables(layout.cov.name, layout.cov.order) if isinstance(layout.cov, Clustered) else layout.cov
    with NUMPY.guard():
        found = with_sandwich(_Distributed(found, layout, blocks, read), found, cov, ())
    if found.sandwich:
        cov.check(NUMPY, found.sandwich)
    return with_batch(NUMPY, found, found.coef.shape[:-2])


class _Distributed(Source):
    """Rows on Dask's workers. They can only be folded, and none of them is here to divide."""

    def __init__(
        self, found: Solution, layout: Layout, blocks: list[Any], read: Callable[[Part], Problem]
    ) -> None:
        self.backend, self.batch, self.dtype = NUMPY, found.coef.shape[:-2], layout.dtype(NUMPY)
        self.n, self.m, self.k = 0, *found.coef.shape[-2:]
        self.blocks, self.open = blocks, partial(_source, read, layout.separate)

    def fold(
        self, task: Callable[[Block], Result], merge: Callable[[Result, Result], Result], cost: int = 8
    ) -> Result:
        fold = partial(_fold, self.open, task, merge, cost)
        return reduce_blocks(self.blocks, fold, partial(_merge_copies, merge))  # type: ignore[no-any-return]


class _Table(NamedTuple):
    """The sums for the clusters of one intersection of ways."""

    keys: list[Native]  # each cluster's label in each way
    sums: clusters.ClusterSums


class _ByTables(Clustered):
    """Clusters may span blocks, so each block gives a table, and the tables are joined by label."""

    def meat(self, source: Source, scorer: Scorer, labels: Sequence[Array]) -> Meat:
        assert isinstance(source, _Distributed)
        tables = reduce_blocks(source.blocks, partial(_tables, source.open, scorer), _join_tables)
        return clusters.multiway(
            NUMPY, [(len(keys), clusters.cluster_meat(NUMPY, scorer, sums)) for keys, sums in tables]
        )


def _source(read: Callable[[Part], Problem], separate: bool, part: Part) -> Source:
    source = read(part).source
    return source.by_target() if separate else source


def _fold(open_part: Callable[[Part], Source], task: Any, merge: Any, cost: int, part: Part) -> Any:
    with NUMPY.guard():
        return open_part(part).fold(task, merge, cost) if len(part.X) else None


def _merge_copies(merge: Any, *results: Any) -> Any:
    """Into a copy, since Dask may run a task again."""
    first, *rest = [result for result in results if result is not None] or [None]
    return first and reduce(merge, rest, copy.deepcopy(first))


def _tables(open_part: Callable[[Part], Source], scorer: Scorer, part: Part) -> list[_Table]:
    if not len(part.X):
        return []
    source, tables = open_part(part), []
    for ways in clusters.intersections(part.ways):
        keys, codes = _distinct([np.asarray(labels) for labels in ways])
        with NUMPY.guard():
            sums = clusters.cluster_sums(source, scorer, codes, len(keys[0]))
        sizes = NUMPY.full((len(keys[0]), 1), 1.0) if sums.sizes is None else sums.sizes
        tables.append(_Table(keys, sums.replace(sizes=with_batch(NUMPY, sizes, source.batch))))
    return tables


def _join_tables(*parts: list[_Table]) -> list[_Table]:
    return [_joined(tables) for tables in zip(*filter(None, parts), strict=True)]


def _joined(tables: Sequence[_Table]) -> _Table:
    keys, codes = _distinct(
        [_concatenated(way) for way in zip(*(table.keys for table in tables), strict=True)]
    )

    def add_up(_: object, arrays: list[Array]) -> Array:
        return NUMPY.segment_sum(NUMPY.concat(arrays, axis=-2), codes, len(keys[0]))  # type: ignore[no-any-return]

    return _Table(keys, clusters.ClusterSums.combine([table.sums for table in tables], add_up))


def _concatenated(labels: Sequence[Native]) -> Native:
    """Blocks may differ in type, and NumPy's common type could round long integers."""
    return np.concatenate(labels, dtype=None if len({a.dtype for a in labels}) == 1 else object)


def _distinct(ways: list[Native]) -> tuple[list[Native], Native]:
    """The distinct combinations of some labels, and each row's code among them."""
    codes = NUMPY.codes(*(host_codes(way)[0][:, None] + 1 for way in ways))
    example = np.empty(codes.max() + 1, np.intp)
    example[codes[:, 0]] = np.arange(len(codes))
    return [way[example] for way in ways], codes
