"""Every covariance with every option of a fit, against the textbook formula."""

import functools
import itertools
import tracemalloc
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest

import anyols
import exact
from anyols._backend import NUMPY, Backend
from designs import X, columns, conditioned, x, y, z

pytestmark = pytest.mark.filterwarnings("ignore::anyols.RankWarning")

KINDS = ["classical", "HC0", "HC1", "HC2", "HC3", "one-way", "two-way", "HAC"]
LAGS = 3
TABLE = ["estimate", "stderr", "t", "pvalue", "log_pvalue"]
STATISTICS = ["df", "sigma", "r2", "r2_adj", "f", "f_pvalue", "loglik", "aic", "bic"]
INFLUENCE = ["leverage", "studentized", "cooks_distance", "loo_residuals"]


@pytest.fixture
def sweep(xp):
    if xp.name.startswith("jax"):
        pytest.skip("eager JAX compiles every new shape")


def sample(n=60, p=2):
    """Errors with a part for each of two clusterings, so that two-way variances are positive."""
    rng = np.random.default_rng(0)
    labels = np.array([np.arange(n) // 5, rng.permutation(n) % 11])
    design, effects = rng.standard_normal((n, p)), rng.standard_normal((2, n, p + 1))
    shared = effects[0, labels[0]] + effects[1, labels[1]]
    design += shared[:, 1:]
    target = 1 + design.sum(axis=1) + shared[:, 0] + rng.standard_normal(n)
    return design, target, rng.uniform(0.5, 2, n), labels


DESIGN, TARGET, WEIGHTS, LABELS = sample()


def option(kind, labels=LABELS):
    if kind.endswith("way"):
        return anyols.Cluster(*labels[: 1 + (kind == "two-way")])
    return anyols.HAC(LAGS) if kind == "HAC" else kind


def regress(design, target, weights=None, rational=False):
    """Weighted least squares with an intercept. Rows with a NaN or no weight stay in place, as zeros."""
    w = np.ones(len(target)) if weights is None else weights
    used = (w > 0) & ~np.isnan(design.sum(axis=1) + target)
    data = np.where(used[:, None], columns(w, target, np.ones(len(w)), design), 0).astype(float)
    data = np.vectorize(Fraction)(data) if rational else data
    w, b, A = data[:, 0], data[:, 1], data[:, 2:]
    gram, m = A.T * w @ A, A.shape[1]
    inverse = (
        exact._reduce(columns(gram, np.eye(m, dtype=int)))[0][:, m:] if rational else np.linalg.inv(gram)
    )
    spread = A @ inverse
    estimate = (w * b) @ spread
    e = b - A @ estimate
    parts = dict(estimate=estimate, inverse=inverse, e=e, rss=w @ e**2, scores=spread * (w * e)[:, None])
    parts["leverage"] = w * (spread * A).sum(axis=1)
    return SimpleNamespace(used=used, **{name: np.asarray(a, dtype=float) for name, a in parts.items()})


def covariance(kind, fit, labels=LABELS):
    """The covariance of `regress`'s estimates, and its degrees of freedom."""
    n, m, scores = fit.used.sum(), len(fit.estimate), fit.scores

    def clustered(codes):
        codes = np.unique(codes[fit.used], return_inverse=True)[1]
        sums = np.array([np.bincount(codes, column) for column in scores[fit.used].T])
        groups = sums.shape[1]
        return sums @ sums.T * groups / (groups - 1) * (n - 1) / (n - m), groups - 1

    if kind == "classical":
        return fit.inverse * fit.rss / (n - m), n - m
    if kind == "one-way":
        return clustered(labels[0])
    if kind == "two-way":
        (a, df_a), (b, df_b), (both, _) = map(clustered, (*labels, labels[0] * len(scores) + labels[1]))
        return a + b - both, min(df_a, df_b)
    if kind == "HAC":
        lagged = sum((1 - lag / (LAGS + 1)) * scores[lag:].T @ scores[:-lag] for lag in range(1, LAGS + 1))
        return scores.T @ scores + lagged + lagged.T, n - m
    factor = dict(HC0=1, HC1=n / (n - m), HC2=1 / (1 - fit.leverage), HC3=(1 - fit.leverage) ** -2)[kind]
    return scores.T * factor @ scores, n - m


def close(xp, actual, expected, floor=None):
    xp.close(actual, expected, 1e-9 if xp.has_float64 else 5e-4, floor)


def check(xp, summary, kind, expected, labels=LABELS):
    cov, df = covariance(kind, expected, labels)
    stderr, slopes = np.sqrt(np.diag(cov)), expected.estimate[1:]
    close(xp, summary.estimate, expected.estimate)
    close(xp, summary.stderr, stderr)
    close(xp, summary.cov, cov, floor=10 * xp.tolerance * np.outer(stderr, stderr))
    close(xp, summary.f, slopes @ np.linalg.solve(cov[1:, 1:], slopes) / len(slopes))
    xp.close(summary.df, df)


def same(xp, first, second, names=(*TABLE, *STATISTICS, "vif")):
    for name in names:
        expected = xp.host(getattr(second, name))
        close(xp, getattr(first, name), expected, floor=xp.tolerance if name.endswith("pvalue") else None)


def summarise(xp, design, target, kind="classical", labels=LABELS, **options):
    return anyols.fit(xp.array(design), xp.array(target), cov=option(kind, labels), **options).summary()


@pytest.mark.parametrize("kind", KINDS)
def test_rows_of_weight_zero_may_hold_anything(xp, kind):
    """They take a whole cluster with them, and leave gaps between HAC's lags."""
    weights = np.where((LABELS[0] == 2) | (LABELS[1] == 4), 0, WEIGHTS)
    design, target = np.where(weights[:, None], DESIGN, [np.nan, np.inf]), np.where(weights, TARGET, np.nan)
    summary = summarise(xp, design, target, kind, weights=xp.array(weights))
    check(xp, summary, kind, regress(DESIGN, TARGET, weights))
    if kind != "HAC":
        kept = weights > 0
        rest = summarise(xp, DESIGN, TARGET, kind, weights=xp.array(WEIGHTS), counts=xp.array(kept * 1))
        same(xp, summary, rest)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", KINDS[:-1])
def test_counts_repeat_rows(xp, sweep, kind, weighted):
    counts = np.arange(60) % 4 * (LABELS[1] != 4)
    rows, weights = np.repeat(np.arange(60), counts), WEIGHTS if weighted else None
    summary = summarise(xp, DESIGN, TARGET, kind, weights=weights, counts=xp.array(counts))
    data, weights = (DESIGN[rows], TARGET[rows]), WEIGHTS[rows] if weighted else None
    check(xp, summary, kind, regress(*data, weights), LABELS[:, rows])
    same(xp, summary, summarise(xp, *data, kind, LABELS[:, rows], weights=weights))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("case", ["batch of X", "batch of weights", "gaps"])
def test_members_and_targets_are_separate_regressions(xp, sweep, kind, case):
    design, targets = np.stack([DESIGN, DESIGN[:, ::-1] + 2]), columns(TARGET, TARGET + DESIGN[:, 0] ** 2)
    weights = np.stack([WEIGHTS, (LABELS[0] != 3) * 1.0])
    options = dict(weights=xp.array(weights))
    if case == "batch of X":
        weights, options = [None] * 2, {}
    elif case == "gaps":
        design[0, 7, 1] = targets[LABELS[1] == 0, 0] = targets[20, 1] = np.nan
        options["missing"] = "drop"
    else:
        design = design[:1]
    summary = summarise(xp, design, targets[None], kind, **options)
    for i, j in np.ndindex(2, 2):
        expected = regress(design[i % len(design)], targets[:, j], weights[i])
        check(xp, summary[i, j], kind, expected)
        close(xp, summary.stderr[i, :, j], np.diag(covariance(kind, expected)[0]) ** 0.5)
    same(xp, summary[1][0], summary[1, 0])


@pytest.mark.parametrize("kind", KINDS)
def test_a_singular_or_empty_member_spoils_no_other(xp, sweep, kind):
    design, weights = np.stack([DESIGN, DESIGN[:, [0, 0]], DESIGN]), np.stack([WEIGHTS, WEIGHTS, 0 * WEIGHTS])
    summary = summarise(xp, design, TARGET, kind, weights=weights)
    check(xp, summary[0], kind, regress(DESIGN, TARGET, WEIGHTS))
    stderr = np.diag(covariance(kind, regress(DESIGN[:, :1], TARGET, WEIGHTS))[0]) ** 0.5
    close(xp, summary.stderr[1:, :], [[stderr[0], np.nan, np.nan], [np.nan] * 3])
    close(xp, summary.contrast([0, 1, 1]).stderr[1:], [stderr[1], np.nan])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("p", [3, 70])
def test_deficient_rank_keeps_what_is_estimable(xp, sweep, kind, p):
    """The first column comes once, then p − 1 multiples of the second, each with an offset."""
    base, factors = np.round(DESIGN * 64) / 64, 2.0 ** (np.arange(p - 1) % 4)

    def widen(rows):
        return columns(rows[:, 0], np.outer(rows[:, 1], factors) + 1)

    summary, narrow = (summarise(xp, d, TARGET, kind, weights=WEIGHTS) for d in (widen(base), base))
    check(xp, narrow, kind, regress(base, TARGET, WEIGHTS))
    same(xp, summary, narrow, STATISTICS)
    assert np.isfinite(xp.host(summary.estimate)).all()
    for name in TABLE[1:]:
        expected = np.where(np.arange(p + 1) == 1, xp.host(getattr(narrow, name))[1], np.nan)
        close(xp, getattr(summary, name), expected, floor=xp.tolerance)
    assert np.isfinite(xp.host(summary.cov)).nonzero() == ([1], [1])
    same(xp, summary.contrast([0, 0, *factors]), narrow.contrast([0, 0, 1]), TABLE)
    same(xp, summary.contrast([1, 0, *np.ones(p - 1)]), narrow.contrast([1, 0, 0]), TABLE)
    close(xp, summary.contrast({"x1": 1}).stderr, np.nan)
    close(xp, summary.test(np.eye(p + 1)[1:3]).f, np.nan)

    new = np.array([[0.5, -1], [3, 2], [1, 1]])
    outside = widen(new) + np.outer([0, 0, 1], np.eye(p)[-1])
    bounds = summary.predict_interval(xp.array(outside)), narrow.predict_interval(xp.array(new))
    for found, expected in zip(*bounds, strict=True):
        close(xp, found, xp.host(expected) * [1, 1, np.nan])


def test_only_z_is_estimable(xp):
    summary = summarise(xp, columns(x, x + 2, z), y)
    xp.close(summary.pvalue, [np.nan] * 3 + [1.114438e-3], 1e-6 if xp.has_float64 else 1e-4)


def test_f_needs_more_clusters_than_slopes(xp):
    summary = summarise(xp, DESIGN, TARGET, "one-way", LABELS % 2)
    close(xp, summary.stderr, np.diag(covariance("one-way", regress(DESIGN, TARGET), LABELS % 2)[0]) ** 0.5)
    xp.close(summary.f, np.nan)
    xp.close(summary.f_pvalue, np.nan)


def test_more_lags_than_rows(xp, sweep):
    scores = regress(X, y).scores
    kernel = 1 - np.abs(x[:, None] - x) / 21
    summary = anyols.fit(xp.array(X), xp.array(y), cov=anyols.HAC(20)).summary()
    close(xp, summary.stderr, np.diag(scores.T @ kernel @ scores) ** 0.5)


NAMED = np.array([f"firm {code}" for code in LABELS[1]])
LABEL_TYPES = {
    "list": LABELS[1].tolist(),
    "negative and sparse": (LABELS[1] - 5) * 10**17,
    "beyond float64": LABELS[1].astype("uint64") + np.uint64(2**63),
    "narrow": (LABELS[1] * 25 - 125).astype("int8"),
    "floats": LABELS[1] * 1e-12 + 1,
    "strings": NAMED,
    "list of strings": NAMED.tolist(),
    "bytes": NAMED.astype("S"),
    "dates": np.datetime64("2020-01-01") + LABELS[1].astype("timedelta64[D]"),
    "date objects": (np.datetime64("2020-01-01") + LABELS[1].astype("timedelta64[D]")).tolist(),
    "mixed objects": np.array([int(code) if code % 2 else str(code + 1) for code in LABELS[1]], dtype=object),
}


def test_labels_of_any_type(xp):
    own = {"integers": xp.array(LABELS[1], "int32"), "quarters": xp.array(LABELS[1] / 4)}
    expected = np.diag(covariance("one-way", regress(DESIGN, TARGET), LABELS[1:])[0]) ** 0.5
    for name, labels in (LABEL_TYPES | own).items():
        summary = summarise(xp, DESIGN, TARGET, "one-way", [labels])
        assert xp.host(summary.df) == 10, name
        close(xp, summary.stderr, expected)


@pytest.mark.parametrize("name", ["floats", "dates", "objects", "masked", "own"])
def test_null_labels_follow_missing(xp, name):
    null = np.isin(np.arange(60), [4, 30])
    labels = {
        "floats": np.where(null, np.nan, LABELS[1]),
        "dates": np.where(null, np.datetime64("NaT", "D"), LABEL_TYPES["dates"]),
        "objects": np.where(null, None, NAMED),
        "masked": np.ma.array(LABELS[1], mask=null),
        "own": xp.array(np.where(null, np.nan, LABELS[1])),
    }[name]
    data = xp, DESIGN, TARGET, "two-way", [LABELS[0], labels]
    with pytest.raises(ValueError, match="row 4"):
        summarise(*data)
    for options in (dict(missing="drop"), dict(weights=~null)):
        check(xp, summarise(*data, **options), "two-way", regress(DESIGN, TARGET, ~null))


@pytest.fixture
def length(xp, sweep, monkeypatch):
    """A number of rows that takes several blocks. To save time, all but plain NumPy get small blocks."""
    if xp.name == "numpy":
        return 200_000
    for backend in (Backend, type(NUMPY)):
        monkeypatch.setattr(backend, "schedule", lambda self, entries, cost, width: (2**18 // cost, 1))
    return 12_000


@pytest.mark.parametrize("kind", ["HC3", "one-way", "two-way", "HAC"])
def test_long_data_with_many_clusters(xp, length, kind):
    design, target, weights, _ = sample(length, 5)
    weights[::97], labels = 0, np.random.default_rng(1).integers([[length * 0.6], [40]], size=(2, length))
    summary = summarise(xp, design, target, kind, labels, weights=xp.array(weights))
    check(xp, summary, kind, regress(design, target, weights), labels)


@pytest.mark.parametrize("kind", ["classical", "HC3", "one-way", "HAC"])
@pytest.mark.parametrize("axis", ["members", "targets"])
def test_work_that_is_split_into_pieces(xp, length, kind, axis):
    targets = TARGET + np.random.default_rng(0).standard_normal((length // 10, 60))
    data = (DESIGN, targets.T) if axis == "targets" else (np.tile(DESIGN, (len(targets), 1, 1)), targets)
    summary = summarise(xp, *data, kind)
    for i in (0, len(targets) // 2, -1):
        check(xp, summary[i], kind, regress(DESIGN, targets[i]))


@functools.cache
def hard_problem(case, dtype):
    """Data, the units to put it in, its exact fit, and how far QR magnifies a rounding."""
    single, rng = dtype == "float32", np.random.default_rng(0)
    kappa = (1e3 if single else 1e9) if case == "ill-conditioned" else 1
    noise = (1e-3 if single else 1e-9) if case == "close fit" else 1
    design = conditioned(rng, 60, 3, kappa)
    target = design @ [1, 2, 3]
    target += noise * target.std() * (TARGET - 1 - DESIGN.sum(axis=1))
    if case == "offsets":
        offset = 1e5 if single else 1e12
        design, target = design + offset * np.array([1, -1, 0]), target + offset
    units = 2.0 ** (np.array([1, 0, -1]) * (83 if single else 332) * (case == "units"))
    design, target, weights = (a.astype(dtype) for a in (design, target, WEIGHTS))
    return (design * units, target, weights), units, regress(design, target, weights, True), kappa + 1 / noise


@pytest.mark.parametrize("case", ["ill-conditioned", "offsets", "units", "close fit"])
def test_accuracy(xp, sweep, dtype, case):
    data, units, expected, magnification = hard_problem(case, dtype)
    design, target, weights = (xp.array(a, dtype) for a in data)
    tolerance = max(exact.RSS_FLOOR[dtype], exact.SMALL_MULTIPLE * np.finfo(dtype).eps / 2 * magnification)
    for kind in KINDS:
        summary = anyols.fit(design, target, weights=weights, cov=option(kind)).summary()
        stderr = np.diag(covariance(kind, expected)[0]) ** 0.5 / [1, *units]
        xp.close(summary.stderr, stderr, tolerance)
        xp.close(summary.contrast({"x2": -2}).stderr, 2 * stderr[3], tolerance)
    fit = anyols.fit(design, target, weights=weights)
    xp.close(
        anyols.influence(fit, design, target, weights=weights).leverage, expected.leverage, floor=tolerance
    )


@pytest.mark.parametrize("kind", ["classical", "HC3", "one-way"])
def test_offsets_and_units_change_no_test_or_interval(xp, sweep, dtype, kind):
    base, offset = np.round(DESIGN * 64) / 64, 2.0 ** (16 if dtype == "float32" else 40)
    units = 2.0 ** (np.array([1, -1]) * (60 if dtype == "float32" else 332))
    results = []
    for design in (xp.array(base, dtype), xp.array((base + offset) * units, dtype)):
        summary = anyols.fit(design, xp.array(TARGET, dtype), cov=option(kind)).summary()
        lower, upper = summary.predict_interval(design)
        results.append([summary.t[1:], summary.f, summary.vif, summary.test(np.eye(3)[1:]).f, upper - lower])
    for expected, found in zip(*results, strict=True):
        xp.close(found, xp.host(expected), exact.RSS_FLOOR[dtype])


@pytest.mark.parametrize("kind", ["classical", "HC3", "one-way"])
def test_shapes_and_dtypes(xp, sweep, dtype, kind):
    for batch, k, intercept in itertools.product([(), (2, 1)], [(), (4,)], [True, False]):
        design = xp.array(np.broadcast_to(DESIGN, (*batch, 60, 2)), dtype)
        target = xp.array(np.broadcast_to(TARGET[:, None] if k else TARGET, (*batch, 60, *k)), dtype)
        fit = anyols.fit(design, target, intercept=intercept, cov=option(kind))
        summary, m, influence = fit.summary(), 2 + intercept, anyols.influence(fit, design, target)
        contrast, test = summary.contrast(np.ones(m)), summary.test(np.eye(m))
        intervals = summary.predict_interval(design[..., :5, :], "observation")
        assert tuple(summary.names) == ("Intercept", "x0", "x1")[-m:]
        assert xp.host(summary.df).shape == (*batch, *k)
        for shape, arrays in [
            ((m, *k), [*(getattr(summary, name) for name in TABLE), *summary.conf_int()]),
            ((*k, m, m), [summary.cov]),
            (k, [getattr(summary, name) for name in STATISTICS[1:]]),
            (k, [*(getattr(contrast, name) for name in TABLE), test.f, test.pvalue, test.log_pvalue]),
            ((2, *k), [summary.vif]),
            ((5, *k), intervals),
            ((60, *k), [getattr(influence, name) for name in INFLUENCE]),
        ]:
            assert {(a.shape, a.dtype.name) for a in map(xp.host, arrays)} == {((*batch, *shape), dtype)}


def test_influence_of_unused_and_repeated_rows(xp, sweep):
    counts = np.arange(60) % 3
    targets = columns(TARGET, np.where(np.arange(60) == 1, np.nan, TARGET))
    data = xp.array(np.where(counts[:, None], DESIGN, np.nan)), xp.array(targets)
    options = dict(weights=xp.array(WEIGHTS), counts=xp.array(counts), missing="drop")
    found = anyols.influence(anyols.fit(*data, **options), *data, **options)
    for j, target in enumerate(targets.T):
        rows = np.repeat(np.arange(60), counts * ~np.isnan(target))
        fit, df = regress(DESIGN[rows], target[rows], WEIGHTS[rows]), len(rows) - 3
        h, e = fit.leverage, fit.e * WEIGHTS[rows] ** 0.5
        studentized = e / np.sqrt((1 - h) * (fit.rss - e**2 / (1 - h)) / (df - 1))
        cook = e**2 * h / (1 - h) ** 2 / (3 * fit.rss / df)
        for name, values in zip(INFLUENCE, (h, studentized, cook, fit.e / (1 - h)), strict=True):
            expected = np.full(60, 0.0 if name == "leverage" else np.nan)
            expected[rows] = values
            close(xp, getattr(found, name)[:, j], expected, floor=xp.tolerance)


def test_influence_at_leverage_one(xp, sweep):
    data = xp.array(columns(x, x == 7)), xp.array(y)
    found = anyols.influence(anyols.fit(*data), *data)
    close(xp, found.leverage, [*(1 / 7 + (x[:7] - 3) ** 2 / 28), 1])
    for name in INFLUENCE[1:]:
        assert np.isnan(xp.host(getattr(found, name))).tolist() == [False] * 7 + [True]


@pytest.mark.parametrize(
    ("error", "match", "options"),
    [
        (ValueError, "HC3", lambda: dict(cov="HC4")),
        (TypeError, "cov", lambda: dict(cov=3)),
        (ValueError, "(?i)cluster", lambda: dict(cov=anyols.Cluster([1] * 8))),
        (ValueError, "(?i)cluster", lambda: dict(cov=anyols.Cluster(z, ["a"] * 8))),
        (ValueError, "(?i)cluster", lambda: dict(cov=anyols.Cluster(z), weights=z > 0)),
        (ValueError, "7.*8|8.*7", lambda: dict(cov=anyols.Cluster(z[:7]))),
        (ValueError, "7.*8|8.*7", lambda: dict(cov=anyols.Cluster(z, z[:7]))),
        (ValueError, "lags", lambda: dict(cov=anyols.HAC(-1))),
        ((TypeError, ValueError), "lags", lambda: dict(cov=anyols.HAC(1.5))),
        (ValueError, "counts", lambda: dict(cov=anyols.HAC(1), counts=[2] * 8)),
    ],
)
def test_a_bad_covariance(xp, error, match, options):
    with pytest.raises(error, match=match):
        anyols.fit(xp.array(X), xp.array(y), **options())


def test_bad_questions(xp):
    design, target = xp.array(X), xp.array(y)
    fit, ridge = anyols.fit(design, target), anyols.fit(design, target, ridge=1)
    summary = fit.summary()
    for match, call in [
        ("3", lambda: summary.contrast([1, 0])),
        ("x1", lambda: summary.contrast({"age": 1})),
        ("3", lambda: summary.test([[1, 0, 0, 0]])),
        ("dependent", lambda: summary.test([[0, 1, 1], [0, 2, 2]])),
        ("q", lambda: summary.test(np.eye(3)[1:], [1, 2, 3])),
        ("level", lambda: summary.conf_int(95)),
        ("level", lambda: summary.conf_int(float("nan"))),
        ("level", lambda: summary.predict_interval(design, level=0)),
        ("observation", lambda: summary.predict_interval(design, "prediction")),
        ("2", lambda: summary.predict_interval(design[:, :1])),
        ("ridge", ridge.summary),
        ("ridge", lambda: anyols.influence(ridge, design, target)),
        ("rows", lambda: anyols.influence(fit, design[:7, :], target[:7])),
        ("rows", lambda: anyols.influence(fit, design, 2 * target)),
    ]:
        with pytest.raises(ValueError, match=match):
            call()


@pytest.mark.parametrize("kind", ["HC3", "one-way", "HAC", "influence"])
def test_no_temporary_of_the_size_of_X(kind):
    rng = np.random.default_rng(0)
    design, target, labels = (
        rng.random((400_000, 40)),
        rng.random(400_000),
        rng.integers(999, size=(1, 400_000)),
    )
    anyols.fit(X, y).summary().conf_int()  # imports what it needs
    tracemalloc.start()
    try:
        if kind == "influence":
            anyols.influence(anyols.fit(design, target), design, target)
        else:
            anyols.fit(design, target, weights=target, cov=option(kind, labels)).summary()
        assert tracemalloc.get_traced_memory()[1] < design.nbytes / 10 + 32e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_influence_refuses_other_rows_from_the_same_population(dtype):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(400_000, 3)).astype(dtype)
    target = (design.sum(axis=1) + rng.normal(size=400_000)).astype(dtype)
    fit = anyols.fit(design[::2], target[::2])
    assert anyols.influence(fit, design[::2], target[::2]).leverage.sum() == pytest.approx(4, 1e-5)
    with pytest.raises(ValueError, match="do not reproduce"):
        anyols.influence(fit, design[1::2], target[1::2])
