"""Every error bound of the solve, and every threshold that bears on accuracy, each with its reason.

A test is true only where its bound holds, so NaN fails them all. Sizes of coefficients are those for columns
of unit norm. See Higham, Accuracy and Stability of Numerical Algorithms, chapters 10 and 20.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from anyols._backend import Array, Backend, DType, Operand
from anyols._backend.arithmetic import RUN
from anyols._data.moments import Moments
from anyols._data.source import Source

if TYPE_CHECKING:
    from anyols._solve.cholesky import Factor, Factored
    from anyols._solve.step import Inverse, Step

GROWTH = 16  # a run of products is off by at most about this many eps, relative to the norms of its columns
MAX_PASSES = 12  # each gains three digits in float32 or seven in float64, and two may go on the shift
MAX_STEPS = 6  # each gains a factor of κ·eps, so more would help only where no digit is to be had
CUT = 2.0**-22  # each cut of a split product leaves about this share of the rounding
TEXT_ROUNDING = 2e-14  # of a number that was written with 15 digits, and then used in a few operations
WEAK_PIVOT = 1e-8  # the share of a column's squares that the earlier ones leave, if it may depend on them
CLEAR_SHARE = 1e-4  # a column with less of a dependence, or so much smaller than the others in it, needs care
MAX_ITERATIONS = 10_000  # conjugate gradients gain a digit in about κ of them
STEP_ROUNDING = 1e-13  # what many of them can leave in the gradient, relative to their length
LEVELS_LIFT = 1e-12  # a combination of absorbed levels with less of their weight may be a null direction
UNEVEN_LINKS = 1e5  # weights in this ratio could leave some sets of levels linked only by faint rows
STALE = 24  # half-lives; rows so old keep only 12 digits in a digest that they share with new ones
CELL_AGE = 16  # half-lives; windows so far apart can share a shift, at a cost of 2¹⁶ eps for a steady column
UNEVEN = 100  # weights whose mean is this many times a typical one could drown the light rows in rounding


class Tolerances(NamedTuple):
    """The relative errors that are always good enough. They are the floors of the accuracy promise."""

    coef: float
    rss: float  # and variances


SINGLE, DOUBLE = Tolerances(1e-5, 1e-4), Tolerances(1e-12, 1e-10)


def tolerances(source: Source) -> Tolerances:
    return SINGLE if source.dtype == source.backend.single else DOUBLE


# The Gram matrix


def rounding(backend: Backend, dtype: DType) -> float:
    """The relative error of products in this type."""
    return GROWTH * backend.eps[dtype]


def underflow(backend: Backend, terms: int, dtype: DType) -> float:
    """Under this, a sum of squares or what is derived from it may have lost digits to underflow."""
    return terms / (2.0 ** backend.max_exponent[dtype] * backend.eps[dtype] ** 2)


def in_range(backend: Backend, squares: Array, terms: int, dtype: DType) -> Array:
    """Whether sums of this many squares are safely inside a type's range."""
    most = 2.0 ** backend.max_exponent[dtype] * backend.eps[dtype]
    return (squares > underflow(backend, terms, dtype)) & (squares < most)


def shift_is_near(sums: Array, squares: Operand, weight: Operand) -> Array:
    """Whether a shift is within three standard deviations of the mean, so centring costs under a digit."""
    return ~(sums / weight * sums > 0.9 * squares)  # true of no rows at all


def loss(backend: Backend, R: Array, W: Array, squares: Array, variances: Array, dtype: DType) -> Array:
    """How much inverting G magnifies its rounding: the largest 1/λ of G scaled to a unit diagonal.

    `squares` and `variances` are the diagonals of G and G⁻¹.
    """
    m = R.shape[-1]
    # The eigenvalues λ sum to m, and λ + 1/λ ≥ 2 for each, so this bounds the largest 1/λ.
    bound = backend.times(variances, squares.mT) - (m - 2.0)
    if m <= 128 or backend.evidently(~(bound >= (256 if dtype == backend.wide else 16))):
        return bound
    # That is loose for many mild correlations, and would cost another pass. 2κ² is a bound too.
    norms = backend.xp.sqrt(squares)
    largest = _norm_squared(backend, R, 1 / norms, m)
    return backend.xp.minimum(bound, 2 * largest * _norm_squared(backend, W.mT, norms, bound + (m - 2)))


