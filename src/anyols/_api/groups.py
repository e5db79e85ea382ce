"""The entry point for grouped regressions. Groups of about one size are fitted together, as a batch."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, Literal

from anyols import _tuning
from anyols._api.dropped import with_dropped
from anyols._api.pipeline import Options, estimate, present, run
from anyols._api.progress import watched
from anyols._autodiff.tracking import completed
from anyols._backend import Array, Native, on_its_gpu
from anyols._data import partition
from anyols._data.gather import gather, gathered
from anyols._data.records import by_target, joined, with_batch
from anyols._data.source import Dense, Source
from anyols._data.views import Indexed
from anyols._inputs.arrays import read_flag, read_ridge
from anyols._inputs.compute_on import read_compute_on
from anyols._inputs.cov import HAC, Cluster, labels_of, read_cov
from anyols._inputs.grouping import Grouping, group_labels, read_groups
from anyols._inputs.layout import CONSTRAINED, Members
from anyols._inputs.limits import check_result_size
from anyols._inputs.problem import read_problem
from anyols._results.fit import Fit
from anyols._solve.solution import Solution


@on_its_gpu
def fit_groups(
    X: Any,
    y: Any,
    groups: Any,
    *,
    intercept: bool = True,
    weights: Any = None,
    counts: Any = None,
    ridge: Any = 0.0,
    nonnegative: bool = False,
    cov: str | Cluster | HAC = "classical",
    missing: Literal["raise", "drop"] = "raise",
    compute_on: str | None = None,
    progress: bool = False,
) -> Fit:
    """Fit the rows of each group on their own.

    Parameters
    ----------
    X, y, intercept, weights, counts, nonnegative, missing, compute_on, progress
        As in `anyols.fit`, but X must be dense.
    groups : array, (n,), dataframe, list of columns, or list of tuples
        A label of any type for each row, in any order. A batch shares them. Several columns mean their
        combination, and the labels are then tuples. A label with a null in any part counts as a missing
        value.
    ridge : float or array, (..., groups)
        The penalty, or one for each group in the order of `Fit.groups`.
    cov : str, Cluster or HAC
        As in `anyols.fit`, within each group. `Cluster` takes labels for all n rows, and a group with only
        one cluster has NaN standard errors. `HAC` counts lags among a group's own rows, in their order in X.

    Returns
    -------
    Fit
        The groups are a last batch axis, in the order of `Fit.groups`, so `coef` is (..., groups, p, [k]).
        A group with too few rows for its columns gets the slopes of least norm. One with no usable rows is
        NaN, with `nobs` 0.

    Raises
    ------
    ValueError
        As in `anyols.fit`, and for a missing label or the wrong number of labels.

    Examples
    --------
    >>> fit = anyols.fit_groups([0, 1, 0, 1], [0, 2, 0, 5], ["a", "a", "b", "b"])
    >>> fit.groups.tolist(), fit.coef[:, 0].round(6)
    (['a', 'b'], array([2., 5.]))
    >>> fit.predict([10], member="b").round(6)
    array([50.])
    """
    problem = read_problem(
        X, y, intercept, weights, counts, missing, labels=group_labels(groups) | labels_of(cov)
    )
    problem = problem.dense_for("fit_groups")
    grouping, source = read_groups(groups, given := problem.source)
    penalty = read_ridge(source.backend, ridge, (*source.batch, len(grouping.sizes)), problem.layout.targets)
    kind, ways, source = read_cov(cov, source)
    options, shown = Options(kind, read_compute_on(compute_on, source)), read_flag(progress, "progress")
    options = options._replace(nonnegative=read_flag(nonnegative, "nonnegative"))

    def work(source: Dense, ridge: Array | None, ways: Sequence[Array]) -> Solution:
        if source.backend.readable:
            check_result_size(source, len(grouping.sizes), "groups")
        with watched(source, "Fitting") if shown else nullcontext() as bar:
            return _fit_all(
                source, grouping, ridge, ways, options, lambda rows: bar and bar.tick(rows, source)
            )

    layout = problem.layout._replace(cov=kind, members=Members(grouping.labels))
    layout = layout._replace(no_inference=CONSTRAINED) if nonnegative else layout
    problem = problem._replace(source=source, layout=layout)
    fit = present(problem, run(problem, work, penalty, ways), penalty)
    return with_dropped(fit, given, partial(grouping.sums, given.backend)) if given.drop else fit


def _fit_all(
    source: Dense, grouping: Grouping, ridge: Array | None, ways: Sequence[Array], options: Options, tick: Any
) -> Solution:
    backend, xp, width = source.backend, source.backend.xp, max(1, source.m + source.k)
    by_size = grouping.sizes.argsort(kind="stable")
    sizes, per_row = grouping.sizes[by_size], max(1, math.prod(source.batch)) * width
    entries, workers = (options.gpu or backend).schedule(source.n * per_row, 8, 1)
    plain = not (backend.tracked or backend.traced)
    room = entries // per_row if plain else 2 * source.m * source.n

    def fit_piece(span: slice) -> Solution:
        chosen, longest, penalty = by_size[span], int(sizes[span.stop - 1]), ridge
        if ridge is not None and ridge.shape[-3] > 1:
            penalty = xp.take(ridge, backend.from_host(chosen), axis=ridge.ndim - 3)
        index, inside = grouping.positions(backend, chosen, max(longest, source.m, 1))  # never wide
        piece: Source
        if plain and len(chosen) == 1 and longest * width > _tuning.LARGE_GROUP and longest > 8 * source.m:
            piece = Indexed(source.members((*source.batch, 1), lambda a: a[..., None, :, :]), index[0, :])
        else:
            piece = gathered(source, index, inside)
        codes = [backend.codes(gather(backend, way, index)) for way in ways]
        found, later = estimate(options, piece, penalty, codes)
        tick(int(sizes[span].sum()))
        return with_batch(backend, completed(found, later), found.coef.shape[:-2])

    spans = list(_pieces(sizes, source.m, room))
    # Small pieces run side by side. A large group shares its rows among the threads instead.
    small = [span for span in spans if sizes[span.start] <= room]
    parts = [
        *partition.run(backend, partition.Partition(small, min(workers, len(small))), fit_piece),
        *map(fit_piece, spans[len(small) :]),
    ]
    whole, axis = _joined(source, parts, partition.Partition(spans).sizes), len(source.batch)
    order = backend.from_host(by_size.argsort())
    return whole.map(lambda a: xp.take(a, order, axis=axis))


def _pieces(sizes: Native, m: int, room: int) -> Iterator[slice]:
    """Runs of sorted sizes with about `room` rows in all, none padded by more than a quarter."""
    start = 0
    while start < len(sizes):
        shortest = max(int(sizes[start]), m, 1)
        alike = int(sizes.searchsorted(shortest + shortest // 4, side="right"))
        stop = min(alike, start + max(1, room // max(shortest, 4 * m)))
        yield slice(start, stop)
        start = stop


def _joined(source: Dense, parts: Sequence[Solution], sizes: Sequence[int]) -> Solution:
    """If the targets lost different rows in some groups, each is a member in all."""
    backend, axes = source.backend, max(part.coef.ndim for part in parts)
    alike = [
        part
        if part.coef.ndim == axes
        else with_batch(backend, by_target(part), (*part.coef.shape[:-2], source.k))
        for part in parts
    ]
    return joined(backend, alike, sizes, len(source.batch))
