"""Formulas, on examples whose answers can be worked by hand."""

import doctest
import io
import pickle
import pickletools
import time
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import anyols
from designs import x, y, z

DATA = pd.DataFrame({"y": y, "x": x, "z": z, "g": list("abcabcab"), "firm": [0, 0, 0, 1, 1, 2, 2, 2]})
nan = np.nan
STEP = [0, 2, 10, 12]  # two groups, with means 1 and 11
YEARS = pd.to_datetime(["2020", "2021", "2022"])
GRADES = pd.Categorical(["low", "mid", "high"] * 2, ["low", "mid", "high"], ordered=True)


@pytest.fixture
def fit(once):
    import anyols.formula

    return anyols.formula.fit


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y ~ x + z", {"Intercept": 1, "x": 2, "z": 3}),
        ("y ~ . - g - firm", {"Intercept": 1, "x": 2, "z": 3}),
        ("y ~ 1", {"Intercept": 8}),
        ("y ~ g - 1", {"g[a]": 9, "g[b]": 9, "g[c]": 5}),
        ("y ~ C(firm)", {"Intercept": 5 / 3, "C(firm)[T.1]": 28 / 3, "C(firm)[T.2]": 32 / 3}),
        ("I(1 + 2 * x + x * z) ~ x * z", {"Intercept": 1, "x": 2, "z": 0, "x:z": 1}),
        ("I(2 * y) ~ center(x) + np.sign(z)", {"Intercept": 16, "center(x)": 4, "np.sign(z)": 6}),
    ],
)
def test_terms(fit, formula, expected):
    import polars as pl
    import pyarrow as pa

    for data in (DATA, DATA.convert_dtypes(), DATA.to_dict("list"), pl.from_pandas(DATA), pa.table(DATA)):
        result = fit(formula, data)
        summary = result.summary()
        assert dict(zip(summary.names, summary.estimate, strict=True)) == pytest.approx(expected, abs=1e-12)
        assert result.predict(data).mean() == pytest.approx(16 if "2 * y" in formula else 8)


def halved(values):
    return values / 2


def test_new_data(fit):
    result = pickle.loads(pickle.dumps(fit("y ~ halved(center(x)) + g + np.abs(z - 1)", DATA)))
    fitted = y - result.residuals(DATA, DATA.y)
    assert result.predict(DATA.iloc[[5, 2]]) == pytest.approx(fitted[[5, 2]])
    new = {"x": [0, 0, None], "g": ["a", None, "a"], "z": [1, 1, 1]}
    assert result.predict(new) == pytest.approx([fitted[0], np.nan, np.nan], nan_ok=True)
    assert (result.summary().predict_interval(DATA)[0] < fitted).all()
    assert anyols.influence(result, DATA, DATA.y).leverage.sum() == pytest.approx(5)
    with pytest.raises(ValueError, match=r"not seen.*'d'"):
        result.predict(DATA.assign(g="d"))
    with pytest.raises(ValueError, match="lacks the column 'z'"):
        result.predict(DATA[["x", "g"]])


def test_dropped_rows_keep_weights_and_clusters_aligned(fit):
    junk = pd.DataFrame({"y": [9, np.nan, 9], "x": [np.nan, 1, np.inf], "g": "d", "firm": 7, "w": [1, 1, 0]})
    data = pd.concat([junk, DATA.assign(w=1)]).iloc[[0, 3, 4, 1, 5, 6, 7, 2, 8, 9, 10]]
    result = fit("y ~ center(x)", data, weights="w", cov=anyols.Cluster("firm"), missing="drop")
    assert (result.intercept, result.summary().stderr[1]) == pytest.approx((8, 0.0771517), 1e-6)
    kept = fit("y ~ x + g", data.astype({"g": "category"}), weights=data.w, missing="drop")
    assert kept.feature_names == ("x", "g[T.b]", "g[T.c]")
    with pytest.raises(ValueError, match="row 0, column 'x'"):
        fit("y ~ x", data)
    with pytest.raises(ValueError, match="row 2, column 'g'"):
        fit("y ~ g", DATA.assign(g=DATA.g.where(x != 2)))
    with pytest.raises(ValueError, match="formula gives a missing value at row 0"):
        fit("y ~ lag(x)", DATA)
    gapped = fit("y ~ lag(x)", DATA.assign(x=np.where(x == 3, np.nan, x)), missing="drop")
    assert gapped.coef == pytest.approx(anyols.fit(x, y, weights=(x != 0) & (x != 4)).coef)


