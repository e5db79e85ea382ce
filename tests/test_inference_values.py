"""Inference against outside figures: R, NIST, Petersen, worked examples and a simulation."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

import anyols
from designs import X, columns, x, y, z

R = json.loads(Path(__file__).with_name("reference").joinpath("inference.json").read_text())
E = y - 1 - X @ [2, 3]
STDERR, PVALUE = np.array([0.8164966, 0.1951800, 0.4472136]), [0.2752197, 1.520567e-4, 1.114438e-3]


def skip_on_jax(xp):
    if xp.name.startswith("jax"):
        pytest.skip("eager JAX compiles every new shape")


def agree(xp, record, expected):
    """Without float64, a p-value magnifies the error in t by about t²."""
    for name, value in expected.items():
        tolerance = 1e-8 if xp.has_float64 else 1e-2 if name.endswith("pvalue") else 1e-3
        xp.close(getattr(record, name), value, tolerance, floor=np.finfo(xp.widest).tiny)


def agree_on_bound(xp, found, expected, stderr):
    """A bound near zero is a difference of numbers of the standard error's size."""
    xp.close(found, expected, 1e-8, floor=0 if xp.has_float64 else 1e-3 * np.array(stderr))


def printed(xp, actual, expected):
    """For figures that are given to seven digits."""
    xp.close(actual, expected, 1e-6 if xp.has_float64 else 1e-4)


def fit_like_r(xp, model, kind="classical"):
    data, (cov, _, size) = R["data"][model["data"]], kind.partition(" ")
    if cov == "Cluster":
        cov = anyols.Cluster(*data["labels"][: int(size)])
    elif cov == "HAC":
        cov = anyols.HAC(int(size))
    arrays, weights = map(xp.array, (data["X"], data["y"])), data["weights"] if model["weighted"] else None
    return anyols.fit(*arrays, weights=weights, intercept=model["intercept"], cov=cov)


def agree_on_rows(xp, model, fit):
    data = R["data"][model["data"]]
    new, summary = xp.array(1.25 * np.array(data["X"][:3])), fit.summary()
    for kind, expected in model["predict_interval"].items():
        for found, bound in zip(summary.predict_interval(new, kind, weights=1), expected, strict=True):
            agree_on_bound(xp, found, bound, np.subtract(*expected[::-1]) / 4)
    weights = data["weights"] if model["weighted"] else None
    agree(
        xp,
        anyols.influence(fit, xp.array(data["X"]), xp.array(data["y"]), weights=weights),
        model["influence"],
    )


@pytest.mark.parametrize("name", R["models"])
def test_lm(xp, name):
    if (xp.name, name) != ("jax", "cars, weighted"):
        skip_on_jax(xp)
    model = R["models"][name]
    fit = fit_like_r(xp, model)
    agree(xp, fit.summary(), model["summary"])
    for found, expected in zip(fit.summary().conf_int(), model["conf_int"], strict=True):
        agree_on_bound(xp, found, expected, model["summary"]["stderr"])
    agree_on_rows(xp, model, fit)


@pytest.mark.parametrize("name", R["models"])
def test_sandwich(xp, name):
    if (xp.name, name) != ("jax", "cars, weighted"):
        skip_on_jax(xp)
    model = R["models"][name]
    m = len(model["summary"]["estimate"])
    for kind, expected in model["cov"].items():
        summary, table = fit_like_r(xp, model, kind).summary(), dict(expected["summary"])
        floor = 0 if xp.has_float64 else 1e-3 * np.outer(table["stderr"], table["stderr"])
        xp.close(summary.cov, table.pop("cov"), 1e-8, floor)
        agree(xp, summary, table)
        for found, bound in zip(summary.conf_int(0.9), expected["conf_int_90"], strict=True):
            agree_on_bound(xp, found, bound, table["stderr"])
        agree(xp, summary.contrast([1, -2, 3, -4, 5][:m], 0.5), expected["contrast"])
        agree(xp, summary.test(np.eye(m)[-2:], [0.1, -0.2]), expected["test"])


@pytest.mark.filterwarnings("ignore::anyols.RankWarning")
def test_aliased_columns(xp):
    """The columns are a, b, a − b and d. R drops the third, so its slopes are contrasts of ours."""
    skip_on_jax(xp)
    model = R["aliased"]
    for kind, expected in model["cov"].items():
        summary, table = fit_like_r(xp, model, kind).summary(), expected["summary"]
        for name in ("stderr", "t", "pvalue", "log_pvalue"):
            agree(xp, summary, {name: [table[name][0], np.nan, np.nan, np.nan, table[name][3]]})
            agree(xp, summary.contrast({"x0": 1, "x2": 1}), {name: table[name][1]})
        agree(xp, summary, {name: table[name] for name in ("df", "f", "f_pvalue")})
        agree(xp, summary.test([[0, 0, 1, -1, 0], [0, 0, 0, 0, 1]], [0.1, -0.2]), expected["test"])
    fit, expected = fit_like_r(xp, model), model["summary"]
    agree(xp, fit.summary(), {name: expected[name] for name in ("sigma", "r2_adj", "loglik", "aic", "bic")})
    agree(xp, fit.summary(), dict(vif=[np.nan] * 3 + [expected["vif"]]))
    agree_on_rows(xp, model, fit)


