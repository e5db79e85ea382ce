"""Tests of a regression's assumptions, from its residuals e.

With weights, each tests √w·e, which has a constant variance if the weights are right.
"""

import math
import operator

from anyols._backend import Array, Backend, DType
from anyols._data.block import Block
from anyols._data.source import Dense
from anyols._inference.distributions import tail
from anyols._inference.safe import safe_sqrt
from anyols._inference.variances import residual_scale
from anyols._inference.whitened import COST, Basis, basis_of, products, whitened
from anyols._solve import bounds
from anyols._solve.solution import Solution

Test = tuple[Array, Array]  # a statistic and its p-value, each (1, k)


class _Rows:
    """Sums and regressions with the weights w, (n, 1), which are 0 in the rows that are not used."""

    def __init__(self, source: Dense, basis: Basis, w: Array) -> None:
        backend, xp = source.backend, source.backend.xp
        self.source, self.w, self.W = source.replace(weights=w, counts=None, drop=False), w, basis.W
        basis = basis.replace(coef=None, y_shift=xp.zeros_like(basis.y_shift))
        self.thin = basis.replace(W=basis.W[..., :1])  # for passes that need no whitened rows
        # In the whitened basis this is well conditioned, so the normal equations lose no digits.
        gram = products(self.source.replace(y=xp.zeros_like(source.y)), basis).gram
        unused = backend.widened(backend.diagonal(gram) == 0)
        self.inverse = xp.linalg.inv(gram + backend.eye(gram.shape[-1]) * unused)

    def sum(self, values: Array) -> Array:
        return self.source.backend.cross(self.w, values)

    def centred(self, values: Array) -> Array:
        backend = self.source.backend
        return values - _over(backend, self.sum(values), backend.xp.sum(self.w, axis=-2, keepdims=True))

    def unexplained(self, values: Array) -> Array:
        """The residuals of some values on X."""
        backend, source = self.source.backend, self.source.replace(y=values)

        def cross(block: Block) -> Array:
            rows = whitened(block, self.thin)
            return backend.cross(rows.design, rows.residuals * rows.weights)

        step = self.inverse @ (self.W.mT @ source.fold(cross, operator.add, COST))
        basis = self.thin.replace(coef=self.W @ step)
        blocks = source.fold(lambda block: [whitened(block, basis).residuals], operator.iadd, COST)
        return backend.concat(blocks, axis=-2)


def tests(source: Dense, found: Solution, dtype: DType) -> tuple[Test, Test, Test, Array]:
    """Breusch-Pagan, RESET, Jarque-Bera and Durbin-Watson. `dtype` is that of the fit."""
    backend, xp = source.backend, source.backend.xp
    basis, block = basis_of(backend, found), source.block()
    weights, counts = (
        xp.where(basis.valid, xp.broadcast_to(part.w(), (*source.batch, source.n, 1)), 0.0)
        for part in (block._replace(counts=None), block._replace(weights=None))
    )
    weighted = _Rows(source, basis, weights * counts)
    plain = weighted if source.weights is None else _Rows(source, basis, counts)
    sigma, df = residual_scale(backend, found)
    n, unit = backend.widened(found.nobs), backend.detach(sigma)

    def of_block(block: Block) -> list[list[Array]]:
        rows = whitened(block, basis.replace(W=weighted.thin.W))
        assert basis.coef is not None
        return [[_over(backend, a, unit) for a in (rows.design @ basis.coef, rows.residuals)]]

    blocks = source.fold(of_block, operator.iadd, COST)
    fitted, rough = (backend.concat(parts, axis=-2) for parts in zip(*blocks, strict=True))
    errors = weighted.unexplained(rough)  # free of the coefficients' rounding, and with their derivatives
    fitted, scaled = fitted + (rough - errors), errors * safe_sqrt(backend, weights)
    rounding = (16 * bounds.rounding(backend, dtype)) ** 2 * weighted.sum(fitted * fitted)
    known = (df > 0) & (weighted.sum(errors * errors) > rounding)

    def test(statistic: Array, f: Array, df_num: Array, df_den: Array) -> Test:
        holds = known & (df_num > 0) & (df_den > 0)
        pvalue = tail(backend, safe_sqrt(backend, f), df_num, df_den)
        return xp.where(holds, statistic, math.nan), xp.where(holds, pvalue, math.nan)

    two, endless, slopes = backend.full((1, 1), 2.0), backend.full((1, 1), math.inf), n - df - 1
    spread, shape = n * _breusch_pagan(plain, scaled), n * _jarque_bera(plain, scaled, n)
    curve = _reset(weighted, errors, fitted) * (df - 2) / 2
    return (
        test(spread, _over(backend, spread, slopes), slopes, endless),
        test(curve, curve, two, df - 2),
        test(shape, shape / 2, two, endless),
        xp.where(known, _durbin_watson(plain, scaled), math.nan),
    )


