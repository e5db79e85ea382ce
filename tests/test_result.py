"""Using a Fit."""

import copy
import pickle

import numpy as np
import pytest

import anyols
from designs import X, columns, x, y, z

ERRORS = y - 1 - 2 * x - 3 * z


def test_predict_and_residuals_keep_their_digits_at_large_offsets(xp, dtype):
    offset = 1.7e9 if dtype == "float64" else 1e5
    design, target = xp.array(columns(3 * x + offset, z), dtype), xp.array(y, dtype)
    fit, floor = anyols.fit(design, target), 100 * np.finfo(dtype).eps
    xp.close(fit.predict(design), y - ERRORS, floor=floor)
    xp.close(fit.residuals(design, target), ERRORS, floor=floor)
    target = xp.array(y + offset, dtype)
    xp.close(anyols.fit(design, target).residuals(design, target), ERRORS, floor=floor)


def test_predict_in_blocks(xp):
    fit = anyols.fit(xp.array(X), xp.array(y))
    design, target = xp.array(np.tile(X, (80_001, 1))), xp.array(np.tile(y, 80_001))
    xp.close(fit.predict(design), np.tile(y - ERRORS, 80_001), floor=xp.tolerance)
    xp.close(fit.residuals(design, target), np.tile(ERRORS, 80_001), floor=xp.tolerance)


def test_predict_broadcasts_over_batches(xp):
    fit = anyols.fit(xp.array([X, 2 * X]), xp.array(y))
    xp.close(fit.predict(xp.array([[2.0, 2]])), [[11], [6]])
    xp.close(anyols.fit(xp.array(X), xp.array(y)).predict(xp.array([[[2.0, 2]], [[0, 1]]])), [[11], [4]])
    xp.close(fit.predict(xp.array(np.zeros((0, 2)))), np.zeros((2, 0)))


def test_an_incomplete_row_predicts_nan(xp):
    xp.close(anyols.fit(xp.array(X), xp.array(y)).predict(xp.array([[np.nan, 1], [1, 1]])), [np.nan, 6])


def test_evaluate(xp):
    fit = anyols.fit(xp.array(x), xp.array(y))  # 1 + 2x
    new = xp.array([0.0, 1, 2, np.nan]), xp.array([2.0, 3, 3, 0])  # errors of 1, 0 and −2
    for options in ({"weights": [1, 2, 1, 0]}, {"counts": [1, 2, 1, 5], "missing": "drop"}):
        scores = fit.evaluate(*new, **options)
        xp.close(scores.mse, 5 / 4)
        xp.close(scores.r2, 1 - 5 / 0.75)
    xp.close(fit.evaluate(xp.array([0.0, 1]), xp.array([2.0, 2])).r2, np.nan)
    with pytest.raises(ValueError, match=r"X has a missing value .* row 3"):
        fit.evaluate(*new)
    with pytest.raises(ValueError, match="no rows"):
        fit.evaluate(*new, weights=[0, 0, 0, 0])


def test_evaluate_drops_for_each_target(xp):
    fit = anyols.fit(xp.array(x), xp.array(columns(y, y)))
    scores = fit.evaluate(xp.array([0.0, 1, 2]), xp.array([[2.0, 2], [3, 3], [3, np.nan]]), missing="drop")
    xp.close(scores.mse, [5 / 3, 1 / 2])


def test_fit_is_immutable(xp):
    fit = anyols.fit(xp.array(X), xp.array(y))
    for name in ("coef", "anything"):
        with pytest.raises(AttributeError):
            setattr(fit, name, 0)
    if not xp.name.startswith("jax"):  # whose arrays are immutable themselves
        fit.coef[...], fit.estimable[...] = 0, False
    xp.close(fit.coef, [2, 3])
    xp.close(fit.estimable, [1, 1])


def test_a_host_fit_predicts_on_a_narrower_device(xp):
    fit, rows = anyols.fit(X + np.array([1.7e9, 0]), y), np.array([[1.7e9, 1], [1.7e9 + 128, -1]])
    xp.close(fit.predict(xp.array(rows, "float32")), [4, 254])


def test_pickle_and_copy(xp):
    fit = anyols.fit(xp.array(X), xp.array(y))
    for twin in (pickle.loads(pickle.dumps(fit)), copy.deepcopy(fit)):
        xp.close(twin.predict(xp.array([[1.0, 1]])), [6])


@pytest.mark.parametrize("missing", ["raise", "drop"])
def test_size_does_not_grow_with_the_rows(xp, missing):
    data = xp.array(np.tile(X, (5000, 1))), xp.array(np.tile(y, 5000))
    assert len(pickle.dumps(anyols.fit(*data, weights=np.ones(40_000), missing=missing))) < 6000


def test_repr(xp):
    assert repr(anyols.fit(xp.array(X * 1.0), xp.array(y * 100))).startswith(
        "Fit(intercept=100, coef=[200, 300], r2=0.96774"
    )
    assert (
        repr(anyols.fit(xp.array([X] * 3), xp.array(y))) == "Fit(batch=(3,), features=2, coef.shape=(3, 2))"
    )
    assert "... 4 more]" in repr(anyols.fit(xp.array(np.eye(10)), xp.array(np.ones(10)), intercept=False))
