"""The accuracy promise, against exact arithmetic, and the ordinary data that breaks other solvers."""

import numpy as np
import pandas as pd
import pytest

import anyols
import exact
from anyols._data.partition import Partition
from designs import X, awkward, columns, conditioned, x, y, z


def assert_promise(xp, design, target, weights=None, intercept=True):
    arrays = [None if a is None else xp.array(a, a.dtype) for a in (design, target, weights)]
    fit = anyols.fit(*arrays[:2], weights=arrays[2], intercept=intercept)
    assert max(exact.shortfall(xp.host(fit.coef), xp.host(fit.rss), design, target, weights, intercept)) < 1


@pytest.mark.parametrize("seed", range(36))
def test_promise(xp, dtype, seed):
    rng = np.random.default_rng(seed)
    kappa = 10 ** (seed % 12 * (1 if dtype == "float64" else 0.4))
    design, target = awkward(rng, rng.choice([20, 150, 1400]), rng.choice([2, 5, 13]), kappa, dtype)
    weights = (rng.random(len(target)) ** 3 + 1e-3).astype(dtype) if seed % 5 == 0 else None
    assert_promise(xp, np.asfortranarray(design) if seed % 2 else design, target, weights)


def hard(seed, n):
    """With κ from 1e2 to 1e7, and residuals that are orthogonal to X, as harm QR most."""
    rng, kappa = np.random.default_rng(seed), 10.0 ** (2 + seed % 6)
    design = conditioned(rng, n, 5, kappa) + rng.choice([0, 1, 30, 1e4], 5) * (seed % 4 > 0)
    weights = rng.random(n) ** 8 + 1e-9 if seed % 5 == 0 else np.ones(n)
    basis = np.linalg.qr(columns(np.ones(n), *(design - design.mean(axis=0)).T) * weights[:, None] ** 0.5)[0]
    noise = rng.standard_normal(n)
    noise = (noise - basis @ (basis.T @ noise)) / weights**0.5
    target = design @ rng.standard_normal(5) + [0, 1e-3, 1, 30, 1][seed % 5] * noise
    return design * 10.0 ** rng.integers(-5, 5, 5), target, weights if seed % 5 == 0 else None


def assert_twelve_digits(coef, design, target, weights=None, **options):
    expected, scale = exact.solve(design, target, weights, **options).coef, design.std(axis=0)
    assert np.linalg.norm((coef - expected) * scale) < 1e-12 * np.linalg.norm(expected * scale)


@pytest.mark.parametrize("seed", range(12))
def test_twelve_digits_whatever_the_residuals(xp, seed):
    xp.need_float64()
    if xp.name != "numpy" and seed % 5:
        pytest.skip("the sweep is for NumPy")
    design, target, weights = hard(seed, 200)
    arrays = [None if a is None else xp.array(a) for a in (design, target, weights)]
    fit = anyols.fit(*arrays[:2], weights=arrays[2])
    assert_twelve_digits(xp.host(fit.coef), design, target, weights)


@pytest.mark.parametrize("seed", [3, 5, 10, 17])
def test_twelve_digits_on_long_data(once, seed, sampled):
    design, target, weights = hard(seed, 17_000)
    assert_twelve_digits(anyols.fit(design, target, weights=weights).coef, design, target, weights)


@pytest.mark.filterwarnings("ignore::anyols.RankWarning")
def test_twelve_digits_with_every_option(once, monkeypatch):
    monkeypatch.setattr("anyols._tuning.LARGE_FRAME", 0)
    design, target, _ = hard(17, 120)
    weights, counts = 0.1 + np.arange(120) / 7, np.arange(120) % 4
    found = anyols.fit(design, target, weights=weights, counts=counts).coef
    assert_twelve_digits(found, *(a.repeat(counts, axis=0) for a in (design, target, weights)))
    assert_twelve_digits(anyols.fit(pd.DataFrame(design), target).coef, design, target)
    assert_twelve_digits(anyols.fit(design, target, ridge=1e-20).coef, design, target, ridge=1e-20)
    plain = hard(4, 120)[:2]
    assert_twelve_digits(anyols.fit(*plain, intercept=False).coef, *plain, intercept=False)

    # Beside members that are easy, dependent and empty; and beside a target with gaps.
    batch = np.stack([design, np.random.default_rng(0).random((120, 5)), design[:, [0, 0, 1, 2, 3]], design])
    found = anyols.fit(batch, target, weights=np.arange(4)[:, None] + 0 * counts < 3).coef
    assert_twelve_digits(found[0], design, target)
    assert np.isnan(found[3]).all()
    found = anyols.fit(design, columns(target, np.where(counts, target, np.nan)), missing="drop").coef
    assert_twelve_digits(found[:, 1], design[counts > 0], target[counts > 0])
    assert_twelve_digits(
        anyols.fit_groups(design, target, counts > 0).coef[1], design[counts > 0], target[counts > 0]
    )


