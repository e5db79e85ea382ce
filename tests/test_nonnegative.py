"""Non-negative slopes, against SciPy and the conditions for a minimum."""

import pickle

import numpy as np
import pytest
from scipy.optimize import nnls

import anyols
from designs import X, columns, conditioned, peak_bytes, x, y, z

pytestmark = pytest.mark.filterwarnings("ignore::anyols.RankWarning")


def by_scipy(design, target, weights=None, ridge=0.0, intercept=True):
    w = np.ones(len(target)) if weights is None else weights
    A, b = ((a - intercept * np.average(a, 0, w)).T * w**0.5 for a in (design, target))
    return nnls(np.vstack([A.T, ridge**0.5 * np.eye(len(A))]), np.append(b, np.zeros(len(A))))[0]


def test_a_slope_that_would_be_negative(xp, dtype):
    fit = anyols.fit(xp.array(X * [1, -1] + 1000, dtype), xp.array(y, dtype), nonnegative=True)
    tolerance = 1e-12 if dtype == "float64" else 1e-5
    assert xp.host(fit.coef)[1] == 0
    xp.close(fit.coef, [2, 0], tolerance)
    xp.close(fit.predict(xp.array([[1000, 5.0]], dtype)), [1], 10 * tolerance)
    xp.close(fit.rss, 80, tolerance)
    xp.close(fit.r2, 1 - 80 / 248, tolerance)
    xp.close(fit.rank, 3)
    with pytest.raises(ValueError, match="held to at least 0"):
        fit.summary()


@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"ridge": 4.0}, {"weights": np.arange(30.0)}])
def test_many_targets_and_members(xp, options):
    if xp.name.startswith("jax") and options:
        pytest.skip("JAX compiles each shape")
    rng = np.random.default_rng(0)
    designs, targets = (
        rng.standard_normal((2, 30, 6)) + rng.standard_normal((2, 30, 1)),
        rng.standard_normal((2, 30, 300)),
    )
    fit = anyols.fit(xp.array(designs), xp.array(targets), nonnegative=True, **options)
    expected = [[by_scipy(a, b, **options) for b in own.T] for a, own in zip(designs, targets, strict=True)]
    xp.close(fit.coef.mT, expected, floor=10 * xp.tolerance)
    assert (xp.host(fit.coef) >= 0).all()


def hard(kind, rng):
    if kind == "ill-conditioned":
        return conditioned(rng, 60, 8, 1e9) * 10.0 ** rng.integers(-6, 6, 8)
    if kind == "wide":
        return rng.standard_normal((12, 40))
    if kind == "one-hot":
        return columns(np.eye(7)[rng.integers(7, size=60)] * 0.1, np.full(60, 0.3), rng.standard_normal(60))
    base = rng.standard_normal((60, 4))
    return columns(base, -base[:, 0], base[:, 1] + base[:, 2], -base.sum(axis=1))


@pytest.mark.parametrize("kind", ["ill-conditioned", "wide", "one-hot", "dependent"])
@pytest.mark.parametrize("seed", range(3))
def test_the_conditions_for_a_minimum(xp, dtype, kind, seed):
    if (xp.name != "numpy" and seed) or (kind, dtype) == ("ill-conditioned", "float32"):
        pytest.skip("the sweep is for NumPy, and float32 cannot hold that design")
    rng = np.random.default_rng(seed)
    design = hard(kind, rng).astype(dtype)
    targets = rng.standard_normal((len(design), 3)).astype(dtype)
    coef = xp.host(anyols.fit(xp.array(design, dtype), xp.array(targets, dtype), nonnegative=True).coef)
    A, b = (a.astype(float) - a.mean(axis=0, dtype=float) for a in (design, targets))
    norms = np.linalg.norm(A, axis=0)[:, None] + 1e-10 * (np.ptp(design, axis=0) == 0)[:, None]
    sizes = np.linalg.norm(b, axis=0) + (norms * coef).sum(axis=0)
    gradient = A.T @ (b - A @ coef) / norms / sizes
    assert (coef >= 0).all()
    assert (
        np.where(coef > 0, abs(gradient), gradient)[np.ptp(design, axis=0) > 0].max()
        < 200 * np.finfo(dtype).eps + 1e-12
    )
    if kind != "ill-conditioned":  # no slope has fitted the rounding
        assert (norms * coef).max() < 100