def test_types(fit):
    days = pd.to_datetime("2027-01-02") + pd.to_timedelta(x, "D")
    for column in (days, days.date, days.tz_localize("Asia/Tokyo"), days - days[0]):
        assert fit("y ~ t + z", DATA.assign(t=column)).coef == pytest.approx([2 / 86_400, 3])
    small = DATA.assign(a=np.int8(16 * x), b=np.int8(100))
    assert fit("y ~ a:b + z", small).summary().contrast({"a:b": 1600}).estimate == pytest.approx(2)
    assert fit("y + z ~ x", DATA).coef[0] == pytest.approx([2, 0])


def test_refusals(fit, tmp_path):
    text = DATA.assign(price=["1,200.5", "n/a", *"123456"])
    for error, message, formula, options in [
        (TypeError, r"'price' holds numbers as text.*C\(price\)", "y ~ price", {}),
        (TypeError, "'g' holds text", "g ~ x", {}),
        (ValueError, "each side", "x + z", {}),
        (ValueError, "inside I", "y - z ~ x", {}),
        (ValueError, "inside I", "(y / z) ~ x", {}),
        (TypeError, "'price' holds numbers as text", "y ~ I(2 * price)", {}),
        (ValueError, "Put its columns in data", "y ~ I(DATA.x)", {}),
        (ValueError, "weights has a missing value", "y ~ x", {"weights": np.where(x == 2, np.nan, 1)}),
        (ValueError, "no third part", "y ~ x | g | x", {}),
        (ValueError, "cannot be read", "y ~ (x", {}),
        (ValueError, "absent", "y ~ absent", {}),
        (ValueError, "lacks the column 'w'", "y ~ x", {"weights": "w"}),
        (ValueError, "indexes", "y ~ x", {"weights": DATA.x[::-1]}),
    ]:
        with pytest.raises(error, match=message):
            fit(formula, text, **options)
    with pytest.raises(TypeError, match="formula is code"):
        fit("y ~ x", DATA).save(tmp_path / "fit")


def test_levels_that_look_like_numbers(fit):
    result = fit("y ~ firm", DATA.astype({"firm": "category"}))
    assert result.predict({"firm": [2, 0]}) == pytest.approx([37 / 3, 5 / 3])
    with pytest.raises(ValueError, match="not seen"):
        fit("y ~ g", DATA).predict({"g": 10})
    ids = pd.array([*(DATA.firm[:7] + 2**60), None], "Int64")
    assert fit("y ~ C(id)", DATA.assign(id=ids), missing="drop").coef == pytest.approx([28 / 3, 25 / 3])


def test_the_callers_variables(fit):
    vector, series, df = x.copy(), DATA.x[::-1], 2  # noqa: F841
    result = fit("y ~ vector + z", DATA.assign(z=np.where(x == 7, np.nan, z)), missing="drop")
    assert result.coef == pytest.approx([24 / 11, 36 / 11])
    with pytest.raises(ValueError, match="lacks the column 'vector'"):
        result.predict(DATA)
    with pytest.raises(ValueError, match="indexes"):
        fit("y ~ series", DATA)
    assert fit("y ~ I(x / df) + z", DATA).coef == pytest.approx([4, 3])


def test_a_dot_leaves_out_a_transformed_target(fit):
    assert fit("center(y) ~ .", DATA[["y", "x"]].rename(columns={"x": 0})).coef == pytest.approx([2])


def test_dates_mean_the_same_in_any_unit(fit):
    data = DATA.assign(t=pd.to_datetime("2027-01-30") + pd.to_timedelta(x, "D"))
    for formula in ("y ~ poly(t, 2)", "y ~ C(t.dt.month)"):
        result = fit(formula, data)
        assert result.predict(data.astype({"t": "datetime64[s]"})) == pytest.approx(result.predict(data))
    with pytest.raises(TypeError, match="both as a number and as a date"):
        fit("y ~ I(center(t) * t.dt.month)", data)


@pytest.mark.parametrize("periods", [False, True])
@pytest.mark.parametrize("part", ["C(t.dt.month)", "I(t >= '2027-02-01')"])
def test_a_trend_beside_a_part_of_its_date(fit, part, periods):
    t = pd.Series(pd.date_range("2027-01-30", periods=8))
    data = pd.DataFrame({"t": t.dt.to_period("D") if periods else t, "y": 2 * x + 5 * (x >= 2)})
    result = fit(f"y ~ t + {part}", data)
    assert result.coef == pytest.approx([2 / 86_400, 5])
    assert result.predict(data[3:4]) == pytest.approx([11])


