"""What every entry point does once it has read its arguments: place the rows, run, present, and warn."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from anyols._api.nonnegative import Differentiable, constrained
from anyols._api.progress import watched
from anyols._autodiff.opaque import Opaque, Outline, Setting
from anyols._autodiff.tracking import Later, tracked
from anyols._backend import NUMPY, Array, Backend, backend_of, is_host_data
from anyols._data.faults import Fault, all_faults, bad_members, keeping_gaps, overcounted, targets_differ
from anyols._data.records import by_target, each, with_batch
from anyols._data.source import Dense, Rows, Source
from anyols._data.sparse import is_iterative
from anyols._data.views import Offloaded, View
from anyols._errors import BadValues, warn
from anyols._inference.covariances import CLASSICAL, Covariance
from anyols._inference.sandwich import with_sandwich
from anyols._inputs import limits, values
from anyols._inputs.arrays import is_good_ridge
from anyols._inputs.layout import ITERATIVE, PENALISED
from anyols._inputs.packing import Packing, for_members
from anyols._inputs.problem import Problem
from anyols._results.fit import Fit
from anyols._solve.ridge import decided
from anyols._solve.solution import Absorbed, Sandwich, Solution, Tangent, Undecided, for_single
from anyols._solve.solve import has_front, solve

Result = TypeVar("Result")


class Options(NamedTuple):
    cov: Covariance = CLASSICAL
    gpu: Backend | None = None  # for host data, where the passes run
    progress: bool = False
    quiet: bool = False  # whether a bad member gives NaN even where an error could be raised
    packing: Packing | None = None  # for targets that lose different rows. Without it each is a member
    nonnegative: bool = False


PLAIN = Options()
_LOUD, _QUIET = Setting(), Setting(quiet=True)


def run(problem: Problem, work: Callable[..., Result], *given: Any, quiet: bool = False) -> Result:
    """`work(source, *given)` on the fastest backend that can read the arrays. Bad values are named."""
    source = problem.source
    if source.backend is not NUMPY:
        source, given = source.delegated(given)
    if source.repeats and not quiet:
        source.backend.guarded(limits.check_counts, source)
    try:
        return source.backend.guarded(work, source, *given)
    except BadValues:
        pass
    values.check_values(source, problem.layout)
    raise ValueError("X and y are too large for their dtype, or too small. Multiply them by a constant.")


def present(problem: Problem, found: Solution, ridge: Array | None, later: Later | None = None) -> Fit:
    """The Fit, back where the user's arrays are."""
    home, source, layout = problem
    separate = found.coef.ndim > len(source.batch) + 2 + (layout.members is not None)
    if separate or ridge is not None:
        layout = layout._replace(
            separate=separate, no_inference=layout.no_inference or ("" if ridge is None else PENALISED)
        )
    if source.sparse and is_iterative(source):
        layout = layout._replace(no_inference=ITERATIVE)
    if found.failed is not None:
        found = _without_failures(found)
    if home is not NUMPY:
        found = brought(home, found)
    if found.coef.ndim > 2:
        found = with_batch(home, found, found.coef.shape[:-2])
    if found.escalated is not None or found.W is None:  # else the front path vouches for the rank
        values.warn_of_rank(home.for_inputs([found.rank]), found, each(home.reclaim, ridge), layout)
        found.escalated = None
    return Fit(found, layout, later)


def brought(home: Backend, found: Solution) -> Solution:
    """A solution on `home`, from there or from the host."""
    if (home.compiles or not home.has_float64) and found.undecided is not None:  # later could be too late
        found = (own := backend_of(found.coef)).guarded(decided, own, found)
    if not home.has_float64 and is_host_data(found.coef):
        with NUMPY.guard():
            found = for_single(NUMPY, found)
    return found.map(home.reclaim)


def estimate(
    options: Options, source: Source, ridge: Array | None, labels: Sequence[Array]
) -> tuple[Solution, Later | None]:
    """The solution, with its covariance and any derivatives."""
    home = source.backend
    if not (home.tracked or home.traced):
        return _from_values(source, ridge, labels, options, _QUIET if options.quiet else _LOUD), None
    assert isinstance(source, Dense)
    setting = Setting.of(home)._replace(quiet=options.quiet or not home.readable)
    if options.nonnegative:
        free = options._replace(nonnegative=False, cov=CLASSICAL)
        return _CONSTRAINED(
            source, ridge, setting, lambda rows, ridge: estimate(free, rows, ridge, ())[0]
        ), None
    if home.traced:
        found = _SOLVE(source, ridge, setting)
    else:
        arrays, penalty = each(home.detach, (source.arrays, ridge))
        plain, penalty = source.on(home, arrays).delegated(penalty)
        with plain.backend.guard():
            found = brought(home, _from_values(plain, penalty, (), options._replace(cov=CLASSICAL), setting))
    later = None
    if home.tracked:
        found, later = tracked(source, ridge, with_batch(home, found, found.coef.shape[:-2]))
    return with_covariance(source, found, ridge, labels, options), later


