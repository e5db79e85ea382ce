"""Parameters, targets and groups by name, and hypotheses as text."""

import pickle
import re
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import anyols
from designs import X, columns, x, y, z
from from_r import OPTIONS, PRESTIGE, R, agree, summary_like_r

FORMULA = "prestige ~ education * type + women + income + I(income ** 2)"
STDERR = np.sqrt([2 / 3, 1.6 / 42, 0.2])  # of y on X, whose estimates are 1, 2 and 3, with σ² = 1.6
FIRMS = list("aabbaabb")


def named(*names):
    """A summary whose slopes are 1, 10, 100 and so on."""
    design = np.random.default_rng(0).integers(-9, 9, (30, len(names))).astype(float)
    return anyols.fit(pd.DataFrame(design, columns=names), design @ 10.0 ** np.arange(len(names))).summary()


@pytest.mark.parametrize("kind", OPTIONS)
def test_against_car(kind):
    summary, expected = summary_like_r(FORMULA, kind), R["tests"][kind]
    for text, values in expected["test"].items():
        found = summary.test(text)
        agree([getattr(found, name) for name in values], list(values.values()))
    agree(summary["education"][:4], expected["education"])
    agree(summary["education"].conf_int(0.9), expected["interval"])


def test_a_parameter_by_name(xp):
    summary = anyols.fit(xp.array(X), xp.array(columns(y, -2 * y))).summary()
    estimate, stderr, t, pvalue, _ = slope = summary["x1"]
    xp.close(estimate, [3, -6])
    xp.close(stderr, STDERR[2] * np.array([1, 2]))
    xp.close(t, [45**0.5, -(45**0.5)])
    xp.close(pvalue, [2 * stats.t.sf(45**0.5, 5)] * 2, 100 * xp.tolerance)
    limits = stats.t.interval(0.8, 5, [3, -6], STDERR[2] * np.array([1, 2]))
    for found, alone, expected in zip(
        slope.conf_int(0.8), summary[0]["x1"].conf_int(0.8), limits, strict=True
    ):
        xp.close(found, expected, 100 * xp.tolerance)
        xp.close(alone, expected[0], 100 * xp.tolerance)
    with pytest.raises(ValueError, match="level"):
        slope.conf_int(95)
    with pytest.raises(KeyError, match=r"'age'.*Intercept, x0, x1"):
        summary["age"]


def test_lists_and_intervals_need_no_formulaic(xp, monkeypatch):
    monkeypatch.setitem(sys.modules, "formulaic.utils.constraints", None)
    summary = anyols.fit(xp.array(X), xp.array(y)).summary()
    for names in (["x0", "x1"], "x0, x1", np.array(["x0", "x1"]), pd.Index(["x1", "x0"])):
        xp.close(summary.test(names).f, 75, 10 * xp.tolerance)
    xp.close(summary.test(["x0", "x1"], q=[2, 2]).f, 2.5, 10 * xp.tolerance)
    with pytest.raises(ImportError, match="pip install formulaic"):
        summary.contrast("x0 - x1")


def test_text_in_batches(xp):
    pytest.importorskip("formulaic")
    targets = np.stack([columns(y, 2 * y, 3 * y)] * 2)
    summary, sizes = (
        anyols.fit(xp.array([X, 2 * X]), xp.array(targets)).summary(),
        np.outer([1, 0.5], [1, 2, 3]),
    )
    gap = summary.contrast("x1 = x0 + 0.75")
    xp.close(gap.estimate, sizes, 10 * xp.tolerance)
    xp.close(gap.t, (sizes - 0.75) / sizes / np.hypot(*STDERR[1:]), 100 * xp.tolerance)
    xp.close(summary.test("x0 = 2, x1 = 2").f[0, 0], 2.5, 100 * xp.tolerance)