def test_far_tails(xp):
    """Counts set the degrees of freedom, and the null value sets the statistic."""
    skip_on_jax(xp)
    xp.need_float64()

    def summarise(df):
        counts = xp.array([1] * 7 + [int(df) - 4])
        summary = anyols.fit(xp.array(X), xp.array(E), counts=counts).summary()
        return summary, xp.host(summary.estimate), xp.host(summary.cov)

    for t, df, expected in R["t_tail"]:
        summary, estimate, cov = summarise(df)
        found = summary.contrast([0, 1, 0], estimate[1] + t * cov[1, 1] ** 0.5)
        xp.close(found.log_pvalue, expected, 1e-8)
    for f, df, expected in R["f3_tail"]:
        summary, estimate, cov = summarise(df)
        found = summary.test(np.eye(3), estimate + cov[1] * (3 * f / cov[1, 1]) ** 0.5)
        xp.close(found.log_pvalue, expected, 1e-8)


def reference_file(*parts):
    if not (folder := os.environ.get("ANYOLS_REFERENCE_DATA")):
        pytest.skip("ANYOLS_REFERENCE_DATA does not name a folder with the reference data sets")
    return Path(folder, *parts)


@pytest.mark.parametrize(
    "name",
    ["Filip", "Longley", "Norris", "Pontius", "NoInt1", "NoInt2", *(f"Wampler{i}" for i in range(1, 6))],
)
def test_nist(xp, name):
    skip_on_jax(xp)
    xp.need_float64()
    path = reference_file("nist", f"{name}.dat")
    header, data = path.read_text(), np.loadtxt(path, skiprows=60)
    stderr = np.array(re.findall(r"^\s+B\d+\s+\S+\s+(\S+)", header, re.MULTILINE), dtype=float)
    sigma, r2, f = (
        float(re.search(pattern + r" +(\S+)", header)[1])
        for pattern in (r"Residual\s+Standard Deviation", "R-Squared", r"Regression +\d+ +\S+ +\S+")
    )
    intercept = not name.startswith("NoInt")
    design = data[:, 1:] if name == "Longley" else data[:, 1:] ** np.arange(1, len(stderr) - intercept + 1)
    summary = anyols.fit(xp.array(design), xp.array(data[:, 0]), intercept=intercept).summary()

    tolerance = 1e-6 if name == "Filip" else 1e-10  # rounding Filip's powers leaves under eight digits
    xp.close(summary.r2, r2, tolerance)
    if sigma:
        xp.close(summary.stderr, stderr, tolerance)
        xp.close(summary.sigma, sigma, tolerance)
        xp.close(summary.f, f, tolerance)
    else:  # an exact fit, up to the rounding of y; no standard error of this design is above sigma
        noise = 10 * np.finfo(float).eps * data[:, 0].max()
        xp.close(summary.sigma, 0, floor=noise)
        xp.close(summary.stderr, stderr, floor=noise)
        assert xp.host(summary.f) > 1e25


def test_petersen(xp):
    skip_on_jax(xp)
    firm, year, regressor, target = np.loadtxt(reference_file("petersen.csv"), delimiter=",", skiprows=1).T
    for cov, df, stderr in [
        ("classical", 4998, [0.0284, 0.0286]),
        ("HC1", 4998, [0.0284, 0.0284]),
        (anyols.Cluster(firm), 499, [0.0670, 0.0506]),
        (anyols.Cluster(year), 9, [0.0234, 0.0334]),
        (anyols.Cluster(firm, year), 9, [0.0651, 0.0536]),
    ]:
        summary = anyols.fit(xp.array(regressor), xp.array(target), cov=cov).summary()
        for name, expected in dict(estimate=[0.0297, 1.0348], r2=0.2078, stderr=stderr, df=df).items():
            xp.close(getattr(summary, name), expected, floor=5e-5)


@pytest.mark.parametrize("unit", [1, 1e-8])
def test_base_example(xp, unit):
    summary = anyols.fit(xp.array(columns(x, z * unit)), xp.array(y)).summary()
    assert tuple(summary.names) == ("Intercept", "x0", "x1")
    printed(xp, summary.estimate, [1, 2, 3 / unit])
    printed(xp, summary.stderr, STDERR / [1, 1, unit])
    printed(xp, summary.pvalue, PVALUE)


@pytest.mark.parametrize(
    ("cov", "stderr"),
    [
        ("classical", [2.3570226, 0.5634362]),
        ("HC0", [2.4832774, 0.4879500]),
        ("hc2", [3.0330661, 0.6082703]),
        ("Hc3", [3.7444501, 0.7642617]),
        (anyols.HAC(2), [1.5396007, 0.3241362]),
    ],
)
def test_one_column(xp, cov, stderr):
    printed(xp, anyols.fit(xp.array(x), xp.array(y), cov=cov).summary().stderr, stderr)


