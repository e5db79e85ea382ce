"""A penalty for each target gives what a fit of each target alone does."""

import numpy as np
import pytest
from sklearn.linear_model import RidgeCV

import anyols
import exact
from anyols import _tuning
from designs import columns

pytestmark = pytest.mark.filterwarnings("ignore::anyols.RankWarning")
RIDGES = [0.5, 0, 1e-9, 30, 1e12]


def data(kind):
    rng = np.random.default_rng(0)
    X = rng.integers(-9, 9, (6, 9) if kind == "wide" else (20, 3)).astype(float)
    if kind == "units":
        X = (X + np.array([1000, 0, 0])) * [2.0**-20, 1, 2.0**20]
    elif kind == "dependent":
        X = columns(X, X[:, 0] - X[:, 1])
    return X, rng.integers(-9, 9, (len(X), 5)).astype(float)


def assert_exact(xp, coef, X, Y, ridges, dtype="float64", weights=None):
    dtype = dtype if xp.has_float64 else "float32"
    for j, ridge in enumerate(ridges):
        rows, scale = ~np.isnan(Y[:, j]), X.std(axis=0)
        expected = exact.solve(X[rows], Y[rows, j], weights and np.array(weights)[rows], ridge=ridge).coef
        error = np.linalg.norm((xp.host(coef)[:, j] - expected) * scale)
        assert error <= exact.COEF_FLOOR[dtype] * np.linalg.norm(expected * scale), ridge


@pytest.mark.parametrize("kind", ["plain", "units", "dependent", "wide"])
@pytest.mark.parametrize("tiny", [False, True])
def test_against_exact(xp, dtype, kind, tiny, monkeypatch):
    if xp.name != "numpy" and tiny:
        pytest.skip("the sweep is for NumPy")
    for name in ("RANK_LATER", "DEFLATE", "SMALL") if tiny else ():
        monkeypatch.setattr(_tuning, name, 0)
    X, Y = data(kind)
    fit = anyols.fit(xp.array(X, dtype), xp.array(Y, dtype), ridge=RIDGES)
    assert_exact(xp, fit.coef, X, Y, RIDGES, dtype)
    rss = [exact.solve(X, y, ridge=ridge).rss for y, ridge in zip(Y.T, RIDGES, strict=True)]
    xp.close(fit.rss, rss, exact.RSS_FLOOR[dtype], 1e-9)
    xp.close(fit.rank, [exact.solve(X, Y[:, 0]).rank + 1] * 5)


def test_every_route(xp):
    if xp.name.startswith("jax"):
        pytest.skip("JAX compiles each shape")
    (X, Y), ridges = data("plain"), np.array([0.5, 2, 2, 30, 7])
    Y[3, 1] = np.nan
    arrays, options = (xp.array(X), xp.array(Y)), dict(missing="drop")
    found = [
        anyols.fit(*arrays, ridge=ridges, **options).coef,
        anyols.fit(arrays[0][None, ...], xp.array([Y, Y]), ridge=[0 * ridges, ridges], **options).coef[
            1, ...
        ],
        anyols.fit_groups(*arrays, [0] * 20, ridge=ridges[None], **options).coef[0, ...],
        anyols.fit_rolling(*arrays, None, ridge=ridges[None], **options).coef[-1, ...],
        anyols.Accumulator().update(*arrays, **options).fit(ridges).coef,
    ]
    for coef in found:
        assert_exact(xp, coef, X, Y, ridges)
    whole = anyols.fit_rolling(arrays[0], arrays[1][:, 2:], 12, ridge=ridges[None, 2:])
    assert_exact(xp, whole.coef[-1, ...], X[-12:], Y[-12:, 2:], ridges[2:])


def test_gradients(xp, torch):
    xp.need_float64()
    X, Y = data("plain")
    arrays = [xp.array(a).requires_grad_() for a in (X[:8], Y[:8, :2], [0.5, 9])]
    assert torch.autograd.gradcheck(
        lambda X, Y, ridge: anyols.fit(X, Y, ridge=ridge).coef, arrays, fast_mode=True
    )


def test_under_jit(xp, jax):
    X, Y = data("plain")
    fitted = jax.jit(lambda ridge: anyols.fit(xp.array(X), xp.array(Y[:, :2]), ridge=ridge).coef)
    assert_exact(xp, fitted(xp.array([0.5, 9])), X, Y, [0.5, 9])


def test_a_wrong_shape():
    X, Y = data("plain")
    with pytest.raises(ValueError, match=r"last axis is the target's, and it must broadcast to \(5,\)"):
        anyols.fit(X, Y, ridge=[1, 2])
    with pytest.raises(ValueError, match=r"ridge has shape \(5,\)"):
        anyols.fit(X, Y[:, 0], ridge=RIDGES)


@pytest.mark.parametrize(("n", "p", "first"), [(60, 5, 0.1), (60, 5, 0), (15, 40, 0.1)])
def test_ridge_cv_for_each_target(xp, dtype, n, p, first):
    rng, ridges = np.random.default_rng(0), np.array([first, 3, 100, 1e4])
    X = rng.standard_normal((n, p)).astype(dtype) + 5
    Y = (X[:, :1] * [3, 1, 0.3, 0] + rng.standard_normal((n, 4))).astype(dtype)
    weights = rng.uniform(0.5, 2, n)
    found = anyols.ridge_cv(xp.array(X, dtype), xp.array(Y, dtype), ridges, weights=weights, per_target=True)
    peer = RidgeCV(ridges + 1e-11, alpha_per_target=True, store_cv_results=True, gcv_mode="svd")
    peer.fit(X.astype(float), Y.astype(float), weights)
    tolerance = 10 * exact.RSS_FLOOR[dtype]
    xp.close(found.loo_mse, peer.cv_results_.sum(axis=0).T / weights.sum(), tolerance)
    xp.close(found.ridge, peer.alpha_, tolerance, 1e-10)
    xp.close(found.fit.coef, peer.coef_.T, floor=tolerance)
    xp.close(found.fit.rank, [min(n, p + 1)] * 4)
    assert len(set(peer.alpha_)) > 1


@pytest.mark.parametrize("size", [100, 1000])
def test_float32_errors_beside_a_row_of_high_leverage(size):
    rng, ridges = np.random.default_rng(4), [0.001, 1, 100]
    X = rng.standard_normal((60, 5))
    X[0] *= size
    X, y = X.astype("float32"), (X @ rng.standard_normal(5) + rng.standard_normal(60)).astype("float32")
    peer = RidgeCV(ridges, store_cv_results=True, gcv_mode="svd").fit(X.astype(float), y.astype(float))
    np.testing.assert_allclose(anyols.ridge_cv(X, y, ridges).loo_mse, peer.cv_results_.mean(axis=0), 1e-4)
