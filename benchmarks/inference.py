"""A fit with its standard errors, beside statsmodels and pyfixest."""

from functools import cache, partial

import numpy as np
import pandas as pd
import pyfixest
import statsmodels.api as sm

import anyols
from harness import OURS, Case, Work, at_least, at_most
from problems import problem

PLAIN, PYFIXEST, BY_HAND = "anyols, fit alone", "pyfixest", "normal equations in NumPy"
STATSMODELS = {"statsmodels, pinv": "pinv", "statsmodels, qr": "qr"}
TALL, SMALL, LAGS = dict(n=1_000_000, p=20), dict(n=442, p=10), 10


def codes(way):
    return pd.factorize(way)[0] if way.dtype == object else way


def reference_stderr(X, y, kind, labels):
    """For the slopes of the first member and target, by QR in float64. Errors near 1e-14 may be its own."""
    first = (0,) * (X.ndim - 2)
    n, p = X.shape[-2:]
    A, b = X[first].astype(float), y[first].reshape(n, -1)[:, 0].astype(float)
    Q, R = np.linalg.qr(A - A.mean(axis=0))
    residuals = b - b.mean() - Q @ (Q.T @ b)
    effects = Q @ np.linalg.inv(R).T  # of each y on each slope
    scores = effects * residuals[:, None]

    def clustered(way):
        sums = pd.DataFrame(scores).groupby(way).sum().to_numpy()
        return (sums**2).sum(axis=0) * len(sums) / (len(sums) - 1) * (n - 1) / (n - p - 1)

    if kind == "classical":
        variance = (effects**2).sum(axis=0) * (residuals @ residuals) / (n - p - 1)
    elif kind.startswith("HC"):
        unexplained = 1 - 1 / n - (Q**2).sum(axis=1, keepdims=True)  # one less the leverage
        divisor = {"HC0": 1, "HC1": (n - p - 1) / n, "HC2": unexplained, "HC3": unexplained**2}[kind]
        variance = (scores**2 / divisor).sum(axis=0)
    elif kind == "HAC":
        variance = (scores**2).sum(axis=0)
        for lag in range(1, LAGS + 1):
            variance += 2 * (1 - lag / (LAGS + 1)) * (scores[lag:] * scores[:-lag]).sum(axis=0)
    else:
        variance = sum(map(clustered, labels)) - (clustered(labels) if len(labels) == 2 else 0)
    return np.sqrt(variance)


def stderr_error(X, y, kind, labels):
    """A function that gives the greatest relative error in the standard errors of the slopes."""
    reference = cache(lambda: reference_stderr(X, y, kind, labels))

    def error(result):
        stderr = np.asarray(result[0])[(0,) * (X.ndim - 2)]
        return float(np.abs(stderr.reshape(len(stderr), -1)[1:, 0] / reference() - 1).max())

    return error


def plain(X, y):
    fit = anyols.fit(X, y)
    _ = fit.coef, fit.intercept, fit.r2


def ours(X, y, kind, labels):
    cov = anyols.Cluster(*labels) if labels else anyols.HAC(LAGS) if kind == "HAC" else kind
    summary = anyols.fit(X, y, cov=cov).summary()
    return summary.stderr, summary.t


def with_statsmodels(A, y, kind, labels, method):
    if labels:
        options = dict(groups=np.column_stack([codes(way) for way in labels]).squeeze())
    else:
        options = dict(maxlags=LAGS) if kind == "HAC" else None
    model = sm.OLS(y, A, hasconst=True)
    result = model.fit(method, cov_type="nonrobust" if kind == "classical" else kind, cov_kwds=options)
    return result.bse, result.tvalues