def test_expressions_see_nanoseconds(fit):
    sent = pd.Timestamp("2027-01-30").as_unit("ns") + pd.to_timedelta(x, "s")
    data = pd.DataFrame({"sent": sent, "got": sent + pd.to_timedelta(y + 1, "ns"), "x": x, "z": z})
    assert fit("I((got - sent) / pd.Timedelta(1, 'ns')) ~ x + z", data).coef == pytest.approx([2, 3])
    result = fit("x ~ I(sent.astype('int64') / 1e9)", data)
    assert result.coef == pytest.approx([1])
    assert result.predict(data.astype({"sent": "datetime64[s]"})) == pytest.approx(x, abs=1e-6)


@pytest.mark.parametrize("pattern", ["%m/%Y", "%Y%m%dT%H%M", "%H:%M", "%I:%M:%S %p"])
def test_months_and_times_as_text(fit, pattern):
    with pytest.raises(TypeError, match="'t' holds dates as text"):
        fit("y ~ t", DATA.assign(t=pd.date_range("2027", periods=8, freq="1001h").strftime(pattern)))


def last_digit(values):
    return values.astype(str).str[-1]


@pytest.mark.parametrize(
    "term",
    [
        "I(year.astype(str) == '1991')",
        "year.astype(str).str[-1]",
        "year.map(str).str.endswith('1')",
        "year.apply(lambda a: int(str(a)[-1]))",
        "I((year * 10 + 5).astype(str).str[-2])",
        "last_digit(year)",
        "I(year & 1)",
        "I(np.arange(2.0)[year - 1990])",
        "I(code == '001')",
        "pd.to_numeric(code)",
    ],
)
def test_integers_as_digits_bits_and_indices(fit, term):
    data = pd.DataFrame({"y": STEP, "year": [1990, 1990, 1991, 1991], "code": ["000", "000", "001", "001"]})
    for rows in (data, data.reindex(range(5))):  # the gap makes floats of the years
        result = fit(f"y ~ {term}", rows, missing="drop")
        assert [result.intercept, *result.coef] == pytest.approx([1, 10])
        assert result.predict({"year": [1991.0], "code": ["001"]}) == pytest.approx([11])


def test_fractions_keep_their_spelling(fit):
    result = fit("y ~ I(dose.astype(str) == '1.0')", {"y": STEP, "dose": [0.5, 0.5, 1, 1]})
    assert result.predict({"dose": [1.0]}) == pytest.approx([11])


@pytest.mark.parametrize(
    "term",
    [
        "x.groupby(g).rolling(2).mean()",
        "x.groupby(g).rolling(2).mean().reset_index(level=0, drop=True)",
        "I(x.groupby(g).apply(lambda a: a - 1.5).droplevel(0) + 0 * x.groupby(g).shift())",
    ],
)
def test_results_by_group_go_back_to_their_rows(fit, term):
    result = fit(f"y ~ {term}", DATA, missing="drop")
    assert [result.intercept, *result.coef] == pytest.approx(np.polyfit(x[3:] - 1.5, y[3:], 1)[::-1])


@pytest.mark.parametrize("index", [range(8), [5, 2, 7, 0, 3, 1, 6, 4], list("pqrstuvw")])
def test_functions_see_the_index_of_the_dataframe(fit, index):
    data = DATA.assign(y=np.where(x == 1, nan, y)).set_axis(index)
    kept = data.dropna()

    def within(values):
        return values - values.groupby(data["g"]).transform("mean")

    def by_group(values, groups):
        return values.groupby(groups).expanding().mean().droplevel(0)

    def unlabelled(values):
        return pd.Series(values.to_numpy() ** 2)

    for term, column in {
        "within(x)": within(kept["x"]),
        "by_group(x, g)": by_group(kept["x"], kept["g"])[kept.index],
        "unlabelled(x)": kept["x"] ** 2,
    }.items():
        slope = np.polyfit(column, kept["y"], 1)[0]
        assert fit(f"y ~ {term}", data, missing="drop").coef == pytest.approx([slope])


def test_a_lookup_is_not_taken_for_another_order(fit):
    def price(firms):
        return pd.Series([1.0, 10, 100]).loc[firms]

    result = fit("y ~ price(firm)", DATA.assign(y=price(DATA["firm"]).to_numpy()))
    assert result.predict({"firm": [2, 0, 1]}) == pytest.approx([100, 1, 10])


def test_a_gap_moves_with_its_row_within_a_group(fit):
    data = DATA.assign(z=np.where(x == 1, nan, z))
    result = fit("y ~ I((z > 0).groupby(g).shift())", data, missing="drop")
    assert (result.nobs, *result.coef) == pytest.approx((4, 4))  # rows 3, 6 and 7 against row 5


def test_lagged_categories_stay_categories(fit):
    assert fit("y ~ lag(C(firm))", DATA, missing="drop").coef == pytest.approx([19 / 3, 31 / 3])


