"""Least squares in rational arithmetic, and the accuracy promise measured against it."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

COEF_FLOOR = {"float64": 1e-12, "float32": 1e-5}
RSS_FLOOR = {"float64": 1e-10, "float32": 1e-4}
SMALL_MULTIPLE = 10


class Exact(NamedTuple):
    coef: np.ndarray
    intercept: float
    rss: float
    r2: float
    rank: int  # of the centred columns
    estimable: np.ndarray


def _integers(column):
    """Integers and a denominator that give a column of floats exactly."""
    mantissas, exponents = np.frexp(np.asarray(column, dtype=float))
    lowest = int(exponents[mantissas != 0].min(initial=0))
    shifts = np.where(mantissas != 0, exponents - lowest, 0).astype(object)
    return (mantissas * 2.0**53).astype(np.int64).astype(object) << shifts, Fraction(2) ** (53 - lowest)


def _reduce(matrix):
    """The non-zero rows of the reduced row echelon form, and their pivot columns."""
    rows, pivots = [list(row) for row in matrix], []
    for column in range(len(rows[0]) if rows else 0):
        top = len(pivots)
        found = next((i for i in range(top, len(rows)) if rows[i][column]), None)
        if found is not None:
            rows[top], rows[found] = rows[found], rows[top]
            rows[top] = [Fraction(entry) / rows[top][column] for entry in rows[top]]
            for i, row in enumerate(rows):
                if i != top and row[column]:
                    rows[i] = [a - row[column] * b for a, b in zip(row, rows[top], strict=True)]
            pivots.append(column)
    return np.array(rows[: len(pivots)], dtype=object), pivots


def solve(X, y, weights=None, intercept=True, ridge=0):
    """The least-norm solution for exactly these floating-point values."""
    n, p = X.shape
    columns, denominators = zip(*map(_integers, [np.ones(n), *X.T, y]), strict=True)
    w, w_denominator = _integers(np.ones(n) if weights is None else weights)
    data = np.array(columns)
    raw = (data * w) @ data.T / (np.outer(denominators, denominators) * w_denominator)
    means = raw[0, 1:] / raw[0, 0] * intercept
    sums = raw[1:, 1:] - np.outer(means, means) * raw[0, 0]
    gram, cross, total = sums[:p, :p], sums[:p, p], sums[p, p]

    space, pivots = _reduce(gram)  # its rows span the row space, where the answer lies
    coef, estimable = np.zeros(p, dtype=object), np.zeros(p, dtype=bool)
    if pivots:
        system = space @ (gram + Fraction(ridge) * np.eye(p, dtype=object)) @ space.T
        coef = _reduce(np.column_stack([system, space @ cross]))[0][:, -1] @ space
        estimable[pivots] = (space != 0).sum(axis=1) == 1
    rss = total - 2 * coef @ cross + coef @ gram @ coef
    r2 = float(1 - rss / total) if total else np.nan
    return Exact(
        coef.astype(float), float(means[p] - means[:p] @ coef), float(rss), r2, len(pivots), estimable
    )


def shortfall(coef, rss, X, y, weights=None, intercept=True):
    """Our errors in coef and rss, as multiples of what the accuracy promise allows."""
    exact, dtype = solve(X, y, weights, intercept), X.dtype.name
    w = np.ones(len(X)) if weights is None else weights.astype(float)
    A = X.astype(np.longdouble)
    for _ in range(2 * intercept):
        A = A - w @ A / w.sum()
    A = (A * np.sqrt(w)[:, None]).astype(float)
    scale = np.linalg.norm(A, axis=0)
    singular = np.linalg.svd(A / scale, compute_uv=False)
    kappa, size, misfit = singular[0] / singular[-1], np.linalg.norm(exact.coef * scale), np.sqrt(exact.rss)

    # First-order perturbation bounds for relative changes of one rounding in A and y.
    roundoff = SMALL_MULTIPLE * float(np.finfo(dtype).eps) / 2
    coef_bound = roundoff * kappa * (size + misfit / singular[-1])
    misfit_bound = roundoff * (singular[0] * size + misfit)
    coef_error = np.linalg.norm((coef - exact.coef) * scale) / max(coef_bound, COEF_FLOOR[dtype] * size)
    rss_allowed = max(misfit_bound * (2 * misfit + misfit_bound), RSS_FLOOR[dtype] * exact.rss)
    return coef_error, abs(float(rss) - exact.rss) / rss_allowed
