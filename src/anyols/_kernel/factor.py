"""Make passes until the Gram matrix has a trustworthy factor (CholeskyQR, repeated only as needed).

One Cholesky factorisation of AᵀA loses digits in proportion to κ². When that is too many, its inverse
factor W is still a basis in which A is far better conditioned, and the next pass measures A·W.
"""

import math
from typing import NamedTuple

from anyols._backend import Array, Backend, DType
from anyols._errors import NotFinite
from anyols._kernel.moments import Frame, Moments, first_frame, measure, panel, to_mean
from anyols._kernel.rows import Rows

# A run of products is off by at most about this many eps, relative to the norms of its columns.
GROWTH = 16
# Each pass gains at least three digits in float32 and seven in float64, and two may go on the shift.
MAX_PASSES = 12
# With fewer entries than this, factoring a sample first costs more than it saves.
PILOT_ENTRIES = 2**21


class Factor(NamedTuple):
    """R with RᵀR = AᵀA, and its inverse."""

    upper: Array  # R. With an intercept, R[1:, 0] = 0, and R[1:, 1:] is a factor of the centred columns
    root: Array  # W = R⁻¹, so that W·Wᵀ inverts AᵀA; None where R is not square
    norms: Array  # (1, m): of A's columns. Where it is zero, R and W hold a 1 in its place
    inflation: Array  # (1, m): the diagonal of (AᵀA)⁻¹ for columns of unit norm
    rounding: float  # the relative error of the last Gram matrix
    loss: Array  # (1, 1): how much inverting it magnified that
    direct: bool  # whether it was AᵀA itself

    @property
    def error(self) -> Array:
        return self.rounding * self.loss


class Factored(NamedTuple):
    rows: Rows  # in the units that were used
    frame: Frame
    moments: Moments
    factor: Factor


def tolerance(backend: Backend, dtype: DType) -> tuple[float, float]:
    """The relative errors that are always good enough: in coefficients, and in rss and variances."""
    return (1e-5, 1e-4) if backend.eps[dtype] > 1e-10 else (1e-12, 1e-10)


def factorize(rows: Rows, dtype: DType = None) -> Factored:
    """Factor a design that has at least as many rows as columns, starting with products in `dtype`."""
    backend = rows.backend
    if dtype is None:
        dtype = backend.product_type(rows.dtype, rows.n * rows.m * rows.width)
    frame, guess = _pilot(rows, dtype)
    basis = guess
    for attempt in range(MAX_PASSES):
        moments = measure(rows, frame, gram=True, basis=None if basis is None else basis.root)
        gram = moments.gram if basis is None else moments.gram + _floor(backend, basis)
        squares = backend.diagonal(gram)
        if attempt == 0 and (scaled := _in_range(rows, frame, moments, squares)) is not rows:
            return factorize(scaled, dtype)
        factor = _cholesky(backend, gram, squares, frame.dtype, basis)
        if backend.all(factor.error <= tolerance(backend, rows.dtype)[1]):
            break
        if basis is not None and basis is guess:  # the sample was not like the rest
            basis = None
        elif basis is None and attempt < 3 and _shift_missed(rows, gram, squares):
            frame = _centred(rows, frame, moments, gram[..., :1, 1:])
        elif frame.dtype != backend.wide:
            frame = frame._replace(dtype=backend.wide)
        elif (
            rows.dtype != backend.wide
            and basis is None
            and 2 * factor.rounding < backend.eps[rows.dtype] ** 2 * rows.m
        ):
            break  # float64 resolves all that float32 data can, even where columns are dependent
        else:
            if not backend.all(factor.error < 2 * rows.m):  # a pivot of pure rounding makes a poor basis
                factor = _cholesky(backend, gram, squares, frame.dtype, basis, lift=factor.rounding)
            basis = _weakest_last(rows, factor)
    return Factored(rows, frame, moments, factor)


def factorize_wide(rows: Rows) -> Factored:
    """With fewer rows than columns, A is its own factor, once it is centred."""
    backend, xp = rows.backend, rows.backend.xp
    frame = first_frame(rows, backend.wide)
    moments = measure(rows, frame, gram=False)
    upper = panel(rows, rows.read(), frame).design()
    squares = backend.squares(upper)
    if (scaled := _in_range(rows, frame, moments, squares)) is not rows:
        return factorize_wide(scaled)
    norms = xp.sqrt(squares)
    if rows.lead:  # the first Householder step of QR, whose vector v has norm 1 and no negative entry
        v = upper[..., :1] / xp.where(norms[..., :1] > 0, norms[..., :1], 1.0)
        first = v.mT @ upper
        upper -= v * ((first + upper[..., :1, :]) / (1 + v[..., :1, :]))
        upper = backend.assign(upper, (..., slice(1), slice(None)), first)
    return Factored(
        rows, frame, moments, Factor(upper, None, norms, None, 0.0, backend.full((1, 1), 1.0), False)
    )