def test_dummies_made_by_pandas(fit):
    result = fit("y ~ pd.get_dummies(g, drop_first=True)", DATA)
    assert result.coef == pytest.approx([0, -4], abs=1e-12)
    with pytest.raises(ValueError, match="depends on other rows"):
        result.predict(DATA[:1])


def test_half_precision_is_widened(fit):
    data = pd.DataFrame({"h": (300 + x).astype("float16"), "y": (300 + x) ** 2})
    assert fit("y ~ I(h * h)", data).coef == pytest.approx([1])


@pytest.mark.parametrize("term", ["poly(t, 2)", "bs(t, df=3)"])
def test_bases_of_long_integers(fit, term):
    data = pd.DataFrame({"t": 2**60 + np.arange(8), "y": x**2})
    result = pickle.loads(pickle.dumps(fit(f"y ~ {term}", data)))
    assert result.predict(data[3:4]) == pytest.approx([9])


def test_the_docstring_example(fit):
    assert doctest.testmod(anyols.formula) == (0, 11)


@pytest.mark.parametrize(
    ("formula", "columns", "estimates"),
    [
        ("y ~ I(x > 2)", {"x": [1, 2, 3, 4, nan], "y": [*STEP, 100]}, [1, 10]),
        ("y ~ I(g == 'b')", {"g": [*"aabb", None], "y": [*STEP, 100]}, [1, 10]),
        ("y ~ g", {"g": [*"aabb", ""], "y": [*STEP, 100]}, [1, 10]),
        ("y ~ x.fillna(0)", {"x": [0, 0, 1, 1, nan], "y": [*STEP, 100]}, [1, 10]),
        (
            "y ~ np.where(x > 2, 1, z)",
            {"x": [1, 2, 3, 4, 5], "z": [0, 0, 0, 0, nan], "y": [*STEP, 9]},
            [1, 10],
        ),
        ("y ~ I(np.log(x) > 1)", {"x": [1, 2, 3, 4, -1], "y": [*STEP, 100]}, [1, 10]),
        ("y ~ I(lag(x) > 2)", {"x": [1, 2, 3, 4, nan, 9], "y": [100, *STEP, 100]}, [1, 10]),
        ("y ~ lag(x > 2)", {"x": [1, 2, 3, 4, nan, 9], "y": [100, *STEP, 100]}, [1, 10]),
        ("y ~ I(x > 2).shift()", {"x": [1, 2, 3, 4, nan, 9], "y": [100, *STEP, 100]}, [1, 10]),
        ("y ~ x.diff()", {"x": [0, 1, 3, 6, 10], "y": [100, 2, nan, 6, 8]}, [0, 2]),
        ("I(y > 5) ~ x", {"x": [0, 0, 1, 1, 1], "y": [*STEP, nan]}, [0, 1]),
        ("scale(y) ~ x", {"x": [1, 2, 3, 4], "y": [2, 4, 6, nan]}, [-2, 1]),
        ("scale(y) ~ scale(x)", {"x": [1, 2, 3, nan], "y": [2, 4, 6, 100]}, [0, 1]),
        ("y ~ center(lag(x))", {"x": [1, 2, 3, 4, 5], "y": [9, 2, 4, 6, 8]}, [5, 2]),
        ("y ~ lag(center(x))", {"x": [1, 2, 3, 4, 5], "y": [9, 2, 4, 6, 8]}, [7, 2]),
        ("y ~ center(np.log2(x))", {"x": [-1, 1, 2, 4], "y": [9, 2, 4, 6]}, [4, 2]),
        ("y ~ I(x - x.mean())", {"x": [1, 2, 3, 100], "y": [2, 4, 6, nan]}, [4, 2]),
    ],
)
def test_no_expression_hides_a_missing_value(fit, formula, columns, estimates):
    assert fit(formula, columns, missing="drop").summary().estimate == pytest.approx(estimates)
    with pytest.raises(ValueError, match="missing value at row"):
        fit(formula, columns)


def test_what_is_left_after_dropping_rows(fit):
    assert fit("y ~ I(x > 2)", {"x": [1, 2, 3, 4], "y": STEP}).predict({"x": [nan, 3]}) == pytest.approx(
        [nan, 11], nan_ok=True
    )
    squares = {"x": [1, 2, 3, 4, 5, 6, 7], "y": [1, 4, 9, 16, 25, 36, nan]}
    assert fit("y ~ bs(x, df=3)", squares, missing="drop").predict({"x": [2.5]}) == pytest.approx([6.25])
    data = {"g": pd.Categorical(list("abbcc")), "x": [5, 1, 3, 2, 7], "y": [9, 5, 1, 13, 12]}
    assert fit("y ~ lag(x) + g", data, missing="drop").feature_names == ("lag(x)", "g[T.c]")
    with pytest.raises(ValueError, match=r"np.log\(center\(x\)\) has missing values"):
        fit("y ~ np.log(center(x))", DATA, missing="drop")


