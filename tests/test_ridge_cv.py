"""Leave-one-out errors, against refits in rational arithmetic and scikit-learn."""

import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from sklearn.linear_model import RidgeCV

import anyols
import exact
from designs import X, columns, x, y, z


def by_refitting(design, target, ridge, weights=None, intercept=True):
    weights, errors = np.ones(len(target)) if weights is None else weights, []
    for row in range(len(target)):
        others = np.where(np.arange(len(target)) == row, 0, weights)
        moved = design - design[row] * intercept  # so that the prediction is the intercept
        fit = exact.solve(moved, target, others, intercept, ridge)
        errors.append(target[row] - fit.intercept - moved[row] @ fit.coef)
    return np.average(np.square(errors), weights=weights)


def test_agrees_with_scikit_learn(xp):
    design, target = load_diabetes(return_X_y=True)
    targets, ridges = columns(target, np.sqrt(target)), np.geomspace(1e-4, 10, 6)
    peer = RidgeCV(ridges, store_cv_results=True).fit(design, targets)
    found = anyols.ridge_cv(xp.array(design), xp.array(targets), ridges)
    xp.close(found.loo_mse, peer.cv_results_.mean(axis=(0, 1)), 100 * xp.tolerance)
    xp.close(found.ridge, peer.alpha_)
    xp.close(found.fit.coef, peer.coef_.T, 1000 * xp.tolerance)


WIDE = np.random.default_rng(0).integers(-9, 9, (8, 11)).astype(float)


@pytest.mark.parametrize(
    "design",
    [
        columns(x + 2**20, z),
        columns(x * 2.0**40, z * 2.0**-60, x * x),
        columns(x, x + 2, z, x == 3),
        WIDE,
        WIDE * np.geomspace(2.0**-10, 2.0**20, 11).astype("float32"),
        WIDE[[0, 1, 2, 3, 4, 5, 6, 6]],
    ],
    ids=["offset", "units", "dependent", "wide", "wide units", "wide twins"],
)
@pytest.mark.parametrize("intercept", [True, False])
def test_against_refits(xp, design, intercept):
    ridges, weights = [2.0**-20, 1, 4096], np.array([1, 2, 0.5, 1, 0, 1, 3, 1])
    expected = [by_refitting(design, y, ridge, weights, intercept) for ridge in ridges]
    found = anyols.ridge_cv(xp.array(design), xp.array(y), ridges, weights=weights, intercept=intercept)
    xp.close(found.loo_mse, expected, 1e-8 if xp.has_float64 else 1e-3)


def test_batches_and_gaps(xp):
    targets = np.stack([columns(y, np.where(x == 7, np.nan, y)), columns(z * x, z * x)])
    found = anyols.ridge_cv(xp.array([X, X]), xp.array(targets), [0, 1e4], missing="drop")
    first = [(by_refitting(X, y, r) + by_refitting(X[:7], y[:7], r)) / 2 for r in (0, 1e4)]
    xp.close(found.loo_mse, [first, [by_refitting(X, z * x, r) for r in (0, 1e4)]], 10 * xp.tolerance)
    xp.close(found.ridge, [0, 0])
    xp.close(found.fit.coef[0, :, 0], [2, 3])


def test_bad_input(xp):
    for ridges, message in [([], "one or more"), (1.0, "one or more"), ([1, -1], "not negative")]:
        with pytest.raises(ValueError, match=message):
            anyols.ridge_cv(xp.array(X), xp.array(y), ridges)
    with pytest.raises(ValueError, match=r"y has a missing value .* row 2"):
        anyols.ridge_cv(xp.array(X), xp.array(np.where(x == 2, np.nan, y)), [1])
    with pytest.raises(ValueError, match="no rows"):
        anyols.ridge_cv(xp.array(X), xp.array(y), [1], weights=0 * y)


def test_the_choice_survives_errors_too_small_for_float32(xp):
    if xp.name in ("strict-no_float64", "torch-card_no_float64"):
        pytest.skip("there the errors are summed in float32 too")
    xp.close(anyols.ridge_cv(xp.array(X, "float32"), xp.array(y * 1e-25, "float32"), [1000, 0.5]).ridge, 0.5)
