"""What holds for every formula, tried on generated formulas and frames."""

import io
import pickle
import re

import numpy as np
import pandas as pd
import pytest

import anyols

pytestmark = pytest.mark.filterwarnings("ignore::anyols.RankWarning")

# A field such as {x} stands for that column. Each list holds the factors that use one group of columns.
FACTORS = [
    [
        "{x}",
        "scale({x})",
        "poly({x}, 2)",
        "bs({x}, df=4)",
        "cr({x}, df=3, constraints='center')",
        "I({x} > 0)",
    ],
    [
        "np.log({z})",
        "center(np.sqrt({z}))",
        "I(np.log({z}) > 1)",
        "np.where({z} > 3, {z}, 0)",
        "{z}.fillna(0)",
    ],
    ["{g}", "C({g}, contr.sum)", "I({g} == 'b')", "{g}.str.upper()", "C({g}, contr.treatment('b'))"],
    ["{k}", "C({k})", "I({k}**2 * {k})", "C({k} % 2)", "{k}.isin([1, 3])"],
    ["{b}", "C({b})", "I({b} + ({k} > 1))", "I(~{b})", "np.exp({b})"],
    ["scale({t})", "C({t}.dt.quarter)", "{t}.dt.day", "I({t} > '2024-07-01')"],
    ["{c}", "I({c} >= 'mid')", "C({c}, contr.poly)"],
]
NEED_OTHER_ROWS = [
    *["I({v} - {v}.mean())", "{v}.rank()", "I({v} > np.median({v}))", "{v}.cumsum()", "pd.qcut({v}, 2)"],
    *["I({v} / {v}.max())", "{v}.clip(upper={v}.quantile(0.9))", "{v}.groupby({g}).transform('mean')"],
]
LAGS = ["lag({v})", "scale(lag({v}, 2))", "bs(lag({v}), df=3)", "{v}.diff()"]
TARGETS = ["{y}", "{y}", "scale({y})", "np.log({y})", "I({y} > 10)", "I({y} - {v})", "{y} + center({v})"]
COLUMNS = dict(zip("xzgkbtcvy", "xzgkbtcvy", strict=True))
GRADES = ["low", "mid", "high", "top"]
N = 90


@pytest.fixture
def fit(once):
    import anyols.formula

    return anyols.formula.fit


@pytest.fixture(params=range(25))
def rng(request):
    return np.random.default_rng(request.param)


def some_template(rng, groups=FACTORS, extra=(), targets=TARGETS):
    factors = [rng.choice(groups[i]) for i in rng.permutation(len(groups))[: rng.integers(1, 4)]]
    right = factors[0] + "".join(rng.choice([" + ", " + ", " * ", ":"]) + factor for factor in factors[1:])
    more = f" + {rng.choice(extra)}" if extra else ""
    return f"{rng.choice(targets)} ~ {right}{more}" + " - 1" * int(rng.random() < 0.2)


def columns_in(template):
    return sorted(set(re.findall(r"\{(\w)\}", template)))


def some_frame(rng):
    return pd.DataFrame(
        {
            "x": rng.normal(size=N).round(6),
            "z": rng.uniform(1, 6, N).round(6),
            "g": rng.choice(list("abc"), N),
            "k": rng.integers(4, size=N),
            "b": rng.random(N) < 0.5,
            "t": pd.Timestamp("2024") + pd.to_timedelta(rng.integers(365, size=N), "D"),
            "c": pd.Categorical(rng.choice(GRADES[:3], N), GRADES, ordered=True),
            "v": rng.normal(size=N).round(6),
            "y": rng.uniform(5, 15, N).round(6),
            "w": rng.integers(1, 4, N),
            "firm": rng.integers(12, size=N),
        }
    )


