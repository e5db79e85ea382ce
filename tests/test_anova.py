"""Type II tests, against car::Anova."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import anyols
from designs import X, columns, x, y, z
from from_r import CARS, OPTIONS, PRESTIGE, R, agree, summary_like_r


def check(found, expected):
    """R may order a term's factors otherwise."""
    assert list(found) == ["df", "f", "pvalue"]
    found = found.rename(lambda term: ":".join(sorted(term.split(":"))))
    terms = [":".join(sorted(term.split(":"))) for term in expected["term"]]
    assert sorted(found.index) == sorted(terms)
    for name in found:
        agree(found.loc[terms, name], expected[name])


@pytest.mark.parametrize("kind", OPTIONS)
@pytest.mark.parametrize("formula", R["anova"])
def test_against_car(formula, kind):
    check(summary_like_r(formula, kind).anova(), R["anova"][formula][kind])


@pytest.mark.parametrize("formula", R["aliased"])
def test_an_empty_cell(formula):
    with pytest.warns(anyols.RankWarning):
        check(anyols.formula.fit(formula, CARS).summary().anova(), R["aliased"][formula])


@pytest.mark.parametrize("kind", ["HC3", "cluster", "known"])
def test_a_redundant_column_changes_no_test(kind):
    data = PRESTIGE.assign(none=0.0, same=0.1)
    formula = "prestige ~ education * type + women"
    with pytest.warns(anyols.RankWarning):
        fit = anyols.formula.fit(f"{formula} + same + education:type:none", data, **OPTIONS[kind])
    found = fit.summary().anova()
    check(found.drop(["same", "education:type:none"]), R["anova"][formula][kind])
    agree(found.loc[["same", "education:type:none"]], [[0, np.nan, np.nan]] * 2)


def test_the_coding_of_a_factor_makes_no_difference():
    found = summary_like_r("prestige ~ education * C(type, Sum) + women", "HC3").anova()
    expected = R["anova"]["prestige ~ education * type + women"]["HC3"]
    check(found.rename(lambda term: term.replace("C(type, Sum)", "type")), expected)


def test_targets_with_their_own_gaps_in_a_batch_with_counts():
    data = PRESTIGE.assign(other=PRESTIGE["income"].where(PRESTIGE["block"] > 2))
    counts = np.stack([np.ones(len(data), int), data["block"] % 3])
    fit = anyols.formula.fit(
        "prestige + other ~ education * type + women", data, counts=counts, missing="drop"
    )
    found = fit.summary().anova()
    assert found.index.names == ["member", "target", "term"]
    check(found.xs((0, "prestige")), R["anova"]["prestige ~ education * type + women"]["classical"])
    repeated = data.loc[data.index.repeat(counts[1])].dropna()
    agree(
        found.xs((1, "other")),
        anyols.formula.fit("other ~ education * type + women", repeated).summary().anova(),
    )


def test_without_a_formula_each_column_is_a_term(xp):
    found = anyols.fit(xp.array(X), xp.array(columns(y, y + z))).summary().anova()
    assert found.index.tolist() == [(0, "x0"), (0, "x1"), (1, "x0"), (1, "x1")]
    f = [105, 45, 105, 80]
    expected = np.transpose([[1] * 4, f, stats.f.sf(f, 1, 5)])
    np.testing.assert_allclose(found, expected, rtol=100 * xp.tolerance)
    with pytest.warns(anyols.RankWarning):
        found = anyols.fit(xp.array(columns(x, 2 * x, z)), xp.array(y)).summary().anova()
    np.testing.assert_allclose(
        found[["df", "f"]], [[0, np.nan], [0, np.nan], [1, 45]], rtol=100 * xp.tolerance
    )


def test_groups_and_no_terms():
    found = anyols.fit_groups(pd.DataFrame({"x": x}), y, list("aaaabbbb")).summary().anova()
    agree(found.loc[("b", "x"), "pvalue"], stats.linregress(x[4:], y[4:]).pvalue)
    assert anyols.formula.fit("mpg ~ 1", CARS).summary().anova().shape == (0, 3)