@pytest.mark.parametrize(
    "text",
    [
        *["a - b", "-a", "+a", "2 * -a", "a / -4", "a - -b", "a + -b - c", "-(a - b) * 3", "c / 2 / 5"],
        *["a - (b - c)", "1e-3 * c - 2.5E+1 * a", "a + a", ".5*a", "2 * (a + 3 * (b - c / 4))", "-a - b"],
        *["c / -(2 + 3) * 2", "-2 * a + b", "b - 2 * -3 * a", "(-a)", "a - --b", "a*2-b*3-c"],
    ],
)
def test_the_algebra_is_pythons(text):
    expected = eval(text, {"a": 1, "b": 10, "c": 100})
    assert named("a", "b", "c").contrast(text).estimate == pytest.approx(expected, 1e-12)


@pytest.mark.parametrize(
    ("names", "text", "value"),
    [
        (["g[T.b]", "g[T.b]:x", "x"], "g[T.b] : x - g[ T.b ]", 9),
        (["I(x ** 2)", "x"], "I(x**2)+x", 11),
        (["poly(x, 2)[1]", "poly(x, 2)[2]"], "poly(x,2)[2] - poly(x,2)[1]", 9),
        (["C(g, Treatment('a'))[T.b]"], 'C(g, Treatment("a"))[T.b]', 1),
        (["g[T.<= 5, or -1]", "years of school"], "2 * g[T.<= 5, or -1] + years  of school", 12),
        (["a", "b", "a-b"], "a - b", -9),
        (["a", "b", "a-b"], "a-b", 100),
        (["a b", "ab"], "a b + 2 * ab", 21),
        (["x1", "x10", "_0"], "x10 - x1 + _0", 109),
        (["2", "2020"], "2 * `2020` + `2`", 21),
        (["e", "größe", "(a)"], "1e1 * e + größe + (a)", 120),
    ],
)
def test_awkward_names(names, text, value):
    summary = named(*names)
    assert summary.contrast(text).estimate == pytest.approx(value, 1e-12)
    assert [summary[name].estimate for name in names] == pytest.approx([1, 10, 100][: len(names)], 1e-12)


def test_names_that_look_like_numbers():
    summary = anyols.fit(pd.DataFrame({"2019": x, "2020": z}), y).summary()
    assert summary.test(["2019", "2020"]).f == pytest.approx(75)


@pytest.mark.parametrize(
    ("text", "match"),
    [
        ("women * income", "not linear"),
        ("1 / women", "not linear"),
        ("women / 0", "not linear"),
        ("women ** 2", "not linear"),
        ("women +", "incomplete"),
        ("women,", "incomplete"),
        ("(women, income)", "incomplete"),
        ("", "incomplete"),
        ("women - women", "restricts no parameter"),
        ("1 = 2", "restricts no parameter"),
        ("women = 1, 2 * women = 3", "dependent"),
        ("women - age", "named 'age'.*terms type, education:type"),
        ("2 women", "named '2 women'"),
        ("women > 0", "named 'women > 0'"),
        ("type = women", r"type is a term.*type\[T.prof\]"),
        ("1e999 * women", "'1e999 \\* women'"),
    ],
)
def test_bad_text(text, match):
    with pytest.raises(ValueError, match=match):
        summary_like_r(FORMULA, "classical").test(text)


def test_one_contrast_is_one_restriction():
    summary = summary_like_r(FORMULA, "classical")
    with pytest.raises(ValueError, match=re.escape("Use test('type')")):
        summary.contrast("type")
    with pytest.raises(KeyError, match="type is a term"):
        summary["type"]
    with pytest.raises(TypeError, match="either texts or weights"):
        summary.test(["women", {"income": 1}])


def test_text_is_never_run(tmp_path):
    for pattern in ("{}", "a + {}", "{{{}}}", "`{}`", "a = {}"):
        with pytest.raises(ValueError, match="Cannot read"):
            named("a").test(pattern.format(f"open({str(tmp_path / 'ran')!r}, 'w')"))
    assert not list(tmp_path.iterdir())


def test_a_test_prints_its_hypothesis(xp):
    summary = anyols.fit(xp.array(X), xp.array(y)).summary()
    assert str(summary.test(["x0", "x1"])) == "Wald test of x0 = 0, x1 = 0\nF(2, 5) = 75.000, p = 0.000187"
    assert (
        summary.test([[0, -1, 2.5], [1, 0, -1]], [1, -2]).hypothesis
        == "-x0 + 2.5 * x1 = 1, Intercept - x1 = -2"
    )
    assert "F(1, 5) = 45.000" in str(summary.test(xp.array([0.0, 0, 1])))
    many = anyols.fit(xp.array(X), xp.array(columns(y, y))).summary().test("x1")
    assert str(many).startswith("Wald test of x1 = 0\nWaldTest(f=")


