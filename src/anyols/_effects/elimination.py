"""Solve a sparse system of weakly linked levels, S·α = g, where S is positive definite.

It gets a sparse factor if that is small. Until it is, levels with few links are eliminated in rounds, which
takes trees and chains apart at little cost in memory. If neither helps, a well-linked core is left, and that
suits iteration.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from anyols import _tuning
from anyols._backend import NUMPY, Native
from anyols._solve import bounds
from anyols._solve.conjugate import ConjugateGradients

Solver = Callable[[Native], Native]


def not_converged() -> ValueError:
    return ValueError(
        "The absorbed effects did not converge: too few rows link the levels of the factors, or those rows "
        "have too little weight. Absorb fewer factors, or keep only the well-linked levels."
    )


def by_iteration(times_S: Solver, diagonal: Native, g: Native) -> Native:
    """Once only rounding is left of g, the steps turn to a null direction. The best one before stands."""
    xp, state = NUMPY.xp, ConjugateGradients(NUMPY, times_S, g, diagonal)
    best, least = state.b, state.gamma
    for _ in range(bounds.MAX_ITERATIONS):
        if not NUMPY.any(active := ~bounds.levels_suffice(state.gamma, state.gain, state.softest)):
            return best
        state.step(active)
        better = (state.gamma < least) & (state.softest > bounds.LEVELS_LIFT)
        best, least = xp.where(better, state.b, best), xp.where(better, state.gamma, least)
    raise not_converged()


def solver_for(S: Any, room: int) -> Solver:
    """`room` is the number of entries that a factor may have."""
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import splu

    is_hub = np.diff(S.indptr) > 10 * np.sqrt(S.shape[0])  # as years are
    if (order := _narrow_order(S, is_hub, room)) is not None:
        factor = splu(
            S[order][:, order].tocsc(), "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True}
        )
        back = order.argsort()
        return lambda g: factor.solve(g[order])[back]
    if S.nnz > room or (loose := _loose_levels(S, is_hub)).sum() <= S.shape[0] // 200:
        return partial(by_iteration, S.__matmul__, S.diagonal()[:, None])

    inverse, links = 1 / S.diagonal()[loose, None], S[loose][:, ~loose]
    solve_rest = solver_for(
        (S[~loose][:, ~loose] - links.T @ (diags_array(inverse[:, 0]) @ links)).tocsr(), room
    )

    def solve(g: Native) -> Native:
        alpha = np.empty_like(g)
        alpha[~loose] = rest = solve_rest(g[~loose] - links.T @ (inverse * g[loose]))
        alpha[loose] = inverse * (g[loose] - links @ rest)
        return alpha

    return solve


def _loose_levels(S: Any, is_hub: Native) -> Native:
    """Some with few links, none of them to each other: those that have fewer than any neighbour."""
    rows, columns = S.tocoo().coords
    rows, columns = (a[(rows != columns) & ~is_hub[columns]] for a in (rows, columns))
    links = np.bincount(rows, minlength=S.shape[0])
    keys = links + np.random.default_rng(0).random(S.shape[0])
    loose = (links <= _tuning.FEW_LINKS) & ~is_hub
    loose[rows[keys[columns] <= keys[rows]]] = False
    return loose


def _narrow_order(S: Any, is_hub: Native, room: int) -> Native | None:
    """One that keeps S's entries near the diagonal, since its factor fills in no further out than they lie.

    None if that factor would be too large, or too slow to make.
    """
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    others = np.flatnonzero(~is_hub)
    if len(others):
        others = others[reverse_cuthill_mckee(S[others][:, others], True)]
    order = np.concat([others, np.flatnonzero(is_hub)])
    entries, earliest = S[order][:, order].tocoo(), np.arange(len(order))
    np.minimum.at(earliest, entries.row, entries.col.astype(np.intp))
    widths = np.arange(len(order), dtype=float) - earliest
    return order if widths.sum() <= room and np.sum(widths[: len(others)] ** 2) <= 200 * room else None