def test_each_target_learns_from_its_own_rows(fit):
    data = {"x": [1, 2, 3, 4], "y": [2, 4, 6, nan], "z": [nan, 9, 6, 3], "none": [None] * 4}
    result = fit("scale(y) + center(z) + none ~ x", data, missing="drop")
    assert result.coef[0] == pytest.approx([1, -3, nan], nan_ok=True)
    assert result.intercept[:2] == pytest.approx([-2, 9])


BOTH = {"a": [False, True, False, True], "b": [False, False, True, True]}


@pytest.mark.parametrize(
    ("formula", "columns", "estimates"),
    [
        ("y ~ I(a + b)", BOTH | {"y": [0, 1, 1, 2]}, [0, 1]),
        ("y ~ a.add(b)", BOTH | {"y": [0, 1, 1, 2]}, [0, 1]),
        ("y ~ I(a - b)", BOTH | {"y": [0, 1, -1, 0]}, [0, 1]),
        ("y ~ I(a & ~b)", BOTH | {"y": [0, 1, 0, 0]}, [0, 1]),
        ("y ~ np.log1p(b)", BOTH | {"y": [0, 0, 1, 1]}, [0, 1 / np.log(2)]),
        ("y ~ I((x > 1) + (x > 2))", {"x": [1, 2, 3], "y": [0, 1, 2]}, [0, 1]),
        ("y ~ I(c >= 'mid')", {"c": GRADES, "y": [0, 10, 10, 2, 12, 12]}, [1, 10]),
        ("y ~ I(center(x) * center(x))", {"x": [1, 2, 3, 4, 5], "y": [4, 1, 0, 1, 4]}, [0, 1]),
        ("y ~ C(np.where(x > 2, 'b', 'a'))", {"x": [1, 2, 3, 4], "y": STEP}, [1, 10]),
        ("y ~ np.where(x > 0, np.log2(x), 0)", {"x": [-1, 1, 2, 4], "y": [0, 0, 1, 2]}, [0, 1]),
        ("y ~ pd.cut(x, [0, 2, 4])", {"x": [1, 2, 3, 4], "y": STEP}, [1, 10]),
        ("y ~ x.apply(lambda y: y // 3)", {"x": [1, 2, 3, 4], "y": STEP}, [1, 10]),
        ("y ~ exp10(x)", {"x": [0, 1, 2], "y": [1, 10, 100]}, [0, 1]),
        ("y ~ t.dt.year", {"t": YEARS, "y": [0, 1, 2]}, [-2020, 1]),
        ("y ~ I(t.dt.year**3)", {"t": YEARS, "y": np.array([2020.0, 2021, 2022]) ** 3}, [0, 1]),
        ("y ~ I(t - pd.Timestamp('2020'))", {"t": YEARS, "y": [0, 366, 731]}, [0, 1 / 86_400]),
        ("y ~ pd.to_datetime(t).dt.day", {"t": ["2020-01-01", "2020-01-05"], "y": [1, 5]}, [0, 1]),
        (
            "y ~ C(t.dt.quarter)",
            {"t": pd.period_range("2020Q1", periods=8, freq="Q-MAR"), "y": [1, 2, 3, 4] * 2},
            [1, 1, 2, 3],
        ),
    ],
)
def test_expressions(fit, formula, columns, estimates):
    data = pd.DataFrame(columns)
    result = fit(formula, data)
    assert [result.intercept, *result.coef] == pytest.approx(estimates, rel=1e-9, abs=1e-12 * data.y.max())
    assert result.predict(data[1:3]) == pytest.approx(result.predict(data)[1:3])


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ g * C(firm > 0) + x:g",
        "y ~ g:C(z > 0) - 1",
        "y ~ x:z + g / x + 2:z",
        "y ~ C(g, contr.sum) * z + C(firm, contr.poly)",
        "y ~ C(g, contr.treatment('b')) + C(firm, contr.helmert, levels=[2, 0, 1]):x",
        "y ~ C(g, contr.SAS) + C(firm, {'first': [1, 0, 0], 'last': [0, 0, 1]})",
        "y ~ bs(x, df=4, include_intercept=True) + poly(z, 1)",
        "y ~ cr(x, df=3) + hashed(g, 2):z - 1",
        "y ~ (x + z + Q('firm'))**2 + {x * x} + standardize(np.exp(x))",
    ],
)
@pytest.mark.filterwarnings("ignore::anyols.RankWarning")
def test_columns_are_those_of_formulaic(fit, formula):
    import formulaic

    expected = pd.DataFrame(formulaic.model_matrix(formula, DATA).rhs).drop(
        columns="Intercept", errors="ignore"
    )
    result = fit(formula, DATA)
    assert result.feature_names == tuple(expected)
    assert result.coef == pytest.approx(anyols.fit(expected, y, intercept="- 1" not in formula).coef)


