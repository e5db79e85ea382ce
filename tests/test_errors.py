"""Bad input gets an error that names the argument, the place and the fix."""

import numpy as np
import pytest
import scipy.sparse

import anyols
from designs import X, y


def spoiled(array, index, value):
    array = np.array(array, dtype=float)
    array[index] = value
    return array


def on_device(xp, arguments):
    return {name: xp.array(a) if isinstance(a, np.ndarray) else a for name, a in arguments.items()}


ONES = np.ones(8)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            dict(X=spoiled(X, (3, 1), np.nan)),
            r'X has a missing value \(NaN\) at row 3, column 1\..*missing="drop"',
        ),
        (dict(X=spoiled(X, (3, 1), np.inf)), "X has infinity at row 3, column 1"),
        (dict(X=spoiled(X, 3, [np.nan, -np.inf]), missing="drop"), "X has infinity at row 3, column 1"),
        (dict(X=spoiled([X, X], (1, 5, 0), np.nan)), "row 5, column 0, regression 1"),
        (dict(X=spoiled([[X, X]], (0, 1, 5, 0), np.nan)), r"regression \(0, 1\)"),
        (dict(X=spoiled(X.T, (1, 5), np.nan), y=y[:2]), "row 1, column 5"),
        (dict(X=spoiled(X, (0, 0), np.nan), intercept=False, ridge=1), "row 0, column 0"),
        (dict(y=spoiled(y, 7, np.nan)), r"y has a missing value \(NaN\) at row 7\."),
        (dict(y=spoiled(X, (2, 1), np.inf), missing="drop"), "y has infinity at row 2, target 1"),
        (dict(weights=spoiled(ONES, 2, -1)), "weights has a negative value at row 2"),
        (dict(weights=spoiled(ONES, 2, -1), missing="drop"), "weights has a negative value at row 2"),
        (dict(weights=spoiled(ONES, 2, np.nan)), "weights has a missing value"),
        (dict(weights=spoiled(ONES, 2, np.inf)), "weights has infinity at row 2"),
        (dict(weights=-ONES, counts=-ONES.astype(int)), "negative value at row 0"),
        (dict(counts=spoiled(ONES, 4, 1.5)), "counts has a fraction at row 4.*weights="),
        (dict(counts=-ONES.astype(int)), "counts has a negative value at row 0"),
        (dict(counts=spoiled(ONES, 4, np.inf)), "counts has infinity at row 4"),
        (dict(weights=0 * ONES), "no rows.*weight 0"),
        (dict(y=y * np.nan, missing="drop"), "no rows.*missing"),
        (dict(X=X[:0], y=y[:0]), "X has no rows"),
        (dict(y=y[:7]), "X has 8 rows.*y has 7"),
        (dict(y=y[:1]), "X has 8 rows.*y has 1"),
        (dict(X=X.T), r"pass X\.mT"),
        (dict(y=X.T), r"pass y\.mT"),
        (dict(X=np.stack([X] * 3), y=X), r"pass y\[None\]"),
        (dict(y=np.zeros((3, 8, 2))), r"\(3, 8, 2\).*X\[None\]"),
        (dict(y=1.0), r"y has shape \(\)"),
        (dict(X=np.array(1.0)), "X is a single value"),
        (dict(y=[[1, 2], [3]]), "y is ragged"),
        (dict(weights=ONES[:1]), r"weights has shape \(1,\), but X has 8 rows"),
        (dict(weights=ONES[:, None]), r"weights has shape \(8, 1\)"),
        (dict(counts=2), r"counts has shape \(\)"),
        (dict(X=np.stack([X] * 3), y=np.stack([y] * 2)), r"X has \(3,\), y has \(2,\)"),
        (dict(ridge=-1), "ridge must be finite and not negative"),
        (dict(ridge=np.nan), "ridge must be finite"),
        (dict(ridge=np.inf), "ridge must be finite"),
        (dict(ridge=[1, 2]), r"ridge has shape \(2,\).*batch shape \(\)"),
        (dict(X=X[None], ridge=[1, 2]), r"batch shape \(1,\)"),
        (dict(missing="omit"), 'missing must be "raise" or "drop"'),
    ],
)
def test_bad_values(xp, changes, message):
    with pytest.raises(ValueError, match=message):
        anyols.fit(**on_device(xp, dict(X=X, y=y) | changes))


def test_a_bad_value_deep_in_long_data(xp):
    design = spoiled(np.tile(X, (80_000, 1)), ([600_001, 600_002], 1), np.nan)
    with pytest.raises(ValueError, match="row 600001, column 1"):
        anyols.fit(xp.array(design), xp.array(np.tile(y, 80_000)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(X=X.astype("complex64")), "X has dtype .*complex"),
        (dict(y=y.astype("complex64")), "y has dtype .*complex"),
        (dict(y=list("abcdefgh")), "y has dtype <U1"),
        (dict(y=[*"1234567", None]), "entries of type str"),
        (dict(y=[{}] * 8), "y has dtype object"),
        (dict(y=None), "y is None"),
        (dict(y=list(np.arange(8).astype("datetime64[s]"))), "datetime64"),
        (dict(y=scipy.sparse.csr_array(X)), r"y is sparse.*toarray"),
        (dict(ridge="1"), "ridge has dtype"),
        (dict(intercept="no"), "intercept must be True or False"),
    ],
)
def test_bad_types(xp, changes, message):
    with pytest.raises(TypeError, match=message):
        anyols.fit(**on_device(xp, dict(X=X, y=y) | changes))


@pytest.mark.parametrize(
    ("design", "target", "message"),
    [
        (X[:, :1], y, r"X has shape \(8, 1\), but the fit has 2 columns"),
        (X[0], y, r"pass X\[None\]"),
        (X, y[:, None], r"Pass y\[\.\.\., 0\]"),
        (X, y[:3], "X has 8 rows"),
    ],
)
def test_bad_new_data(xp, design, target, message):
    fit = anyols.fit(xp.array(X), xp.array(y))
    with pytest.raises(ValueError, match=message):
        fit.residuals(xp.array(design), xp.array(target))


def test_new_data_must_match_the_targets_and_the_batch(xp):
    fit = anyols.fit(xp.array([X] * 3), xp.array([X] * 3))
    with pytest.raises(ValueError, match=r"predicts shape \(\.\.\., n, 2\)"):
        fit.evaluate(xp.array(X), xp.array(y))
    with pytest.raises(ValueError, match=r"X has \(2,\), the fit has \(3,\)"):
        fit.predict(xp.array([X] * 2))


@pytest.mark.parametrize("shape", [(2_000_000, 1_000_000), (1_000_000, 2_000_000)])
def test_a_problem_too_large_for_memory_is_refused(xp, shape):
    if xp.name.startswith("jax"):
        pytest.skip("JAX has no broadcast views to stand for so large an array")
    design = xp.namespace.broadcast_to(xp.array(1.0), shape)
    with pytest.raises(ValueError, match=r"needs about [\d,.]+ GB for its 1,000,00\d × 1,000,00\d factors"):
        anyols.fit(design, design[:, 0])


def test_two_devices(xp):
    if xp.name != "strict-device1":
        pytest.skip("needs two devices")
    with pytest.raises(ValueError, match=r"y is on device .*device2.*, but X is on .*device1"):
        anyols.fit(xp.array(X), xp.module.asarray(y, device=xp.module.Device("device2")))
