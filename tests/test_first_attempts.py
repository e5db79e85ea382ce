"""What newcomers try first gets an error that shows what to write, and what it shows works."""

import numpy as np
import pandas as pd
import pytest

import anyols

RNG = np.random.default_rng(0)
X, Y, CUBE = RNG.random((9, 2)), RNG.random((9, 3)), RNG.random((9, 4, 5))
DATA = pd.DataFrame(
    {"x": X[:, 0], "age": np.arange(9), "g": np.arange(9) % 3, "y": Y[:, 0], "z": X[:, 1] * 1j}
)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ I(x^2)", r"write I\(x\*\*2\)"),
        ("y ~ I(age^2 + g)", r"write I\(age\*\*2 \+ g\)"),
        ("y ~ I(2^age)", r"write I\(2\*\*age\)"),
        ("y ~ factor(g)", r"written C\(x\)"),
        ("y ~ as.factor(g)", r"written C\(g\)"),
        ("y ~ z", r"X\.real"),
    ],
)
def test_formulas(once, formula, message):
    import anyols.formula

    with pytest.raises((ValueError, TypeError), match=message):
        anyols.formula.fit(formula, DATA)


def test_a_formula_for_the_array_function():
    with pytest.raises(TypeError, match=r"anyols\.formula\.fit\('y ~ x', data\)"):
        anyols.fit("y ~ x", DATA)


def test_a_cube():
    with pytest.raises(ValueError, match=r"y\.reshape\(9, -1\), and then use fit\.coef\.reshape\(-1, 4, 5\)"):
        anyols.fit(X[:, 0], CUBE)
    slopes = anyols.fit(X[:, 0], CUBE.reshape(9, -1)).coef.reshape(-1, 4, 5)
    assert slopes[0, 1, 2] == pytest.approx(np.polyfit(X[:, 0], CUBE[:, 1, 2], 1)[0])


def test_weights_for_each_target():
    with pytest.raises(ValueError, match=r"anyols\.fit\(X\[None\], y\.T, weights=weights\.T\)"):
        anyols.fit(X, Y, weights=Y)
    slopes = anyols.fit(X[None, :, :1], Y.T, weights=Y.T).coef
    assert slopes[2, 0] == pytest.approx(np.polyfit(X[:, 0], Y[:, 2], 1, w=Y[:, 2] ** 0.5)[0])


def test_complex_numbers():
    A, y = X + 1j * Y[:, :2], Y[:, 2] + 1j * X[:, 0]
    with pytest.raises(TypeError, match=r"np\.block\(\[\[X\.real, -X\.imag\], \[X\.imag, X\.real\]\]\)"):
        anyols.fit(A, y)
    fit = anyols.fit(np.block([[A.real, -A.imag], [A.imag, A.real]]), np.r_[y.real, y.imag], intercept=False)
    np.testing.assert_allclose(fit.coef[:2] + 1j * fit.coef[2:], np.linalg.lstsq(A, y)[0])


@pytest.mark.parametrize("columns", [2, 7])
@pytest.mark.parametrize("weights", [None, np.arange(40) * 0.3])
def test_a_column_of_ones(xp, dtype, columns, weights):
    rows = np.column_stack([np.ones(40), np.random.default_rng(0).random((40, columns))])
    with pytest.warns(
        anyols.RankWarning, match="intercept is already there, so leave out the column of ones, x0"
    ):
        anyols.fit(xp.array(rows, dtype), xp.array(np.arange(40.0), dtype), weights=weights)
