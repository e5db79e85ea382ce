"""A robust covariance, σ²·W·meat·Wᵀ. In the whitened basis the meat is near I, so κ costs it no digits."""

from __future__ import annotations

from collections.abc import Sequence

from anyols._backend import Array
from anyols._data.pieces import in_pieces
from anyols._data.records import Record, axes, nested
from anyols._data.source import Source
from anyols._inference.covariances import Covariance
from anyols._inference.scores import Meat, Scorer
from anyols._inference.variances import quadratic, residual_scale
from anyols._inference.whitened import basis_of, polished, products
from anyols._solve import bounds
from anyols._solve.solution import Sandwich, Solution


class _Robust(Record):
    sandwich: Sandwich = nested(Sandwich)
    W: Array = axes("m", "r")  # the one that goes with it


def with_sandwich(source: Source, found: Solution, cov: Covariance, labels: Sequence[Array]) -> Solution:
    """`labels` has the codes of each way of clustering."""
    backend = source.backend
    sigma, df = residual_scale(backend, found)
    unit = backend.xp.where(sigma > 0, backend.detach(sigma), 1.0)
    scorer = Scorer(basis_of(backend, found), unit, backend.widened(found.nobs), df)
    if found.absorbed is not None:  # as R's fixest counts
        scorer.nobs = scorer.nobs - backend.widened(found.absorbed.singletons)
        scorer.df, scorer.is_within = df + backend.widened(found.absorbed.within_clusters), True

    def of_piece(piece: Source, scorer: Scorer, labels: Sequence[Array]) -> _Robust:
        # Derivatives come from the polish, and a trace cannot ask whether it is needed.
        if backend.readable and not backend.tracked:
            quick, good = _finished(piece, scorer, cov, cov.meat(piece, scorer, labels))
            if backend.all(good):
                return _Robust(quick, scorer.basis.W)
        scorer = scorer.replace(
            basis=(basis := polished(backend, scorer.basis, products(piece, scorer.basis)))
        )
        scorer.probes = scorer.directions(backend)
        return _Robust(_finished(piece, scorer, cov, cov.meat(piece, scorer, labels))[0], basis.polished_W)

    robust = in_pieces(of_piece, source, scorer, list(labels), depth=max(1, source.m) if cov.sums_rows else 1)
    return found.replace(W=robust.W, sandwich=robust.sandwich)


def _finished(source: Source, scorer: Scorer, cov: Covariance, meat: Meat) -> tuple[Sandwich, Array]:
    """With the correction for small samples. Also says whether it is accurate without a polish."""
    backend, xp, square, r = source.backend, source.backend.xp, meat.square, meat.square.shape[-1]
    factor, probes = cov.factor(scorer.nobs, backend.clip(scorer.df, 1)), scorer.directions(backend)
    variances = quadratic(backend, probes, square) if meat.variances is None else meat.variances[..., 0, :].mT

    # A variance far under the meat's trace is a small difference of its entries. One far under the classical
    # variance, which is 1, may come from the coefficients' own error.
    trace, tolerance = xp.sum(xp.abs(backend.diagonal(square)), axis=-1).mT, bounds.tolerances(source).rss
    least = bounds.rounding(backend, backend.wide) / tolerance * trace + tolerance
    good = ~(xp.abs(variances) < least * backend.squares(probes.mT).mT)
    good = good if meat.high is None else good & (meat.high == 0)

    columns = xp.reshape(square, (*square.shape[:-2], r * r)).mT
    return Sandwich(columns * factor, variances * factor, meat.lone, meat.clusters), good | (scorer.df == 0)
