"""Sparse X, non-negative slopes and a penalty for each target, beside scikit-learn."""

import warnings
from functools import cache, partial

import numpy as np
import scipy.sparse
from scipy.optimize import nnls
from sklearn import linear_model
from sklearn.preprocessing import OneHotEncoder

import anyols
from harness import OURS, Case, Work, at_least
from problems import SKLEARN, problem


def relative_error(reference):
    reference = cache(reference)
    return lambda found: float(np.linalg.norm(found - reference()) / np.linalg.norm(reference()))


def gradient_error(X, y, ridge=0.0):
    """How far from 0 the gradient is, for centred columns, beside its size at slopes of 0."""

    def error(coef):
        r = y - X @ coef
        return float(
            np.linalg.norm(X.T @ (r - r.mean()) - ridge * coef) / np.linalg.norm(X.T @ (y - y.mean()))
        )

    return error


def one_hot(n, levels, drop=None):
    """Some levels are far more common than others."""
    rng = np.random.default_rng(0)
    X = OneHotEncoder(drop=drop).fit_transform(
        np.column_stack([(size * rng.random(n) ** 2).astype(int) for size in levels])
    )
    y = X @ rng.standard_normal(X.shape[1]) + rng.standard_normal(n)

    def ours():
        with warnings.catch_warnings(action="ignore", category=anyols.RankWarning):
            return anyols.fit(X, y).coef

    peer = linear_model.LinearRegression()
    return Work(
        {OURS: ours}, lambda: {SKLEARN: lambda: peer.fit(X, y).coef_}, gradient_error(X, y), memory=X.data
    )


def sparse_ridge(n, p, entries):
    """As with words, some columns are far more common than others."""
    rng = np.random.default_rng(0)
    columns = (p * rng.random(n * entries) ** 3).astype(int)
    X = scipy.sparse.csr_array((rng.random(n * entries), (np.arange(n).repeat(entries), columns)), (n, p))
    y = X @ rng.standard_normal(p) + rng.standard_normal(n)
    peer = linear_model.Ridge(1.0)
    return Work(
        ours={OURS: lambda: anyols.fit(X, y, ridge=1.0).coef},
        peers=lambda: {SKLEARN: lambda: peer.fit(X, y).coef_},
        error=relative_error(lambda: linear_model.Ridge(1.0, solver="lsqr", tol=1e-15).fit(X, y).coef_),
        memory=X.data,
    )


def positive(**shape):
    X, y = problem(**shape)
    first, peer = y.reshape(len(y), -1)[:, 0], linear_model.LinearRegression(positive=True)
    error = relative_error(lambda: nnls(X - X.mean(axis=0), first - first.mean())[0])
    return Work(
        ours={OURS: lambda: anyols.fit(X, y, nonnegative=True).coef},
        peers=lambda: {SKLEARN: lambda: peer.fit(X, y).coef_.T},
        error=lambda coef: error(coef.reshape(len(coef), -1)[:, 0]),
    )


def penalties(n, p, k):
    """The targets' noise differs, and so do their penalties. The error is that of the first one's slopes."""
    (X, y), ridges = problem(n, p, k=k, dtype="float32"), np.geomspace(1e-1, 1e6, 15)
    y += (np.random.default_rng(1).standard_normal(y.shape) * y.std() * np.geomspace(0.1, 10, k)).astype(
        "float32"
    )
    peer = linear_model.RidgeCV(ridges, alpha_per_target=True)
    error = relative_error(
        lambda: linear_model.RidgeCV(ridges).fit(X.astype(float), y[:, 0].astype(float)).coef_
    )
    return Work(
        ours={OURS: lambda: anyols.ridge_cv(X, y, ridges, per_target=True).fit.coef},
        peers=lambda: {SKLEARN: lambda: peer.fit(X, y).coef_.T},
        error=lambda coef: error(coef[:, 0]),
    )


def case(name, ratio, setup, *arguments, **options):
    return Case(name, partial(setup, *arguments, **options), at_least(ratio, SKLEARN))


CASES = [
    case("one-hot, 1M x 500", 2, one_hot, 1_000_000, [300, 100, 50, 40, 10]),
    case("one-hot, 1M x 2000", 2, one_hot, 1_000_000, [1000, 600, 300, 80, 20]),
    case("one-hot less the first levels, 1M x 1000", 2, one_hot, 1_000_000, [800, 150, 53], "first"),
    case("sparse ridge, 200k x 50k, 30 a row", 1, sparse_ridge, 200_000, 50_000, 30),
    case("positive, 200k x 100", 10, positive, n=200_000, p=100),
    case("positive, 200 x 8, 50,000 targets", 10, positive, n=200, p=8, k=50_000),
    case("a penalty for each target, 500 x 3000, 10", 1.3, penalties, 500, 3000, 10),
    case("a penalty for each target, 2000 x 2500, 1000", 2.5, penalties, 2000, 2500, 1000),
    case("a penalty for each target, 5000 x 1000, 4000", 3, penalties, 5000, 1000, 4000),
]