def with_junk(rng, data, template):
    """Mix in rows with new levels and wild values, each with a reason to be left out.

    Returns the frame, which of its rows are the original ones, and the options that leave out the others.
    """
    factor = rng.choice(["weights", "counts"])
    reasons = ["w", "firm", *columns_in(template.partition("~")[2] if "+ center" in template else template)]
    reasons += ["negative z"] * bool(re.search(r"(log|sqrt)\(\{z", template))
    wild = {"x": 50.0, "z": 99.0, "g": "A", "k": -7, "t": pd.Timestamp("1999"), "v": -40.0, "y": 1e4}
    junk = data[: len(reasons)].assign(**wild, c=pd.Categorical(["top"] * len(reasons), GRADES, ordered=True))
    for row, reason in enumerate(reasons):
        name, value = {"w": ("w", 0), "negative z": ("z", -1)}.get(reason, (reason, np.nan))
        junk[name] = junk[name].where(junk.index != row, value)
    places = np.argsort(np.r_[np.arange(N), rng.uniform(-1, N, len(junk))])
    options = {factor: "w", "missing": "drop"}
    return pd.concat([data, junk]).iloc[places], places < N, options


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-8, atol=1e-9)


def assert_same_fit(actual, expected):
    assert actual.feature_names == expected.feature_names
    for name in ("coef", "intercept", "rss", "nobs"):
        assert_close(getattr(actual, name), getattr(expected, name))


def test_leaving_rows_out_equals_not_having_them(fit, rng):
    template, data = some_template(rng, extra=[*NEED_OTHER_ROWS, *["{v}"] * 8]), some_frame(rng)
    formula, cov = template.format(**COLUMNS), anyols.Cluster("firm")
    dirty, original, options = with_junk(rng, data, template)
    expected = fit(formula, data, cov=cov, **options | {"missing": "raise"})
    assert_same_fit(fit(formula, dirty, cov=cov, **options), expected)
    masked = {"weights": None, "counts": None} | {next(iter(options)): dirty.w * original}
    assert_same_fit(fit(formula, dirty, cov=cov, **masked), expected)


def test_a_missing_value_is_never_hidden(fit, rng):
    template, data = some_template(rng), some_frame(rng)
    formula, row = template.format(**COLUMNS), rng.integers(N)
    result = fit(formula, data)
    for name in columns_in(template):
        gapped = data.assign(**{name: data[name].where(data.index != row)})
        with pytest.raises(ValueError, match=f"row {row}, column '{name}'"):
            fit(formula, gapped)
        if name in columns_in(template.partition("~")[2]):
            assert np.unique(np.nonzero(np.isnan(result.predict(gapped)))[0]).tolist() == [row]


def test_a_row_is_predicted_alone_as_among_others(fit, rng):
    template, data = some_template(rng), some_frame(rng)
    result = fit(template.format(**COLUMNS), data)
    together, unpickled = result.predict(data), pickle.loads(pickle.dumps(result))
    for rows in (*rng.integers(N, size=(3, 1)), rng.integers(N, size=7)):
        assert_close(unpickled.predict(data.iloc[rows]), together[rows])
        assert_close(unpickled.residuals(data.iloc[rows]), result.residuals(data)[rows])


@pytest.mark.parametrize("term", NEED_OTHER_ROWS + LAGS)
def test_a_term_that_needs_other_rows_is_refused_by_name(fit, term):
    rng = np.random.default_rng(len(term))
    data = some_frame(rng)
    result = fit(some_template(rng, extra=[term]).format(**COLUMNS), data, missing="drop")
    for rows in (data[:1], data[1:], data[::-1]):
        with pytest.raises(ValueError, match=re.escape(term.format(**COLUMNS)) + " depends on other rows"):
            result.predict(rows)


def test_new_data_has_the_fitted_kinds(fit, rng):
    template, data = some_template(rng), some_frame(rng)
    result = fit(template.format(**COLUMNS), data)
    alike = data.assign(
        g=pd.Categorical(data.g, list("cba"), ordered=True),
        k=data.k.astype("Float32"),
        b=data.b.astype("int8"),
        t=data.t.dt.date,
        c=data.c.astype(str) if rng.random() < 0.5 else data.c.cat.reorder_categories(GRADES[::-1]),
    )
    assert_close(result.predict(alike), result.predict(data))
    kinds = {"number": data.x, "date": data.t, "duration": data.t - data.t.min(), "text": data.g}
    for name in columns_in(template.partition("~")[2]):
        own = {"t": "date", "g": "text"}.get(name, None if name == "c" else "number")
        for other in (values for kind, values in kinds.items() if kind != own):
            with pytest.raises((TypeError, ValueError), match=f"column '{name}'"):
                result.predict(data.assign(**{name: other}))


