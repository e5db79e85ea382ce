"""Plots of a formula's fit, against least squares on columns that are built here by hand."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import interpolate, stats

import anyols
from anyols._inputs.layout import Factor

pytest.importorskip("matplotlib").use("agg")
plt = pytest.importorskip("matplotlib.pyplot")
dates = pytest.importorskip("matplotlib.dates")
pd = pytest.importorskip("pandas")
pytest.importorskip("formulaic")
datasets = pytest.importorskip("sklearn.datasets")
formula = pytest.importorskip("anyols.formula")
plot = pytest.importorskip("anyols.plot")

DATA = datasets.load_diabetes(as_frame=True, scaled=False).frame.rename(columns={"target": "y"})
DATA["group"] = pd.cut(DATA.age, [0, 40, 60, 99], labels=["young", "middle", "old"])
y, bmi, bp, sex = (DATA[name].to_numpy() for name in ("y", "bmi", "bp", "sex"))
GROUP = DATA.group.cat.codes.to_numpy()


@pytest.fixture(autouse=True)
def once(xp):
    if xp.name != "numpy":
        pytest.skip("the same on every backend")
    yield
    plt.close("all")


def close(actual, expected):
    np.testing.assert_allclose(np.asarray(actual, float), expected, rtol=1e-7, atol=1e-7)


class Reference:
    """The textbook's formulas. `build` gives the columns after the intercept."""

    def __init__(self, build, *columns, target=y):
        self.design = lambda *at: np.column_stack(np.broadcast_arrays(1.0, *build(*at)))
        X = self.design(*columns)
        self.inverse, df = np.linalg.pinv(X), len(X) - X.shape[1]
        self.coef = self.inverse @ target
        self.residuals = target - X @ self.coef
        self.scale = stats.t.ppf(0.975, df) * np.sqrt(self.residuals @ self.residuals / df)

    def mean(self, *at):
        return self.design(*at) @ self.coef

    def limits(self, *at):
        half = self.scale * np.linalg.norm(self.design(*at) @ self.inverse, axis=1)
        return np.column_stack([self.mean(*at) - half, self.mean(*at) + half])

    def check(self, ax, curve, *held):
        along, middle = ax.lines[curve].get_data()
        close(middle, self.mean(along, *held))
        corners = ax.collections[1 + curve].get_paths()[0].vertices
        ends = [corners[corners[:, 0] == a, 1] for a in along]
        close([(a.min(), a.max()) for a in ends], self.limits(along, *held))


def draw(text, data=DATA, **options):
    return plot.regression(formula.fit(text, data), data, **options)


def points(ax):
    return np.asarray(ax.collections[0].get_offsets()).T


def texts(labels):
    return [label.get_text() for label in labels]


def legend(ax):
    return texts(ax.get_legend().get_texts())


def spline(x):
    knots = np.r_[[bmi.min()] * 4, np.median(bmi), [bmi.max()] * 4]
    return interpolate.BSpline.design_matrix(x, knots, 3).toarray().T[1:]


@pytest.mark.parametrize(
    ("terms", "build"),
    [
        ("bmi + I(bmi**2)", lambda x: [x, x * x]),
        ("poly(bmi, 3)", lambda x: [x, x**2, x**3]),
        ("np.log(bmi)", lambda x: [np.log(x)]),
        ("bs(bmi, df=4)", spline),
    ],
)
def test_the_curve_follows_the_column(terms, build):
    ax = draw(f"y ~ {terms}")
    Reference(build, bmi).check(ax, 0)
    close(points(ax), [bmi, y])
    close(ax.lines[0].get_xdata()[[0, -1]], [bmi.min(), bmi.max()])
    assert np.diff(ax.lines[0].get_xdata()).max() < np.ptp(bmi) / 99
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_title("left")) == ("bmi", "y", "")


@pytest.mark.parametrize("feature", ["bmi", 1, 2])
def test_other_terms_are_at_their_means(feature):
    ax = draw("np.log(y) ~ np.log(bp) + bmi + I(bmi**2)", feature=feature)
    expected = Reference(lambda x, w: [x, x * x, w], bmi, np.log(bp), target=np.log(y))
    expected.check(ax, 0, np.log(bp).mean())
    close(points(ax), [bmi, expected.mean(bmi, np.log(bp).mean()) + expected.residuals])
    assert ax.get_ylabel() == "np.log(y)"
    assert "other terms at their means" in ax.get_title("left")