def pyfixest_call(X, y, kind, labels):
    """A call that neither copies nor keeps its dataframe, with the same small-sample factors as ours."""
    features, ways = [f"x{j}" for j in range(X.shape[1])], {f"g{j}": way for j, way in enumerate(labels)}
    data = pd.DataFrame(X, columns=features).assign(y=y, **ways)
    vcov = {"CRV1": "+".join(ways)} if labels else "iid" if kind == "classical" else kind
    factors = pyfixest.ssc(k_adj=kind not in ("HC2", "HC3"), G_df="conventional")
    options = dict(vcov=vcov, ssc=factors, copy_data=False, lean=True)

    def call():
        result = pyfixest.feols("y ~ " + " + ".join(features), data, **options)
        return result.se(), result.tstat()

    return call


def by_hand(A, y, kind):
    """Classical errors for many targets, or HC3 for a batch: statsmodels would need a loop."""
    Y = y if y.ndim == A.ndim else y[..., None]
    inverse = np.linalg.inv(A.mT @ A)
    effects = A @ inverse
    coef = effects.mT @ Y
    residuals = Y - A @ coef
    if kind == "classical":
        rss = np.einsum("nk,nk->k", residuals, residuals)
        stderr = np.sqrt(np.outer(inverse.diagonal(), rss / (len(A) - len(inverse))))
    else:
        stderr = np.sqrt((effects**2).mT @ (residuals / (1 - np.vecdot(effects, A)[..., None])) ** 2)
    return stderr, coef / stderr


def peers(X, y, kind, labels):
    """Calls that return standard errors and t. They get their column of ones or dataframe for free."""
    A = np.concatenate([np.ones_like(X[..., :1]), X], axis=-1)
    calls = {PLAIN: partial(plain, X, y)}
    if y.ndim > 1:
        return calls | {BY_HAND: partial(by_hand, A, y, kind)}
    for name, method in STATSMODELS.items():
        calls[name] = partial(with_statsmodels, A, y, kind, labels, method)
    if kind not in ("HAC", "HC0"):
        calls[PYFIXEST] = pyfixest_call(X, y, kind, labels)
    return calls


def errors(shape, kind="cluster", clusters=(), strings=False):
    """`clusters` has the number of clusters in each way. Their labels are unsorted."""
    (X, y), rng = problem(**shape), np.random.default_rng(1)
    labels = [rng.integers(count, size=shape["n"]) for count in clusters]
    if strings:
        labels = [np.char.add("firm ", way.astype(str)).astype(object) for way in labels]
    data = X, y, kind, labels
    return Work({OURS: partial(ours, *data)}, partial(peers, *data), stderr_error(*data))


CASES = [
    Case("1M x 20, HC3", lambda: errors(TALL, "HC3"), at_least(10, *STATSMODELS)),
    Case("1M x 20, 10,000 clusters", lambda: errors(TALL, clusters=[10_000]), at_least(8, *STATSMODELS)),
    Case(
        "500 x 20, 100,000 targets",
        lambda: errors(dict(n=500, p=20, k=100_000), "classical"),
        at_most(1.5, PLAIN),
    ),
    *[Case(f"1M x 20, {kind}", partial(errors, TALL, kind)) for kind in ("classical", "HC0", "HC1", "HC2")],
    Case(f"1M x 20, HAC with {LAGS} lags", lambda: errors(TALL, "HAC")),
    Case("1M x 20, two-way, 10,000 by 100", lambda: errors(TALL, clusters=[10_000, 100])),
    Case("1M x 20, 10,000 string labels", lambda: errors(TALL, clusters=[10_000], strings=True)),
    Case("1M x 20, float32, HC3", lambda: errors(dict(TALL, dtype="float32"), "HC3")),
    *[
        Case(f"442 x 10, {kind}", partial(errors, SMALL, kind))
        for kind in ("classical", "HC0", "HC1", "HC2", "HC3", "HAC")
    ],
    Case("442 x 10, 40 clusters", lambda: errors(SMALL, clusters=[40])),
    Case("442 x 10, two-way, 40 by 30", lambda: errors(SMALL, clusters=[40, 30])),
    Case("batch of 20,000 x (100 x 8), HC3", lambda: errors(dict(n=100, p=8, batch=(20_000,)), "HC3")),
]
