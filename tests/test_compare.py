"""Fits side by side."""

import sys

import numpy as np
import pandas as pd
import pytest

import anyols
from designs import X, columns, x, y, z
from from_r import PRESTIGE, R

# The first column is that of test_table.py. The second's errors are in docs/inference.md.
TABLE = """\
                       (1)         (2)
Intercept            1.000       1.000
                   (0.8165)     (3.744)
x0                   2.000***    2.000*
                   (0.1952)    (0.7643)
x1                   3.000**
                   (0.4472)

Standard errors  classical         HC3
Observations             8           8
R²                   0.968       0.677
Adjusted R²          0.955       0.624

Standard errors in parentheses. * p < 0.05, ** p < 0.01, *** p < 0.001"""


def awkward(*names):
    return anyols.compare({"A & <b>": anyols.fit(pd.DataFrame(dict(zip(names, (x, -z), strict=True))), y)})


def test_text(xp):
    fits = [anyols.fit(xp.array(X), xp.array(y)), anyols.fit(xp.array(x), xp.array(y), cov="HC3")]
    found = anyols.compare(fits)
    assert str(found) == TABLE
    assert found.to_frame().loc["x1"].tolist() == ["3.000**", ""]


def test_formulas_against_r():
    formula = "prestige ~ education * type + women + income + I(income ** 2)"
    fits = {
        "Short": anyols.formula.fit("log(prestige) ~ women", PRESTIGE),
        "Long": anyols.formula.fit(formula, PRESTIGE, cov=anyols.Cluster("block")),
    }
    frame = anyols.compare(fits).to_frame()
    estimate, stderr, _, pvalue = R["tests"]["cluster"]["education"]
    row = frame.index.tolist().index("education")
    stars = "*" * sum(pvalue < limit for limit in (0.05, 0.01, 0.001))
    assert frame.iloc[row : row + 2].to_numpy().tolist() == [
        ["", f"{estimate:.4g}{stars}"],
        ["", f"({stderr:.4g})"],
    ]
    assert frame.loc["Target"].to_dict() == {"Short": "log(prestige)", "Long": "prestige"}


def test_names_stay_text():
    table = awkward("[a]_1 <i>|$5", "*x^2\\~\n")
    html, latex, markdown = table._repr_html_(), table.to_latex(), table.to_markdown()
    assert "<i>" not in html
    assert "A &amp; &lt;b&gt;" in html
    assert r"{[}a{]}\_1 \textless{}i\textgreater{}\textbar{}\$5 & 2.000$^{***}$ \\" in latex
    assert (
        r"{*}x\textasciicircum{}2\textbackslash{}\textasciitilde{}\textbackslash{}n & $-$3.000$^{**}$"
        in latex
    )
    assert r"& A \& \textless{}b\textgreater{} \\" in latex
    assert "(0.4472) \\\\\n\\midrule\nStandard errors" in latex
    assert r"| \[a\]\_1 \<i\>\|\$5 " in markdown
    assert r"| \*x\^2\\\~\\n " in markdown
    assert " 0.968 |" in markdown


def test_summaries_of_groups_and_flawed_terms():
    summary = anyols.fit_groups(x, pd.DataFrame({"u": 1e4 * y, "v": x}), list("aaaabbbb")).summary()
    with pytest.warns(anyols.RankWarning):
        twice = anyols.fit(columns(x, x), y)
    frame = anyols.compare([summary.sel(group="a", target="u"), summary[1, 1], twice]).to_frame()
    assert frame.loc["x0"].tolist() == ["20,000", "1.000", "not estimable"]
    assert frame.iloc[3, 1] == "(rounding)"
    assert frame.loc[["Target", "Rows"]].to_numpy().tolist() == [["u", "v", ""], ["group a", "group b", ""]]


def test_refusals(monkeypatch):
    fit = anyols.fit(x, y)
    for error, match, fits in [
        (TypeError, "list or a dict", fit),
        (TypeError, r"\(2\) is a ndarray", [fit, np.ones(2)]),
        (ValueError, "at least one", []),
        (ValueError, r"Both has several.*sel\(", {"Both": anyols.fit(X, columns(y, z))}),
        (ValueError, r"column \(1\), because ridge", [anyols.fit(x, y, ridge=1)]),
    ]:
        with pytest.raises(error, match=match):
            anyols.compare(fits)
    for library, method in {"tabulate": "to_markdown", "jinja2": "to_latex", "pandas": "to_frame"}.items():
        monkeypatch.setitem(sys.modules, library, None)
        with pytest.raises(ImportError, match=f"{method} needs {library}"):
            getattr(anyols.compare([fit]), method)()
    assert "Observations" in str(anyols.compare([fit]))
