"""Absorbed effects beside pyfixest, and windows by group, time and half-life beside polars-ols."""

import numpy as np
import pandas as pd
import polars as pl
import polars_ols  # noqa: F401  (it registers `least_squares`)
import pyfixest
import scipy.sparse as sp

import anyols
from harness import OURS, Case, Work, at_least, at_most
from problems import problem, slope_error

OLS, TENTH = "polars-ols", "a tenth of the rows"
DEMEANERS = {"pyfixest, MAP": pyfixest.MapDemeaner, "pyfixest, LSMR": pyfixest.LsmrDemeaner}
SLOPES = np.arange(1.0, 6)


def workers(n, mobility):
    """Ten years of each worker, among n / 250 firms. `mobility` is the share that moves to a nearby firm each
    year, or None if all are drawn afresh."""
    rng, count, firms = np.random.default_rng(0), n // 10, n // 250
    firm = rng.integers(firms, size=(count, 10))
    if mobility is not None:
        moves = (rng.random((count, 10)) < mobility) * rng.integers(-10, 11, size=(count, 10))
        firm = (firm[:, :1] + moves.cumsum(axis=1)) % firms
    data = pd.DataFrame({"worker": np.arange(n) // 10, "year": np.arange(n) % 10, "firm": firm.ravel()})
    effects = sum(rng.standard_normal(n)[labels] for labels in data.to_numpy().T)
    X = rng.standard_normal((n, 5)) + effects[:, None]
    return data.assign(
        y=X @ SLOPES + effects + rng.standard_normal(n), **{f"x{j}": X[:, j] for j in range(5)}
    )


def exact_slopes(data, factors):
    """By LSQR on the dummies, to convergence."""
    n, Z = len(data), data[[*(f"x{j}" for j in range(5)), "y"]].to_numpy()
    D = sp.hstack([sp.csr_array((np.ones(n), (np.arange(n), data[name]))) for name in factors], "csr")
    D = D @ sp.diags_array(1 / np.maximum(1, D.sum(axis=0)) ** 0.5)
    Z = np.column_stack([z - D @ sp.linalg.lsqr(D, z, atol=1e-13, btol=1e-13)[0] for z in Z.T])
    return np.linalg.lstsq(Z[:, :5], Z[:, 5])[0]


def absorbed(*factors, mobility=None, n=1_000_000, growth=False):
    """The fit and its errors clustered by worker, from a dataframe."""
    import anyols.formula

    data, formula = workers(n, mobility), f"y ~ x0 + x1 + x2 + x3 + x4 | {' + '.join(factors)}"

    def ours(data):
        summary = anyols.formula.fit(formula, data, cov=anyols.Cluster("worker")).summary()
        return (summary.stderr, summary.estimate)[1]

    def theirs(demeaner):
        options = dict(
            vcov={"CRV1": "worker"}, demeaner=demeaner(), lean=True, copy_data=False, store_data=False
        )
        return lambda: pyfixest.feols(formula, data, **options).coef().to_numpy()

    if growth:
        few = workers(n // 10, mobility)
        return Work({OURS: lambda: ours(data)}, lambda: {TENTH: lambda: ours(few)})
    known = []

    def error(slopes):
        known[:] = known or [exact_slopes(data, factors)]
        return np.abs(slopes / known[0] - 1).max()

    # Where few workers move, alternating projections do not converge.
    peers = {name: theirs(demeaner) for name, demeaner in DEMEANERS.items() if not mobility or "LSMR" in name}
    return Work({OURS: lambda: ours(data)}, lambda: peers, error, memory=data.filter(like="x").to_numpy())


def rolling(interleaved=False, n=1_000_000, count=2000, growth=False, **options):
    """From a long table, with windows of about 60 rows. The error is that of the last row's window."""
    (X, y), names = problem(n, 3), ["x0", "x1", "x2"]
    stock, day = np.divmod(np.arange(n), count)[::-1] if interleaved else np.divmod(np.arange(n), n // count)
    day = day + 2 * (day // 5)  # no weekends: 84 days hold 60 rows, and other spans a varying number
    data = pl.DataFrame({**dict(zip(names, X.T, strict=True)), "y": y, "stock": stock, "day": day})
    own = np.flatnonzero(stock == stock[-1])

    def ours(data=data):
        given = options | ({"times": data["day"]} if "times" in options else {})
        return anyols.fit_rolling(data[names], data["y"], groups=data["stock"], **given).coef[-1]

    def peers():
        if growth:
            return {TENTH: lambda: ours(data[: n // 10])}
        method, shared = pl.col("y").least_squares, dict(add_intercept=True, mode="coefficients")
        if "halflife" in options:
            fit = method.rls(*names, half_life=options["halflife"], **shared)
        else:
            fit = method.rolling_ols(*names, window_size=60, **shared)
        return {OLS: lambda: list(data.select(fit.over("stock")).item(-1, 0).values())[:3]}

    if growth:
        return Work({OURS: ours}, peers)
    if "halflife" not in options:
        own = own[day[own] > day[-1] - options["window"]] if "times" in options else own[-60:]
        return Work({OURS: ours}, peers, slope_error(X[own], y[own]))
    root = 0.5 ** (np.arange(len(own))[::-1] / options["halflife"] / 2)
    right = np.linalg.lstsq(np.column_stack([X[own], np.ones(len(own))]) * root[:, None], y[own] * root)[0][
        :3
    ]
    return Work({OURS: ours}, peers, lambda slopes: np.abs(slopes / right - 1).max())


THREE = "worker", "year", "firm"
CASES = [
    Case("absorb 100,000 workers", lambda: absorbed("worker"), at_least(2, *DEMEANERS)),
    Case("absorb workers and years", lambda: absorbed("worker", "year"), at_least(2, *DEMEANERS)),
    Case("absorb three, well mixed", lambda: absorbed(*THREE), at_least(2, *DEMEANERS)),
    Case("absorb three, 4% move", lambda: absorbed(*THREE, mobility=0.04), at_least(4, *DEMEANERS)),
    Case("absorb two, 5,000 rows", lambda: absorbed("worker", "year", n=5000)),
    Case("growth, well mixed", lambda: absorbed(*THREE, growth=True), at_most(12, TENTH)),
    Case("growth, 4% move", lambda: absorbed(*THREE, mobility=0.04, growth=True), at_most(12, TENTH)),
    Case("rolling in 2,000 groups, sorted", lambda: rolling(window=60), at_least(2, OLS)),
    Case("rolling in groups, interleaved", lambda: rolling(True, window=60), at_least(2, OLS)),
    Case("rolling in groups, partial windows", lambda: rolling(window=60, min_rows=10)),
    Case("rolling in groups, by time", lambda: rolling(window=83, times=True)),
    Case("rolling in groups, half-life", lambda: rolling(halflife=60)),
    Case("rolling one series, half-life", lambda: rolling(count=1, halflife=60)),
    Case("growth, rolling in groups", lambda: rolling(window=60, growth=True), at_most(12, TENTH)),
]
