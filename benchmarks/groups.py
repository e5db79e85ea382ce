"""Grouped and rolling fits, beside the Polars plugins and statsmodels."""

import numpy as np
import polars as pl
import polars_ds
import polars_ols  # noqa: F401  (it registers `least_squares`)
from statsmodels.regression.rolling import RollingOLS

import anyols
from harness import OURS, Case, Work, at_least
from problems import problem, slope_error, with_ones

DS, OLS = "polars-ds", "polars-ols"


def table(X, y, **more):
    names = [f"x{j}" for j in range(X.shape[1])]
    return pl.DataFrame({**dict(zip(names, X.T, strict=True)), "y": y, **more}), names


def rolling(window, kind="plain", n=1_000_000, p=5, slow_peer=False):
    """The error is that of the last window."""
    X, y = problem(n, p)
    if kind == "prices":
        X, y = X.cumsum(axis=0) + 1e6, y.cumsum() + 1e6
    elif kind == "spike":
        X[n // 2, 0] = 1e13
    elif kind == "singular":  # a stale column in a twentieth of the windows
        X[: n // 20, 0] = 1

    def peers():
        data, names = table(X, y)
        with_ds = polars_ds.rolling_lin_reg(*names, target="y", window_size=window, add_bias=True)
        with_ols = pl.col("y").least_squares.rolling_ols(
            *names, window_size=window, add_intercept=True, mode="coefficients"
        )
        calls = {
            DS: lambda: data.select(with_ds).item(-1, 0)["coeffs"][:p],
            OLS: lambda: list(data.select(with_ols).item(-1, 0).values())[:p],
        }
        if slow_peer:
            A = with_ones(X)
            calls["statsmodels"] = lambda: RollingOLS(y, A, window).fit(params_only=True).params[-1, :p]
        return calls

    ours = {OURS: lambda: anyols.fit_rolling(X, y, window).coef[-1]}
    return Work(ours, peers, slope_error(X[-window:], y[-window:]))


def stocks(n=2500, k=3000, window=250):
    X, y = problem(n, 1, k=k)
    y[:, 1:][np.random.default_rng(1).random((n, k - 1)) < 0.02] = np.nan

    def peers():
        data = pl.DataFrame({"x": X[:, 0], **{f"y{j}": y[:, j] for j in range(k)}}).fill_nan(None)
        options = dict(window_size=window, add_intercept=True, mode="coefficients", null_policy="drop_window")
        each = [pl.col(f"y{j}").least_squares.rolling_ols("x", **options).alias(str(j)) for j in range(k)]
        return {OLS: lambda: [data.select(each).item(-1, 0)["x"]]}

    ours = {OURS: lambda: anyols.fit_rolling(X, y, window, missing="drop").coef[-1]}
    return Work(ours, peers, slope_error(X[-window:], y[-window:]))


def grouped(count, ragged=False, n=1_000_000, p=5):
    """The error is that of the first group. The labels are unsorted."""
    (X, y), rng = problem(n, p), np.random.default_rng(1)
    labels = (count * rng.random(n) ** (3 if ragged else 1)).astype(int)

    def peers():
        data, names = table(X, y, g=labels)

        def first(fit):
            return data.group_by("g").agg(fit.alias("fit")).filter(g=0).item(0, "fit")

        with_ols = pl.col("y").least_squares.ols(*names, add_intercept=True, mode="coefficients")
        return {
            DS: lambda: first(polars_ds.lin_reg(*names, target="y", add_bias=True))[:p],
            OLS: lambda: list(first(with_ols).values())[:p],
        }

    ours = {OURS: lambda: anyols.fit_groups(X, y, labels).coef[0]}
    return Work(ours, peers, slope_error(X[labels == 0], y[labels == 0]))


CASES = [
    Case("rolling 1M x 5, window 250", lambda: rolling(250, slow_peer=True), at_least(2, DS, OLS)),
    Case("rolling, window 20", lambda: rolling(20)),
    Case("rolling, window 100,000", lambda: rolling(100_000)),
    Case("rolling, 100k rows", lambda: rolling(250, n=100_000)),
    Case("rolling, prices near 1e6", lambda: rolling(250, kind="prices")),
    Case("rolling, after a 1e13 spike", lambda: rolling(250, kind="spike")),
    Case("rolling, 5% singular", lambda: rolling(250, kind="singular")),
    Case("rolling 100k x 20", lambda: rolling(250, n=100_000, p=20)),
    Case("rolling 3000 stocks with gaps", stocks),
    Case("rolling 500 x 3, window 60", lambda: rolling(60, n=500, p=3)),
    Case("groups 1M x 5 in 10,000", lambda: grouped(10_000), at_least(2, DS)),
    Case("groups, ragged", lambda: grouped(10_000, ragged=True)),
    Case("groups, 20", lambda: grouped(20)),
    Case("groups, 40,000 with 1 column", lambda: grouped(40_000, p=1)),
    Case("groups 500 x 3 in 10", lambda: grouped(10, n=500, p=3)),
    Case("groups 1M x 20 in 2", lambda: grouped(2, p=20)),
]
