"""Known answers: worked examples, the diabetes data and NIST's certified values."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_diabetes

import anyols
from designs import X, x, y

BMI = 2


def test_base_example(xp):
    fit = anyols.fit(xp.array(X), xp.array(y))
    xp.close(fit.coef, [2, 3])
    for name, expected in dict(intercept=1, rss=8, mse=1, r2=30 / 31, condition_number=1).items():
        xp.close(getattr(fit, name), expected)
    assert [xp.host(count).item() for count in (fit.nobs, fit.rank, fit.df_resid)] == [8, 3, 5]
    assert xp.host(fit.estimable).tolist() == [True, True]
    assert fit.feature_names == ("x0", "x1")


def test_one_column(xp):
    fit = anyols.fit(xp.array(x), xp.array(y))
    xp.close(fit.coef, [2])
    xp.close(fit.rss, 80)


def test_no_columns(xp):
    fit = anyols.fit(xp.array(X[:, :0]), xp.array(y))
    xp.close(fit.intercept, 8)
    xp.close(fit.rss, 248)
    xp.close(anyols.fit(xp.array(X[:, :0]), xp.array(y), intercept=False).rss, 760)


def test_exact_fit_without_intercept(xp):
    fit = anyols.fit(
        xp.array([[2.0, 3], [4, 6], [6, 12], [8, 24]]), xp.array([13.0, 26, 48, 88]), intercept=False
    )
    xp.close(fit.coef, [2, 3])
    xp.close(fit.intercept, 0)


def test_r2_is_uncentred_without_intercept(xp):
    fit = anyols.fit(xp.array(x), xp.array(y), intercept=False)
    xp.close(fit.r2, 308**2 / 140 / 760)  # (Σxy)² / (Σx² · Σy²)


def test_as_many_rows_as_parameters(xp):
    fit = anyols.fit(xp.array([[1.0, 3], [2, 1], [3, 8]]), xp.array([2.0, 3, 4]))
    xp.close(fit.intercept, 1)
    xp.close(fit.coef, [1, 0])
    xp.close(fit.df_resid, 0)


def test_diabetes(xp):
    features, target = load_diabetes(return_X_y=True)
    tolerance = max(1e-9, xp.tolerance)
    fit = anyols.fit(xp.array(features[:, BMI]), xp.array(target))
    expected = dict(
        coef=[949.435260383949], intercept=152.1334841628967, mse=3890.456585461273, r2=0.3439237602253802
    )
    for name, value in expected.items():
        xp.close(getattr(fit, name), value, tolerance)

    fit = anyols.fit(xp.array(features[:, [2, 5, 6]]), xp.array(target))
    xp.close(fit.mse, 3669.2644919453955, tolerance)
    xp.close(fit.r2, 0.3812250059259711, tolerance)

    fit = anyols.fit(xp.array(features[:-20, BMI]), xp.array(target[:-20]))
    xp.close(fit.coef, [938.2378612512634], tolerance)
    xp.close(fit.intercept, 152.91886182616173, tolerance)
    scores = fit.evaluate(xp.array(features[-20:, BMI]), xp.array(target[-20:]))
    xp.close(scores.mse, 2548.072398725972, tolerance)
    xp.close(scores.r2, 0.472575447982271, tolerance)


def nist_digits(xp, name):
    """The correct digits of the worst coefficient. Also checks the rank and R²."""
    if not (folder := os.environ.get("ANYOLS_REFERENCE_DATA")):
        pytest.skip("ANYOLS_REFERENCE_DATA does not name a folder with NIST's data sets")
    xp.need_float64()
    path = Path(folder, "nist", f"{name}.dat")
    header, data = path.read_text(), np.loadtxt(path, skiprows=60)
    certified = np.array(re.findall(r"^\s+B\d+\s+(\S+)", header, re.MULTILINE), dtype=float)
    intercept = not name.startswith("NoInt")
    design = data[:, 1:] if name == "Longley" else data[:, 1:] ** np.arange(1, len(certified) - intercept + 1)

    fit = anyols.fit(xp.array(design), xp.array(data[:, 0]), intercept=intercept)
    assert xp.host(fit.rank) == len(certified)
    xp.close(fit.r2, float(re.search(r"R-Squared\s+(\S+)", header)[1]), 1e-9)
    found = np.append(xp.host(fit.intercept), xp.host(fit.coef))[-len(certified) :]
    return -np.log10(max(1e-15, np.max(np.abs(found / certified - 1))))


NIST_DIGITS = {"Filip": 7.5, "Longley": 13, "Norris": 12, "Pontius": 12, "NoInt1": 14, "NoInt2": 14}
NIST_DIGITS |= {"Wampler1": 14.5, "Wampler2": 13, "Wampler3": 14.5, "Wampler4": 14, "Wampler5": 12.5}


def test_nist(xp):
    digits = {name: nist_digits(xp, name) for name in NIST_DIGITS}
    assert {name: found for name, found in digits.items() if found < NIST_DIGITS[name]} == {}
    assert np.mean([found for name, found in digits.items() if not name.startswith("NoInt")]) >= 13
