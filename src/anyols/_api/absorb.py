"""A fit with absorbed effects: the ordinary one on demeaned rows, and then the effects."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from anyols._api.pipeline import Options, estimate, present, run, screened, with_covariance
from anyols._autodiff.tracking import Later
from anyols._backend import Array, Backend, backend_of
from anyols._data.records import by_target, each
from anyols._data.source import Dense, Source
from anyols._effects.demean import Labels
from anyols._effects.leverage import Leveraged
from anyols._effects.within import Within, as_source, demeaned
from anyols._inference.covariances import CLASSICAL
from anyols._inputs.factors import read_factors
from anyols._inputs.layout import Factor
from anyols._inputs.packing import for_members, packing_for
from anyols._inputs.problem import Problem
from anyols._inputs.values import check_some_rows
from anyols._results.fit import Fit
from anyols._solve import bounds
from anyols._solve.solution import Absorbed, Solution


def fit_absorbed(
    problem: Problem, given: Mapping[str, Any], ridge: Array | None, ways: Sequence[Array], options: Options
) -> Fit:
    problem = problem.dense_for("absorb")
    _check(problem.source, len(given), options)
    factors, labels, source = read_factors(given, problem.source.replace(lead=1))
    if source.n == 0 or 0 in source.batch:
        raise ValueError("There are no rows to use: X has no rows.")
    problem = problem._replace(source=source)
    options = options._replace(packing=run(problem, packing_for))
    found, later = run(problem, partial(_estimate, labels, options), ridge, list(ways))
    found, factors = _with_seen_levels(found, factors)
    layout = problem.layout._replace(lead=0, factors=factors, packing=options.packing)
    return present(problem._replace(layout=layout), found, ridge, later)


def _check(source: Dense, factors: int, options: Options) -> None:
    if not source.backend.for_inputs(source.arrays).readable:
        raise TypeError(
            "absorb needs real values, so it cannot run under vmap or a compiler. Fit outside them."
        )
    if factors > 1 and options.cov.name in ("HC2", "HC3"):
        raise ValueError(
            f"{options.cov.name} needs each row's leverage, which is known with only one absorbed factor. "
            'Use cov="HC1" or a Cluster.'
        )


def _estimate(
    labels: Labels, options: Options, source: Dense, ridge: Array | None, ways: Sequence[Array]
) -> tuple[Solution, Later | None]:
    backend = source.backend
    if backend.tracked:  # autodiff could not tell if the user changed host data before the backward pass
        weights, counts, ridge = each(
            lambda a: backend.copy(a, a.dtype), (source.weights, source.counts, ridge)
        )
        source = source.replace(weights=weights, counts=counts)
    if options.packing:
        ridge, ways = for_members(backend, ridge, options.packing), [a[..., None, :, :] for a in ways]
    source = screened(source, packing=options.packing).with_gaps_masked()
    within = demeaned(source, labels, ways)
    rows = as_source(source, within, len(labels.sizes))
    found, later = estimate(options._replace(cov=CLASSICAL, packing=None), rows, ridge, ())
    if found.coef.ndim > rows.X.ndim:  # a penalty for each target made each a member
        within = by_target(within)
    if options.packing or not source.batch:
        check_some_rows(source.replace(batch=source.batch[:-1]), found.nobs)
    found = found.replace(absorbed=_effects(backend, within, found))
    if not options.cov.is_robust:
        return found, later
    # Singletons have no residual to learn from, and do not count as clusters.
    rest: Source = rows if within.alone is None else rows.masked(~within.alone)
    if options.cov.name in ("HC2", "HC3"):
        assert isinstance(rest, Dense)
        rest = Leveraged(rest, backend.take_rows(within.level_weights, backend.from_host(labels.codes[0])))
    return with_covariance(rest, found, ridge, ways, options), later


def _effects(backend: Backend, within: Within, found: Solution) -> Absorbed:
    """Those of y − X·b."""
    xp, varies = backend.xp, within.y_norms > 0
    both = within.y_effects - within.x_effects @ found.coef
    norms = xp.where(varies, within.y_norms, 1.0)
    left = found.rss / norms / norms
    if found.misfit is not None:  # rss has the derivatives, so it serves wherever its type holds it
        lost = (found.misfit > 0) & ~bounds.in_range(backend, found.rss, 1, backend.wide)
        left = xp.where(lost, (found.misfit / norms) ** 2, left)
    return Absorbed(
        effects=xp.where(within.level_weights > 0, both[..., 1:, :], math.nan),
        level=both[..., :1, :],
        x_centre=within.x_centre,
        y_centre=within.y_centre,
        r2_total=xp.where(varies, 1 - left, math.nan),
        dummies_rank=within.rank,
        explained=within.explained,
        singletons=xp.zeros_like(within.rank) if within.alone is None else backend.count(within.alone),
        within_clusters=within.within_clusters,
    )


def _with_seen_levels(found: Solution, factors: Sequence[Factor]) -> tuple[Solution, tuple[Factor, ...]]:
    """Without the levels whose rows were all left out."""
    assert found.absorbed is not None
    backend, effects = backend_of(found.coef), found.absorbed.effects
    seen = backend.to_host(~backend.xp.all(backend.xp.isnan(effects), axis=(*range(effects.ndim - 2), -1)))
    if seen.all():
        return found, tuple(factors)
    kept, start = [], 0
    for factor in factors:
        kept.append(Factor(factor.name, factor.levels[seen[start : start + len(factor.levels)]]))
        start += max(1, len(factor.levels))
    effects = backend.take_rows(effects, backend.from_host(seen.nonzero()[0]))
    return found.replace(absorbed=found.absorbed.replace(effects=effects)), tuple(kept)