def test_outcomes_stay_tuples_and_survive_a_pickle():
    summary = summary_like_r(FORMULA, "HC3")
    slope, test = pickle.loads(pickle.dumps((summary["education"], summary.test("type"))))
    assert slope._fields == ("estimate", "stderr", "t", "pvalue", "log_pvalue")
    assert list(test._asdict()) == ["f", "df_num", "df_den", "pvalue", "log_pvalue"]
    agree(slope.conf_int(0.9), R["tests"]["HC3"]["interval"])
    assert test.hypothesis == "type[T.prof] = 0, type[T.wc] = 0"
    with pytest.raises(ValueError, match="lacks its degrees of freedom"):
        anyols.Contrast(*slope).conf_int()


def test_names_under_jit(xp, jax):
    def results(design, target):
        summary = anyols.fit(design, target).summary()
        return summary["x1"], summary["x1"].conf_int()[1], summary.test(["x0", "x1"])

    slope, upper, test = jax.jit(results)(xp.array(X), xp.array(y))
    xp.close(slope.stderr, STDERR[2])
    xp.close(upper, 3 + stats.t.ppf(0.975, 5) * STDERR[2], 100 * xp.tolerance)
    assert "F(2, 5) = 75.000" in str(test)


def test_names_under_vmap(xp, torch):
    xp.need_torch_compile()
    slope = torch.vmap(lambda target: anyols.fit(xp.array(X), target).summary()["x1"])(xp.array([y, 2 * y]))
    xp.close(slope.estimate, [3, 6])


@pytest.mark.parametrize("gap", [False, True])
def test_sel_in_a_batch_of_groups(xp, gap):
    targets = np.stack([columns(y, y**2, y**3), columns(-y, z, x * y)])
    targets[1, 2, 1] = np.nan if gap else 0
    summary = anyols.fit_groups(
        xp.array([x, x])[..., None], xp.array(targets), FIRMS, missing="drop"
    ).summary()
    rows = [2, 3, 6, 7][gap:]
    expected = stats.linregress(x[rows], targets[1, rows, 1])
    for one in (
        summary.sel(target=1, group="b")[1],
        summary.sel(target=1)[1, 1],
        summary.sel(group="b")[1, 1],
        summary[1].sel(target=1).sel(group="b"),
        summary[-1, -1, -2],
    ):
        xp.close(one["x0"].stderr, expected.stderr, 100 * xp.tolerance)
        assert str(one).startswith("Least squares in group b, with")


def test_sel_with_targets_that_share_their_gaps():
    targets = pd.DataFrame(
        {name: PRESTIGE["prestige"] + i * PRESTIGE["income"] for i, name in enumerate("abcde")}
    )
    targets.loc[:5, ["b", "d"]] = np.nan
    summary = anyols.fit(PRESTIGE[["women"]], targets, missing="drop").summary()
    for i, name in enumerate(targets):
        kept = targets[name].notna()
        expected = stats.linregress(PRESTIGE["women"][kept], targets[name][kept])
        for one in (summary.sel(target=name), summary[i], summary[i].sel(target=name)):
            agree(one["women"].stderr, expected.stderr)
            assert str(one).startswith(f"Least squares for {name}, with")


@pytest.mark.parametrize(
    ("labels", "label"),
    [
        ([7, 7, 7, 7, 1, 1, 1, 1], 7),
        ([("a", 2)] * 4 + [("a", 1)] * 4, ("a", 2)),
        (np.repeat(np.array(["2021-01-01", "2020-01-01"], "M8[ns]"), 4), "2021-01-01"),
        (pd.to_datetime(["2021-01-01"] * 4 + ["2020-01-01"] * 4), pd.Timestamp("2021-01-01")),
    ],
)
def test_kinds_of_label(labels, label):
    one = anyols.fit_groups(x, y, labels).summary().sel(group=label)
    agree(one["x0"].estimate, np.polyfit(x[:4], y[:4], 1)[0])
    assert str(pickle.loads(pickle.dumps(one))) == str(one)