def test_names_that_formulaic_would_confuse(fit):
    cells = {"CD4+": [-1, 0, 1, -1, 0, 1], "CD4-": [10, 10, 10, 30, 30, 30], "y": [0, 1, 2, 4, 5, 6]}
    assert fit("y ~ scale(`CD4+`) + scale(`CD4-`)", cells).coef == pytest.approx([0.8**0.5, 0.2 * 120**0.5])
    result = fit("np.log(`yield`) ~ C(`class`)", {"class": [1, 1, 2, 2], "yield": np.exp(STEP)})
    assert (result.feature_names, result.coef) == (("C(`class`)[T.2]",), pytest.approx([10]))
    assert fit("y ~ I(g == ')~`')", {"g": ["a", "a", ")~`", ")~`"], "y": STEP}).coef == pytest.approx([10])
    assert fit("y ~ np.abs(µg) + a.b", {"µg": x, "a.b": z, "y": y}).coef == pytest.approx([2, 3])
    data = DATA.assign(**{"x:z": x**2, "Intercept": x**3, "g[T.b]": x**4})
    assert fit("y ~ `x:z` + Intercept + `g[T.b]` + g + x:z", data).summary().names == (
        *("Intercept", "`x:z`", "`Intercept`", "`g[T.b]`", "g[T.b]", "g[T.c]", "x:z"),
    )


def test_variables_named_like_columns_and_transforms(fit):
    from math import log  # noqa: F401

    C, I, contr, Sum, degree = 1.0, len, "text", 7, 2  # noqa: E741, F841
    data = pd.DataFrame({"k": [1, 1, 2, 2], "C": [5, 6, 7, 9], "np": 1, "degree": nan, "y": STEP})
    assert fit("y ~ C(k)", data).summary().estimate == pytest.approx([1, 10])
    assert fit("y ~ C(I(np.abs(k * np)), contr.sum)", data).summary().estimate == pytest.approx([6, -5])
    assert fit("y ~ C(log(k), Sum)", data).summary().estimate == pytest.approx([6, -5])
    assert fit("y ~ poly(C, degree)", data).nobs == 4
    dated = {"time": YEARS, "date": YEARS, "y": [0, 1, 2]}
    assert {time.__name__, date.__name__} <= set(dated)
    assert fit("y ~ time.dt.year", dated).coef == pytest.approx([1])
    assert fit("y ~ I(date.max() - date)", dated).coef < 0

    def scale(values):
        return values / 10

    assert fit("y ~ scale(k)", data).coef == pytest.approx([100])


def trimmed(values):
    return values.clip(upper=values.median() + 10)


def test_terms_that_depend_on_other_rows(fit):
    from sklearn.preprocessing import scale  # noqa: F401

    for term in ("I(x - x.mean())", "x.rank()", "scale(x)", "x.cumsum()", "lag(x)", "pd.qcut(x, 2)"):
        result = fit(f"y ~ {term}", DATA, missing="drop")
        assert np.nansum(result.residuals(DATA) ** 2) == pytest.approx(result.rss)
        for rows in (DATA[3:], DATA[3:4], DATA.assign(x=x + 1)):
            with pytest.raises(ValueError, match="depends on other rows") as error:
                result.predict(rows)
            assert term in str(error.value)
    for formula in ("y ~ np.arange(8)", "y ~ C(g, contr.treatment(g.iloc[0]))"):
        with pytest.raises(ValueError, match="depends on other rows"):
            fit(formula, DATA).predict(DATA[::-1])
    assert fit("y ~ C(g, levels=g.unique())", DATA).predict({"g": list("cab")}) == pytest.approx([5, 9, 9])
    harmless_so_far = fit("y ~ trimmed(x)", DATA)
    assert harmless_so_far.predict({"x": [1, 2]}) == pytest.approx([3, 5])
    with pytest.raises(ValueError, match=r"trimmed\(x\) depends on other rows"):
        harmless_so_far.predict({"x": [1, 2, 100]})


