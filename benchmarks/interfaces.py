"""Look for slow corners in each interface, beside what a user would otherwise call."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import sklearn.datasets
import sklearn.linear_model
import statsmodels.api as sm
import statsmodels.formula.api as smf
import torch
from sklearn.metrics import r2_score

import anyols
from harness import OURS, Case, Work, at_least, at_most
from problems import SKLEARN, problem

PLAIN, STATSMODELS, TENTHS = "anyols, NumPy array", "statsmodels", "10 tenths"
SHAPES = [(150, 1), (442, 10), (3_000_000, 1), (2_000_000, 3), (300_000, 40), (60_000, 300), (8000, 2000)]
SMALL, TALL = (442, 10), (300_000, 40)
LARGE = 10**6  # entries


def named(X):
    return {f"x{j}": np.ascontiguousarray(X[:, j]) for j in range(X.shape[1])}


FORMS = {
    "tensors": torch.from_numpy,
    "pandas": lambda X: pd.DataFrame(named(X)),
    "Polars": lambda X: pl.DataFrame(named(X)),
    "Arrow": lambda X: pa.table(named(X)),
    "estimator": lambda X: X,
}


def estimators():
    import anyols.sklearn

    return anyols.sklearn


def data(shape, kind):
    """Real data is scikit-learn's breast cancer table, whose columns are strongly correlated, tiled."""
    if kind == "real":
        table = np.tile(sklearn.datasets.load_breast_cancer().data, (-(-shape[0] // 569), 1))
        return np.ascontiguousarray(table[:, 1:]), table[:, 0].copy()
    X, y = problem(*shape, seed=7)
    if kind == "integers":
        return (100 * X).astype(np.int64), y
    return np.asfortranarray(X + 3) if kind == "Fortran" else X + 3, y


def through(form, shape, kind="plain", predict=False):
    X, y = data(shape, kind)
    weights = np.random.default_rng(0).random(len(y)) if kind == "weights" else None
    options = dict(weights=weights, missing="drop" if kind == "drop" else "raise")
    if kind == "drop":
        X[::100, 0] = np.nan
    given = FORMS[form](X)

    def ours():
        if form == "estimator":
            return estimators().LinearRegression().fit(given, y, weights)
        return anyols.fit(given, y, **options)

    def peer():
        if kind == "drop":
            kept = ~np.isnan(X).any(axis=1)
            return sklearn.linear_model.LinearRegression().fit(np.asarray(given)[kept], y[kept])
        return sklearn.linear_model.LinearRegression().fit(given, y, weights)

    plain = partial(anyols.fit, X, y, **options)
    if not predict:
        return Work({OURS: ours}, lambda: {SKLEARN: peer, PLAIN: plain})
    return Work(
        ours={OURS: partial(ours().predict, given)},
        peers=lambda: {SKLEARN: partial(peer().predict, given), PLAIN: partial(plain().predict, X)},
    )


def fit_targets(form, shape):
    if form == "tensors":
        return []
    if shape[0] * shape[1] >= LARGE:
        return [at_most(1.3, PLAIN)]
    return [at_least(1, SKLEARN)] if form == "estimator" else []


def ridge_estimator(shape):
    X, y = problem(*shape)
    return Work(
        ours={OURS: lambda: estimators().Ridge().fit(X, y).coef_},
        peers=lambda: {SKLEARN: lambda: sklearn.linear_model.Ridge().fit(X, y).coef_},
    )


def formula(n):
    import anyols.formula

    X, y = problem(n, 5)
    table = pd.DataFrame(named(X) | {"y": y, "g": np.random.default_rng(0).choice(list("abcdefghij"), n)})
    text = "y ~ x0 * x1 + x2 + x3 + np.log(x4**2) + C(g)"
    return Work(
        ours={OURS: lambda: anyols.formula.fit(text, table).summary().stderr},
        peers=lambda: {STATSMODELS: lambda: smf.ols(text, table).fit().bse},
    )


# Our call, and statsmodels'. Each is given a finished fit, and A is X with a constant.
RESULTS = {
    "standard errors": (
        lambda fit, X, y: anyols.fit(X, y).summary().stderr,
        lambda fit, A, y: sm.OLS(y, A).fit().bse,
    ),
    "printed table": (
        lambda fit, X, y: str(anyols.fit(X, y).summary()),
        lambda fit, A, y: str(sm.OLS(y, A).fit().summary()),
    ),
    "influence": (
        lambda fit, X, y: anyols.influence(fit, X, y),
        lambda fit, A, y: fit.get_influence().cooks_distance,
    ),
    "intervals": (
        lambda fit, X, y: fit.summary().predict_interval(X),
        lambda fit, A, y: fit.get_prediction(A).conf_int(),
    ),
    "residuals": (lambda fit, X, y: fit.residuals(X, y), lambda fit, A, y: y - fit.predict(A)),
    "evaluate": (lambda fit, X, y: fit.evaluate(X, y), lambda fit, A, y: r2_score(y, fit.predict(A))),
}


def results(shape, ours, theirs):
    X, y = problem(*shape)

    def peers():
        A = sm.add_constant(X)
        return {STATSMODELS: partial(theirs, sm.OLS(y, A).fit(), A, y)}

    return Work({OURS: partial(ours, anyols.fit(X, y), X, y)}, peers)


GROWING = {
    "fit": anyols.fit,
    "HC3": lambda X, y: anyols.fit(X, y, cov="HC3"),
    "estimator": lambda X, y: estimators().LinearRegression().fit(X, y),
    "groups": lambda X, y: anyols.fit_groups(X, y, np.arange(len(y)) % (len(y) // 100)),
    "rolling": lambda X, y: anyols.fit_rolling(X, y, 250),
}


def growth(call):
    """The peer is a tenth of the rows, ten times over."""
    X, y = problem(3_000_000, 3)
    parts = list(zip(np.split(X, 10), np.split(y, 10), strict=True))

    def tenths():
        for part in parts:
            call(*part)

    return Work({OURS: lambda: call(X, y)}, lambda: {TENTHS: tenths})


KINDS = {
    "tensors": ("integers", "weights", "drop", "real"),
    "pandas": ("integers", "weights", "drop", "real"),
    "Polars": ("integers", "weights", "drop", "real"),
    "estimator": ("Fortran", "integers", "weights", "real"),
}
CASES = [
    *[
        Case(f"{form}, {n:,} x {p}", partial(through, form, (n, p)), *fit_targets(form, (n, p)))
        for form in FORMS
        for n, p in SHAPES
    ],
    *[
        Case(
            f"{form}, 300,000 x {29 if kind == 'real' else 40}, {kind}",
            partial(through, form, TALL, kind),
            *fit_targets(form, TALL),
        )
        for form, kinds in KINDS.items()
        for kind in kinds
    ],
    *[
        Case(f"predict {form}, {n:,} x {p}", partial(through, form, (n, p), predict=True))
        for form in FORMS
        for n, p in SHAPES[1:6]
    ],
    *[Case(f"Ridge estimator, {n:,} x {p}", partial(ridge_estimator, (n, p))) for n, p in (SMALL, TALL)],
    Case("formula, 500 rows", lambda: formula(500)),
    Case("formula, 1,000,000 rows", lambda: formula(1_000_000), at_least(3, STATSMODELS)),
    *[
        Case(f"{name}, {n:,} x {p}", partial(results, (n, p), *calls))
        for name, calls in RESULTS.items()
        for n, p in (SMALL, TALL)
    ],
    *[
        Case(f"growth of {name}, 3,000,000 x 3", partial(growth, call), at_most(1.2, TENTHS))
        for name, call in GROWING.items()
    ],
]
