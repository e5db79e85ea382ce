"""Levels as a graph, in which each row links its own. All codes here are those of the rows in use."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from anyols._backend import Native


class Graph:
    def __init__(self, codes: Sequence[Native], sizes: Sequence[int]) -> None:
        self.codes, self.sizes = codes, sizes
        self.rows = [np.bincount(own, minlength=size) for own, size in zip(codes, sizes, strict=True)]
        self.present = [int(np.count_nonzero(rows)) for rows in self.rows]
        self.order = sorted(range(len(sizes)), key=lambda j: -self.present[j])  # the largest factor first
        self._sets: dict[tuple[int, int], Native] = {}

    def linked_sets(self, i: int, j: int) -> Native:
        """Number j's levels alike if a chain of i's levels links them."""
        if (i, j) not in self._sets:
            self._sets[i, j] = _components(self.codes[j], self._partners(i, self.codes[j]), self.sizes[j])
        return self._sets[i, j]

    def overlap(self, i: int, j: int) -> int:
        """The dimensions that two factors share: one for each linked set."""
        return len(np.unique(self.linked_sets(i, j)[self.rows[j] > 0]))

    def rank(self, factors: Sequence[int]) -> int:
        """That of some factors' dummies: exact for one or two, and never too small for more."""
        order = [j for j in self.order if j in factors]
        shared = (max(self.overlap(i, j) for i in order[:place]) for place, j in enumerate(order) if place)
        return sum(self.present[j] for j in order) - sum(shared)

    def is_nested(self, j: int, clusters: Native) -> bool:
        """Whether each of j's levels lies within one cluster."""
        return np.array_equal(self._partners(j, clusters), clusters)

    def singletons(self, counts: Native | None) -> Native:
        """The rows that are alone in a level, or become so once those are gone."""
        if all(1 not in rows for rows in self.rows):
            return np.empty(0, np.intp)
        left, sums = [], []  # for each level: its rows, and the sum of their indices, which names the last
        for codes, size in zip(self.codes, self.sizes, strict=True):
            left.append(np.bincount(codes, counts, size))
            sums.append(np.zeros(size, np.intp))
            np.add.at(sums[-1], codes, np.arange(len(codes)))
        found, touched = [np.empty(0, np.intp)], [np.arange(size) for size in self.sizes]
        while True:
            alone = [total[at[rows[at] == 1]] for rows, total, at in zip(left, sums, touched, strict=True)]
            if not len(gone := np.unique(np.concat(alone))):
                return np.concat(found)
            found.append(gone)
            touched = [codes[gone] for codes in self.codes]
            for rows, total, at in zip(left, sums, touched, strict=True):
                np.subtract.at(rows, at, 1)
                np.subtract.at(total, at, gone)

    def _partners(self, j: int, values: Native) -> Native:
        """For each row, the value of one row that stands for its level of j."""
        chosen = np.empty(self.sizes[j], values.dtype)
        chosen[self.codes[j]] = values
        return chosen.take(self.codes[j])


def _components(first: Native, second: Native, size: int) -> Native:
    """Those of a graph with these edges. A sample of them mostly links all that there is to link."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    sets = np.arange(size)
    for step in (len(first) // (16 * size + 1) | 1, 1):
        ends = sets[first[::step]], sets[second[::step]]
        ends = tuple(end[ends[0] != ends[1]] for end in ends)
        count, merged = connected_components(coo_array((np.ones(len(ends[0])), ends), (size, size)), False)
        sets = merged[sets]
        if step == 1 or count == 1:
            break
    return sets
