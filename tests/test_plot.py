"""What the plots draw. Values that cite R are from its lm, rstandard and lowess."""

import doctest

import numpy as np
import pytest
from scipy import stats

import anyols
from designs import X, columns, x, y, z

matplotlib = pytest.importorskip("matplotlib")
matplotlib.use("agg")
plt = pytest.importorskip("matplotlib.pyplot")
plot = pytest.importorskip("anyols.plot")

RESIDUALS = y - 1 - 2 * x  # of y on x alone
LEVERAGE = 1 / 8 + (x - 3.5) ** 2 / 42
STANDARDIZED = RESIDUALS / np.sqrt(80 / 6 * (1 - LEVERAGE))


@pytest.fixture(autouse=True)
def figures(monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: pytest.fail("show was called"))
    yield
    plt.close("all")


@pytest.fixture
def once(xp):
    if xp.name != "numpy":
        pytest.skip("the same on every backend")


def close(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=tolerance, atol=tolerance)


def points(ax):
    return np.asarray(ax.collections[0].get_offsets())


def lines(ax, label):
    return [line.get_xydata() for line in ax.lines if line.get_label() == label]


def band(ax, at):
    corners = ax.collections[1].get_paths()[0].vertices
    return np.unique(corners[np.isclose(corners[:, 0], at), 1])


def labels(ax):
    return {text.get_text(): text.xy for text in ax.texts if text.get_color() != "0.4"}


def ticks(ax):
    return [text.get_text() for text in ax.get_yticklabels()]


def test_line_and_band(xp):
    data = xp.array(x), xp.array(y)
    ax = plot.regression(anyols.fit(*data), *data, level=0.9)
    close(points(ax), columns(x, y))
    close(lines(ax, "Fit")[0][[0, -1]], [[0, 1], [7, 15]])
    close(band(ax, 0), 1 + stats.t.ppf([0.05, 0.95], 6) * 2.3570226)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x0", "y")


def test_diagnostics(xp):
    data = xp.array(x), xp.array(y)
    first, second, third, fourth = plot.diagnostics(anyols.fit(*data), *data).axes
    close(points(first), columns(1 + 2 * x, RESIDUALS))
    close(points(second), columns(stats.norm.ppf((x + 5 / 8) / 8.25), np.sort(STANDARDIZED)))
    close(points(third), columns(1 + 2 * x, np.sqrt(abs(STANDARDIZED))))
    close(points(fourth), columns(LEVERAGE, STANDARDIZED))
    assert set(labels(fourth)) == {"0", "1", "7"}
    assert set(labels(second)) == set(labels(third)) == {"0", "1", "2"}
    close(labels(second)["1"], points(second)[0])
    for distance in (0.5, 1):
        for h, standardized in (curve.T for curve in lines(fourth, f"_cook {distance}")):
            close(standardized**2 * h / (2 * (1 - h)), distance)
    assert lines(fourth, "_cook 0.5")


def test_coefficients(xp):
    ax = plot.coefficients(anyols.fit(xp.array(x), xp.array(y)), intercept=True, level=0.9)
    close(lines(ax, "Estimate")[0], [[1, 0], [2, 1]])
    half = np.outer([2.3570226, 0.5634362], stats.t.ppf([0.05, 0.95], 6))
    close(np.array(ax.collections[0].get_segments())[..., 0], np.array([[1], [2]]) + half)
    assert ticks(ax) == ["Intercept", "x0"]
    assert ax.yaxis_inverted()


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_tensors_that_need_gradients(torch, dtype):
    data = [torch.tensor(a, dtype=getattr(torch, dtype), requires_grad=True) for a in (x, y)]
    weights = torch.ones(8, requires_grad=True)
    fit = anyols.fit(*data, weights=weights)
    close(points(plot.regression(fit, *data, weights=weights)), columns(x, y))
    close(points(plot.diagnostics(fit, *data, weights=weights).axes[3])[:, 1], STANDARDIZED)
    close(lines(plot.coefficients(fit), "Estimate")[0], [[2, 0]])


