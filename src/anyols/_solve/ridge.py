"""Ridge needs no rank decision to solve. For float32 data, a float64 G holds all that the rank depends on.

So only G + λI is factored, and the solution keeps G until someone asks for the rank.
"""

from anyols._backend import Array, Backend
from anyols._data.block import Frame
from anyols._data.moments import Moments
from anyols._data.source import Dense, Source
from anyols._solve import bounds
from anyols._solve.cholesky import Factored, cholesky
from anyols._solve.cholesky_qr import any_factor
from anyols._solve.inverse import identified_space
from anyols._solve.solution import Solution, Undecided, failures
from anyols._solve.step import Inverse, conclusion, least, on_slopes, take_step
from anyols._solve.tangent import tangent_of


def ridge_front(source: Source, ridge: Array, frame: Frame, tangent: bool) -> Solution:
    backend, xp, frame = source.backend, source.backend.xp, frame.replace(dtype=source.backend.wide)
    moments, lightest = source.moments(frame, gram=True), on_slopes(source, least(backend, ridge))
    factor = cholesky(backend, moments.gram + backend.eye(source.m) * lightest, backend.wide, None, source.n)
    inverse = Inverse.of(backend, factor, True).for_each_target(backend, source.lead, xp.sqrt(ridge))
    factored = Factored(source, frame, moments, factor.replace(norms=xp.sqrt(backend.diagonal(moments.gram))))
    found = ridge_step(factored, inverse, ridge)
    return found.replace(tangent=tangent_of(factored, inverse, found.rank)) if tangent else found


def ridge_step(factored: Factored, inverse: Inverse, ridge: Array) -> Solution:
    """Of the factor, this needs only the norms."""
    source, frame, moments, *_ = factored
    backend, xp, G, squares = (
        source.backend,
        source.backend.xp,
        moments.gram,
        source.backend.diagonal(moments.gram),
    )
    step = take_step(backend, frame, moments, inverse, on_slopes(source, xp.sqrt(ridge)))
    found = conclusion(source, frame, moments, step, None)
    found.undecided = Undecided(G, factored.noise(), backend.full((1, 1), True, xp.bool))
    near = bounds.shift_is_near(G[..., :1, :] * source.lead, squares, moments.weight)[..., source.lead :]
    found.failed = failures(
        backend,
        bounds.factor_suffices(source, inverse.error) & (ridge > 0),
        # G resolves the rank
        xp.all(near, axis=-1, keepdims=True) & (moments.nobs >= source.m),
        ~bounds.weights_are_uneven(backend, moments.weight, moments.nobs, moments.log_weight),
        bounds.step_suffices(factored, moments, inverse, step),
    )
    return found


def decided(backend: Backend, found: Solution) -> Solution:
    """With the rank, `estimable` and W of the members that kept their G."""
    if found.undecided is None:
        return found
    xp, G, lead = backend.xp, found.undecided.gram, found.lead
    factor = any_factor(backend, G, backend.wide)
    rows = Dense(backend, G.shape[:-2], lead, backend.wide, factor.R[..., lead:], G[..., :0])
    space = identified_space(Factored(rows, Frame(), Moments(nobs=found.nobs), factor), found.undecided.noise)
    new = {"W": factor.W} | ({} if space is None else {"rank": space.rank, "estimable": space.estimable})
    for name, a in new.items():
        new[name] = a if (old := getattr(found, name)) is None else xp.where(found.undecided.pending, a, old)
    return found.replace(undecided=None, **new)