def test_a_curve_for_each_level_with_a_third_column_at_its_median():
    ax = draw("y ~ bmi * bp + bmi * group")
    expected = Reference(
        lambda x, w, g: [x, w, x * w, g == 1, g == 2, x * (g == 1), x * (g == 2)], bmi, bp, GROUP
    )
    for level in range(3):
        expected.check(ax, level, 93, level)
        close(ax.lines[level].get_xdata()[-1], bmi[level == GROUP].max())
    close(points(ax), [bmi, expected.mean(bmi, np.median(bp), GROUP) + expected.residuals])
    assert legend(ax) == ["group = young", "group = middle", "group = old"]
    assert "bp = 93" in ax.get_title("left")
    assert "group = middle" in draw("y ~ bmi * bp + bmi * group", by="bp").get_title("left")


def test_curves_at_quantiles():
    ax, expected = draw("y ~ bmi * bp"), Reference(lambda x, w: [x, w, x * w], bmi, bp)
    marks = np.quantile(bp, [0.1, 0.5, 0.9], method="inverted_cdf")
    for curve, mark in enumerate(marks):
        expected.check(ax, curve, mark)
    nearest = marks[abs(bp[:, None] - marks).argmin(axis=1)]
    close(points(ax)[1], expected.mean(bmi, nearest) + expected.residuals)
    assert legend(ax) == [f"bp = {mark:g}" for mark in marks]
    assert legend(draw("y ~ bmi + sex", by="sex")) == ["sex = 1", "sex = 2"]


def test_a_category_gets_means_with_intervals():
    ax, expected = draw("y ~ group + bmi"), Reference(lambda g, x: [g == 1, g == 2, x], GROUP, bmi)
    at = np.arange(3), bmi.mean()
    close(ax.lines[0].get_ydata(), expected.mean(*at))
    close(np.array(ax.collections[1].get_segments())[..., 1], expected.limits(*at))
    close(points(ax)[0].round(), GROUP)
    close(points(ax)[1], expected.mean(GROUP, bmi.mean()) + expected.residuals)
    assert texts(ax.get_xticklabels()) == ["young", "middle", "old"]
    assert texts(draw("y ~ C(sex)").get_xticklabels()) == ["1", "2"]


@pytest.mark.parametrize("form", ["plain", "zoned", "objects", "periods", "arrow"])
def test_dates(form):
    days = pd.Series(pd.date_range("2020-01-01", periods=len(y)))
    column = {
        "plain": lambda: days,
        "zoned": lambda: days.dt.tz_localize("Asia/Tokyo"),
        "objects": lambda: days.dt.date,
        "periods": lambda: days.dt.to_period("D"),
        "arrow": lambda: days.astype("timestamp[s][pyarrow]"),
    }[form]()
    ax, first = draw("y ~ poly(day, 2)", DATA.assign(day=column)), dates.date2num(days[0])
    Reference(lambda t: [t - first, (t - first) ** 2], first + np.arange(len(y))).check(ax, 0)
    ax.figure.canvas.draw()
    assert "2021" in texts(ax.get_xticklabels())


@pytest.mark.parametrize("library", ["dict", "polars", "pyarrow"])
def test_any_kind_of_table(library):
    data = {"y": y, "bmi": bmi, "g": DATA.group.tolist(), "wait": (60 * bp).astype("timedelta64[ms]")}
    expected = draw("y ~ np.log(bmi) * g + wait", pd.DataFrame(data))
    if library != "dict":
        data = getattr(pytest.importorskip(library), "table" if library == "pyarrow" else "DataFrame")(data)
    ax = draw("y ~ np.log(bmi) * g + wait", data)
    close(ax.lines[2].get_xydata(), expected.lines[2].get_xydata())
    close(points(draw("y ~ wait", data))[0], (60 * bp).astype(int) / 1000)


