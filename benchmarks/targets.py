"""anyols.fit beside its peers, with the main speed targets."""

from functools import partial

import numpy as np
import torch

import anyols
from harness import OURS, TENSORS, Case, Work, at_least, at_most
from problems import (
    GELS,
    HAS_INTELEX,
    INTELEX,
    SKLEARN,
    fit_floors,
    linear_models,
    problem,
    slope_error,
    with_ones,
)

LSTSQ = "numpy.linalg.lstsq"
FASTEST = [INTELEX] if HAS_INTELEX else [SKLEARN, GELS]


def ours(X, y):
    fit = anyols.fit(X, y)
    return (fit.coef, fit.intercept, fit.r2)[0]


def peers(X, y):
    A, Y = with_ones(X), y if y.ndim == X.ndim else y[..., None]
    tensors = torch.from_numpy(A), torch.from_numpy(Y)
    calls = {
        "solve(X.T @ X, X.T @ y)": lambda: np.linalg.solve(A.mT @ A, A.mT @ Y)[..., :-1, :],
        GELS: lambda: torch.linalg.lstsq(*tensors, driver="gels").solution[..., :-1, :],
    }
    if X.ndim == 2:
        calls[LSTSQ] = lambda: np.linalg.lstsq(A, Y)[0][:-1]
        for name, library in linear_models().items():
            calls[name] = lambda library=library: library.LinearRegression().fit(X, y).coef_.T
    return calls


def fitting(**shape):
    X, y = problem(**shape)
    return Work(
        ours={OURS: partial(ours, X, y), TENSORS: partial(ours, torch.from_numpy(X), torch.from_numpy(y))},
        peers=lambda: peers(X, y),
        error=slope_error(X, y),
        floors=lambda: fit_floors(X, y),
    )


def large(name, target, **shape):
    """On large data, tensors must also keep up with NumPy arrays."""
    return Case(name, lambda: fitting(**shape), target, at_least(0.8, OURS, ours=TENSORS))


def with_offsets(**shape):
    X, y = problem(**shape)
    X += 10
    return Work(
        ours={OURS: partial(ours, X, y)},
        peers=lambda: {name: call for name, call in peers(X, y).items() if name in FASTEST},
        error=slope_error(X, y),
    )


CASES = [
    large("500k x 100, float64", at_least(2, *FASTEST), n=500_000, p=100),
    large("500k x 100, float32", at_least(2, *FASTEST), n=500_000, p=100, dtype="float32"),
    large("1M x 10", at_least(1.5, *FASTEST), n=1_000_000, p=10),
    large("30k x 1000, R2 0.999", at_least(1.7, *FASTEST), n=30_000, p=1000, r2=0.999),
    large("500k x 100, float64, kappa 1e6", at_least(3, GELS), n=500_000, p=100, kappa=1e6),
    large("500k x 100, float32, kappa 1e3", at_least(3, GELS), n=500_000, p=100, dtype="float32", kappa=1e3),
    large("batch of 20,000 x (100 x 8)", at_least(4, GELS), n=100, p=8, batch=(20_000,)),
    large("500 x 20, 100,000 targets", at_least(8, SKLEARN), n=500, p=20, k=100_000),
    Case("442 x 10", lambda: fitting(n=442, p=10), at_least(3, SKLEARN), at_most(1.5, LSTSQ)),
    *(
        Case(
            f"{n:,} x {p} with offsets, {dtype}",
            partial(with_offsets, n=n, p=p, dtype=dtype),
            at_least(2, *FASTEST),
        )
        for n, p in [(2_000_000, 8), (1_000_000, 16), (1_000_000, 40), (400_000, 100), (100_000, 300)]
        for dtype in ("float64", "float32")
    ),
]
