"""The printed summary."""

import numpy as np
import pandas as pd
import pytest

import anyols
from designs import X, columns, x, y, z

TABLE = """\
Least squares with classical standard errors

           Estimate  Std. error      t         p    [2.5%  97.5%]
Intercept    1.0000     0.81650  1.225     0.275  -1.0989  3.0989
x0           2.0000     0.19518  10.25  0.000152   1.4983  2.5017
x1           3.0000     0.44721  6.708   0.00111   1.8504  4.1496

n = 8; residual standard error 1.2649 on 5 degrees of freedom
R² = 0.9677, adjusted 0.9548; F(2, 5) = 75.000, p = 0.000187"""


def test_text_and_html(xp):
    summary = anyols.fit(xp.array(X), xp.array(y)).summary()
    assert str(summary) == TABLE
    assert summary._repr_html_().count("<tr>") == 4
    assert ">0.19518</td>" in summary._repr_html_()


def test_notes():
    with pytest.warns(anyols.RankWarning):
        lines = str(anyols.fit(columns(x, x + 2, z), y).summary()).splitlines()
    assert ["not estimable" in line for line in lines[3:7]] == [True, True, True, False]
    text = str(anyols.fit(x, y, cov=anyols.Cluster(list("aaabbccc"))).summary())
    assert "3 clusters, so t has 2 degrees of freedom" in text
    assert "Newey-West, 2 lags" in str(anyols.fit(x, y, cov=anyols.HAC(2)).summary())


def test_a_pvalue_that_underflows_is_printed():
    signs, t = np.tile([1.0, -1], 5001), 50
    noise = np.tile([1.0, 1, -1, -1], 2501)[:10_002]
    noise[-2:] = 0  # orthogonal to 1 and signs, with σ = 1
    assert "5.0e-487" in str(anyols.fit(signs, t / np.sqrt(10_002) * signs + noise).summary())


@pytest.mark.parametrize("missing", ["raise", "drop"])
def test_many_regressions_stay_short(xp, missing):
    targets = np.stack([columns(y, 2 * y, 3 * y)] * 2)
    design = np.stack([X, 2 * X])
    if missing == "drop":
        targets[1, 0, 0] = np.nan
    summary = anyols.fit(xp.array(design), xp.array(targets), cov="HC1", missing=missing).summary()
    assert len(str(summary).splitlines()) == 11
    assert "summary[0, 0] of 2 regressions × 3 targets" in str(summary)
    xp.close(summary[1, -1].estimate, [3, 3, 4.5])
    xp.close(summary[1][2].stderr, np.array([3, 1.5, 1.5]) * [0.8164966, 0.1951800, 0.4472136], 1e-5)
    assert summary.to_frame().loc[(1, 2, "x1"), "estimate"] == pytest.approx(4.5, 1e-5)
    with pytest.raises(IndexError, match=r"\(2, 3\)"):
        summary[2]


def test_many_parameters_stay_short():
    data = np.random.default_rng(0).standard_normal((300, 100))
    text = str(anyols.fit(data[:, 1:], data[:, 0]).summary())
    assert "... 40 more" in text
    assert len(text.splitlines()) < 70


@pytest.mark.parametrize("cov", ["HC2", "HC3"])
def test_no_degrees_of_freedom(cov):
    data = np.random.default_rng(0).standard_normal((20, 5, 5))
    summary = anyols.fit(data[..., 1:], data[..., 0], cov=cov).summary()
    assert np.isnan(summary.f).all()
    assert "F(4, 0) = NaN" in str(summary)


@pytest.mark.parametrize("pattern", ["g[T.{}]", "g_{}"])
def test_dummies_hide_no_other_term(pattern):
    rng = np.random.default_rng(0)
    dummies = {pattern.format(level): np.arange(400) % 100 == level for level in range(1, 100)}
    data = pd.DataFrame({"a": rng.normal(size=400), **dummies, "a:b": rng.normal(size=400)})
    lines = str(anyols.fit(data, rng.normal(size=400)).summary()).splitlines()
    assert [line.split()[0] for line in lines[3:10]] == ["Intercept", "a", *list(dummies)[:3], "...", "a:b"]
    assert "96 more of g" in lines[8]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("prefix", ["", "home_", "home_state_"])