def test_counts_gaps_and_the_callers_arrays():
    counts, mass = np.arange(len(y)) % 3, np.where(np.arange(len(y)) == 1, np.nan, bmi)
    options = {"counts": counts, "missing": "drop"}
    ax = plot.regression(formula.fit("y ~ np.log(mass) * bp + s5", DATA, **options), DATA, **options)
    long = DATA.assign(mass=mass).iloc[np.repeat(np.arange(len(y)), counts)].dropna()
    expected = draw("y ~ np.log(mass) * bp + s5", long)
    for line, other in zip(ax.lines, expected.lines, strict=True):
        close(line.get_xydata(), other.get_xydata())


def test_many_levels():
    data = DATA.assign(ward=np.arange(len(y)) % 200)
    ax = draw("y ~ bmi + I(bmi**2) + C(ward)", data)
    dummies = np.eye(200)[data.ward][:, 1:]
    Reference(lambda x, d: [x, x * x, *d.T], bmi, dummies).check(ax, 0, dummies.mean(axis=0))
    ax = draw("y ~ bmi * C(ward)", DATA.assign(ward=data.ward % 20))
    assert (len(ax.lines), len(ax.collections), ax.get_legend()) == (20, 1, None)
    assert "20 levels of ward" in ax.get_title("left")