def whiten(backend: Backend, a: Array) -> Factor:
    """Factor a tall matrix that is in memory: a·root has orthonormal columns, where a's are not zero."""
    rows, _, _, factor = factorize(Rows(backend, tuple(a.shape[:-2]), a, a[..., :0], backend.wide))
    if rows.units is None:
        return factor
    unit = rows.units.x
    return factor._replace(upper=factor.upper / unit, root=factor.root * unit.mT, norms=factor.norms / unit)


def noise(factored: Factored) -> Array:
    """The norm that rounding alone could give each column of X.

    Storing a column rounds it relative to its norm before centring. Computing it from the other columns,
    or reading it from 15 digits of text, rounds it some more.
    """
    rows, frame, moments, factor = factored
    backend = rows.backend
    eps, terms = backend.eps[frame.x_shift.dtype], math.sqrt(min(rows.n, rows.m))
    computed = (eps + backend.eps[backend.wide]) * terms + 2e-14
    spread = (2 * eps + computed) * factor.norms[..., rows.lead :]
    if not backend.is_floating(rows.X):  # integers are stored exactly
        return spread
    return spread + backend.xp.abs(frame.x_shift) * (2 * eps * backend.xp.sqrt(moments.weight))


def surely_full_rank(factored: Factored) -> Array:
    """Whether ‖noise · W‖ < 1, so that no combination of the columns is as small as its rounding."""
    lead, factor = factored.rows.lead, factored.factor
    relative = noise(factored) / factor.norms[..., lead:]  # NaN for a column of zeros
    return (relative * relative) @ factor.inflation[..., lead:].mT < 1