def expected_loss(sample: Factored) -> Array:
    """That of all the rows. In a sample, chance correlations raise the trace of G⁻¹ by about m / rows."""
    backend, m, factor = sample.source.backend, sample.source.m, sample.factor
    trace = backend.times(factor.variances, (factor.norms * factor.norms).mT)
    return backend.xp.minimum(factor.loss, backend.clip(trace * (1 - m / sample.source.n) - (m - 2), 2))


def basis_error(backend: Backend, kappa_squared: Array) -> Array:
    """A change of basis costs κ·eps."""
    return rounding(backend, backend.wide) * backend.xp.sqrt(kappa_squared)


def drift_is_harmless(kappa_squared: Array) -> Array:
    """At deficient rank the inverse comes from R, which drifts only if there are weak directions too."""
    return ~(kappa_squared > 1e10)


def round_trip_suffices(backend: Backend, factor: Factor) -> Array:
    """Whether going to the basis W and back by R costs each column under a hundred roundings."""
    W, R = factor.W * factor.norms.mT, factor.R / factor.norms
    return (factor.error < 1) & (backend.xp.sum((W * W) @ (R * R), axis=-2, keepdims=True) < 100**2)


def factor_suffices(source: Source, error: Array) -> Array:
    """Whether W·Wᵀ is accurate enough for standard errors. Then steps converge quickly too."""
    return error <= tolerances(source).rss


def steps_converge(error: Array) -> Array:
    """Whether two steps with an inverse of this error reach float64's tolerance."""
    return error * error < DOUBLE.coef / 100


def resolves_single(source: Source, rounding: Array) -> Array:
    """Whether a Gram matrix with this rounding tells apart all that float32 data can, dependent or not."""
    return 2 * rounding < source.backend.eps[source.backend.single] ** 2 * source.m


def ridge_settles(source: Source, damping: Array, norms: Array) -> Array:
    """Whether λ so outweighs G's rounding that it settles the null directions by itself."""
    least = math.sqrt(source.backend.eps[source.backend.wide] / tolerances(source).coef)
    return source.backend.xp.all(norms * least < damping, axis=-1, keepdims=True)


def penalty_range(backend: Backend) -> float:
    """Sharing a factor costs as many eps as the ratio of two penalties, which steps must win back."""
    return float(backend.eps[backend.wide] ** -0.5)


def ridge_outweighs(ridge: Array, trace: Array) -> Array:
    """Whether κ² is so small that even κ⁴·eps, for derivatives, is under float32's tolerance."""
    return trace < 1e5 * ridge


# The rank


def storage_noise(source: Source, x_shift: Array, weight: Array, norms: Array) -> Array:
    """The norm that rounding alone could give each column of X, which has `norms` about its shift.

    Storing a column rounds it relative to its norm before centring. Computing it from the other columns
    rounds it some more.
    """
    backend, (eps, rounded, offset, blur, _) = source.backend, source.storage()
    noise = _relative_noise(source, eps if eps > blur else blur) * norms
    if rounded is False:
        return noise
    level = x_shift if offset is None else x_shift + offset
    scale = backend.light(weight)[0] ** 0.5 * (2 * eps)
    return noise + abs(level if rounded is True else level * rounded) * scale


def column_noise(eps: float, shifts: Array, weight: Array, norms: Array, m: int) -> Array:
    """The same once the rows are gone, taking every column to have been rounded."""
    return (2 * eps * (1 + math.sqrt(m)) + TEXT_ROUNDING) * norms + 2 * eps * abs(shifts) * weight**0.5


