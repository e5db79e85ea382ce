"""Make passes until the Gram matrix has a factor that can be trusted.

One Cholesky factorisation of G loses digits in proportion to κ². When that is too many, its W is still a
basis in which A is far better conditioned, and the next pass measures A·W. That is CholeskyQR2 (Yamamoto,
Nakatsukasa, Yanagisawa and Fukaya, 2015). Where Cholesky fails, a lifted diagonal gives a basis all the same,
as in shifted CholeskyQR3 (Fukaya, Kannan, Nakatsukasa, Yamamoto and Yanagisawa, 2020).
"""

import math
from collections.abc import Callable

from anyols._backend import Array, Backend, DType
from anyols._data.moments import centred
from anyols._data.source import Dense, Source
from anyols._errors import BadValues
from anyols._solve import bounds
from anyols._solve.cholesky import Factor, Factored, factor_pass, lifted_cholesky
from anyols._solve.units import rescaled, units_of


def factorize(factored: Factored, coarse_will_do: Callable[[Factored], bool] = lambda _: True) -> Factored:
    """Go on from a first pass, with the first remedy that applies each time.

    One float64 pass resolves float32 data down to its own rounding. `coarse_will_do` says if that is enough.
    """
    source, frame, moments, _, guess = factored
    backend = source.backend
    if (scaled := in_range(factored, backend.diagonal(moments.gram))) is not source:
        return factorize(factor_pass(scaled, scaled.frame(frame.dtype)), coarse_will_do)
    for remaining in reversed(range(bounds.MAX_PASSES)):
        source, frame, moments, factor, basis = factored
        if backend.all(bounds.factor_suffices(source, factor.error)):
            break
        factor = any_factor(backend, moments.gram, frame.dtype, basis, factor)
        factored = factored._replace(factor=factor)
        if not remaining or backend.all(bounds.factor_suffices(source, factor.error)):
            break
        if basis is not None and basis is guess:  # the pilot's sample was not like the rest
            basis = None
        elif basis is None and remaining >= bounds.MAX_PASSES - 3 and not shifts_are_near(factored):
            frame = centred(backend, frame, moments)
        elif frame.dtype != backend.wide:
            frame = frame.replace(dtype=backend.wide)
        elif basis is None and _resolves_single(factored) and coarse_will_do(factored):
            break
        else:
            if not backend.all(factor.error < 2 * source.m):  # a pivot of pure rounding makes a poor basis
                factor = any_factor(
                    backend, moments.gram, frame.dtype, basis, None, factor.error / factor.loss
                )
            basis = weakest_last(source, factor)
        factored = factor_pass(source, frame, basis)
    return factored


def factorize_wide(source: Source) -> Factored:
    """With fewer rows than columns, A is its own factor, once it is centred. It has no W."""
    backend, xp = source.backend, source.backend.xp
    frame, block = source.frame(backend.wide), source.block()
    A = block.panel(frame, block.sqrt_w()).design()
    squares, one = backend.squares(A), backend.full((1, 1), 1.0)
    factor = Factor(
        A, A[..., :0, :].mT, xp.sqrt(squares), backend.full((1, source.m), math.inf), one, 0 * one
    )
    factored = Factored(source, frame, source.moments(frame, gram=False), factor)
    if (scaled := in_range(factored, squares)) is not source:
        return factorize_wide(scaled)
    if source.lead:  # the first Householder step of QR, whose vector v has norm 1 and no negative entry
        v = A[..., :1] / xp.where(factor.norms[..., :1] > 0, factor.norms[..., :1], 1.0)
        first = v.mT @ A
        A -= v * ((first + A[..., :1, :]) / (1 + v[..., :1, :]))
        factor.R = backend.assign(A, (..., slice(1), slice(None)), first)
    return factored


def by_householder(factored: Factored) -> Factored:
    """With R afresh. Each pass keeps W right, but R only follows it, and drifts in many lifted passes."""
    source, frame, _, factor, _ = factored
    backend, frame = source.backend, frame.replace(dtype=source.backend.wide, coef=None)

    def triangle(first: Array, second: Array) -> Array:
        rows = backend.join(first, second, axis=-2)
        return backend.triangulate(rows, rows[..., :0])[0]

    none = backend.full((source.m, source.m), 0.0)  # so that a short block has a square R too
    R = source.fold(lambda block: triangle(block.panel(frame, block.sqrt_w()).design(), none), triangle, 64)
    return factored._replace(factor=factor.replace(R=R * (1 - 2 * backend.widened(R[..., :1, :1] < 0))))


def whiten(backend: Backend, a: Array) -> Factor:
    """Factor a tall matrix that is in memory: a·W has orthonormal columns, where a's are not zero."""
    source = Dense(backend, a.shape[:-2], 0, backend.wide, a, a[..., :0])
    factored = factorize(factor_pass(source, source.frame(backend.wide)))
    factor, units = factored.factor, units_of(factored.source)
    if units is None:
        return factor
    return factor.replace(R=factor.R / units.x, W=factor.W * units.x.mT, norms=factor.norms / units.x)


def any_factor(
    backend: Backend,
    G: Array,
    dtype: DType,
    basis: Factor | None = None,
    tried: Factor | None = None,
    lift: Array | float = 0.0,
) -> Factor:
    """A factor for every member, with the diagonal lifted as far as each needs. `tried` is the plain one."""
    xp = backend.xp
    if tried is None or not backend.all(backend.diagonal(G) > 0):
        tried = lifted_cholesky(backend, G, dtype, basis, lift)
    least = bounds.rounding(backend, dtype)
    while not backend.all(found := xp.isfinite(tried.error)):
        if least > G.shape[-1]:
            raise BadValues
        lift, least = lift + least * backend.widened(~found), 8 * least
        tried = lifted_cholesky(backend, G, dtype, basis, lift)
    return tried


def weakest_last(source: Source, factor: Factor) -> Factor:
    """Order a basis by the size of its columns, with the intercept's first.

    Cholesky mixes each column into the later ones. A weak direction's column is large, and so is its
    rounding error, which must not reach the strong directions.
    """
    backend, xp, lead = source.backend, source.backend.xp, source.lead
    sizes = backend.squares(factor.W * factor.norms.mT)
    order = xp.argsort(backend.join(-sizes[..., :lead] - 1, sizes[..., lead:], axis=-1), axis=-1)
    R, W = xp.take_along_axis(factor.R, order.mT, axis=-2), xp.take_along_axis(factor.W, order, axis=-1)
    return factor.replace(R=R, W=W)


def in_range(factored: Factored, squares: Array) -> Source:
    """The source, or a rescaled one if its squares overflowed or vanished."""
    source, backend = factored.source, factored.source.backend
    sizes = backend.join(squares, factored.moments.y_squares, axis=-1)
    return (
        source
        if backend.all(bounds.in_range(backend, sizes, source.n, factored.frame.dtype))
        else rescaled(source)
    )


def shifts_are_near(factored: Factored) -> bool:
    source, G = factored.source, factored.moments.gram
    return not source.lead or source.backend.all(
        bounds.shift_is_near(G[..., :1, 1:], source.backend.diagonal(G)[..., 1:], G[..., :1, :1])
    )


def _resolves_single(factored: Factored) -> bool:
    source, factor = factored.source, factored.factor
    enough = bounds.resolves_single(source, factor.error / factor.loss)
    # With fewer rows than columns the null space is exact, and is found as exactly as for wide data.
    return source.dtype != source.backend.wide and source.backend.all(
        enough & ((factored.moments.nobs >= source.m) | (factored.moments.nobs == 0))
    )
