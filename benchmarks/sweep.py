"""Look for slow corners: other shapes, layouts and options, beside the peers that offer them."""

from functools import partial

import numpy as np
import torch

import anyols
from harness import OURS, Case, Work
from problems import GELS, INTELEX, SKLEARN, linear_models, problem, with_ones


def unchanged(X):
    return X


def with_offsets(X):
    return X + 1000


def with_gaps(X):
    X[np.random.default_rng(1).integers(len(X), size=len(X) // 100), 0] = np.nan
    return X


def with_dummy_trap(X):
    X[:, :5] = np.eye(5)[np.random.default_rng(1).integers(5, size=len(X))]
    return X


def with_timestamps(X):
    X[:, 0] = 1.7e9 + np.arange(len(X))
    return X * 10.0 ** np.random.default_rng(1).integers(-3, 4, X.shape[1])


def with_singular_members(X):
    X[::100, :, 0] = X[::100, :, 1]
    return X


def plain(shape, change=unchanged, weights=None, **options):
    (X, y), rng = problem(**shape), np.random.default_rng(1)
    X = change(X)
    weights = {"real": rng.random(len(y)), "mask": rng.random(len(y)) < 0.7}.get(weights)

    def peer(library):
        rows = ~np.isnan(X).any(axis=1) if "missing" in options else slice(None)
        model = library.Ridge(options["ridge"]) if "ridge" in options else library.LinearRegression()
        return model.fit(X[rows], y[rows], sample_weight=weights)

    def peers():
        calls = {name: partial(peer, library) for name, library in linear_models().items()}
        if X.shape[1] > 10_000:
            calls.pop(INTELEX, None)  # it asks for a p × p matrix
        return calls

    return Work({OURS: lambda: anyols.fit(X, y, weights=weights, **options).coef}, peers, memory=X)


def targets_with_gaps(**shape):
    """Each target loses its own 1% of the rows."""
    X, Y = problem(**shape)
    Y[np.random.default_rng(1).random(Y.shape) < 0.01] = np.nan

    def peers():
        model = linear_models()[SKLEARN].LinearRegression()
        return {SKLEARN: lambda: [model.fit(X[~np.isnan(y)], y[~np.isnan(y)]) for y in Y.T]}

    return Work({OURS: lambda: anyols.fit(X, Y, missing="drop").coef}, peers, memory=X)


def batched(members, change=unchanged, **shape):
    X, y = problem(**shape, batch=(members,))
    X = change(X)

    def peers():
        A, Y = torch.from_numpy(with_ones(X)), torch.from_numpy(y)[..., None]
        return {GELS: lambda: torch.linalg.lstsq(A, Y, driver="gels")}

    return Work({OURS: lambda: anyols.fit(X, y).coef}, peers, memory=X)


def bootstrap(draws, **shape):
    X, y = problem(**shape)
    counts = np.random.default_rng(1).poisson(size=(draws, len(y)))

    def peers():
        model = linear_models()[SKLEARN].LinearRegression()
        return {SKLEARN: lambda: [model.fit(X, y, sample_weight=draw) for draw in counts]}

    return Work({OURS: lambda: anyols.fit(X, y, counts=counts).coef}, peers, memory=X)


def predict(shape, change=unchanged):
    X, y = problem(**shape)
    X = change(X)

    def peers():
        models = {name: library.LinearRegression().fit(X, y) for name, library in linear_models().items()}
        return {name: partial(model.predict, X) for name, model in models.items()}

    return Work({OURS: partial(anyols.fit(X, y).predict, X)}, peers, memory=X)


SHAPES = [
    *[(60, 3), (1000, 30), (10_000, 20), (20_000, 100), (100_000, 10), (5_000_000, 1), (3_000_000, 3)],
    *[(1_500_000, 7), (1_000_000, 16), (1_000_000, 40), (400_000, 80), (100_000, 300), (10_000, 2000)],
]
TALL, NARROW, SMALL = dict(n=400_000, p=80), dict(n=1_500_000, p=7), dict(n=442, p=10)
SIZES = {
    "400,000 x 80": TALL,
    "400,000 x 80 float32": dict(TALL, dtype="float32"),
    "1,500,000 x 7": NARROW,
    "442 x 10": SMALL,
}
OPTIONS = {
    "Fortran order": dict(change=np.asfortranarray),
    "strided": dict(change=lambda X: np.repeat(X, 2, axis=1)[:, ::2]),
    "offsets": dict(change=with_offsets),
    "weights": dict(weights="real"),
    "mask": dict(weights="mask"),
    "ridge": dict(ridge=1.0),
    "missing rows": dict(change=with_gaps, missing="drop"),
    "dummy trap": dict(change=with_dummy_trap),
}
CASES = [
    *[
        Case(f"{n:,} x {p}, {dtype}", partial(plain, dict(n=n, p=p, dtype=dtype)))
        for n, p in SHAPES
        for dtype in ("float64", "float32")
    ],
    *[
        Case(f"{size}, {name}", partial(plain, shape, **options))
        for size, shape in SIZES.items()
        for name, options in OPTIONS.items()
    ],
    Case("400,000 x 80, timestamps and mixed units", lambda: plain(TALL, with_timestamps)),
    Case("400,000 x 80, integers", lambda: plain(TALL, lambda X: (X * 100).astype(np.int32))),
    Case("400,000 x 80, exact fit", lambda: plain(dict(TALL, r2=1))),
    Case("442 x 10, kappa 1e6", lambda: plain(dict(SMALL, kappa=1e6))),
    Case("442 x 10, 20 targets", lambda: plain(dict(SMALL, k=20))),
    Case("50,000 x 100, 300 targets", lambda: plain(dict(n=50_000, p=100, k=300))),
    Case("200 x 5, 300,000 targets", lambda: plain(dict(n=200, p=5, k=300_000))),
    Case("442 x 10, 20 targets with missing rows", lambda: targets_with_gaps(**SMALL, k=20)),
    Case("20,000 x 20, 100 targets with missing rows", lambda: targets_with_gaps(n=20_000, p=20, k=100)),
    Case("wide 100 x 1,000,000", lambda: plain(dict(n=100, p=1_000_000))),
    Case("wide 1000 x 5000, ridge", lambda: plain(dict(n=1000, p=5000), ridge=1.0)),
    Case("wide 25 x 512", lambda: plain(dict(n=25, p=512))),
    Case("wide 25 x 512, ridge", lambda: plain(dict(n=25, p=512), ridge=1.0)),
    Case("batch 10 x (50 x 4)", lambda: batched(10, n=50, p=4)),
    Case("batch 10 x (50 x 4), one singular", lambda: batched(10, with_singular_members, n=50, p=4)),
    Case("batch 200,000 x (12 x 3)", lambda: batched(200_000, n=12, p=3)),
    Case("batch 10,000 x (150 x 12)", lambda: batched(10_000, n=150, p=12)),
    Case("batch 20,000 x (100 x 8), float32", lambda: batched(20_000, n=100, p=8, dtype="float32")),
    Case("batch 20,000 x (100 x 8), 1% singular", lambda: batched(20_000, with_singular_members, n=100, p=8)),
    Case("batch 500 x (1000 x 50)", lambda: batched(500, n=1000, p=50)),
    Case("bootstrap 20 x (442 x 10)", lambda: bootstrap(20, **SMALL)),
    Case("bootstrap 300 x (20,000 x 10)", lambda: bootstrap(300, n=20_000, p=10)),
    Case("predict 400,000 x 80", lambda: predict(TALL)),
    Case("predict 400,000 x 80, offsets", lambda: predict(TALL, with_offsets)),
    Case("predict 1,500,000 x 7, offsets", lambda: predict(NARROW, with_offsets)),
    Case("predict 442 x 10", lambda: predict(SMALL)),
]