def test_dummies_are_told_by_their_values(prefix, dtype, intercept):
    rng = np.random.default_rng(0)
    dummies = {f"{prefix}{level}": np.arange(400) % 100 == level for level in range(1, 100)}
    others = {"home_owner": rng.random(400) < 0.5, "home_price": rng.normal(size=400)}
    data = pd.DataFrame(dummies | others).astype(dtype)
    summary = anyols.fit(data, rng.normal(size=400).astype(dtype), intercept=intercept).summary()
    lines = str(summary).splitlines()[6 + intercept :]
    assert lines[0] == f"... 96 more of {prefix or 'these dummies'}"
    assert [line.split()[0] for line in lines[1:3]] == list(others)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_standard_error_of_pure_rounding_is_marked(dtype):
    rng, state = np.random.default_rng(0), np.arange(300) % 6
    dummies, target = np.eye(6, dtype=dtype)[state, 1:], (state + rng.normal(size=300)).astype(dtype)
    text = str(anyols.fit(dummies, target, cov=anyols.Cluster(state)).summary())
    assert [line.split()[2:] for line in text.splitlines()[3:9]] == [["rounding"]] * 6
    assert "rounding" not in str(anyols.fit(dummies, target, cov="HC1").summary())
    assert "rounding" in str(anyols.fit(x / 3, 0.1 * x).summary())
    assert "rounding" not in str(anyols.fit(x, x + 1e-11 * z).summary())


@pytest.mark.parametrize(
    ("weights", "weighted"), [([2, 0.5] * 4, True), ([1.5, 0.5] * 4, True), ([1, 1, 1, 0] * 2, False)]
)
def test_weights_are_more_than_a_mask_unless_all_are_one(xp, weights, weighted):
    summary = anyols.fit(xp.array(x), xp.array(y), weights=weights).summary()
    assert ("weighted" in str(summary)) == weighted
    if weighted:
        with pytest.raises(ValueError, match="Pass weights="):
            summary.predict_interval(xp.array([1.0]), "observation")


def test_the_interval_for_a_weighted_observation(xp):
    """A calibration line, with statsmodels' limits."""
    dose, signal = np.arange(0, 12.0, 2), [0.009, 0.158, 0.301, 0.472, 0.577, 0.739]
    errors = np.array([0.001, 0.004, 0.010, 0.013, 0.017, 0.022])
    summary = anyols.fit(xp.array(dose), xp.array(signal), weights=errors**-2).summary()
    for weights in (0.012**-2, [0.012**-2]):
        lower, upper = summary.predict_interval(xp.array([5.0]), "observation", weights=weights)
        xp.close(lower, [0.340], floor=1e-3)
        xp.close(upper, [0.416], floor=1e-3)
    with pytest.raises(ValueError, match="negative"):
        summary.predict_interval(xp.array([5.0]), "observation", weights=[-1.0])


def test_the_title_names_the_target_and_the_group():
    def title(summary):
        return str(summary).splitlines()[0].removesuffix(", with classical standard errors")

    data = pd.DataFrame({"x": x, "u": y + 2, "v": z})
    grouped = anyols.fit_groups(x, data[["u", "v"]], list("bbbbaaaa")).summary()
    assert title(grouped) == "Least squares for u in group a"
    assert title(grouped[1]) == "Least squares for u in group b"
    assert title(grouped[1][-1]) == "Least squares for v in group b"
    assert title(anyols.fit_rolling(x, y, 4).summary()) == "Least squares in window 7"
    assert title(anyols.formula.fit("log(u) ~ x", data).summary()) == "Least squares for log(u)"
    assert title(anyols.formula.fit("log(u) + v ~ x", data).summary()[1]) == "Least squares for v"


def test_degrees_of_freedom_read_as_two_numbers():
    assert "F(2, 31997) = " in str(anyols.fit(X, y, counts=[4000] * 8).summary())


def test_dropped_rows_are_those_with_weight(xp):
    x, y = np.arange(12.0), np.column_stack([np.arange(12.0) ** 2] * 2)
    x[0], y[[1, 7, 8], 1], counts = np.nan, np.nan, np.array([1, 2, 1, 1, 1, 1, 1, 0, 1, 1, 1, 1])
    x, y, options = xp.array(x), xp.array(y), dict(counts=xp.array(counts), missing="drop")
    whole, halves = anyols.fit(x, y, **options), anyols.fit_groups(x, y, np.arange(12) // 6, **options)
    for summary, dropped in (
        (whole.summary()[1], 4),
        (halves.summary()[0, 1], 3),
        (halves.summary()[1, 1], 1),
    ):
        assert f"{dropped} row" in repr(summary)
    assert "dropped" not in repr(halves.summary()[1, 0])
