"""X and y within the levels, and the degrees of freedom that the levels take."""

from __future__ import annotations

from collections.abc import Sequence

from anyols._backend import NUMPY, Array
from anyols._data.records import Record, axes, joined
from anyols._data.source import Dense, Storage
from anyols._effects.demean import Demeaner, Labels
from anyols._effects.graph import Graph
from anyols._solve import bounds


class Within(Record):
    """X = x_centre + x_level + its effects + the X here, and likewise y."""

    X: Array = axes("n", "p")
    y: Array = axes("n", "k")
    x_centre: Array = axes(1, "p")
    y_centre: Array = axes(1, "k")
    x_effects: Array = axes("1+levels", "p")  # the level, and then each factor's effects
    y_effects: Array = axes("1+levels", "k")
    level_weights: Array = axes("levels", 1)
    noise: Array = axes(1, "p")  # the norm that rounding alone could give each column
    explained: Array = axes("p", 1, "bool")
    y_norms: Array = axes(1, "k")  # about the mean, before demeaning
    rank: Array = axes(1, 1, "integer")  # of the dummies
    within_clusters: Array = axes(1, 1, "integer")
    alone: Array | None = axes("n", 1, "bool")  # the singletons


def demeaned(source: Dense, labels: Labels, ways: Sequence[Array]) -> Within:
    """`ways` are the codes of any clusters. Members that differ in those or in weights take turns."""
    varying = [a.shape[:-2] for a in (source.weights, source.counts, *ways) if a is not None]
    axis = next((axis for axis, lengths in enumerate(zip(*varying, strict=True)) if max(lengths) > 1), None)
    if axis is None:
        return _within(Demeaner(source, labels), ways)

    def of_member(i: int) -> Within:
        def cut(a: Array) -> Array:
            return a if a.shape[axis] == 1 else a[(*[slice(None)] * axis, slice(i, i + 1), ...)]

        batch = (*source.batch[:axis], 1, *source.batch[axis + 1 :])
        return demeaned(source.members(batch, cut), labels, list(map(cut, ways)))

    count = source.batch[axis]
    return joined(source.backend, [of_member(i) for i in range(count)], [1] * count, axis)


def as_source(source: Dense, within: Within, factors: int) -> Dense:
    """Its storage tells the solve of the rounding that came with all that was subtracted."""
    backend, xp = source.backend, source.backend.xp
    weight = xp.sum(within.level_weights, axis=-2, keepdims=True) / factors
    origin = Storage.of_noise(within.noise / xp.sqrt(xp.where(weight > 0, weight, 1.0)))
    return source.replace(X=within.X, y=within.y, lead=0, dtype=backend.wide, origin=origin)


def _within(demeaner: Demeaner, ways: Sequence[Array]) -> Within:
    source, backend, xp = demeaner.source, demeaner.backend, demeaner.backend.xp
    frame = source.frame(backend.wide).map(backend.detach)
    X, y = demeaner.demeaned([(source.X, frame.x_shift), (source.y, frame.y_shift)])
    weight = xp.sum(backend.detach(demeaner.weights[0]), axis=0, keepdims=True)
    noise = bounds.storage_noise(source, frame.x_shift, weight, X.whole) + X.error
    shifted = backend.shifted(source.y, frame.y_shift, backend.wide, None, demeaner.used)
    found = _counted(demeaner, ways).replace(
        X=X.values,
        y=y.values,
        x_centre=backend.widened(frame.x_shift),
        y_centre=backend.widened(frame.y_shift),
        x_effects=X.effects,
        y_effects=y.effects,
        level_weights=backend.concat(demeaner.weights, axis=0),
        noise=noise,
        explained=(X.norms <= noise).mT,
        y_norms=demeaner.norms(shifted - y.effects[..., :1, :], live=True),
    )
    return found.map(lambda a: xp.reshape(a, (*[1] * (source.X.ndim - a.ndim), *a.shape)))


def _counted(demeaner: Demeaner, ways: Sequence[Array]) -> Within:
    """Each singleton takes one degree of freedom, and has no part in the rest."""
    source, backend, graph, found = demeaner.source, demeaner.backend, demeaner.graph, Within()
    factors, clusters = range(len(graph.sizes)), [backend.to_host(a).ravel()[demeaner.rows] for a in ways]
    if len(gone := graph.singletons(demeaner.on_host(source.counts))):
        stays = NUMPY.assign(NUMPY.full(graph.codes[0].shape, True, bool), gone, False)
        graph, clusters = Graph([a[stays] for a in graph.codes], graph.sizes), [a[stays] for a in clusters]
        alone = NUMPY.assign(NUMPY.full((source.n,), False, bool), demeaner.rows, ~stays)
        found.alone = backend.from_host(alone[:, None])
    nested = [j for j in factors if any(graph.is_nested(j, way) for way in clusters)]
    found.rank = backend.full((1, 1), len(gone) + graph.rank(factors), backend.integer)
    found.within_clusters = backend.full((1, 1), max(0, graph.rank(nested) - 1), backend.integer)
    return found