def test_every_route(once):
    import dask.array as da

    rng = np.random.default_rng(0)
    design, targets = rng.standard_normal((40, 5)), rng.standard_normal((40, 3))
    targets[5, 1], ridges = np.nan, np.array([0, 3, 9.0])
    options = dict(nonnegative=True, missing="drop")
    fit = anyols.fit(design, targets, ridge=ridges, **options)
    found = [
        fit.coef,
        pickle.loads(pickle.dumps(fit)).coef,
        anyols.fit_groups(design, targets, [0] * 40, ridge=ridges[None], **options).coef[0],
        anyols.fit(da.from_array(design, chunks=15), targets, ridge=ridges, **options).coef,
        anyols.Accumulator().update(design, targets, missing="drop").fit(ridges, nonnegative=True).coef,
    ]
    known = ~np.isnan(targets.T)
    expected = [by_scipy(design[known[j]], targets[known[j], j], ridge=ridges[j]) for j in range(3)]
    for coef in found:
        np.testing.assert_allclose(coef.T, expected, atol=1e-13)


def test_gradients_hold_the_zeros(xp, torch):
    xp.need_float64()
    arrays = [xp.array(a).requires_grad_() for a in (columns(x, -z, x * z), columns(y, y * z), 1 + x)]

    def results(X, y, weights):
        fit = anyols.fit(X, y, weights=weights, nonnegative=True)
        return fit.coef, fit.intercept, fit.r2

    assert (xp.host(results(*arrays)[0]) == 0).any()
    assert torch.autograd.gradcheck(results, arrays, fast_mode=True)
    assert torch.autograd.gradgradcheck(results, arrays, fast_mode=True)


def test_under_jit(xp, jax):
    def slopes(y):
        return anyols.fit(xp.array(X * [1, -1]), y, nonnegative=True).coef

    xp.close(jax.jit(jax.jacrev(slopes))(xp.array(y)), [(x - 3.5) / 42, 0 * x], 10 * xp.tolerance)


def overlapping_peaks():
    design = np.exp(-((np.linspace(0, 1, 300)[:, None] - np.linspace(0, 1, 60)) ** 2) / 0.01)
    return design.astype("float32"), (design @ np.random.default_rng(0).random(60)).astype("float32")


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("nonnegative", [True, False])
def test_float32_that_is_singular_in_float64_sums(intercept, nonnegative):
    design, target = overlapping_peaks()
    fit = anyols.Accumulator(intercept).update(design, target).fit(nonnegative=nonnegative)
    assert abs(fit.residuals(design, target)).max() < 1e-5 * target.max()
    assert fit.rss < 1e-11 * target @ target


@pytest.mark.parametrize("ridge", [30, 0.1, 1e-9])
def test_wide_data_with_ridge(xp, ridge):
    xp.need_float64()
    rng = np.random.default_rng(0)
    design, target = rng.standard_normal((10, 150)), rng.standard_normal(10)
    fit = anyols.fit(xp.array(design), xp.array(target), ridge=ridge, nonnegative=True)
    xp.close(fit.coef, by_scipy(design, target, ridge=ridge), floor=1e-7 if ridge < 0.1 else 1e-12)


def test_its_memory():
    rng = np.random.default_rng(0)
    design, target = rng.standard_normal((50, 20_000)), rng.standard_normal(50)
    assert peak_bytes(lambda: anyols.fit(design, target, ridge=1.0, nonnegative=True)) < 15 * design.nbytes
