"""The front path: from a factored pass, one step, and for which members and targets that sufficed.

It reads no value that a device would have to be waited for.
"""

from anyols._backend import Array
from anyols._solve import bounds
from anyols._solve.cholesky import Factor, Factored, cholesky
from anyols._solve.solution import Solution, failures
from anyols._solve.step import Inverse, conclusion, from_guess, least, on_slopes, take_step
from anyols._solve.tangent import tangent_of


def front(factored: Factored, ridge: Array | None, tangent: bool = False, twice: bool = False) -> Solution:
    """`failed` marks the rest. `ridge` is as for `solve`. `twice` adds a second step, with its pass."""
    source, frame, moments, factor, basis = factored
    backend = source.backend
    inverse = plain = Inverse.of(backend, factor, basis is None)
    damping = None
    if ridge is not None:
        damping = on_slopes(source, root := backend.xp.sqrt(ridge))
        inverse = Inverse.of(backend, _penalised(factored, least(backend, damping)), basis is None)
        inverse = inverse.for_each_target(backend, source.lead, root)
    step = take_step(backend, frame, moments, inverse, damping)
    if twice:
        frame = from_guess(source, frame, moments, step.b)
        moments = source.moments(frame, gram=False)
        step = take_step(backend, frame, moments, inverse, damping)

    found = conclusion(source, frame, moments, step, factor.W)
    found.failed = failures(
        backend,
        bounds.factor_suffices(source, *backend.light(factor.error)),
        bounds.plainly_full_rank(factored, plain.kappa_squared),
        bounds.step_suffices(factored, moments, inverse, step),
    )
    if tangent:
        found.tangent = tangent_of(factored, inverse, found.rank)
    return found


def _penalised(factored: Factored, damping: Array) -> Factor:
    """Ridge is least squares with m more rows, diag(damping)."""
    source, frame, moments, _, basis = factored
    backend = source.backend
    if basis is None:
        G = moments.gram + backend.eye(source.m) * (damping * damping)
    else:
        G = moments.gram + backend.times((rows := damping * basis.W).mT, rows)
    return cholesky(backend, G, frame.dtype, basis)