def _pilot(rows: Rows, dtype: DType) -> tuple[Frame, Factor | None]:
    """A first frame and basis. For long data, factoring a sample foretells what the rest will need."""
    backend, xp, m, lead = rows.backend, rows.backend.xp, rows.m, rows.lead
    size = max(512, 16 * m, m * m // 16)
    if rows.n < 32 * size or rows.n * rows.width < PILOT_ENTRIES:
        return first_frame(rows, dtype), None
    sample = rows.sample(size)
    used, frame, moments, factor = factored = factorize(sample, dtype)
    if used is not sample or not backend.all(moments.nobs > 2 * m):
        return first_frame(rows, dtype), None
    if not factor.direct:
        return frame, _weakest_last(rows, factor)

    if lead:
        frame = _centred(rows, frame, moments, moments.gram[..., :1, 1:])
        offset = xp.sqrt(moments.weight) * frame.x_shift / factor.norms[..., 1:]
        if backend.all(backend.squares(offset.mT) < 0.25):  # the columns are centred already
            frame = frame._replace(x_shift=xp.zeros_like(frame.x_shift))
    # If one step from zero would fall short, start from the sample's fit. The pass then refines it.
    whitened = factor.root.mT @ moments.cross
    rss = moments.squares - backend.squares(whitened)
    coef_tolerance, rss_tolerance = tolerance(backend, rows.dtype)
    enough = (4 * factor.error < coef_tolerance) & (factor.error * moments.squares < rss_tolerance * rss)
    if backend.all(enough) or not backend.all(surely_full_rank(factored)):
        return frame, None
    coef = factor.root @ whitened
    if lead:
        moved = [
            backend.cast(new, backend.wide) - old
            for new, old in zip(frame[:2], factored.frame[:2], strict=True)
        ]
        slopes = coef[..., 1:, :]
        coef = backend.join(coef[..., :1, :] + moved[0] @ slopes - moved[1], slopes, axis=-2)
    return frame._replace(coef=backend.cast(coef, frame.dtype)), None


def _cholesky(
    backend: Backend, gram: Array, squares: Array, dtype: DType, basis: Factor | None, lift: float = 0.0
) -> Factor:
    """Factor a Gram matrix that was measured in `basis`, and say how many digits that lost."""
    xp, m = backend.xp, gram.shape[-1]
    norms = scale = xp.sqrt(squares)
    empty = None if backend.all(squares > 0) else backend.cast(squares == 0, backend.wide)
    if empty is not None:
        scale = scale + empty
    unit = gram / scale
    unit /= scale.mT
    if empty is not None or lift:
        unit = backend.add_diagonal(unit, lift if empty is None else lift + empty)
    rounding = GROWTH * backend.eps[dtype]
    while (upper := backend.cholesky(unit)) is None:
        if lift > m:
            raise NotFinite
        lift = 8 * lift or rounding
        unit = backend.add_diagonal(unit, lift)
    root = backend.invert_upper(upper)
    inflation = backend.squares(root.mT)
    # The eigenvalues λ of `unit` sum to m, and λ + 1/λ ≥ 2 for each, so this bounds the largest 1/λ.
    loss = xp.sum(inflation, axis=-1, keepdims=True) - (m - 2)
    if m > 128 and dtype != backend.wide and not backend.all(loss < 16):
        # The bound is loose for many mild correlations, and would cost a pass in float64.
        loss = xp.minimum(loss, 2 * _norm_squared(backend, root) * _norm_squared(backend, upper))
    upper *= scale
    root /= scale.mT
    if basis is None:
        return Factor(upper, root, norms, inflation, rounding + lift, loss, True)
    upper, root = upper @ basis.upper, basis.root @ root
    norms = xp.sqrt(backend.squares(upper))
    if empty is not None:  # a column of zeros keeps an axis to itself, wherever that stands in the basis
        norms = xp.where(empty @ xp.abs(basis.upper) > 0, 0.0, norms)
    return Factor(upper, root, norms, backend.squares(root.mT * norms), rounding + lift, loss, False)


def _norm_squared(backend: Backend, a: Array) -> Array:
    """An estimate of ‖a‖₂² by the power method, from a start that no data is likely to be orthogonal to."""
    xp = backend.xp
    vector = xp.cos(xp.arange(a.shape[-1], dtype=backend.wide, device=backend.device) ** 2)[:, None]
    for _ in range(6):
        vector = a.mT @ (a @ (vector / xp.sqrt(backend.squares(vector))))
    return xp.sqrt(backend.squares(vector))


def _weakest_last(rows: Rows, factor: Factor) -> Factor:
    """Order a basis by the size of its columns, with the intercept's first.

    Cholesky mixes each column into the later ones. A weak direction's column is large, and so is its
    rounding error, which must not reach the strong directions.
    """
    backend, xp = rows.backend, rows.backend.xp
    sizes = backend.squares(factor.root * factor.norms.mT)
    order = xp.argsort(backend.join(-sizes[..., : rows.lead] - 1, sizes[..., rows.lead :], axis=-1), axis=-1)
    upper, root = (
        xp.take_along_axis(factor.upper, order.mT, axis=-2),
        xp.take_along_axis(factor.root, order, axis=-1),
    )
    return factor._replace(upper=upper, root=root)


def _floor(backend: Backend, basis: Factor) -> Array:
    """The Gram matrix of m more rows, eps · diag(norms), in the basis.

    They are below the data's own rounding, but with them even dependent columns have a factor.
    """
    rows = basis.root * (basis.norms.mT * backend.eps[backend.wide])
    return rows.mT @ rows


def _in_range(rows: Rows, frame: Frame, moments: Moments, squares: Array) -> Rows:
    """`rows`, or rescaled rows if the squares overflowed or vanished. Bad values show here too."""
    backend = rows.backend
    sizes = backend.join(squares, moments.y_squares, axis=-1)
    eps, top = backend.eps[frame.dtype], 2.0 ** backend.max_exponent[frame.dtype]
    return (
        rows if backend.all((sizes > rows.n / (top * eps * eps)) & (sizes < top * eps)) else rows.rescaled()
    )


def _shift_missed(rows: Rows, gram: Array, squares: Array) -> bool:
    """Whether some shift is over three standard deviations from its column's mean."""
    if not rows.lead:
        return False
    near = (gram[..., :1, 1:] / rows.backend.xp.sqrt(squares[..., :1])) ** 2 > 0.9 * squares[..., 1:]
    return not rows.backend.all(~near)


def _centred(rows: Rows, frame: Frame, moments: Moments, x_sums: Array) -> Frame:
    x_shift = to_mean(rows, frame.x_shift, x_sums, moments.weight)
    y_shift = to_mean(rows, frame.y_shift, moments.y_sums, moments.weight)
    return Frame(x_shift, y_shift, frame.dtype)
