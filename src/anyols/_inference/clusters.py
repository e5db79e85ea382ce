"""The meat for clusters, in one way or several. It adds up uᵀu, where u is a cluster's sum of scores."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial, reduce
from typing import TypeVar

from anyols._backend import Array, Backend
from anyols._data.block import Block
from anyols._data.partition import Partition, fold
from anyols._data.records import Record, axes
from anyols._data.source import Source
from anyols._inference.scores import Meat, Scorer, pass_cost

Way = TypeVar("Way")


class ClusterSums(Record):
    scores: Array = axes("clusters", "r")  # with the targets as a last batch axis
    sizes: Array | None = axes("clusters", 1)  # the rows in use; absent if all are


def intersections(ways: Sequence[Way]) -> list[tuple[Way, ...]]:
    return [chosen for size in range(len(ways)) for chosen in itertools.combinations(ways, size + 1)]


def multiway(backend: Backend, parts: Sequence[tuple[int, Meat]], by_fewest: bool = False) -> Meat:
    """Inclusion and exclusion, over the meat of each intersection of so many ways.

    Each is corrected for its own number of clusters, as in R's sandwich, or `by_fewest`, as in fixest.
    """
    xp, total = backend.xp, Meat()
    fewest = reduce(xp.minimum, [meat.clusters for _, meat in parts])
    for ways, meat in parts:
        count = fewest if by_fewest else meat.clusters
        assert count is not None
        factor = ((-1) ** (ways + 1) * count / xp.where(count > 1, count - 1, 1.0))[..., None]
        total = total.plus(
            Meat(meat.square * factor, None if meat.variances is None else meat.variances * factor)
        )
    return total.replace(clusters=fewest)


def clustered(source: Source, scorer: Scorer, codes: Array) -> Meat:
    """`codes` numbers each row's cluster from 0, (..., n, 1)."""
    backend, xp, blocks = source.backend, source.backend.xp, _blocks(source)
    size = int(xp.max(codes)) + 1 if backend.readable and 0 not in codes.shape else source.n
    if (
        blocks is None
        or size <= 2 * (step := blocks.sizes[0])
        or any(length > 1 for length in codes.shape[:-2])
    ):
        return cluster_meat(backend, scorer, cluster_sums(source, scorer, codes, size), codes)

    # A table of all the clusters could be as large as X. So take a range of them at a time, with its rows.
    order, starts = backend.sort_by_code(xp.reshape(codes, (-1,)), size)

    def of_range(span: slice) -> Meat:
        count, own = span.stop - span.start, order[int(starts[span.start]) : int(starts[span.stop])]
        sums = cluster_sums(source, scorer, codes, count, own, span.start)
        return cluster_meat(backend, scorer, sums, backend.full((1, 1), count - 1))

    per_range = max(1, min(step, 4 * step * size // source.n))
    return fold(backend, Partition.by(per_range, size, blocks.workers), of_range, Meat.plus)


def cluster_sums(
    source: Source, scorer: Scorer, codes: Array, size: int, order: Array | None = None, first: int = 0
) -> ClusterSums:
    """A table of `size` clusters from the code `first`, over all rows or those that `order` lists."""
    backend, blocks = source.backend, _blocks(source)
    if blocks is None:
        return source.visit(partial(_of_block, scorer=scorer, codes=codes, size=size), None)

    def of_span(span: slice) -> ClusterSums:
        own = codes[..., span, :] if order is None else backend.take_rows(codes, order[span]) - first
        task = partial(_of_block, scorer=scorer, codes=own, size=size)
        return source.visit(task, span if order is None else order[span])

    length = source.n if order is None else order.shape[0]
    return fold(backend, Partition.by(blocks.sizes[0], length, blocks.workers), of_span, ClusterSums.plus)


def cluster_meat(backend: Backend, scorer: Scorer, sums: ClusterSums, codes: Array | None = None) -> Meat:
    """`codes` counts the clusters if all rows are in use."""
    xp = backend.xp
    if sums.sizes is not None:
        count = xp.sum(backend.widened(sums.sizes > 0), axis=-2, keepdims=True)
    else:
        count = backend.widened(xp.max(codes, axis=-2, keepdims=True) + 1)
    return scorer.meat(backend, sums.scores).replace(clusters=count)


def _of_block(block: Block, scorer: Scorer, codes: Array, size: int) -> ClusterSums:
    backend = block.backend
    sums = backend.segment_sum(scorer.scores(block), codes[..., None, :, :], size)
    if block.used is None:
        return ClusterSums(sums)
    used, codes = backend.xp.broadcast_arrays(block.used, codes)
    return ClusterSums(sums, backend.segment_sum(backend.widened(used), codes, size))


def _blocks(source: Source) -> Partition | None:
    return source.partition(pass_cost(source, source.m * source.k) // 2)