def arithmetic_noise(source: Source, norms: Array) -> Array:
    """The same for numbers that are taken as exact: what the passes themselves cannot resolve."""
    return (
        _relative_noise(source, max(source.backend.eps[source.backend.wide], source.storage().blur)) * norms
    )


def uncertainty(
    source: Source,
    x_shift: Array,
    weight: Array,
    norms: Array,
    noise: Array,
    error: Array,
    aside: Operand = 0,
) -> Array:
    """Of A's columns, (m, 1): their `noise`, the part that the rank decision set `aside`, and W's `error`."""
    backend, xp = source.backend, source.backend.xp
    # The noise is a worst case already. A wider margin would take year and year − 1 in float32 for equal.
    noise = 2 * noise + xp.abs(x_shift) * xp.sqrt(weight) * max(backend.eps[backend.wide], 1e-14)
    slack = GROWTH * aside + backend.join(backend.full((1, source.lead), 0.0), noise, axis=-1)
    return (slack + (rounding(backend, source.dtype) + backend.clip(error, high=1e-4)) * norms).mT


def surely_full_rank(factored: Factored, noise: Array) -> Array:
    """Whether ‖noise·W‖ < 1, so that no combination of the columns is as small as its noise."""
    backend, variances = factored.source.backend, factored.factor.variances
    return backend.times(noise * noise, variances[..., factored.source.lead :].mT) < 1.0


def plainly_full_rank(factored: Factored, kappa_squared: Array) -> Array:
    """The same with fewer operations, since (a + b)² ≤ 2a² + 2b² for the two parts of `storage_noise`."""
    source, frame, moments, factor, _ = factored
    backend, (eps, rounded, offset, blur, _) = source.backend, source.storage()
    level = backend.widened(frame.x_shift) if offset is None else frame.x_shift + offset
    level = level if rounded is True else level * (0.0 if rounded is False else rounded)
    offsets = backend.times(level * level, factor.variances[..., source.lead :].mT)
    offsets, weight, kappa_squared = backend.light(offsets, moments.weight, kappa_squared)
    return 4 * eps**2 * weight * offsets + _relative_noise(source, max(eps, blur)) ** 2 * kappa_squared < 0.5


def rows_surely_independent(backend: Backend, inverses: Array, noise: Array) -> Array:
    """The same for wide data, from the squares of the rows' W. Noise in p columns adds up over the rows."""
    largest, crowding = backend.xp.max(noise, axis=-1, keepdims=True), noise.shape[-1] / inverses.shape[-1]
    return backend.row_sums(inverses) * largest * largest * crowding < 1


def rows_are_noise(backend: Backend, aside: Array, noise: Array, rows: int) -> Array:
    """Whether combinations of the rows that leave each column the norm `aside` are no more than noise."""
    shares = backend.xp.where(aside == 0, 0.0, aside / noise)
    return backend.row_sums(shares * shares) < backend.row_sums(backend.widened(noise > 0)) / (4 * rows)


def weights_are_uneven(backend: Backend, weight: Array, nobs: Array, log_weight: Array | None) -> Array:
    """Whether a few rows far outweigh the rest, judged by the geometric mean."""
    nobs = backend.widened(nobs)
    return weight > UNEVEN * nobs * (1.0 if log_weight is None else backend.xp.exp(log_weight / nobs))


# Absorbed effects


def sum_rounding(terms: int) -> float:
    """The relative error of the levels' solve, from that of a plain sum of so many terms."""
    return 1e-14 + 2.0**-52 * math.sqrt(terms)


def levels_suffice(gamma: Array, gain: Array, softest: Array) -> Array:
    """As `iteration_suffices`, to rounding, or else for as long as the steps are not in a null direction."""
    return (gamma <= 1e-28 * gain) | ~(softest > LEVELS_LIFT)


def demeaning_noise(backend: Backend, whole: Array, within: Array) -> Array:
    """The error that a demeaned column may keep, given its norms before and after."""
    eps = backend.eps[backend.wide]
    return 4 * eps * whole + max(1e-11, 4 * eps) * within


