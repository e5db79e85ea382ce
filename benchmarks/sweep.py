"""Look for slow corners: other shapes, layouts and options, each beside the fastest peer that offers them.

Arguments select cases by part of their name. The memory column is the peak beyond the inputs.
"""

import sys
import tracemalloc
import warnings

import numpy as np
import sklearn.linear_model
import torch

import anyols
from harness import best_time, problem

try:
    import sklearnex.linear_model
except ImportError:  # it is built for x86-64 only
    sklearnex = None

PEERS = {"scikit-learn": sklearn.linear_model} | ({"intelex": sklearnex.linear_model} if sklearnex else {})
rng = np.random.default_rng(1)


def with_gaps(X):
    X[rng.integers(len(X), size=len(X) // 100), 0] = np.nan
    return X


def with_dummy_trap(X):
    X[:, :5] = np.eye(5)[rng.integers(5, size=len(X))]
    return X


def with_timestamps(X):
    X[:, 0] = 1.7e9 + np.arange(len(X))
    return X * 10.0 ** rng.integers(-3, 4, X.shape[1])


def plain(shape, change=lambda X: X, **options):
    X, y = problem(**shape)
    X, n = change(X), len(y)
    weights = {"real": rng.random(n), "mask": rng.random(n) < 0.7}.get(options.pop("weights", None))

    def peer(library):
        rows = ~np.isnan(X).any(axis=1) if "missing" in options else slice(None)
        model = library.Ridge(options["ridge"]) if "ridge" in options else library.LinearRegression()
        return model.fit(X[rows], y[rows], sample_weight=weights)

    peers = {name: lambda library=library: peer(library) for name, library in PEERS.items()}
    if X.shape[1] > 10_000:
        peers.pop("intelex", None)  # it asks for a p × p matrix
    return X, lambda: anyols.fit(X, y, weights=weights, **options).coef, peers


def batched(shape, change=lambda X: X):
    X, y = problem(**shape)
    X = change(X)
    A, Y = (
        torch.from_numpy(np.concatenate([X, np.ones_like(X[..., :1])], axis=-1)),
        torch.from_numpy(y)[..., None],
    )
    return X, lambda: anyols.fit(X, y).coef, {"torch gels": lambda: torch.linalg.lstsq(A, Y, driver="gels")}


def with_singular_members(X):
    X[::100, :, 0] = X[::100, :, 1]
    return X


def bootstrap(shape, draws):
    X, y = problem(**shape)
    counts = rng.poisson(size=(draws, len(y)))
    model = sklearn.linear_model.LinearRegression()
    peers = {"scikit-learn": lambda: [model.fit(X, y, sample_weight=draw) for draw in counts]}
    return X, lambda: anyols.fit(X, y, counts=counts).coef, peers


def predict(shape, change=lambda X: X):
    X, y = problem(**shape)
    X = change(X)
    fit, models = (
        anyols.fit(X, y),
        {name: library.LinearRegression().fit(X, y) for name, library in PEERS.items()},
    )
    return X, lambda: fit.predict(X), {name: lambda m=model: m.predict(X) for name, model in models.items()}


TALL, NARROW, SINGLE = dict(n=400_000, p=80), dict(n=1_500_000, p=7), dict(n=400_000, p=80, dtype="float32")
CASES = {
    **{
        f"{n:,} x {p}, {dtype}": lambda n=n, p=p, dtype=dtype: plain(dict(n=n, p=p, dtype=dtype))
        for n, p in [
            *[
                (60, 3),
                (1000, 30),
                (10_000, 20),
                (20_000, 100),
                (100_000, 10),
                (5_000_000, 1),
                (3_000_000, 3),
            ],
            *[
                (1_500_000, 7),
                (1_000_000, 16),
                (1_000_000, 40),
                (400_000, 80),
                (100_000, 300),
                (10_000, 2000),
            ],
        ]
        for dtype in ("float64", "float32")
    },
    **{
        f"{size}, {name}": lambda shape=shape, options=options: plain(shape, **options)
        for size, shape in {
            "400,000 x 80": TALL,
            "400,000 x 80 float32": SINGLE,
            "1,500,000 x 7": NARROW,
        }.items()
        for name, options in {
            "Fortran order": dict(change=np.asfortranarray),
            "strided": dict(change=lambda X: np.repeat(X, 2, axis=1)[:, ::2]),
            "offsets": dict(change=lambda X: X + 1000),
            "weights": dict(weights="real"),
            "mask": dict(weights="mask"),
            "ridge": dict(ridge=1.0),
            "missing rows": dict(change=with_gaps, missing="drop"),
            "dummy trap": dict(change=with_dummy_trap),
        }.items()
    },
    "400,000 x 80, timestamps and mixed units": lambda: plain(TALL, with_timestamps),
    "400,000 x 80, integers": lambda: plain(TALL, lambda X: (X * 100).astype(np.int32)),
    "400,000 x 80, exact fit": lambda: plain(TALL | dict(r2=1)),
    "50,000 x 100, 300 targets": lambda: plain(dict(n=50_000, p=100, k=300)),
    "200 x 5, 300,000 targets": lambda: plain(dict(n=200, p=5, k=300_000)),
    "wide 100 x 1,000,000": lambda: plain(dict(n=100, p=1_000_000)),
    "wide 1000 x 5000, ridge": lambda: plain(dict(n=1000, p=5000), ridge=1.0),
    "wide 25 x 512, ridge": lambda: plain(dict(n=25, p=512), ridge=1.0),
    "batch 200,000 x (12 x 3)": lambda: batched(dict(n=12, p=3, batch=(200_000,))),
    "batch 10,000 x (150 x 12)": lambda: batched(dict(n=150, p=12, batch=(10_000,))),
    "batch 20,000 x (100 x 8), float32": lambda: batched(dict(n=100, p=8, batch=(20_000,), dtype="float32")),
    "batch 20,000 x (100 x 8), 1% singular": lambda: batched(
        dict(n=100, p=8, batch=(20_000,)), with_singular_members
    ),
    "batch 500 x (1000 x 50)": lambda: batched(dict(n=1000, p=50, batch=(500,))),
    "bootstrap 300 x (20,000 x 10)": lambda: bootstrap(dict(n=20_000, p=10), 300),
    "predict 400,000 x 80": lambda: predict(TALL),
    "predict 400,000 x 80, offsets": lambda: predict(TALL, lambda X: X + 1000),
    "predict 1,500,000 x 7, offsets": lambda: predict(NARROW, lambda X: X + 1000),
    "predict 442 x 10": lambda: predict(dict(n=442, p=10)),
}


def peak_megabytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(f"{'':44}{'ms':>10}{'peer ms':>10}{'ratio':>7}{'X MB':>7}{'MB':>7}  peer")
    for name in (name for name in CASES if any(part in name for part in sys.argv[1:] or [""])):
        X, ours, peers = CASES[name]()
        time = best_time(ours, 0.3)[0]
        peer_time, peer = min((best_time(call, 0.3)[0], peer) for peer, call in peers.items())
        figures = f"{time * 1e3:10.3f}{peer_time * 1e3:10.3f}{peer_time / time:7.2f}"
        print(f"{name:44}{figures}{X.nbytes / 1e6:7.0f}{peak_megabytes(ours):7.0f}  {peer}", flush=True)