def test_new_data_of_another_kind(fit):
    flags = fit("y ~ C(k)", {"k": [False, False, True, True], "y": STEP})
    assert flags.predict({"k": [0, 1]}) == pytest.approx([1, 11])
    grades = fit("y ~ I(c >= 'mid')", {"c": GRADES, "y": [0, 10, 10, 2, 12, 12]})
    assert grades.predict({"c": ["high", "low"]}) == pytest.approx([11, 1])
    with pytest.raises(ValueError, match=r"not seen, in column 'c': 'top'"):
        grades.predict({"c": ["top"]})
    with pytest.raises(ValueError, match=r"not seen, in C\(firm // 2\), from column 'firm': 4"):
        fit("y ~ C(firm // 2)", DATA).predict({"firm": [9]})
    with pytest.raises(TypeError, match="'t' holds numbers, but the fit had dates"):
        fit("y ~ t", {"t": YEARS, "y": [0, 1, 2]}).predict({"t": [2023]})
    hours = pd.date_range("2020", periods=3, freq="h", tz="Asia/Tokyo")
    local = fit("y ~ t.dt.hour", {"t": hours, "y": [0, 1, 2]})
    assert local.predict({"t": hours.tz_convert("UTC")}) == pytest.approx([0, 1, 2])
    with pytest.raises(TypeError, match="'t' holds dates without a time zone"):
        local.predict({"t": hours.tz_localize(None)})


@pytest.mark.parametrize(
    "pattern",
    ["%Y-%m-%d", "%Y-%m", "%d/%m/%Y", "%d.%m.%y", "%Y-%m-%dT%H:%M:%SZ", "%d %b %Y", "%A, %B %d, %Y", "%b-%y"],
)
def test_dates_as_text(fit, pattern):
    data = DATA.assign(t=pd.date_range("2024-01-13", periods=4, freq="40D").repeat(2).strftime(pattern))
    with pytest.raises(TypeError, match=r"'t' holds dates as text.*C\(t\)"):
        fit("y ~ t", data)
    assert fit("y ~ C(t)", data).rank == 4


def test_text_from_other_libraries(fit):
    import polars as pl

    data = pd.read_csv(io.StringIO("g,y\na,0\na,2\nb,10\nb,12\n"), dtype_backend="pyarrow")
    assert fit("y ~ g", data).summary().estimate == pytest.approx([1, 10])
    for dtype, name in [(pl.Categorical, "g[T.b]"), (pl.Enum(["b", "a"]), "g[T.a]")]:
        data = pl.DataFrame({"g": pl.Series(list("bbaa"), dtype=dtype), "y": STEP})
        assert fit("y ~ g", data).feature_names == (name,)


@pytest.mark.parametrize("term", ["t", "center(t)", "I(t - 2**60)", "lag(t, 0)"])
def test_long_integers_keep_their_digits(fit, term):
    import polars as pl
    import pyarrow as pa

    if np.finfo(np.longdouble).nmant < 63:
        pytest.skip("beside a gap they need a longer float")
    columns = {"t": [*(2**60 + i for i in range(8)), None], "z": [*z, 1], "y": [*y, 0]}
    for data in (columns, pl.DataFrame(columns), pa.table(columns), pl.DataFrame(columns)[:8]):
        assert fit(f"y ~ {term} + z", data, missing="drop").coef == pytest.approx([2, 3])
        assert fit(f"{term} ~ y + z", data, missing="drop").coef == pytest.approx([21 / 44, -63 / 44])


@pytest.mark.parametrize("first", [2**60, 2**70, Decimal(2**60)])
def test_long_ids_stay_distinct(fit, first):
    data = DATA.assign(id=pd.Series([first + firm for firm in DATA.firm.tolist()], dtype=object))
    assert fit("y ~ C(id)", data).coef == pytest.approx([28 / 3, 32 / 3])
    assert fit("y ~ x", data, cov=anyols.Cluster("id")).summary().df == 2


def test_float32_stays_float32(fit):
    data = DATA.astype({"x": "float32", "z": "float32", "y": "float32"})
    for rows in (data, data.assign(x=data.x.where(x != 3))):
        for formula in ("y ~ x * z", "firm ~ scale(x)", "y ~ I(x * (z > 0)) + z:g"):
            assert fit(formula, rows, missing="drop").coef.dtype == np.float32
        assert fit("y ~ x + firm", rows, missing="drop").coef.dtype == np.float64