def test_labels_on_the_device(xp):
    fit = anyols.fit_groups(xp.array(x), xp.array(y), xp.array([7, 7, 7, 7, 1, 1, 1, 1]))
    for label in (7, fit.groups[1]):
        xp.close(fit.summary().sel(group=label)["x0"].estimate, np.polyfit(x[:4], y[:4], 1)[0])


def test_bad_labels():
    summary = anyols.fit_groups(x, pd.DataFrame({"u": y, "v": z}), FIRMS).summary()
    for error, match, call in [
        (KeyError, "groups are a, b", lambda: summary.sel(group="c")),
        (KeyError, "groups are a, b", lambda: summary.sel(group=0)),
        (KeyError, "groups are a, b", lambda: summary.sel(group=["a", "b"])),
        (KeyError, "groups are a, b", lambda: summary.sel(group=["a"])),
        (KeyError, "targets are u, v", lambda: summary.sel(target="w")),
        (ValueError, "no groups", lambda: summary[0].sel(group="a")),
        (ValueError, r"summary\[i\]", lambda: anyols.fit_rolling(x, y, 4).summary().sel(group=5)),
        (TypeError, "sel", lambda: summary["a", "u"]),
    ]:
        with pytest.raises(error, match=match):
            call()


def test_a_list_of_column_names_for_clusters():
    import dask.array as da

    cov = anyols.Cluster(["type", "block"])
    for call in (
        lambda: anyols.formula.fit("prestige ~ women", PRESTIGE, cov=cov),
        lambda: anyols.formula.fit("prestige ~ women", PRESTIGE, cov=cov, missing="drop"),
        lambda: anyols.fit(x, y, cov=cov),
        lambda: anyols.fit_groups(x, y, FIRMS, cov=cov),
        lambda: anyols.fit(da.from_array(X), y, cov=cov),
    ):
        with pytest.raises(ValueError, match=re.escape('Cluster("type", "block")')):
            call()
    assert anyols.fit(x[:3], y[:3], cov=anyols.Cluster(["a", "b", "c"])).summary().df == 2


def test_one_null_value():
    for method in (named("a").test, named("a").contrast):
        with pytest.raises(ValueError, match="Leave q out"):
            method("a = 1", q=2)


@pytest.mark.parametrize("offset", [0, 2000, 1.7e9])
def test_anova_with_an_offset_and_a_level_of_one_row(once, offset):
    rng, level = np.random.default_rng(0), np.append(np.arange(59) % 2, 2)
    t, dummies = np.arange(60.0), np.eye(3)[level]
    y = t * level / 20 + rng.standard_normal(60)
    small, large = (
        np.linalg.lstsq(A, y)[1][0] for A in (columns(dummies, t), columns(dummies, t, t * dummies[:, 1]))
    )
    with pytest.warns(anyols.RankWarning):
        fit = anyols.formula.fit("y ~ t * C(g)", {"y": y, "t": t + offset, "g": level})
    np.testing.assert_allclose(
        fit.summary().anova().iloc[-1][["df", "f"]], [1, (small - large) / large * 55], 1e-6
    )


@pytest.mark.parametrize("offset", [1e4, 1e8, 1e10])
def test_a_nested_factor_beside_a_large_offset(once, offset):
    rng, a = np.random.default_rng(0), np.arange(120) % 6
    x = rng.integers(0, 10, 120) * 1.0
    data = {"a": a, "c": a // 2, "x": x + offset, "y": a % 2 + 0.1 * x + rng.normal(size=120)}
    with pytest.warns(anyols.RankWarning):
        summary = anyols.formula.fit("y ~ C(a) * x + C(c)", data).summary()
    df, f, _ = summary.anova().loc["C(a)"]
    assert (df, f) == (3, pytest.approx(12.866, abs=1e-3))  # car::Anova, without the offset
    assert np.isnan(summary["C(c)[T.1]"].stderr)


def test_anova_makes_no_test_of_rounding():
    assert named("a", "b").anova().pvalue.isna().all()
