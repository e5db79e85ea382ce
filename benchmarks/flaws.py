"""One ordinary flaw in the data must not change the order of the cost."""

import warnings
from functools import partial

import numpy as np

import anyols
from harness import OURS, Case, Work, at_most
from problems import problem

CLEAN, PRODUCT = "the clean fit", "one product"


def flawed(call, spoil, **shape):
    """`spoil` changes copies of X and y in place."""
    X, y = problem(**shape)
    spoil(*(spoilt := (X.copy(), y.copy())))

    def quietly(*data):
        with warnings.catch_warnings(action="ignore", category=anyols.RankWarning):
            return call(*data).coef

    return Work({OURS: partial(quietly, *spoilt), CLEAN: partial(quietly, X, y)}, memory=X)


def one_gap(X, y):
    y[17, 3] = np.nan


def step_dummy(X, y):
    X[:, 0] = np.arange(len(X)) > len(X) // 2


def zero_column_and_units(X, y):
    X *= 10.0 ** np.random.default_rng(1).integers(-3, 4, X.shape[1])
    X[:, 7] = 0


def repeated_row(X, y):
    X[7] = X[3]


def streamed(X, y):
    acc = anyols.Accumulator()
    for rows in np.split(np.arange(len(X)), 2):
        acc.update(X[rows], y[rows], missing="drop")
    return acc.fit()


def robust(n, p, k):
    """Each target's standard errors need z²ᵀ·r², but the whole covariance needs each pair of columns."""
    X, y = problem(n, p, k=k)
    pairs = np.ones((n, (p + 1) * (p + 2) // 2))
    return Work(
        ours={OURS: lambda: anyols.fit(X, y, cov="HC1").summary().stderr},
        peers=lambda: {PRODUCT: lambda: y.T @ pairs},
        memory=y,
    )


def new_rows(method):
    X, y = problem(200_000, 20)
    groups = np.arange(len(X)) % 100
    grouped, plain = anyols.fit_groups(X, y, groups, cov="HC1"), anyols.fit(X, y)
    calls = {
        "predict": lambda: grouped.predict(X, member=groups),
        "predict_interval": lambda: grouped.summary().predict_interval(X, member=groups),
        "evaluate": lambda: plain.evaluate(X, y),
    }
    return Work({OURS: calls[method]}, memory=X)


def case(name, ratio, call, spoil, **shape):
    return Case(name, lambda: flawed(call, spoil, **shape), at_most(ratio, CLEAN))


CASES = [
    case(
        "one NaN, 2000 x 300, 500 targets",
        3,
        partial(anyols.fit, missing="drop"),
        one_gap,
        n=2000,
        p=300,
        k=500,
    ),
    case("the same in a stream", 3, streamed, one_gap, n=2000, p=300, k=500),
    case(
        "step dummy, rolling 100k x 5", 4, partial(anyols.fit_rolling, window=250), step_dummy, n=100_000, p=5
    ),
    case("zero column and mixed units, 20k x 1000", 4, anyols.fit, zero_column_and_units, n=20_000, p=1000),
    case("repeated row, 100 x 200k", 4, anyols.fit, repeated_row, n=100, p=200_000),
    Case("HC1, 2000 x 100, 2000 targets", lambda: robust(2000, 100, 2000), at_most(2.5, PRODUCT)),
    *(
        Case(f"memory of {method}, 200k x 20", partial(new_rows, method))
        for method in ("predict", "predict_interval", "evaluate")
    ),
]