def demeaning_suffices(backend: Backend, error: float, moved: Array, noise: Array) -> Array:
    """After a pass that `moved` the columns so far, by a solve of this relative error."""
    return max(error, 100 * backend.eps[backend.wide]) * moved <= noise


# The coefficients


def first_step_suffices(source: Source, error: Array, squares: Operand = 0, rss: Operand = 0) -> Array:
    """Whether the normal equations meet the tolerances whatever b is, given the error of W·Wᵀ."""
    allowed = tolerances(source)
    return (error <= allowed.coef) & (error * squares <= allowed.rss * rss)


def is_exacting(source: Source) -> bool:
    """Whether b must meet its tolerance, by split products if need be. Else QR's error will do."""
    return source.verbatim and source.dtype != source.backend.single


def pass_rounding(source: Source, kappa_squared: Array, size: Array, rss: Array, cuts: int = 0) -> Array:
    """The squared error in b that rounding in r and in Aᵀr leaves, however many steps are taken."""
    share = CUT ** (2 * cuts) if cuts else min(1.0, RUN / source.n)  # the errors of many runs average out
    unit = source.backend.eps[source.backend.wide] ** 2
    return unit * kappa_squared * (CUT ** (2 * cuts) * size + share * kappa_squared * rss)


def cuts_needed(factored: Factored, inverse: Inverse, step: Step, members: Array | bool) -> int:
    """For split products to bring some members' b within the tolerance: 0 if plain ones do, and at most 2."""
    source, backend = factored.source, factored.source.backend
    if not is_exacting(source):
        return 0
    size = backend.squares((factored.factor.norms.mT * step.b)[..., source.lead :, :])
    errors = (pass_rounding(source, inverse.kappa_squared, size, step.rss, cuts) for cuts in (0, 1))
    allowed = (DOUBLE.coef / 10) ** 2 * size  # the spare digit is for the smaller slopes and the intercept
    plain, once = backend.alls([~((a > allowed) & members) for a in errors])
    # Weights come in after the cut, and may favour rows that it left few bits. On few rows, a cut is cheap.
    return 0 if plain or not source.p else 1 if once and not source.weighs and source.n > 100 else 2


def step_suffices(
    factored: Factored, moments: Moments, inverse: Inverse, step: Step, cuts: int | None = None
) -> Array:
    """Whether b and rss are within the tolerances, or else as good as the passes can make them.

    A step's error is in proportion to its length. Sizes and errors of b are squared here. `cuts` is that of
    the last pass, or None on the front path, where y may be out of range and more exact passes may follow.
    """
    source, norms, dtype = factored.source, factored.factor.norms.mT, factored.frame.dtype
    backend, allowed, from_zero = source.backend, tolerances(source), step.change is step.b
    b, rounded, tiny = norms * step.b, rounding(backend, dtype), underflow(backend, source.n, dtype)
    if inverse.direct:
        length = backend.squares(b if from_zero else norms * step.change)
    else:
        length = inverse.kappa_squared * step.fall
    size = backend.squares(b[..., source.lead :, :])
    rss, squares, size, length, error, kappa_squared = backend.light(
        step.rss, moments.squares, size, length, inverse.error, inverse.kappa_squared
    )
    if inverse.direct and not step.damped:
        rss_error = rounded * (squares + length)
    else:
        rss_error = rounded * squares + error * backend.xp.sqrt(step.fall) * backend.xp.sqrt(squares)
    b_error, b_allowed, rss_allowed = error * error * length, allowed.coef**2 * size, allowed.rss * rss
    if exacting := cuts is None and is_exacting(source) and source.p > 0:
        b_error = b_error + pass_rounding(source, kappa_squared, size, rss)
    if from_zero and not backend.waits:  # the usual case, in which a good rss vouches for y as well
        within = (b_error < b_allowed) & (rss_error + tiny < rss_allowed)
        if backend.all(within):
            return within

    unit = (backend.eps[source.dtype] / 2) ** 2  # one rounding of the data, which QR could not avoid
    if not exacting:
        b_allowed = b_allowed + unit * CUT ** (2 * (cuts or 0)) * inverse.kappa_squared * (size + step.rss)
    accurate = (b_error < b_allowed) & (rss_error < rss_allowed + unit * size)
    if cuts is not None:  # more steps cannot help once they are mere rounding
        return accurate | (step.fall - GROWTH * unit * size <= 0) | (moments.y_squares == 0)
    accurate = accurate & (moments.y_squares > tiny)
    if source.lead:  # for R²
        accurate = accurate & shift_is_near(moments.y_sums, moments.y_squares, moments.weight)
    if dtype == backend.single or backend.evidently(accurate):
        return accurate
    # A constant target has no products at all, whereas one whose squares only vanished has some.
    products = backend.join(moments.cross, moments.y_squares, axis=-2)
    return accurate | backend.xp.all(products == 0, axis=-2, keepdims=True)