def screened(source: Rows, fixed: bool = False, packing: Packing | None = None) -> Rows:
    """If there are rows to drop, scan them. Targets that lose different rows go into different members."""
    if source.drop:
        faults = all_faults(source)
        if any(fault.is_error(drop=True) for fault in faults):
            raise BadValues
        source = source if faults else source.edited(lambda dense: dense.replace(drop=False))
        if (
            packing is None
            and source.k > 1
            and (fixed or (Fault("y", "NaN") in faults and targets_differ(source)))
        ):
            return source.by_target()
    return packing.rows(source) if packing else source


def without_bad_members(source: Dense, ridge: Array | None, setting: Setting) -> tuple[Dense, Array | None]:
    """Take all rows from the members that hold a bad value, so that they give NaN."""
    backend, xp, bad = source.backend, source.backend.xp, bad_members(source)
    if (over := overcounted(source, 2**31 - 1 if setting.single else limits.most_rows(backend))) is not None:
        bad = bad | over
    if ridge is not None:
        bad, ridge = (
            bad | ~xp.all(good := is_good_ridge(ridge), axis=-1, keepdims=True),
            xp.where(good, ridge, 0.0),
        )
    if not backend.any(bad):
        return source, ridge
    keep = xp.broadcast_to(~bad, (*source.batch, source.n, 1))
    return source.masked(keep), ridge


def _from_values(
    source: Source, ridge: Array | None, labels: Sequence[Array], options: Options, setting: Setting
) -> Solution:
    """The part of a fit that must see real numbers."""
    if setting.quiet:
        return _quietly(source, ridge, labels, options, setting)
    limits.check_memory(source, not options.nonnegative)
    if (gpu := options.gpu) is not None and _holds(gpu, source):
        return _on_gpu(gpu, source, ridge, labels, options._replace(gpu=None), setting)
    found = _solved(source, ridge, options, setting)
    if found.escalated is not None or found.W is None:  # the front path vouches for some rows
        values.check_some_rows(source, found.nobs)
    return with_covariance(source, found, ridge, labels, options) if options.cov.is_robust else found


def _solved(source: Source, ridge: Array | None, options: Options, setting: Setting) -> Solution:
    if (
        source.backend.compiles
        and isinstance(source, Dense)
        and options == PLAIN._replace(cov=options.cov, quiet=options.quiet)
    ):
        found = _SOLVE.if_usual(source, ridge, setting)
        if found is not None:
            return found
    if source.drop or _needs_own_factors(ridge, setting):
        axes, source = len(source.batch), screened(source, setting.fixed, options.packing)
        if len(source.batch) == axes and _needs_own_factors(ridge, setting):
            source = source.by_target()
        ridge = ridge if len(source.batch) == axes else for_members(source.backend, ridge, options.packing)
        limits.check_memory(source, True)
    if options.progress:
        with watched(source, "Fitting") as shown:
            return _by_method(shown, ridge, options, setting)
    return _by_method(source, ridge, options, setting)


def _by_method(source: Source, ridge: Array | None, options: Options, setting: Setting) -> Solution:
    if options.nonnegative:
        return constrained(source, ridge)
    return solve(source, ridge, setting.tangent, not setting.fixed)


def _needs_own_factors(ridge: Array | None, setting: Setting) -> bool:
    """Derivatives know only one penalty for each member."""
    return ridge is not None and ridge.shape[-1] > 1 and (setting.tangent or setting.fixed)


def _quietly(
    source: Source, ridge: Array | None, labels: Sequence[Array], options: Options, setting: Setting
) -> Solution:
    assert isinstance(source, Dense)
    limits.check_memory(source)
    if not source.repeats and (ridge is None or source.backend.all(is_good_ridge(ridge))):
        with suppress(BadValues):  # only then do the rows need a scan
            return _solved(source, ridge, options, setting)
    return _solved(*without_bad_members(source, ridge, setting), options, setting)


def _holds(gpu: Backend, source: Source) -> bool:
    """Integers that would be rounded on their way to the GPU are fitted on the host."""
    while isinstance(source, View):
        source = source.inner
    assert isinstance(source, Dense)
    return all(gpu.holds(a) for a in (source.X, source.y) if is_host_data(a))