def test_rows_of_weight_zero_add_no_degrees_of_freedom(xp):
    design, target = np.vstack([X, X[:4] + 1]), np.append(y, y[:4])
    summary = anyols.fit(xp.array(design), xp.array(target), weights=[1] * 8 + [0] * 4).summary()
    printed(xp, summary.stderr, STDERR)
    printed(xp, summary.pvalue, PVALUE)
    xp.close(summary.df, 5)


def test_counts_are_not_precision_weights(xp):
    summary = anyols.fit(xp.array(x), xp.array(y), counts=[1, 2, 1, 3, 1, 1, 2, 1], cov="HC1").summary()
    printed(xp, summary.estimate, [721 / 659, 1332 / 659])
    printed(xp, summary.stderr, [2.2834346, 0.4621307])
    xp.close(summary.df, 10)


def test_clusters_set_the_degrees_of_freedom(xp):
    summary = anyols.fit(xp.array(x), xp.array(y), cov=anyols.Cluster([0, 0, 0, 1, 1, 2, 2, 2])).summary()
    printed(xp, summary.stderr, [1.4288690, 0.0771517])
    xp.close(summary.pvalue[1], 0.0014848, floor=5e-8)
    xp.close(summary.df, 2)


def test_a_row_with_its_own_dummy(xp):
    data = xp.array(columns(np.arange(9), np.eye(9)[8])), xp.array(np.append(y, 100))
    for cov, stderr in dict(HC2=[3.0330661, 0.6082703], HC3=[3.7444501, 0.7642617]).items():
        fit = anyols.fit(*data, cov=cov)
        with pytest.warns(anyols.InferenceWarning, match="leverage"):
            summary = fit.summary()
        printed(xp, summary.stderr, [*stderr, np.nan])
        printed(xp, summary.contrast([0, 1, 0]).stderr, stderr[1])

    # HC0 gives the row no weight. The dummy is 100 minus B's prediction at x = 8.
    scores = (1 / 8 + 4.5 * (x - 3.5) / 42) * (y - 1 - 2 * x)
    printed(xp, anyols.fit(*data, cov="HC0").summary().stderr, [2.4832774, 0.48795, np.linalg.norm(scores)])


def test_a_negative_two_way_variance(xp):
    cov = anyols.Cluster([0, 0, 0, 0, 1, 1, 1, 1], [0, 1, 1, 0, 0, 1, 1, 0])
    fit = anyols.fit(xp.array(x), xp.array(y), cov=cov)
    with pytest.warns(anyols.InferenceWarning, match="multiway"):
        summary = fit.summary()
    printed(xp, summary.stderr, [2.2096869, np.nan])
    assert np.isnan(xp.host(summary.pvalue)).tolist() == [False, True]
    with pytest.warns(anyols.InferenceWarning, match="multiway"):
        xp.close(summary.contrast([0, 1]).stderr, np.nan)


def test_two_points(xp):
    summary = anyols.fit(xp.array([1.0, 3]), xp.array([2.0, 8])).summary()
    xp.close(summary.estimate, [-1, 3])
    for values in (summary.stderr, summary.t, summary.pvalue, *summary.conf_int()):
        xp.close(values, [np.nan] * 2)


def test_a_target_of_zeros_spoils_no_other(xp):
    summary = anyols.fit(xp.array(X), xp.array(columns(y, 0 * y))).summary()
    printed(xp, summary.stderr, columns(STDERR, np.zeros(3)))
    printed(xp, summary.pvalue, columns(PVALUE, [np.nan] * 3))
    printed(xp, summary.f, [75, np.nan])


def test_a_pvalue_that_underflows(xp):
    n, counts = 10_002, [1251, 1250, 1250, 1250] * 2  # these keep E orthogonal to 1 and z
    slope = 50 * (n / 10_000 / (n - 4 / n)) ** 0.5
    summary = anyols.fit(xp.array(z), xp.array(slope * z + E), counts=counts).summary()
    printed(xp, summary.t[1], 50)
    printed(xp, summary.log_pvalue[1], -486.29882 * np.log(10))
    assert xp.host(summary.pvalue[1]) == 0


@pytest.mark.parametrize("case", ["even", "heteroskedastic", "clustered"])
def test_intervals_cover(xp, case):
    """Over 2000 samples, a share of 0.95 has a standard deviation of 0.005."""
    skip_on_jax(xp)
    rng, groups = np.random.default_rng(0), np.arange(160) // 2 * 2
    regressor, noise = rng.uniform(-1, 1, (2000, 160)), rng.standard_normal((2000, 160))
    if case == "heteroskedastic":
        noise *= regressor
    elif case == "clustered":
        regressor, noise = regressor[:, groups], noise[:, groups] + noise / 3

    def coverage(cov):
        fit = anyols.fit(xp.array(regressor[..., None]), xp.array(1 + 2 * regressor + noise), cov=cov)
        lower, upper = map(xp.host, fit.summary().conf_int())
        return np.mean((lower < [1, 2]) & (upper > [1, 2]), axis=0)

    cov = dict(even="classical", heteroskedastic="HC3", clustered=anyols.Cluster(groups))[case]
    assert coverage(cov) == pytest.approx([0.95, 0.95], abs=0.015)
    assert case == "even" or coverage("classical")[1] < 0.9