def test_the_left_side_is_evaluated_and_its_raw_column_refused(fit):
    data = pd.DataFrame({"x": [1.0, 2, 3, 4], "y": np.exp([2.0, 4, 6, 8])})
    result = fit("np.log(y) ~ x", data)
    assert result.residuals(data) == pytest.approx([0, 0, 0, 0])
    assert result.evaluate(data, np.log(data.y)).r2 == pytest.approx(1)
    for raw in (data.y, data.y.to_numpy("float32"), list(data.y)):
        with pytest.raises(ValueError, match=r"y is the column 'y', but .* is np.log\(y\)"):
            result.evaluate(data, raw)
    assert fit("np.abs(y) ~ x", data).residuals(data, data.y).sum() == pytest.approx(0, abs=1e-9)
    with pytest.raises(TypeError, match="y is required"):
        result.residuals(data.x.to_numpy())
    with pytest.raises(ValueError, match="lacks the column 'y'"):
        result.residuals(data[["x"]])


def test_rows_that_the_fit_left_out(fit):
    data = pd.DataFrame({"g": list("aabbc"), "y": [*STEP, nan]})
    result = fit("y ~ g", data, missing="drop")
    for given in (None, data.y):
        assert anyols.influence(result, data, given, missing="drop").leverage == pytest.approx(
            [0.5] * 4 + [0]
        )
    assert result.predict(data) == pytest.approx([1, 1, 11, 11, nan], nan_ok=True)

    data = pd.DataFrame({"g": list("aabbac"), "y": [*STEP, 4, 9]})
    result = fit("y ~ g", data, weights=data.index < 4)
    assert result.residuals(data) == pytest.approx([-1, 1, -1, 1, 3, nan], nan_ok=True)
    assert result.evaluate(data, weights=data.index == 4).mse == pytest.approx(9)
    with pytest.raises(ValueError, match="not seen, in column 'g': 'c'"):
        result.evaluate(data, weights=data.index >= 4, missing="drop")

    data = DATA.assign(x=pd.Series([*x[:7], "n/a"], dtype=object))
    assert np.isnan(fit("y ~ x", data, weights=x < 7).residuals(data)).tolist() == list(x == 7)


def test_the_callers_arrays_serve_only_the_fitted_frame(fit):
    vector = x.copy()
    result = fit("y ~ vector + z", DATA)
    assert result.evaluate(DATA).mse == pytest.approx(1)
    for changed, data in [(result, DATA[::-1]), (pickle.loads(pickle.dumps(result)), DATA)]:
        with pytest.raises(ValueError, match="lacks the column 'vector'"):
            changed.evaluate(data)
    vector[0] = 5
    with pytest.raises(ValueError, match="lacks the column 'vector'"):
        result.evaluate(DATA)


def test_a_pickle_of_0_2_0_keeps_its_columns(fit):
    """That release took exp10 as a tenth power, + on booleans as "or", and empty text as a level."""
    import formulaic

    data = DATA.assign(a=x > 2, b=z > 0, g=DATA.g.replace("c", ""), **{"x 1": x})
    right = "exp10(x) + I(a + b) + C(g, contr.sum):scale(`x 1`) + lag(x) + x.rank() + hashed(g, 2) + 2:z"
    old = formulaic.model_matrix(right, data, na_action="ignore")
    columns = ["x", "a", "b", "g", "x 1", "z"]
    state = {"spec": old.model_spec, "uses": {"exp10"}, "columns": columns, "categories": ["g"]}
    design = anyols.formula.Design.__new__(anyols.formula.Design)
    design.__setstate__(state | {"modules": {}, "context": {}})
    found = pickle.loads(pickle.dumps(design)).predictors(data[2:], None)[0]
    expected = pd.DataFrame(old.model_spec.get_model_matrix(data[2:])).drop(columns="Intercept")
    assert list(found) == list(expected)
    assert found[1:].to_numpy() == pytest.approx(expected[1:].to_numpy(float))
    with pytest.raises(TypeError, match="did not keep the left side"):
        design.rows(data, None, None, None, "drop")


def test_a_pickle_holds_plain_data_and_no_rows(fit):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(20_000, 3)), columns=list("xyz"))
    data = data.assign(
        t=rng.choice(YEARS, 20_000), c=pd.Categorical(data.y > 0), x=data.x.where(data.y < 2.5)
    )
    formula = "scale(y) ~ bs(x, df=4) + C(t, contr.sum) + c:halved(z) + x.rank():np.sign(z)"
    design = fit(formula, data, missing="drop")._layout.design
    pickled = pickle.dumps(design, protocol=2)
    modules = {name.split()[0] for op, name, _ in pickletools.genops(pickled) if op.name == "GLOBAL"}
    assert {name for name in modules if name.startswith(("anyols", "formulaic", "pandas"))} == {
        "anyols.formula"
    }
    assert len(pickled) < 6000
    with pytest.raises(ValueError, match="later release"):
        anyols.formula.Design.__new__(type(design)).__setstate__(design.__getstate__() | {"version": 2})
