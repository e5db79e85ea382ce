"""Fit Dask arrays. Each block is summarised where it lies, and the summaries merge as a tree."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from anyols._api.accumulator import Accumulator
from anyols._api.dask.blocks import Misaligned, Part, aligned, as_arrays, reduce_blocks
from anyols._api.dask.covariance import with_covariance
from anyols._backend import NUMPY, is_dask
from anyols._inputs import frames
from anyols._inputs.arrays import drops_missing, read_flag, read_ridge
from anyols._inputs.cov import HAC, Cluster, read_cov, read_kind
from anyols._inputs.problem import Problem, read_problem
from anyols._results.fit import Fit


def fit_dask(
    X: Any,
    y: Any,
    intercept: Any,
    weights: Any,
    counts: Any,
    ridge: Any,
    nonnegative: Any,
    cov: Any,
    missing: Any,
    compute_on: Any,
    progress: Any,
) -> Fit:
    if isinstance(cov, HAC):
        raise ValueError(
            "cov=HAC is not available for Dask input. Use Cluster on periods, or compute X first."
        )
    if compute_on not in (None, "auto"):
        raise ValueError(
            f"compute_on={compute_on!r} is not available for Dask input, which runs on its workers."
        )
    if progress:
        raise ValueError("progress is not available for Dask input. Use Dask's own ProgressBar or dashboard.")
    kind, ways = read_kind(cov), cov.ways if isinstance(cov, Cluster) else ()
    read_ridge(NUMPY, ridge, (), y.shape[-1] if getattr(y, "ndim", 1) == 2 else None)
    drops_missing(missing)
    read = partial(_read, read_flag(intercept, "intercept"), missing, _names(X), _names(y))
    arrays = as_arrays(X, y, weights, counts, ways)
    try:
        blocks = aligned(arrays)
        total = reduce_blocks(blocks, partial(_summarise, read), _merge)
    except Misaligned:
        blocks = aligned([None if a is None else a.copy().compute_chunk_sizes() for a in arrays])
        total = reduce_blocks(blocks, partial(_summarise, read), _merge)
    if total._state is None:
        raise ValueError("There are no rows to use: X has no rows.")
    fit = total.fit(ridge, nonnegative=nonnegative)
    if not kind.is_robust or fit._layout.no_inference:
        return Fit(fit._solution, fit._layout._replace(cov=kind))
    found, layout = fit._unpacked()
    layout = layout._replace(cov=kind)
    return Fit(with_covariance(found, layout, blocks, read), layout)


def _names(value: Any) -> tuple[str, ...] | None:
    """Those of a dataframe's columns, or of a series."""
    table = frames.as_table(getattr(value, "_meta", None) if is_dask(value) else value, "X")
    return None if table is None else frames.names_of(table)


def _read(intercept: bool, missing: Any, features: Any, targets: Any, part: Part) -> Problem:
    home, source, layout = read_problem(part.X, part.y, intercept, part.weights, part.counts, missing, NUMPY)
    if part.ways:  # null labels follow `missing`
        source = read_cov(Cluster(*part.ways), source)[2]
    return Problem(
        home, source, layout._replace(features=features, target_names=targets if layout.targets else None)
    )


def _summarise(read: Callable[[Part], Problem], part: Part) -> Accumulator:
    try:
        problem = read(part)
        return Accumulator(bool(problem.layout.lead))._add(problem)._settled()
    except ValueError as error:
        raise ValueError(f"In Dask block {part.number}, counting rows from its start: {error}") from None


# Dask may run a task again, so merges leave their inputs alone.


def _merge(*parts: Accumulator) -> Accumulator:
    return reduce(Accumulator.merge, parts, Accumulator(parts[0].intercept))._settled()
