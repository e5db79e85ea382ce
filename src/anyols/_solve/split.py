"""A pass over the residuals in about twice the precision, from plain products.

Rounding in r = y − A·b costs b about κ·eps, and rounding in Aᵀr up to κ²·eps, as it does in QR. So each
operand is cut into a high part of 26 bits and a rest. A product of high parts rounds nothing, in whatever
order BLAS adds it up, and the others are so small that their rounding does no harm (Ozaki, Ogita, Oishi and
Rump, 2012). The shifts and weights are applied without rounding too.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from anyols._backend import Array, Backend, Operand
from anyols._data.block import Block, Frame
from anyols._data.moments import Moments
from anyols._data.source import Source
from anyols._solve.solution import Solution, reshifted
from anyols._solve.units import by_user_column


class Pair(NamedTuple):
    """A sum of two numbers, the second of which holds the rounding errors of the first."""

    value: Array
    error: Operand = 0.0

    def plus(self, term: Array) -> Pair:
        """Knuth's two-sum."""
        value = self.value + term
        taken = value - self.value
        return Pair(value, self.error + ((self.value - (value - taken)) + (term - taken)))


def split_moments(source: Source, frame: Frame, known: Moments, norms: Array, cuts: int) -> Moments:
    """`known`, with the sums that depend on `frame.coef` renewed. `norms` are those of X's columns in A."""
    backend, xp, b = source.backend, source.backend.xp, frame.coef
    assert b is not None

    def of_block(block: Block) -> tuple[Pair, Moments]:
        sizes, growth = norms, max(math.sqrt(block.n), source.m)
        if block.used is not None:  # here the rows have no weights yet
            sizes = backend.norms(backend.shifted(block.X, frame.x_shift, backend.wide, None, block.used))
        X = _centred_parts(block, frame.x_shift, sizes, growth, cuts)
        y, y_shift = _unrounded(block, block.y, frame.y_shift)
        r = weighed = _residuals(backend, X, Pair(y).plus(-y_shift), b, sizes, growth)
        if block.used is not None:
            r = weighed = Pair(*(xp.where(block.used, a, 0.0) for a in r))
        factors = block.factors()
        if factors and block.unit is not None:
            factors[0] = factors[0] * block.unit * block.unit
        for factor in factors:
            weighed = _product(xp.where(block.used, factor, 0.0), weighed)

        parts = _parts(weighed.value, backend.norms(weighed.value), growth, cuts)
        parts[-1] = parts[-1] + weighed.error
        terms = _terms(backend.cross, X, parts)
        if source.lead:  # the ones have no rest, so each part's sum goes with one of the terms
            sums = [xp.sum(part, axis=-2, keepdims=True) for part in parts]
            sums += [0 * sums[0]] * (len(terms) - len(sums))
            terms = [backend.join(*pair, axis=-2) for pair in zip(sums, terms, strict=True)]
        plain = block._replace(X=block.X[..., :0]).panel(
            frame.replace(x_shift=norms[..., :0]), block.sqrt_w()
        )
        squares = xp.sum((r.value + r.error) * (weighed.value + weighed.error), axis=-2, keepdims=True)
        y_sums, y_squares = backend.cross(plain.ones, plain.y), backend.squares(plain.y)
        return _sum(terms), Moments(squares=squares, y_sums=y_sums, y_squares=y_squares)

    def merge(first: tuple[Pair, Moments], second: tuple[Pair, Moments]) -> tuple[Pair, Moments]:
        value, error = first[0].plus(second[0].value)
        return Pair(value, error + second[0].error), first[1].plus(second[1])

    cross, sums = source.fold(of_block, merge, 8 + 8 * cuts + 96 * source.k // (source.m + source.k))
    return known.replace(cross=cross.value + cross.error, **sums.arrays())


def about_zero(source: Source, found: Solution, start: Array, change: Array, squares: Array) -> Solution:
    """Drop the shifts that are within two standard deviations of 0, so the intercept keeps its digits too.

    `start` + `change` is b before it was rounded. `squares` are those of X's and y's columns.
    """
    backend, xp, p = source.backend, source.backend.xp, source.p
    shifts = backend.widened(found.x_shift), backend.widened(found.y_shift)
    x_move, y_move = (
        xp.where(shift * shift * found.weight <= 4 * spread, -shift, 0.0)
        for shift, spread in zip(shifts, (squares[..., :p], squares[..., p:]), strict=True)
    )
    sizes = xp.abs(x_move)
    miss = _residuals(backend, _parts(x_move, sizes, 1, 1), Pair(y_move), start, sizes, 1)
    level = (change[..., :1, :] + x_move @ change[..., 1:, :] - miss.error) - miss.value
    found = reshifted(backend, found, x_move, y_move)
    if found.tangent is not None:
        found.tangent.x_mean = found.tangent.x_mean - by_user_column(source, x_move)
    return found.replace(
        coef=backend.join(xp.where(found.nobs > 0, level, math.nan), found.coef[..., 1:, :], axis=-2),
        x_shift=backend.cast(shifts[0] + x_move, found.x_shift.dtype),
        y_shift=backend.cast(shifts[1] + y_move, found.y_shift.dtype),
    )


def _parts(a: Array, size: Array, growth: float, cuts: int) -> list[Array]:
    """High parts and a rest that add up to `a` exactly. The first is a multiple of at least 2⁻²⁶·size.

    A sum of products of such parts is exact for as long as it stays under twice the product of the sizes.
    `growth` is how much larger than its entries a rest's size is.
    """
    parts = []
    for _ in range(cuts):
        high = a + (large := 2.0**28 * size)
        high -= large
        parts.append(high)
        a, size = a - high, size * (2.0**-23 * growth)
    return [*parts, a]


def _terms(product: Callable[[Array, Array], Array], a: Sequence[Array], b: Sequence[Array]) -> list[Array]:
    """Of the product of two sums of parts: the large ones, which are exact, and then the others as one."""
    cuts = len(a) - 1
    exact = [product(a[i], b[j]) for i in range(cuts) for j in range(cuts - i)]
    small = (product(a[i], reduce(operator.add, b[cuts - i :])) for i in range(cuts + 1))
    return [*exact, reduce(operator.add, small)]


def _sum(terms: Sequence[Array]) -> Pair:
    return reduce(Pair.plus, terms[1:], Pair(terms[0]))


def _product(factor: Array, pair: Pair) -> Pair:
    value, error = _sum(_terms(operator.mul, *(_parts(a, abs(a), 1, 1) for a in (factor, pair.value))))
    return Pair(value, error + factor * pair.error)


def _residuals(backend: Backend, X: Sequence[Array], y: Pair, b: Array, sizes: Array, growth: float) -> Pair:
    """y − [1 | X]·b, for X in parts whose columns had these `sizes`."""
    xp, lead = backend.xp, b.shape[-2] - sizes.shape[-1]
    slopes = -b[..., lead:, :]
    largest = sizes @ xp.abs(slopes)  # no partial sum of a row's products exceeds this
    parts = _parts(slopes, largest / xp.where(sizes > 0, sizes, math.inf).mT, growth, len(X) - 1)
    return reduce(Pair.plus, _terms(operator.matmul, X, parts), y.plus(-b[..., :1, :]) if lead else y)


def _centred_parts(block: Block, shift: Array, sizes: Array, growth: float, cuts: int) -> list[Array]:
    """Those of X − shift, which itself would be rounded."""
    X, shift = _unrounded(block, block.X, shift)
    parts = _parts(X, sizes, growth, cuts)
    if block.backend.evidently(shift == 0):
        return parts
    return list(map(operator.isub, parts, _parts(shift, sizes, growth, cuts)))


def _unrounded(block: Block, a: Array, shift: Array) -> tuple[Array, Array]:
    """A finite float64 array and a shift, with the same difference. Only long integers need that changed."""
    backend, shift = block.backend, block.backend.widened(shift)
    long = backend.xp.where(abs(shift) > 2.0**50, shift, 0.0)
    return backend.shifted(a, long, backend.wide, None, block.used), shift - long
