"""Streaming, Dask and ridge_cv, beside their peers."""

from functools import cache

import dask.array as da
import numpy as np
import torch
from sklearn.linear_model import RidgeCV

import anyols
from harness import OURS, TENSORS, Case, Work, at_least, at_most
from problems import HAS_INTELEX, INTELEX, linear_models, problem, slope_error, with_ones

ONE_SHOT, INCREMENTAL = "anyols.fit", "intelex, incremental"
BY_HAND, DASK = "G += X.T @ X in float64", "dask.array.linalg.lstsq"


def accumulate(parts):
    acc = anyols.Accumulator()
    for X, y in parts:
        acc.update(X, y)
    return acc.fit().coef


def incremental(library, parts):
    model = library.IncrementalLinearRegression()
    for X, y in parts:
        model.partial_fit(X, y)
    return model.coef_


def by_hand(parts):
    gram = cross = sums = total = rows = 0
    for X, y in parts:
        X, y = X.astype(float, copy=False), y.astype(float, copy=False)
        gram += X.T @ X
        cross, sums, total, rows = cross + y @ X, sums + np.ones(len(X)) @ X, total + y.sum(), rows + len(X)
    return np.linalg.solve(gram - np.outer(sums, sums / rows), cross - sums * total / rows)


def stream(rows, **shape):
    X, y = problem(**shape)
    parts = [(X[start : start + rows], y[start : start + rows]) for start in range(0, len(X), rows)]
    tensors = [tuple(map(torch.from_numpy, part)) for part in parts]

    def peers():
        calls = {ONE_SHOT: lambda: anyols.fit(X, y).coef, BY_HAND: lambda: by_hand(parts)}
        if intelex := linear_models().get(INTELEX):
            calls[INCREMENTAL] = lambda: incremental(intelex, parts)
        return calls

    ours = {OURS: lambda: accumulate(parts), TENSORS: lambda: accumulate(tensors)}
    return Work(ours, peers, slope_error(X, y))


def long_stream(count):
    """The peak memory should not grow with the count of chunks."""
    X, y = problem(100_000, 10)
    return Work({OURS: lambda: accumulate((X, y) for _ in range(count))}, memory=X)


def with_dask(rows, **shape):
    X, y = problem(**shape)
    lazy, target = da.from_array(X, (rows, -1), name=False), da.from_array(y, rows, name=False)

    def peers():
        A = da.from_array(with_ones(X), (rows, -1), name=False)
        return {
            DASK: lambda: da.linalg.lstsq(A, target)[0].compute()[:-1],
            ONE_SHOT: lambda: anyols.fit(X, y).coef,
        }

    return Work({OURS: lambda: anyols.fit(lazy, target).coef}, peers, slope_error(X, y))


def search(**shape):
    """The error is the distance from scikit-learn's least leave-one-out error, found by SVD."""
    (X, y), ridges = problem(**shape), np.geomspace(1e-2, 1e4, 20)

    def peer(mode):
        return -RidgeCV(ridges, gcv_mode=mode).fit(X, y).best_score_

    reference = cache(lambda: peer("svd"))
    return Work(
        ours={OURS: lambda: anyols.ridge_cv(X, y, ridges).loo_mse.min()},
        peers=lambda: {"RidgeCV": lambda: peer("auto")},
        error=lambda found: abs(found / reference() - 1),
    )


CASES = [
    Case(
        "stream 500k x 100 by 20,000",
        lambda: stream(20_000, n=500_000, p=100),
        at_most(1.3, ONE_SHOT),
        *([at_least(1.5, INCREMENTAL)] if HAS_INTELEX else []),
    ),
    Case(
        "stream 64 chunks of 4096 x 768, float32",
        lambda: stream(4096, n=64 * 4096, p=768, dtype="float32"),
        at_most(1.3, BY_HAND),
    ),
    Case("stream 500k x 100, kappa 1e6", lambda: stream(20_000, n=500_000, p=100, kappa=1e6)),
    Case("stream 500k x 100, float32", lambda: stream(20_000, n=500_000, p=100, dtype="float32")),
    Case("stream 100k x 30 by 256", lambda: stream(256, n=100_000, p=30)),
    Case("stream 442 x 10 by 100", lambda: stream(100, n=442, p=10)),
    Case("Dask 1M x 50 in 10 blocks", lambda: with_dask(100_000, n=1_000_000, p=50), at_least(5, DASK)),
    Case("Dask 2000 x 10 in 4 blocks", lambda: with_dask(500, n=2000, p=10)),
    Case(
        "ridge_cv 20,000 x 500, 100 targets", lambda: search(n=20_000, p=500, k=100), at_least(3, "RidgeCV")
    ),
    Case("ridge_cv 500 x 3000", lambda: search(n=500, p=3000)),
    Case("ridge_cv 442 x 10", lambda: search(n=442, p=10)),
    Case("scaling, 10 columns by 100,000, 1e7 rows", lambda: long_stream(100)),
    Case("scaling, 10 columns by 100,000, 1e8 rows", lambda: long_stream(1000)),
]