def test_steps_that_skip_a_level_use_the_datas_own_values():
    data = DATA[DATA.age // 10 != 4]
    along, middle = draw("y ~ C(age // 10)", data).lines[0].get_data()
    close(middle, data.groupby(data.age // 10).y.mean()[along // 10])


def test_straight_lines_where_the_formula_cannot_be_followed():
    close(points(draw("y ~ np.log(bmi)", feature="np.log(bmi)")), [np.log(bmi), y])
    fit = formula.fit("y ~ np.log(bmi)", DATA)
    close(points(plot.regression(fit, np.log(bmi), y)), [np.log(bmi), y])
    close(points(draw("y ~ I(bmi - bmi.mean())")), [bmi - bmi.mean(), y])
    with pytest.raises(ValueError, match=r"depends on other rows.*feature='I\(bmi"):
        draw("y ~ I(bmi - bmi.mean())", feature="bmi")
    # Such a term does no harm to the curves of other columns.
    ax = draw("y ~ np.log(bmi) + I(bp - bp.mean())")
    Reference(lambda x, w: [np.log(x), w], bmi, bp).check(ax, 0, bp.mean())


def test_rows_where_the_curve_has_no_value_are_counted():
    data = DATA.assign(more=bp + bmi / 10)
    ax, marks = draw("y ~ np.log(more - bp)", data), np.array([78, 93, 113])
    hidden = (data.more < marks[abs(bp[:, None] - marks).argmin(axis=1)]).sum()
    assert len(points(ax)[0]) == len(y) - hidden
    assert f"no value at {hidden} of the rows" in " ".join(ax.get_title("left").split())


def test_a_curve_that_is_not_estimable():
    with pytest.warns(anyols.RankWarning):
        ax = draw("y ~ bmi + twice", DATA.assign(twice=2 * bmi))
    assert (ax.lines[0].get_linestyle(), legend(ax)) == ("--", ["Slope not estimable"])
    with pytest.warns(anyols.RankWarning):
        ax = draw("y ~ bmi + I(2 * bmi)")
    Reference(lambda x: [x], bmi).check(ax, 0)


def test_a_transformed_target_is_named():
    fit = formula.fit("np.log(y) ~ bmi", DATA)
    assert plot.regression(fit, DATA, np.log(y)).get_ylabel() == "np.log(y)"
    assert plot.diagnostics(fit, DATA).axes[0].get_xlabel() == "Fitted values of np.log(y)"
    assert plot.coefficients(fit).get_xlabel().endswith("for np.log(y)")


def test_names_are_text():
    bad = ["$^$", "_$^^$"]
    data = pd.DataFrame({"$_$": y, "$a^$": bmi, "$b^$": np.where(sex == 1, *bad), "$c^$": bp})
    fit = formula.fit("`$_$` ~ `$a^$` * `$b^$` * `$c^$`", data)
    ax = plot.regression(fit, data)
    assert legend(ax) == [f"$b^$ = {level}" for level in bad]
    ax.legend()
    assert texts(plot.regression(fit, data, feature="$b^$").get_xticklabels()) == bad
    assert legend(plot.coefficients(dict.fromkeys(bad, fit))) == bad
    plot.diagnostics(fit, data)
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()  # these names are errors as mathematics


def test_terms_in_the_order_given_from_several_fits():
    small, large = (formula.fit(a, DATA) for a in ("y ~ bmi", "y ~ bmi + I(bmi**2) + bmi:C(sex) + group"))
    ax = plot.coefficients([small, large], ["group", "I(bmi**2)", "sex:bmi", "bmi", "Intercept"])
    names = ["group[T.middle]", "group[T.old]", "I(bmi ** 2)", "bmi:C(sex)[T.2]", "bmi", "Intercept"]
    assert (texts(ax.get_yticklabels()), legend(ax)) == (names, ["Fit 1", "Fit 2"])
    first, second = (line.get_xydata() for line in ax.lines[1:])
    close(first, np.column_stack([np.polyfit(bmi, y, 1), [3.875, 4.875]]))
    expected = Reference(lambda x, s, g: [g == 1, g == 2, x * x, x * (s == 2), x], bmi, sex, GROUP)
    close(second, np.column_stack([np.roll(expected.coef, -1), np.arange(6) + 0.125]))
    half = np.roll(expected.scale * np.linalg.norm(expected.inverse, axis=1), -1)
    close(np.array(ax.collections[1].get_segments())[..., 0], second[:, :1] + np.outer(half, [-1, 1]))


def test_an_event_study():
    since = np.arange(len(y)) % 5 - 2
    fit = formula.fit("y ~ C(since, contr.treatment(-1)) + bmi", DATA.assign(since=since))
    expected = Reference(lambda t, x: [t == -2, t == 0, t == 1, t == 2, x], since, bmi).coef[1:5]
    for times in ("levels", [-2, 0, 1, 2]):
        ax = plot.coefficients(fit, "since", times=times, reference=-1)
        close(ax.lines[1].get_data(), [[-2, 0, 1, 2], expected])
        close(ax.lines[2].get_xydata(), [[-1, 0]])
        close(np.array(ax.collections[0].get_segments())[..., 1].mean(axis=1), expected)


def test_absorbed_effects_leave_only_the_coefficients():
    within = [a - DATA.groupby("sex")[a.name].transform("mean") for a in (DATA.bmi, DATA.y)]
    fit = anyols.fit(*within, intercept=False)
    fit = replace(fit, _layout=fit._layout._replace(factors=(Factor("sex", np.array([1, 2])),)))
    ax = plot.coefficients(fit, intercept=True)
    close(ax.lines[1].get_xdata(), Reference(lambda x, s: [x, s], bmi, sex).coef[1:2])
    for function in (plot.regression, plot.diagnostics):
        with pytest.raises(ValueError, match="absorbed effects"):
            function(fit, *within)


def test_errors_say_what_to_change_and_leave_no_figure():
    fit = formula.fit("y ~ np.log(bmi) + C(sex)", DATA)
    for call, message in [
        (lambda: plot.regression(fit, DATA, feature="bp"), "'bmi', 'sex'"),
        (lambda: plot.regression(fit, DATA, by="bmi"), "other columns are 'sex'"),
        (lambda: plot.regression(anyols.fit(bmi, y), bmi, y, by="sex"), "by needs a formula"),
        (lambda: plot.coefficients(fit, "bp"), r"Choose from 'np.log\(bmi\)', 'C\(sex\)'"),
        (lambda: plot.coefficients(fit, []), "terms is empty"),
        (lambda: plot.coefficients({}), "fit is empty"),
        (lambda: plot.coefficients(fit, times=[1]), "a number for each"),
        (lambda: plot.coefficients(fit, times="levels"), "one categorical term"),
        (lambda: plot.coefficients(fit, reference=0), "Pass times too"),
        (lambda: plot.coefficients(fit, "sex", times="levels", reference=2), "has an estimate"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="terms must be names"):
        plot.coefficients(fit, [0])
    assert not plt.get_fignums()