def _breusch_pagan(rows: _Rows, errors: Array) -> Array:
    """Koenker's studentized form, over n: the share of the variance of e² that X explains."""
    squares = rows.centred(errors * errors)
    explained = squares - rows.unexplained(squares)
    return _over(rows.source.backend, rows.sum(explained * explained), rows.sum(squares * squares))


def _reset(rows: _Rows, errors: Array, fitted: Array) -> Array:
    """What the square and cube of the fitted values explain of e, over what they leave."""
    backend, xp = rows.source.backend, rows.source.backend.xp

    def unit(values: Array, least: Array | float = 0.0) -> Array:
        squares = rows.sum(values * values)
        return _over(backend, values, safe_sqrt(backend, xp.where(squares > least, squares, 0.0)))

    # Where X spans a constant, centring changes only the rounding. It may do so without an intercept.
    centred = rows.centred(fitted)
    if not rows.source.lead:
        rest = rows.unexplained(ones := xp.ones_like(fitted))
        centred = xp.where(
            rows.sum(rest * rest) < backend.eps[backend.wide] * rows.sum(ones), centred, fitted
        )
    fitted = unit(centred)
    added: list[Array] = []
    for power in (unit(fitted * fitted), unit(fitted * fitted * fitted)):
        new = rows.unexplained(power)
        for earlier in added:
            new = new - earlier * rows.sum(earlier * new)
        added.append(unit(new, backend.eps[backend.wide]))  # a power that X spans adds nothing
    explained = added[0] * rows.sum(added[0] * errors) + added[1] * rows.sum(added[1] * errors)
    return _over(backend, rows.sum(explained * explained), rows.sum((errors - explained) ** 2))


def _jarque_bera(rows: _Rows, errors: Array, n: Array) -> Array:
    """Over n: skewness² / 6 + (kurtosis − 3)² / 24."""
    backend, centred = rows.source.backend, rows.centred(errors)
    z = _over(backend, centred, safe_sqrt(backend, _over(backend, rows.sum(centred * centred), n)))
    skewness, kurtosis = (_over(backend, rows.sum(a), n) for a in (z * z * z, (z * z) ** 2))
    return skewness**2 / 6 + (kurtosis - 3) ** 2 / 24


def _durbin_watson(rows: _Rows, errors: Array) -> Array:
    """As in R, the rows on either side of one that was left out are neighbours."""
    backend, xp = rows.source.backend, rows.source.backend.xp
    used = rows.w > 0
    order = xp.argsort(backend.cast(~used, backend.integer), axis=-2, stable=True)
    ordered = xp.take_along_axis(errors, xp.broadcast_to(order, errors.shape), axis=-2)
    inside = backend.arange(rows.source.n)[1:, None] < backend.count(used)
    steps = xp.where(inside, ordered[..., 1:, :] - ordered[..., :-1, :], 0.0)
    return _over(backend, backend.squares(steps), rows.sum(errors * errors))


def _over(backend: Backend, top: Array, bottom: Array) -> Array:
    """0 where the bottom is, so that no gradient is spoiled."""
    xp = backend.xp
    return xp.where(bottom > 0, top / xp.where(bottom > 0, bottom, 1.0), 0.0)