def iteration_suffices(gamma: Array, gain: Array, softest: Array) -> Array:
    """Whether conjugate gradients have b to 1e-8. `gamma` is the gradient's squared norm, and `gain` bᵀ·G·b.

    The error is at most the gradient over G's least eigenvalue. `softest` may be well above that, hence
    the margin. No step can bring the gradient under their own rounding.
    """
    return gamma <= (1e-22 * softest + STEP_ROUNDING**2) * gain


def slopes_are_bounded(gradient: Array, size: Array, ridge: Array) -> Array:
    """The same where λ bounds that eigenvalue, from the squared norms of the gradient and of b."""
    return (gradient <= 1e-17 * ridge * ridge * size) | (ridge == 0)


def gradient_rounding(backend: Backend, y_squares: Array, row_length: float) -> Array:
    """The squares of a gradient, for a unit diagonal, that a rounding of each entry of X could explain."""
    return backend.eps[backend.wide] ** 2 * (1 + row_length) * y_squares


def gradient_is_rounding(squares: Array, gain: Array, floor: Array) -> Array:
    """The steps add rounding of their own, in proportion to how far they have moved the fitted values."""
    return squares <= floor + STEP_ROUNDING**2 * gain


def solve_was_short(gain: Array, floor: Array) -> Array:
    """Whether they added so little that the `floor` was reached."""
    return STEP_ROUNDING**2 * gain <= floor


def ridge_is_faint(ridge: Array, squares: Array) -> Array:
    """Whether rounding in G, divided by λ, could reach 1e-8."""
    return ridge < 1e-6 * squares


def fitted_error(backend: Backend, dtype: DType, kappa_squared: Array, size: Array) -> Array:
    """A generous bound on the squared error of the fitted values, where `size` is ‖b‖² + rss."""
    floor = (SINGLE if dtype == backend.single else DOUBLE).coef
    return ((10 * floor) ** 2 + (4 * rounding(backend, dtype)) ** 2 * kappa_squared) * size


def backward_suffices(source: Source, kappa_squared: Array) -> Array:
    """Whether a backward pass in float32 keeps about five digits."""
    return kappa_squared < 100 + 10 * source.m


def _relative_noise(source: Source, eps: float) -> float:
    backend, terms = source.backend, math.sqrt(min(source.n, source.m))
    return 2 * eps + (eps + backend.eps[backend.wide]) * terms + TEXT_ROUNDING


def _norm_squared(backend: Backend, a: Array, units: Array, trace: Operand) -> Array:
    """An estimate of ‖a·diag(units)‖₂² by the power method, from a start that no data is likely to be
    orthogonal to. `trace` is that of its Gram matrix. It gives a scale in which the steps stay in range.
    """
    m = a.shape[-1]
    scale = trace / math.sqrt(m)
    squares = (units := units.mT / scale**0.5) * units
    vector = units * backend.xp.cos(backend.widened(backend.arange(m)) ** 2)[:, None]
    for _ in range(6):
        last, vector = vector, squares * (a.mT @ (a @ vector))
    return scale * backend.xp.sqrt(backend.squares(vector / units) / backend.squares(last / units))