def _on_gpu(
    gpu: Backend,
    source: Source,
    ridge: Array | None,
    labels: Sequence[Array],
    options: Options,
    setting: Setting,
) -> Solution:
    """Rows that would fill over a quarter of the card stay on the host, and are sent in blocks."""
    host = source.backend
    with gpu.guard():
        sent: Source = Offloaded(source, gpu)
        if (
            source.n < source.m
            or 8 * math.prod(source.batch) * source.n * (source.m + source.k) <= gpu.memory() // 4
        ):
            sent = sent.loaded()
        ridge, labels = each(lambda a: gpu.from_host(host.to_host(a)), (ridge, list(labels)))
        return _from_values(sent, ridge, labels, options, setting).map(
            lambda a: host.reclaim(gpu.to_host(a).copy())
        )


def with_covariance(
    source: Source, found: Solution, ridge: Array | None, labels: Sequence[Array], options: Options
) -> Solution:
    backend, cov, batch = source.backend, options.cov, source.batch
    if not cov.is_robust or ridge is not None or options.nonnegative or is_iterative(source):
        return found
    if source.n == 0:
        source, labels = (
            source.with_one_idle_row(),
            [backend.full((*batch, 1, 1), 0, a.dtype) for a in labels],
        )
    if found.coef.ndim > len(batch) + 2:
        source = options.packing.rows(source) if options.packing else source.by_target()
        labels = [codes[..., None, :, :] for codes in labels]
    with (
        watched(source, "Covariance")
        if options.progress and not backend.traced
        else nullcontext(source) as shown
    ):
        found = with_sandwich(shown, found, cov, labels)
    if backend.readable and not batch and found.sandwich:
        cov.check(backend, found.sandwich)
    return found


def _without_failures(found: Solution) -> Solution:
    if found.failed is not None and backend_of(found.failed).any(found.failed):
        warn(
            "The solve ran out of passes before it could vouch for its accuracy. X is nearly as "
            "ill-conditioned as its dtype allows: remove nearly dependent columns, or pass ridge > 0.",
            RuntimeWarning,
        )
    return found.replace(failed=None)


def _solve_opaquely(
    source: Dense, ridge: Array | None, setting: Setting, options: Options = PLAIN
) -> Solution:
    found = _without_failures(_from_values(source, ridge, (), options, setting))
    return for_single(source.backend, found) if setting.single and source.backend.has_float64 else found


def _front_alone(source: Dense, ridge: Array | None, setting: Setting) -> tuple[Array, Solution] | None:
    """Whether the front path sufficed, and what it found. A bad or missing value fails it."""
    backend, xp = source.backend, source.backend.xp
    if 0 in (source.n, source.m, source.k, *source.batch) or not has_front(source, ridge):
        return None
    if ridge is not None and ridge.shape[-1] > 1:
        return None
    limits.check_memory(source)
    found = solve(keeping_gaps(source), ridge, setting.tangent)
    assert found.failed is not None
    good = ~found.failed if ridge is None else ~found.failed & is_good_ridge(ridge)
    if source.counts is not None:
        good = good & (xp.sum(backend.widened(source.counts), axis=-2, keepdims=True) < 2.0**30)
    return xp.all(good), by_target(found) if source.drop and source.k > 1 and setting.fixed else found


def _outline(source: Dense, ridge: Array | None, setting: Setting) -> Outline:
    separate = (source.drop and source.k > 1) or _needs_own_factors(ridge, setting)
    n, m, p = max(1, source.n), source.m, source.p
    s = p if n >= m else n - source.lead  # the dimensions that Q has room for
    r = source.lead + s
    absent = ["failed", "dropped", *Absorbed.SCHEMA, *Undecided.SCHEMA, *Sandwich.SCHEMA]
    absent += [] if setting.tangent else [*Tangent.SCHEMA]
    absent += [] if ridge is None else ["span"] if n >= m else ["span", "W"]
    sizes = {"m": m, "p": p, "k": 1 if separate else source.k, "s": s, "r": r, "1+r": 1 + r}
    batch = (*source.batch, source.k) if separate else source.batch
    return Outline(batch, sizes, [name for name in _SOLVE.fields if name not in absent])


_SOLVE: Opaque[Solution] = Opaque(Solution, _solve_opaquely, _outline, _front_alone)
_CONSTRAINED = Differentiable(partial(_solve_opaquely, options=Options(nonnegative=True)))
