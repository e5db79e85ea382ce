"""The levels' own system, DᵀwD·α = s, where s holds each level's weighted sums.

The largest factor's block A is diagonal, so it is eliminated exactly. That leaves S = B − CᵀA⁻¹C for the
other factors. Where the levels are well mixed, conjugate gradients solve that in a few steps, and forming S
would cost more. Where few rows link them, the steps are many, but S is sparse and is eliminated too.

S is singular. A constant can move between the largest factor and another in each linked set, and those
directions are projected out. Three factors can share more, which only rounding excites.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from anyols import _tuning
from anyols._backend import NUMPY, Native
from anyols._effects.elimination import Solver, by_iteration, solver_for
from anyols._effects.graph import Graph
from anyols._solve import bounds
from anyols._solve.conjugate import ConjugateGradients


class Levels:
    """`solve` is linear and symmetric, up to `error`."""

    def __init__(self, graph: Graph, w: Native | None) -> None:
        """`w` is that of the graph's rows."""
        self.graph, (self.first, *rest) = graph, graph.order
        self.weights = [
            (rows * 1.0 if w is None else np.bincount(codes, w, len(rows)))[:, None]
            for codes, rows in zip(graph.codes, graph.rows, strict=True)
        ]
        self.inverse_A = _inverse(self.weights[self.first])
        # A factor that is nested in a larger one adds nothing.
        self.rest = [
            j
            for place, j in enumerate(rest, 1)
            if all(graph.overlap(i, j) < graph.present[j] for i in graph.order[:place])
        ]
        self.error = bounds.sum_rounding(max(int(rows.max(initial=0)) for rows in graph.rows))
        self.is_uneven = bool(self.rest) and w is not None and w.max() > bounds.UNEVEN_LINKS * w.min()
        if self.rest:
            self._eliminate(w)

    @property
    def factors(self) -> list[int]:
        """Those whose levels are the rows of s and α, in that order."""
        return [self.first, *self.rest]

    def solve(self, sums: Native) -> Native:
        own, others = np.split(sums, [len(self.inverse_A)])
        if not self.rest:
            return own * self.inverse_A
        unit = np.maximum(np.abs(sums).max(axis=0), np.finfo(float).tiny)
        g = self._consistent((others - self._from_first(own * self.inverse_A)) / unit)
        alpha = self._solve_S(g)
        alpha = (alpha - self._set_sums(self.d * alpha) * self.inverse_set_weights) * unit
        return np.concat([(own - self._to_first(alpha)) * self.inverse_A, alpha])

    def _eliminate(self, w: Native | None) -> None:
        graph, first, rest = self.graph, self.first, self.rest
        pairs = list(itertools.combinations(self.factors, 2))
        tables = NUMPY.map(lambda pair: _table(graph, *pair, w), pairs, len(pairs) if _is_large(graph) else 1)
        self.tables = dict(zip(pairs, tables, strict=True))
        self.tables |= {(j, i): table.T for (i, j), table in self.tables.items()}
        self.starts = np.cumsum([0, *(graph.sizes[j] for j in rest)])
        self.d = np.concat([self.weights[j] for j in rest])
        self.sets = np.concat(
            [graph.linked_sets(first, j) + at for j, at in zip(rest, self.starts, strict=False)]
        )
        self.inverse_set_weights = _inverse(self._set_sums(self.d))
        squares = np.concat([(self.tables[first, j] ** 2).T @ self.inverse_A for j in rest])
        linked = self._set_sums(np.ones_like(self.d)) > 1
        self.diagonal: Native = np.where(linked, np.maximum(self.d - squares, bounds.LEVELS_LIFT * self.d), 0)

        self._solve_S: Solver = self._by_iteration
        if self.is_uneven or self._is_slow():
            self.error = 1.0  # only the rows can tell
            self._solve_S = self._factored() or self._by_iteration

    # Products

    def _parts(self, v: Native) -> dict[int, Native]:
        return dict(zip(self.rest, np.split(v, self.starts[1:-1]), strict=True))

    def _to_first(self, v: Native) -> Native:
        """C·v."""
        total, *more = (self.tables[self.first, j] @ part for j, part in self._parts(v).items())
        return sum(more, total)

    def _from_first(self, u: Native) -> Native:
        return np.concat([self.tables[j, self.first] @ u for j in self.rest])

    def _times_S(self, v: Native) -> Native:
        image, parts = self.d * v - self._from_first(self._to_first(v) * self.inverse_A), self._parts(v)
        for (i, own), j in itertools.product(self._parts(image).items(), self.rest):
            own += 0 if i == j else self.tables[i, j] @ parts[j]
        return self._consistent(image)

    def _set_sums(self, v: Native) -> Native:
        """For each level, the sum over its linked set."""
        return np.stack([np.bincount(self.sets, column)[self.sets] for column in v.T], axis=1)

    def _consistent(self, g: Native) -> Native:
        return g - self.d * self._set_sums(g) * self.inverse_set_weights

    # By iteration

    def _is_slow(self) -> bool:
        """Whether a few steps on an arbitrary gradient gain under a digit in two."""
        g = self._consistent(np.cos(np.arange(len(self.d))[:, None] ** 2) * np.sqrt(self.diagonal))
        state = ConjugateGradients(NUMPY, self._times_S, g, self.diagonal)
        start = state.gamma
        for _ in range(_tuning.TRIAL_STEPS):
            if NUMPY.all(state.gamma <= start * 0.1**_tuning.TRIAL_STEPS):
                return False
            state.step(state.gamma > 0)
        return not NUMPY.all(state.gamma < start * 0.1**_tuning.TRIAL_STEPS)

    def _by_iteration(self, g: Native) -> Native:
        return by_iteration(self._times_S, self.diagonal, g)

    # By elimination

    def _factored(self) -> Solver | None:
        """None if S would take much more memory than the rows."""
        from scipy.sparse import block_array, csr_array, diags_array

        room, first = max(_tuning.LEVELS_FACTOR, 8 * len(self.graph.codes[0])), self.first
        sparse = [table for j in self.rest if not isinstance(table := self.tables[first, j], np.ndarray)]
        if min(np.sum(sum(np.diff(table.indptr) for table in sparse) ** 2.0), len(self.d) ** 2) > room:
            return None
        scaled = {j: diags_array(self.inverse_A[:, 0]) @ self.tables[first, j] for j in self.rest}

        def block(i: int, j: int) -> Any:
            own = diags_array(self.weights[i][:, 0]) if i == j else csr_array(self.tables[i, j])
            return own - csr_array(self.tables[i, first] @ scaled[j])

        S = block_array([[block(i, j) for j in self.rest] for i in self.rest], format="csr")
        heaviest = np.argsort(-self.d[:, 0])  # one level of each linked set is held at 0
        free = np.delete(heaviest, np.unique(self.sets[heaviest], return_index=True)[1])
        S = S[free][:, free]
        roughly = solver_for(S + diags_array(bounds.LEVELS_LIFT * self.d[free, 0]), room)

        def solve(g: Native) -> Native:
            alpha = np.zeros_like(g)
            for _ in range(3):  # the later steps undo the lift
                alpha[free] += roughly(g[free] - S @ alpha[free])
            return alpha

        return solve


def _is_large(graph: Graph) -> bool:
    return len(graph.codes[0]) > _tuning.SMALL


def _inverse(weights: Native) -> Native:
    return 1 / np.where(weights > 0, weights, np.inf)


def _table(graph: Graph, i: int, j: int, w: Native | None) -> Any:
    """The weight of each pair of two factors' levels, dense if that takes no more room than the rows."""
    from scipy.sparse import csr_array

    rows, columns, shape = graph.codes[i], graph.codes[j], (graph.sizes[i], graph.sizes[j])
    if shape[0] * shape[1] <= _tuning.DENSE_TABLE * len(rows):
        return np.bincount(rows * shape[1] + columns, w, shape[0] * shape[1]).reshape(shape).astype(float)
    index = np.int32 if max(len(rows), *shape) < 2**31 else np.int64
    return csr_array(
        (np.ones(len(rows)) if w is None else w, (rows.astype(index), columns.astype(index))), shape
    )
