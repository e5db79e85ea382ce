"""Weights, counts and missing values."""

import numpy as np
import pytest

import anyols
import exact
from designs import X, columns, x, y

COUNTS = np.array([1, 2, 1, 3, 1, 1, 2, 1])
JUNK = [np.nan, np.inf, -np.inf, 1e30]


def test_weights(xp):
    weights = COUNTS / 4
    fit, expected = (
        anyols.fit(xp.array(X), xp.array(y), weights=xp.array(weights)),
        exact.solve(X, y, weights),
    )
    for name in ("coef", "intercept", "rss", "r2"):
        xp.close(getattr(fit, name), getattr(expected, name))
    xp.close(fit.mse, expected.rss / 3)
    xp.close(fit.nobs, 8)


@pytest.mark.parametrize("kind", [int, float, "uint8"])
def test_counts(xp, kind):
    fit = anyols.fit(xp.array(x), xp.array(y), counts=xp.array(COUNTS.astype(kind)))
    xp.close(fit.intercept, 721 / 659)
    xp.close(fit.coef, [1332 / 659])
    xp.close(fit.df_resid, 10)


def test_counts_with_weights_and_ridge_equal_repeated_rows(xp):
    fit = anyols.fit(xp.array(X), xp.array(y), counts=xp.array(COUNTS), weights=xp.array(x + 1), ridge=2)
    expected = exact.solve(X.repeat(COUNTS, axis=0), y.repeat(COUNTS), (x + 1).repeat(COUNTS), ridge=2)
    xp.close(fit.coef, expected.coef)
    xp.close(fit.mse, expected.rss / (COUNTS @ (x + 1)))
    xp.close(fit.nobs, 12)


@pytest.mark.parametrize("power", [-1, 1])
@pytest.mark.parametrize("repeats", [1, 4000])
def test_the_scale_of_the_weights_is_free(xp, dtype, power, repeats):
    weights = np.full(8 * repeats, (1e300 if xp.has_float64 else 1e33) ** power)
    data = xp.array(np.tile(X, (repeats, 1)), dtype), xp.array(np.tile(y, repeats), dtype)
    fit = anyols.fit(*data, weights=xp.array(weights))
    xp.close(fit.coef, [2, 3], exact.COEF_FLOOR[dtype])
    xp.close(fit.mse, 1, exact.RSS_FLOOR[dtype])


@pytest.mark.parametrize("missing", ["raise", "drop"])
@pytest.mark.parametrize(("option", "kind"), [("weights", float), ("weights", bool), ("counts", int)])
@pytest.mark.parametrize("repeats", [1, 9000])
def test_rows_of_weight_zero_may_hold_anything(xp, option, kind, missing, repeats):
    design = np.tile(np.vstack([columns(JUNK, JUNK), X]), (repeats, 1))
    target, mask = np.tile(np.append(JUNK[::-1], y), repeats), np.tile(np.arange(12) >= 4, repeats)
    fit = anyols.fit(
        xp.array(design), xp.array(target), missing=missing, **{option: xp.array(mask.astype(kind))}
    )
    xp.close(fit.coef, [2, 3])
    xp.close(fit.mse, 1)
    xp.close(fit.nobs, 8 * repeats)


def test_a_count_of_zero_hides_a_bad_weight(xp):
    data = xp.array(np.vstack([X, X[:2]])), xp.array(np.append(y, [0, 0]))
    fit = anyols.fit(*data, weights=xp.array([1.0] * 8 + [np.nan, -1]), counts=xp.array([1] * 8 + [0, 0]))
    xp.close(fit.coef, [2, 3])


@pytest.mark.parametrize("where", ["X", "y", "weights", "counts"])
def test_drop(xp, where):
    data = dict(X=X.copy(), y=y.copy(), weights=np.ones(8), counts=np.ones(8))
    data[where].flat[-1] = np.nan
    fit = anyols.fit(**{name: xp.array(a) for name, a in data.items()}, missing="drop")
    xp.close(fit.intercept, 7 / 11)
    xp.close(fit.coef, [24 / 11, 36 / 11])
    xp.close(fit.nobs, 7)


def test_each_target_loses_only_its_own_rows(xp):
    targets = columns(y, np.append(y[:-1], np.nan), np.full(8, np.nan))
    fit = anyols.fit(xp.array(X), xp.array(targets), missing="drop")
    xp.close(fit.intercept, [1, 7 / 11, np.nan])
    xp.close(fit.coef, [[2, 24 / 11, np.nan], [3, 36 / 11, np.nan]])
    xp.close(fit.nobs, [8, 7, 0])
    xp.close(fit.rank, [3, 3, 0])
    fitted = columns(1 + X @ [2, 3], (7 + X @ [24, 36]) / 11, targets[:, 2])
    xp.close(fit.predict(xp.array(X)), fitted)
    xp.close(fit.residuals(xp.array(X), xp.array(targets)), targets - fitted, floor=10 * xp.tolerance)
    xp.close(fit.evaluate(xp.array(X), xp.array(targets), missing="drop").mse, [1, 64 / 77, np.nan])


def test_each_member_loses_only_its_own_rows(xp):
    design = np.stack([X, X])
    design[1, -1, 0] = np.nan
    targets = np.stack([columns(y, np.append(np.nan, y[1:]))] * 2)
    fit = anyols.fit(xp.array(design), xp.array(targets), missing="drop", ridge=[0, 1])
    xp.close(fit.nobs, [[8, 7], [7, 6]])
    xp.close(fit.coef[1, :, 1], exact.solve(X[1:-1], y[1:-1], ridge=1).coef)


def test_none_and_masked_entries_are_missing(xp):
    for target in ([*y[:-1], None], np.ma.array(y.astype(int), mask=x == 7)):
        xp.close(anyols.fit(xp.array(X), target, missing="drop").intercept, 7 / 11)
        with pytest.raises(ValueError, match=r"y has a missing value .* row 7"):
            anyols.fit(xp.array(X), target)