@pytest.mark.parametrize("kappa", [1, 1e2, 1e4])
def test_promise_without_intercept(xp, dtype, kappa):
    rng = np.random.default_rng(0)
    design = conditioned(rng, 700, 14, kappa if dtype == "float32" else kappa**2.5)
    assert_promise(xp, design.astype(dtype), design.sum(axis=1).astype(dtype), intercept=False)


@pytest.fixture
def sampled(monkeypatch):
    """Treat data of a size that exact arithmetic can check as long: a pilot sample, and many blocks."""
    monkeypatch.setattr("anyols._tuning.PILOT_ENTRIES", 0)
    blocks = lambda source, cost=8: Partition.by(3000, source.n, 2)  # noqa: E731
    monkeypatch.setattr("anyols._data.source.Source.partition", blocks)


@pytest.mark.parametrize("seed", range(8))
def test_promise_on_long_data(xp, dtype, seed, sampled):
    kappa = 10 ** (seed // 2 * (3.5 if dtype == "float64" else 1.4))
    assert_promise(xp, *awkward(np.random.default_rng(seed), 17_000, 4, kappa, dtype))


@pytest.mark.parametrize("surprise", ["dummy", "independence", "offset", "outlier", "weights"])
def test_sample_is_unlike_the_rest(xp, dtype, surprise, sampled):
    rng = np.random.default_rng(0)
    n = 17_000
    design, weights = rng.standard_normal((n, 4)), None
    in_sample = np.arange(n) % (n // 512 | 1) == 0
    if surprise == "dummy":
        design[:, 0] = np.arange(n) == 1
    elif surprise == "independence":
        design[in_sample, 1] = design[in_sample, 0]
    elif surprise == "offset":
        design[~in_sample, 0] += 1e3
    elif surprise == "outlier":
        design[0, :2] = 1e5
    else:
        design, weights = design + 1e3, (np.arange(n) % 1000 == 1).astype(dtype)
    target = design @ [1, -2, 3, 4] + 0.01 * rng.standard_normal(n)
    assert_promise(xp, design.astype(dtype), target.astype(dtype), weights)


@pytest.mark.parametrize("p", [3, 40, 150])
def test_float32_rounding_that_does_not_cancel(xp, p):
    """Sums of a few distinct values round the same way each time. y is exact, and so is the answer."""
    rng = np.random.default_rng(p)
    design = np.sort(rng.integers(2, size=(6000, p)), axis=0) if p == 3 else rng.integers(2, size=(6000, p))
    design = np.where(design, 1229.0, 2867.0) / 4096
    design[:p] = np.eye(p)
    coef = rng.integers(1, 4, p)
    # Each row comes twice, with opposite errors.
    design, target = np.tile(design, (2, 1)), np.concatenate([design @ coef + 1, design @ coef - 1])
    fit = anyols.fit(xp.array(design, "float32"), xp.array(target, "float32"))
    limit = 1e-5 if p > 3 else 1e-5 * np.linalg.cond(design - design.mean(axis=0))
    assert np.linalg.norm(xp.host(fit.coef) - coef) < limit * np.linalg.norm(coef)
    xp.close(fit.rss, 12_000, 1e-4)


@pytest.mark.parametrize(
    ("dtype", "design", "expected"),
    [
        ("float64", columns(x * 1e7, z), [1, 2e-7, 3]),
        ("float64", columns(x + 1.7e9, z), [-3399999999, 2, 3]),
        ("float64", columns(x + 1e15, z), [1 - 2e15, 2, 3]),
        ("float64", columns(x * 1e100, z * 1e-100), [1, 2e-100, 3e100]),
        ("float64", columns(x * 1e200, z * 1e-200), [1, 2e-200, 3e200]),
        ("float32", columns(x + 1e4, z), [-19999, 2, 3]),
        ("float32", columns(x + 1e6, z), [-1999999, 2, 3]),
        ("float32", columns(x * 1e25, z * 1e-25), [1, 2e-25, 3e25]),
        ("float32", np.tile(columns(x, z / 64), (16_384, 1)), [1, 2, 192]),
        ("float32", np.tile(columns(x, z * 1e-25), (16_384, 1)), [1, 2, 3e25]),
    ],
    indirect=["dtype"],
)
def test_units_and_offsets(xp, dtype, design, expected):
    fit = anyols.fit(xp.array(design, dtype), xp.array(np.resize(y, len(design)), dtype))
    xp.close(fit.intercept, expected[0], exact.COEF_FLOOR[dtype])
    xp.close(fit.coef, expected[1:], exact.COEF_FLOOR[dtype])
    xp.close(fit.r2, 30 / 31, exact.COEF_FLOOR[dtype])


@pytest.mark.parametrize("power", [-1, 1])
def test_r2_survives_a_target_whose_squares_do_not_fit(xp, dtype, power):
    scale = (1e200 if dtype == "float64" else 1e25) ** power
    fit = anyols.fit(xp.array(X, dtype), xp.array(y * scale, dtype))
    xp.close(fit.coef, [2 * scale, 3 * scale], exact.COEF_FLOOR[dtype])
    xp.close(fit.r2, 30 / 31, exact.COEF_FLOOR[dtype])


@pytest.mark.parametrize("spacing", [1, 1000])
@pytest.mark.parametrize("repeats", [1, 700])
def test_integer_timestamps_are_not_rounded(xp, spacing, repeats):
    start, kind = (1_700_000_000 * 10**9, "int64") if xp.has_float64 else (1_700_000_000, "int32")
    noise = np.random.default_rng(0).integers(5, size=(8 * repeats, 12 * (repeats > 1)))
    design = np.hstack([np.tile((X * [spacing, 1]).astype(kind) + np.array([start, 0]), (repeats, 1)), noise])
    design, target = xp.array(design, kind), xp.array(np.tile(X @ [2, 3], repeats).astype(kind) + start, kind)
    fit = anyols.fit(design, target)
    xp.close(fit.coef[:2], [2 / spacing, 3])
    xp.close(fit.residuals(design, target), np.zeros(8 * repeats), floor=100 * xp.tolerance)


def test_target_that_barely_varies(xp):
    xp.need_float64()
    xp.close(anyols.fit(xp.array(X), xp.array(100 + y / 2**20)).r2, 30 / 31)


@pytest.mark.parametrize("n", [8, 77, 4001])
def test_constant_target(xp, dtype, n):
    design = np.random.default_rng(n).standard_normal((n, 2))
    fit = anyols.fit(xp.array(design, dtype), xp.array(np.full(n, 0.1), dtype))
    assert np.isnan(xp.host(fit.r2))
    assert xp.host(fit.intercept) == np.array(0.1, dtype)
    assert xp.host(fit.rss) == 0
    assert not xp.host(fit.coef).any()


def test_condition_number(xp):
    design = conditioned(np.random.default_rng(0), 200, 6, 1e3) * [1, 10, 100, 1e-3, 1, 1] + 0.1
    centred = design - design.mean(axis=0)
    expected = np.linalg.cond(centred / centred.std(axis=0))
    xp.close(anyols.fit(xp.array(design), xp.array(design[:, 0])).condition_number, expected, 1e-2)


def test_many_columns(xp):
    rng = np.random.default_rng(0)
    design, coef = rng.integers(-4, 5, (2500, 530)).astype(float), rng.integers(1, 5, 530)
    xp.close(anyols.fit(xp.array(design), xp.array(design @ coef)).coef, coef)


@pytest.mark.parametrize("power", [2.0**-500, 2.0**500])
def test_split_products_on_rescaled_rows_with_weights(power):
    rng = np.random.default_rng(0)
    design, weights = conditioned(rng, 50, 3, 1e6), np.arange(50.0) % 3 * 7
    target = rng.standard_normal(50)
    assert_twelve_digits(
        anyols.fit(design * power, target, weights=weights).coef * power, design, target, weights
    )
