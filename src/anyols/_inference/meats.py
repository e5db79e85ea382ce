"""The meat adds up uᵀu. For HC, u is a row's score; for HAC, the sum of the scores in a moving window."""

from __future__ import annotations

from anyols._backend import Array, Backend
from anyols._data.block import Block
from anyols._data.partition import Partition, fold
from anyols._data.source import Source
from anyols._inference.scores import Meat, Scorer, pass_cost, row_scores
from anyols._inference.whitened import lone_tolerance, whitened


def independent(source: Source, scorer: Scorer, power: int) -> Meat:
    """Each squared residual is divided by (1 − leverage) to this power."""
    k, r = source.k, scorer.basis.W.shape[-1]
    by_pairs = scorer.probes is None and k > r > 0

    def of_block(block: Block) -> Meat:
        backend, xp, rows = block.backend, block.backend.xp, whitened(block.with_idle_rows(), scorer.basis)
        z, errors, lone, high = rows.z, scorer.errors(rows), None, None
        if block.counts is not None:  # each copy of a row has a score of its own
            errors = errors / xp.sqrt(rows.counts)
        if power:
            rest = 1 - rows.leverage(backend) - (0.0 if block.leverage is None else block.leverage)
            if scorer.probes is None:
                high = xp.sum(backend.cast(rest < 0.1, backend.integer), axis=-2, keepdims=True)
            else:  # a row of leverage 1 says nothing of its own variance
                alone = rest < lone_tolerance(backend)
                lone = backend.detach(backend.cross(xp.where(alone, z * rows.weights, 0.0), z))
                errors, rest = xp.where(alone, 0.0, errors), xp.where(alone, 1.0, rest)
            errors = errors / (rest if power == 2 else xp.sqrt(rest))
        if not by_pairs:
            return scorer.meat(backend, row_scores(z, errors)).replace(lone=lone, high=high)
        # With many targets, one product with the upper triangle of each row's zᵀz serves them all.
        zT, squares, along = backend.moved(z, -1, -2), (errors * errors).mT, z @ scorer.directions(backend).mT
        pairs = backend.concat([zT[..., i : i + 1, :] * zT[..., i:, :] for i in range(r)], axis=-2)
        return Meat((squares @ pairs.mT)[..., None, :], (squares @ (along * along))[..., None, :], high=high)

    meat = source.fold(of_block, Meat.plus, pass_cost(source, r * min(k, r)))
    return meat.replace(square=_symmetric(source.backend, meat.square[..., 0, :], r)) if by_pairs else meat


def _symmetric(backend: Backend, triangles: Array, r: int) -> Array:
    """Matrices from their upper triangles, which are listed row by row."""
    xp, j = backend.xp, backend.arange(r)
    row, column = xp.minimum(j[:, None], j), xp.maximum(j[:, None], j)
    places = xp.reshape(row * (2 * r - 1 - row) // 2 + column, (-1,))
    return xp.reshape(xp.take(triangles, places, axis=triangles.ndim - 1), (*triangles.shape[:-1], r, r))


def autocorrelated(source: Source, scorer: Scorer, lags: int) -> Meat:
    """Two rows that are l apart share lags + 1 − l windows, which is Bartlett's weight."""
    backend, n = source.backend, source.n
    reach = min(lags, n - 1)  # a window that holds all the rows adds nothing, since their scores sum to 0

    def of_span(span: slice) -> Meat:
        start = max(0, span.start - reach)
        scores = source.visit(scorer.scores, slice(start, span.stop))
        before, after = (
            backend.full((count, scores.shape[-1]), 0.0)
            for count in (start + reach - span.start, reach if span.stop == n else 0)
        )
        running = backend.running_sum(backend.join(backend.join(before, scores, axis=-2), after, axis=-2))
        return scorer.meat(backend, running[..., reach + 1 :, :] - running[..., : -reach - 1, :])

    blocks = source.partition(pass_cost(source, 2 * source.m * source.k))
    if blocks is None:
        meat = of_span(slice(0, n))
    else:
        meat = fold(backend, Partition.by(max(blocks.sizes[0], reach), n, blocks.workers), of_span, Meat.plus)
    return meat.map(lambda a: a / (lags + 1))
