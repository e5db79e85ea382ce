"""Derivatives in y of a fit on a sparse X. The slopes are linear in y, by maps that run on the host."""

from functools import cache, partial
from typing import Any

from anyols._api.pipeline import Options
from anyols._backend import NUMPY, Array, Native, backend_of
from anyols._data.faults import targets_differ
from anyols._data.source import Dense
from anyols._data.sparse import Sparse, is_iterative
from anyols._inputs.problem import Problem
from anyols._inputs.sparse import shifted_product
from anyols._results.fit import Fit
from anyols._solve.iterative import Products
from anyols._solve.solve import solve


def fit_with_live_y(problem: Problem, ridge: Array | None, y: Array, values: Fit) -> Fit:
    """`values` is the fit without derivatives."""
    home, source, _ = problem
    xp, lead, found, X = home.xp, source.lead, values._solution, source.X
    inverse = _inverse(source, ridge)
    w = home.from_host(source.block().w())
    y = home.shifted(xp.reshape(y, (source.n, source.k)), found.y_shift, home.wide, None, w > 0)
    shift = home.to_host(found.x_shift)

    def mean(a: Array) -> Array:
        return lead * xp.sum(w * a, axis=0, keepdims=True) / found.weight

    def fitted(slopes: Array) -> Array:
        return xp.where(w > 0, shifted_product(home, X, shift, slopes), 0.0)  # type: ignore[arg-type]

    change = home.zero(y)
    gradient = shifted_product(home, X, shift, w * (change - mean(change)), transposed=True)  # type: ignore[arg-type]
    slopes = found.coef[lead:, :] + home.linear(inverse, inverse, gradient)
    errors = y - fitted(slopes)
    rss, tss = (xp.sum(w * (a - mean(a)) ** 2, axis=0, keepdims=True) for a in (errors, y))
    level = found.coef[:lead, :] + home.zero(mean(errors))
    r2 = found.r2 - home.zero(rss / xp.where(tss > 0, tss, 1.0))
    live = found.replace(coef=xp.concat([level, slopes], axis=0), rss=found.rss + home.zero(rss), r2=r2)
    return Fit(live, values._layout)


def check_live_y(problem: Problem, ridge: Array | None, options: Options, y: Array) -> None:
    source = problem.source
    if backend_of(y).xp is not problem.home.xp:
        raise TypeError("y carries derivatives, but X is not of its library. Convert X.")
    refused = {
        "a transform or a compiler": problem.home.for_inputs([y]).traced,
        "a batch": bool(source.batch),
        "targets that lose different rows": source.drop and targets_differ(source),
        "a penalty for each target": ridge is not None and ridge.shape[-1] > 1,
        "nonnegative": options.nonnegative,
        "a robust covariance": options.cov.is_robust,
    }
    for what in (what for what, given in refused.items() if given):
        raise TypeError(f"With a sparse X, gradients in y do not go with {what}. Detach y, or make X dense.")


def _inverse(source: Dense, ridge: Array | None) -> Any:
    """g ↦ (G + λI)⁻¹·g for the centred columns, which is worked out on first use."""

    @cache
    def prepared() -> Any:
        bare = source.without_targets()
        return Products(Sparse(bare)) if is_iterative(bare) else solve(bare, ridge, tangent=True).tangent

    def inverse(g: Native) -> Native:
        if not g.any():
            return g
        if isinstance(known := prepared(), Products):
            return known.solved(g, ridge)
        return known.Q @ (known.S @ (known.S.T @ (known.Q.T @ g)))

    return partial(NUMPY.guarded, inverse)