@pytest.mark.usefixtures("once")
class TestOnNumpy:
    def test_partial_residuals(self):
        for feature in (1, -1, "x1"):
            ax = plot.regression(anyols.fit(X, y), X, y, feature=feature)
            close(points(ax), columns(z, y - 2 * (x - 3.5)))
            close(lines(ax, "Fit")[0][[0, -1]], [[-1, 5], [1, 11]])
            close(band(ax, 0), 8 + stats.t.ppf([0.025, 0.975], 5) * np.sqrt(1.6 / 8))

    def test_the_band_follows_cov_and_offsets_cost_nothing(self):
        late = x + 1.7e9
        ax = plot.regression(anyols.fit(late, y, cov="HC3"), late, y)
        corners = ax.collections[1].get_paths()[0].vertices
        close(np.unique(corners[corners[:, 0] == 1.7e9, 1]), 1 + stats.t.ppf([0.025, 0.975], 6) * 3.7444501)

    def test_ridge(self):
        fit = anyols.fit(X, y, ridge=8)
        ax = plot.regression(fit, X, y)
        close(lines(ax, "Fit")[0][0], [0, 2.12])
        assert len(ax.collections) == 1
        ax = plot.coefficients(fit)
        close(lines(ax, "Estimate")[0][:, 0], [1.68, 1.5])
        assert not ax.collections
        with pytest.raises(ValueError, match="ridge=0"):
            plot.diagnostics(fit, X, y)

    def test_terms_that_are_not_estimable(self):
        design = columns(x, x + 2, z)
        with pytest.warns(anyols.RankWarning):
            fit = anyols.fit(design, y)
        ax = plot.coefficients(fit, intercept=True)
        close(lines(ax, "Not estimable")[0], [[-1, 0], [1, 1], [1, 2]])
        close(lines(ax, "Estimate")[0], [[3, 3]])
        ax = plot.regression(fit, design, y)
        assert lines(ax, "Slope not estimable")
        assert len(ax.collections) == 1
        close(band(plot.regression(fit, design, y, feature=2), 0).mean(), 8)

    def test_rows_that_the_fit_left_out(self):
        long_x, long_y = np.r_[np.inf, 1, x], np.r_[0, np.nan, y]
        options = {"weights": np.r_[0, np.ones(9)], "missing": "drop"}
        fit = anyols.fit(long_x, long_y, **options)
        close(points(plot.regression(fit, long_x, long_y, **options)), columns(x, y))
        ax = plot.diagnostics(fit, long_x, long_y, **options).axes[3]
        close(points(ax), columns(LEVERAGE, STANDARDIZED))
        assert set(labels(ax)) == {"2", "3", "9"}

    def test_weights(self):
        fit = anyols.fit(X, y, weights=x + 1)
        close(
            points(plot.diagnostics(fit, X, y, weights=x + 1).axes[3])[:, 1],
            [0.74488, -0.94342, -1.18868, 1.51498, -0.59594, 0.68351, 0.81313, -1.31754],
        )  # R
        ax = plot.regression(fit, X, y, feature=1, weights=x + 1)
        close(lines(ax, "Fit")[0][-1, 1], fit.predict([[np.average(x, weights=x + 1), 1]])[0])

    def test_counts_are_repeated_rows(self):
        counts = np.array([1, 2, 1, 3, 1, 1, 2, 1])
        repeated = np.repeat(x, counts), np.repeat(y, counts)
        short = plot.diagnostics(anyols.fit(x, y, counts=counts), x, y, counts=counts).axes
        long = plot.diagnostics(anyols.fit(*repeated), *repeated).axes
        close(points(short[1]), points(long[1]))
        close(lines(short[0], "_smooth"), lines(long[0], "_smooth"))
        huge = plot.diagnostics(anyols.fit(x, y, counts=counts * 10**9), x, y, counts=counts * 10**9)
        assert len(points(huge.axes[1])) < 4000

    def test_the_smooth_is_lowess(self):
        at = np.arange(20.0) ** 1.5
        values = at + 5 * np.sin(at) + (at - 40) ** 2 / 50
        smooth = lines(plot.diagnostics(anyols.fit(at, values), at, values).axes[0], "_smooth")[0]
        close(smooth[::4, 1], [15.54904, 6.66984, -7.93966, -11.68836, 3.15138], 1e-3)  # R

    def test_a_row_of_leverage_one_is_only_in_the_first_panel(self):
        design, values = columns(np.arange(9), np.arange(9) == 8), np.r_[y, 100]
        axes = plot.diagnostics(anyols.fit(design, values), design, values).axes
        assert [len(points(ax)) for ax in axes] == [9, 8, 8, 8]

    def test_a_balanced_design(self):
        axes = plot.diagnostics(anyols.fit(z, y), z, y).axes
        assert len(lines(axes[0], "_smooth")[0]) == 2
        assert not lines(axes[3], "_smooth")

    def test_targets(self):
        both = columns(-y, y)
        fit = anyols.fit(x, both)
        close(points(plot.regression(fit, x, both, target=1)), columns(x, y))
        close(points(plot.diagnostics(fit, x, both, target=1).axes[3]), columns(LEVERAGE, STANDARDIZED))
        close(lines(plot.coefficients(fit, target=0), "Estimate")[0], [[-2, 0]])
        close(lines(plot.coefficients(anyols.fit(x, y[:, None])), "Estimate")[0], [[2, 0]])

    def test_given_axes_are_used(self):
        figure, axes = plt.subplots(2, 3)
        fit = anyols.fit(X, y)
        assert plot.regression(fit, X, y, ax=axes[0, 0]) is axes[0, 0]
        assert plot.coefficients(fit, ax=axes[1, 0]) is axes[1, 0]
        assert plot.diagnostics(fit, X, y, axes=axes[:, 1:]) is figure
        assert all(ax.has_data() for ax in axes.flat)
        assert len(plt.get_fignums()) == 1

    def test_names_are_text(self):
        pandas = pytest.importorskip("pandas")
        names, index = [r"$\nonsense$", "_hidden"], [rf"$\row{i}$" for i in range(8)]
        frame = pandas.DataFrame(X, index, names)
        values = pandas.Series(y + (x == 2) * 9, index, name="$^$")
        fit = anyols.fit(frame, values)
        ax = plot.regression(fit, frame[names[::-1]], values, feature=names[0])
        close(points(ax)[:, 0], x)
        assert ax.get_xlabel() == names[0]
        assert ax.get_ylabel().startswith("$^$")
        assert ticks(plot.coefficients(fit)) == names
        assert index[2] in labels(plot.diagnostics(fit, frame, values).axes[0])
        for number in plt.get_fignums():
            plt.figure(number).canvas.draw()  # these names are errors as mathematics

    def test_a_formula_and_nullable_columns(self):
        pandas, _ = pytest.importorskip("pandas"), pytest.importorskip("formulaic")
        formula = pytest.importorskip("anyols.formula")
        data = pandas.DataFrame({"x": [*x, 1], "g": [*np.where(z > 0, "b", "a"), "a"], "y": [*y, None]})
        data = data.convert_dtypes()
        fit = formula.fit("y ~ g + x", data, missing="drop")
        close(points(plot.regression(fit, data, data.y, feature="x", missing="drop")), columns(x, y - 3 * z))
        close(points(plot.diagnostics(fit, data, data.y, missing="drop").axes[0])[:, 0], 1 + 2 * x + 3 * z)
        for draw in (plot.regression, plot.diagnostics):
            with pytest.raises(ValueError, match="index"):
                draw(fit, data, data.y[::-1], missing="drop")

    def test_a_formula_supplies_y_and_the_weights(self):
        pandas, _ = pytest.importorskip("pandas"), pytest.importorskip("formulaic")
        formula = pytest.importorskip("anyols.formula")
        data = pandas.DataFrame(
            {"x": [*x, 99], "y": np.exp([*y, 0]), "w": [*np.ones(8), 0]}, list("abcdefghi")
        )
        fit = formula.fit("np.log(y) ~ x", data, weights="w")
        ax = plot.regression(fit, data, weights="w")
        close(points(ax), columns(x, y))
        assert ax.get_ylabel() == "np.log(y)"
        assert set(labels(plot.diagnostics(fit, data, weights="w").axes[3])) == {"a", "b", "h"}
        for draw in (plot.regression, plot.diagnostics):
            with pytest.raises(ValueError, match="left side"):
                draw(fit, data, data.y, weights="w")
            with pytest.raises(TypeError, match="y is required"):
                draw(anyols.fit(x, y), x)

    def test_a_dataframe_of_targets_is_read_by_name(self):
        both = pytest.importorskip("pandas").DataFrame({"u": y, "v": -y})
        fit, shuffled = anyols.fit(x, both), both[["v", "u"]].assign(note="text")
        ax = plot.regression(fit, x, shuffled, target=0)
        close(points(ax), columns(x, y))
        assert ax.get_ylabel() == "u"
        close(points(plot.diagnostics(fit, x, shuffled, target=0).axes[0])[:, 1], RESIDUALS)

    def test_the_docstring_examples(self):
        for function in (plot.regression, plot.diagnostics, plot.coefficients):
            (examples,) = doctest.DocTestFinder().find(function, globs={})
            assert doctest.DocTestRunner().run(examples) == (0, 5 if function is plot.coefficients else 4)

    def test_hundreds_of_terms(self):
        rng = np.random.default_rng(0)
        design = rng.standard_normal((600, 300))
        ax = plot.coefficients(anyols.fit(design, design[:, 123] - design[:, 7] + rng.standard_normal(600)))
        assert len(lines(ax, "Estimate")[0]) == 300
        assert {"x7", "x123"} <= set(ticks(ax))
        assert ticks(ax) == [f"x{place}" for place in ax.get_yticks()]
        assert np.diff(ax.get_yticks()).min() >= 300 / 40

    def test_thinning_keeps_the_extremes(self):
        rng = np.random.default_rng(0)
        many, values = rng.standard_normal((2, 200_000))
        values[[5, 77, 1234]] = 9, -9, 9.001
        many[[5, 1234]] = 0
        fit = anyols.fit(many, values)
        drawn = points(plot.regression(fit, many, values))
        assert len(drawn) < 20_000
        assert (drawn.min(axis=0) == [many.min(), -9]).all()
        assert (drawn.max(axis=0) == [many.max(), 9.001]).all()
        axes = plot.diagnostics(fit, many, values).axes
        for ax in axes[:3]:
            assert len(points(ax)) < 30_000
            assert set(labels(ax)) == {"5", "77", "1234"}
            assert all((points(ax) == place).all(axis=1).any() for place in labels(ax).values())
        close(
            points(axes[1])[-100:, 1], np.sort(fit.residuals(many, values))[-100:] / fit.summary().sigma, 1e-3
        )

    def test_errors_say_what_to_change_and_leave_no_figure(self):
        fit = anyols.fit(X, y)
        for bad, kind, message in [
            (fit.summary(), TypeError, "result of anyols.fit"),
            (anyols.fit(X[None], y), ValueError, "Fit one on its own"),
            (anyols.fit_groups(x, y, z), ValueError, "grouped or rolling"),
            (anyols.fit_rolling(x, y, 4), ValueError, "grouped or rolling"),
            (anyols.fit(X, columns(y, y)), ValueError, "target=0"),
        ]:
            for draw, data in [
                (plot.regression, (X, y)),
                (plot.diagnostics, (X, y)),
                (plot.coefficients, ()),
            ]:
                with pytest.raises(kind, match=message):
                    draw(bad, *data)
        for call, message in [
            (lambda: plot.regression(fit, X, y, feature="w"), "'x0', 'x1'"),
            (lambda: plot.regression(fit, X, y, feature=2), "feature is 2"),
            (lambda: plot.regression(fit, X, y, level=95), "level must be"),
            (lambda: plot.regression(fit, X[None], y), "batch axes"),
            (lambda: plot.regression(fit, X, y * np.nan), "missing"),
            (lambda: plot.coefficients(fit, target=1), "target is 1"),
            (lambda: plot.diagnostics(fit, X, y, axes=[]), "four Axes"),
            (lambda: plot.diagnostics(fit, X, y[::-1]), "do not reproduce"),
            (lambda: plot.diagnostics(anyols.fit([1, 3], [2, 8]), [1, 3], [2, 8]), "every row"),
        ]:
            with pytest.raises(ValueError, match=message):
                call()
        assert not plt.get_fignums()
