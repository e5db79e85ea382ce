"""What scikit-learn's attributes need beyond the public functions."""

from typing import Any

from anyols._api.accumulator import Accumulator
from anyols._api.pipeline import run
from anyols._backend import Array, Native, backend_of
from anyols._data.source import Dense
from anyols._inference.covariances import CLASSICAL
from anyols._inference.leave_one_out import row_errors
from anyols._inference.variances import Variances
from anyols._inputs.arrays import read_array
from anyols._inputs.layout import Layout
from anyols._inputs.problem import Problem, read_problem
from anyols._results.fit import Fit
from anyols._solve.solution import Solution
from anyols._solve.wide import WideRows


def as_given(coef: Any, intercept: Any) -> Fit:
    """A fit that can only predict, from slopes (p,) or (k, p)."""
    backend = backend_of(coef)
    coef, level = read_array(backend, coef, "coef_"), read_array(backend, intercept, "intercept_")
    slopes = backend.widened(coef[:, None] if coef.ndim == 1 else coef.mT)
    level = backend.xp.broadcast_to(backend.widened(level), (1, k := slopes.shape[-1]))
    x_shift, y_shift = (backend.full((1, size), 0.0) for size in (slopes.shape[0], k))
    layout = Layout(None if coef.ndim == 1 else k, 1, backend.float_type(coef) != backend.single)
    return Fit(Solution(backend.join(level, slopes, axis=-2), x_shift, y_shift), layout)


def rows_gram(X: Any, weights: Any, intercept: bool) -> Array:
    """M·Mᵀ for a wide X. A fit keeps nothing that would give its singular values."""
    problem = _detached(X, backend_of(X).full((X.shape[0], 0), 0.0), weights, intercept)
    return problem.home.reclaim(run(problem, lambda source: WideRows(source, source.backend.wide).gram))


def singular_values(fit: Fit, rank: int, gram: Array | None, stream: Accumulator | None) -> Native:
    """Those of the centred columns, from the factor or from `rows_gram`."""
    backend, xp, lead = fit._backend, fit._backend.xp, fit._layout.lead
    found = fit._solution.map(backend.detach)
    size = found.p if gram is None else gram.shape[-1] + lead
    if stream is not None and stream._state is not None and int(found.nobs[0, 0]) < lead + found.p:
        digest = stream._state.on_small_factors(stream._state.stream.whole)
        gram, size = (
            backend.reclaim(rows_gram(digest.X, digest.weights[:, 0], bool(lead))),
            int(found.nobs[0, 0]),
        )
    with backend.guard():
        if gram is None:
            R = Variances(backend, found, CLASSICAL).factor()
            values = backend.decomposed("svdvals", R[lead:, lead:])
        else:
            values = backend.clip(xp.flip(backend.decomposed("eigvalsh", gram)), 0) ** 0.5
        zeros = backend.full((min(found.p, size) - rank,), 0.0)
        return backend.cast(xp.concat([values[:rank], zeros]), fit._layout.dtype(backend))


def squared_errors(X: Any, y: Any, weights: Any, intercept: bool, ridges: list[float]) -> Native:
    """Each row's weighted leave-one-out error, (n, [k], penalties)."""

    def work(source: Dense) -> Array:
        column = source.backend.widened(source.backend.adopt(ridges, "alphas"))[:, None]
        return row_errors(source.replace(dtype=source.backend.wide), column)

    home, _, layout = problem = _detached(X, y, weights, intercept)
    errors = home.cast(home.reclaim(run(problem, work)), layout.dtype(home))
    return errors[:, 0, :] if layout.targets is None else errors


def _detached(X: Any, y: Any, weights: Any, intercept: bool) -> Problem:
    X, y, weights = (backend_of(a).detach(a) for a in (X, y, weights))
    return read_problem(X, y, intercept, weights, None, "raise")