def test_a_csv_file_gives_one_fit_in_every_library(fit, rng):
    import polars as pl
    import pyarrow.csv

    template, data = some_template(rng, FACTORS[:-1]), some_frame(rng)
    dirty, _, options = with_junk(rng, data, template)
    formula, text = template.format(**COLUMNS), dirty.convert_dtypes().to_csv(index=False).encode()
    options["cov"] = anyols.Cluster("firm")
    tables = [
        pd.read_csv(io.BytesIO(text), parse_dates=["t"]),
        pd.read_csv(io.BytesIO(text), parse_dates=["t"], dtype_backend="numpy_nullable"),
        pd.read_csv(io.BytesIO(text), engine="pyarrow", dtype_backend="pyarrow"),
        pl.read_csv(text, try_parse_dates=True),
        pyarrow.csv.read_csv(io.BytesIO(text)),
    ]
    expected = fit(formula, data, **options)
    for table in tables:
        result = fit(formula, table, **options)
        assert_same_fit(result, expected)
        assert_close(result.predict(data), expected.predict(data))
    for table in (pd.read_csv(io.BytesIO(text)), pl.read_csv(text)):
        with pytest.raises(TypeError, match="'t' holds dates as text"):
            fit("y ~ t", table, missing="drop")


AWKWARD_NAMES = [
    *["C", "I", "Q", "np", "contr", "scale", "center", "poly", "bs", "Intercept", "1", "0", ".", "f0", "_0"],
    *["a b", "a_b", "a+b", "a-b", "a:b", "class", "None", "µ", "μ", "x'", 'x"', "(", "~", "_quoted0", "df"],
]


def test_names_cannot_collide(fit, rng):
    template, data = some_template(rng), some_frame(rng)
    chosen = rng.permutation(AWKWARD_NAMES).tolist()
    names = dict(zip(COLUMNS, chosen, strict=False))
    renamed = data.rename(columns=names).assign(**dict.fromkeys(chosen[len(names) :], np.nan))
    formula = template.format(**{field: f"`{name}`" for field, name in names.items()})
    variables = {name: [1.0, "text", np.zeros(N)][rng.integers(3)] for name in AWKWARD_NAMES}
    result = eval("fit(formula, renamed)", variables | {"fit": fit, "formula": formula, "renamed": renamed})
    expected = fit(template.format(**COLUMNS), data)
    assert_close(result.coef, expected.coef)
    assert_close(result.residuals(renamed[:5]), expected.residuals(data[:5]))
    assert len(set(result.summary().names)) == len(expected.summary().names)


def test_the_fitted_frame_always_works(fit, rng):
    plt, plot = pytest.importorskip("matplotlib.pyplot"), pytest.importorskip("anyols.plot")
    plt.switch_backend("agg")
    targets = ["{y}", "np.log({y})", "I({y} - {y}.mean())"]
    template = some_template(rng, extra=[*NEED_OTHER_ROWS, *LAGS, *LAGS, *["outside"] * 4], targets=targets)
    dirty, original, options = with_junk(
        rng, some_frame(rng), re.sub(r"(lag\(\{v|\{v\}\.diff)", "", template)
    )
    outside = rng.normal(size=len(dirty))  # noqa: F841
    if rng.random() < 0.5:
        options[next(iter(options))] = dirty.w.to_numpy()
    result = fit(template.format(**COLUMNS), dirty, cov=anyols.Cluster("firm"), **options)

    leverage = anyols.influence(result, dirty, **options).leverage
    residuals, used = (
        result.residuals(dirty),
        ~np.isnan(anyols.influence(result, dirty, **options).loo_residuals),
    )
    assert not leverage[~original].any()
    assert_close(leverage @ (dirty.w if "counts" in options else np.ones(len(dirty))), result.rank)
    assert_close(np.nansum((dirty.w * residuals**2)[original]), result.rss)
    assert_close(result.evaluate(dirty, **options), [result.mse, result.r2])
    assert np.isfinite(residuals[used]).all()
    if rng.random() < 0.3:
        drawn = plot.regression(result, dirty, **options), plot.diagnostics(result, dirty, **options).axes[0]
        assert {len(ax.collections[0].get_offsets()) for ax in drawn} == {
            np.isfinite(residuals[original]).sum()
        }
        plt.close("all")
