"""What each row does to the fit, from its leverage h: without the row, its residual is r / (1 − h)."""

from __future__ import annotations

import math
import operator

from anyols._backend import Array, DType
from anyols._data.block import Block
from anyols._data.pieces import in_pieces
from anyols._data.records import Record, axes, nested
from anyols._data.source import Source
from anyols._inference.safe import safe_sqrt
from anyols._inference.variances import residual_scale
from anyols._inference.whitened import (
    COST,
    Basis,
    Products,
    basis_of,
    folded,
    lone_tolerance,
    polished,
    products,
    whitened,
)
from anyols._solve import bounds
from anyols._solve.solution import Solution


class Measures(Record):
    leverage: Array = axes("n", 1)
    studentized: Array = axes("n", "k")
    cooks_distance: Array = axes("n", "k")
    loo_residuals: Array = axes("n", "k")
    reproduced: Array = axes(1, "k", "bool")  # whether these are the fit's rows


class _Fitted(Record):
    basis: Basis = nested(Basis)
    sigma: Array = axes(1, "k")
    rank: Array = axes(1, 1)
    df: Array = axes(1, 1)


def measures(source: Source, found: Solution, dtype: DType) -> Measures:
    """`dtype` is that of the fit."""
    backend = source.backend
    sigma, df = residual_scale(backend, found)
    fitted = _Fitted(basis_of(backend, found), sigma, backend.widened(found.nobs) - df, df)
    return in_pieces(lambda piece, fitted: _of_piece(piece, fitted, dtype), source, fitted)


def _of_piece(source: Source, fitted: _Fitted, dtype: DType) -> Measures:
    backend, xp, df, varies = source.backend, source.backend.xp, fitted.df, fitted.sigma > 0
    sums = products(source, fitted.basis)
    basis, sigma = (
        folded(backend, polished(backend, fitted.basis, sums), sums),
        xp.where(varies, fitted.sigma, 1.0),
    )

    def of_block(block: Block) -> list[list[Array]]:
        rows = whitened(block, basis)
        used, leverage = basis.valid if rows.used is None else rows.used, rows.leverage(backend)
        known = used & (df > 0) & (1 - leverage >= lone_tolerance(backend))
        leverage = xp.where(used & ~known, 1.0, leverage)
        rest, errors = xp.where(known, 1 - leverage, 1.0), rows.residuals / sigma
        fall = rows.weights * errors * errors / rest  # in rss / σ², without the row
        spread = safe_sqrt(backend, (df - fall) * rest / (rows.weights * xp.where(df > 1, df - 1, 1.0)))
        results = (
            xp.where(basis.valid, leverage, math.nan),
            xp.where(known & (df > 1) & varies, errors / spread, math.nan),
            xp.where(known & varies, fall * leverage / (rest * fitted.rank), math.nan),
            xp.where(known, rows.residuals / rest, math.nan),
        )
        return [[backend.cast(a, source.dtype) for a in results]]

    blocks = source.fold(of_block, operator.iadd, 2 * COST)
    by_row = [backend.concat(field, axis=-2) for field in zip(*blocks, strict=True)]
    return Measures(*[*by_row, _reproduced(source, fitted, sums, dtype)])


def _reproduced(source: Source, fitted: _Fitted, sums: Products, dtype: DType) -> Array:
    """On the fitted rows Z is orthonormal, and the residuals are orthogonal to it and have the fit's rss.

    On other rows from the same population, only the second fails clearly, by about σ for each column.
    """
    backend, xp, basis, rank = source.backend, source.backend.xp, fitted.basis, fitted.rank
    coef = basis.coef
    assert coef is not None
    rss, sizes = fitted.sigma * fitted.sigma * fitted.df, backend.norms(basis.W.mT)
    whole = xp.abs(backend.row_sums(backend.diagonal(sums.gram)) - rank) < 0.01 * (1 + rank)

    def within_rounding(inflation: Array) -> Array:
        """Given each column's squared norm times its variance, (1, m)."""
        size = inflation @ (coef / xp.where(sizes > 0, sizes, math.inf).mT) ** 2
        error = bounds.fitted_error(backend, dtype, backend.row_sums(inflation), size + rss)
        differs = (backend.squares(sums.cross) > error) | (xp.abs(sums.squares - rss) > 1e-3 * rss + error)
        return (whole & ~differs) | (fitted.df == 0)

    def inflation(block: Block) -> Array:
        rows = whitened(block, basis)
        return backend.squares(rows.design * sizes * (rows.weights * rows.counts) ** 0.5)

    same = within_rounding(xp.ones_like(sizes))  # the least that it can be
    if not backend.readable or backend.all(same):
        return same
    return within_rounding(source.fold(inflation, operator.add, COST))
