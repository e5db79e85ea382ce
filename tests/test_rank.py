"""Dependent columns, more columns than rows, and ridge."""

import copy
import warnings
from fractions import Fraction

import numpy as np
import pytest

import anyols
import exact
from designs import X, columns, conditioned, x, y, z


def deficient_fit(xp, design, target=y, dtype=None, **options):
    with pytest.warns(anyols.RankWarning) as caught:
        fit = anyols.fit(xp.array(design, dtype), xp.array(target, dtype), **options)
    assert len(caught) == 1
    return fit


@pytest.mark.parametrize(
    ("design", "expected", "estimable"),
    [
        (columns(x, z, x + z), [1, 1 / 3, 4 / 3, 5 / 3], [0, 0, 0]),
        (columns(x, x + 2, z), [-1, 1, 1, 3], [0, 0, 1]),
        (columns(1e8 * x, 3e8 * x, z / 1e8), [1, 2e-9, 6e-9, 3e8], [0, 0, 1]),
        (columns(1e8 * x, z / 1e8, 3e8 * x, 2 * z / 1e8), [1, 2e-9, 6e7, 6e-9, 1.2e8], [0, 0, 0, 0]),
        (columns(x * 2.0**80, x * 2.0**80, z / 2.0**80), [1, 2.0**-80, 2.0**-80, 3 * 2.0**80], [0, 0, 1]),
        (columns(x, np.ones(8), z), [1, 2, 0, 3], [1, 0, 1]),
        (columns(x, np.zeros(8), z), [1, 2, 0, 3], [1, 0, 1]),
    ],
)
def test_least_norm(xp, design, expected, estimable):
    fit = deficient_fit(xp, design)
    xp.close(fit.intercept, expected[0])
    xp.close(fit.coef, expected[1:])
    xp.close(fit.rss, 8)
    xp.close(fit.rank, 3)
    xp.close(fit.estimable, estimable)
    xp.close(fit.condition_number, np.inf)


def test_rounding_noise_is_not_a_regressor(xp):
    design = np.tile(columns(x, z, np.full(8, 0.1)), (125, 1)).astype("float32")
    design[::3, 2] = np.nextafter(design[0, 2], 1)
    for data in (design, np.where([0, 0, 1], design[1], design)):
        fit = deficient_fit(xp, data, np.tile(y, 125), "float32")
        xp.close(fit.intercept, 1, 1e-5)
        xp.close(fit.coef, [2, 3, 0], 1e-5)


@pytest.mark.parametrize(("n", "p", "rank"), [(300, 8, 5), (4000, 90, 40), (30, 200, 12)])
def test_dependence_is_found_through_rounding(xp, dtype, n, p, rank):
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((n, rank)).astype(dtype)
    design = (factors @ rng.standard_normal((rank, p)).astype(dtype) + 30) * (
        10 ** rng.uniform(-3, 3, p)
    ).astype(dtype)
    fit = deficient_fit(xp, design, factors[:, 0], dtype)
    xp.close(fit.rank, rank + 1)
    xp.close(fit.predict(xp.array(design, dtype)), factors[:, 0], floor=3000 * np.finfo(dtype).eps)
    assert not xp.host(fit.estimable).any()


def test_one_time_in_two_units(xp):
    xp.need_float64()
    fit = deficient_fit(xp, columns(x + 1.7e9, (x + 1.7e9) / 3600, z))
    xp.close(fit.estimable, [0, 0, 1])
    xp.close(fit.coef, [2 / (1 + 3600**-2), 2 / (3600 + 1 / 3600), 3], 1e-6)


def test_dependence_beside_ill_conditioning(xp):
    xp.need_float64()
    design = conditioned(np.random.default_rng(0), 60, 5, 1e8)
    design = columns(np.resize(x, 60), design, np.resize(x, 60))
    target = np.resize(y, 60)
    fit, expected = deficient_fit(xp, design, target), exact.solve(design, target)
    xp.close(fit.estimable, expected.estimable)
    xp.close(fit.rss, expected.rss, 1e-7)
    xp.close(fit.coef[1:-1], expected.coef[1:-1], 1e-5)


@pytest.mark.parametrize("span", [10**5, 10**7, 3 * 10**7, 10**8, 10**9, 10**11])
@pytest.mark.parametrize("other", [1e-9, 1, 1e12])
def test_start_duration_and_end(xp, span, other):
    """The duration has a faint part in the dependence, beside an unrelated column of another scale."""
    xp.need_float64()
    for seed in range(5):
        rng = np.random.default_rng(seed)
        start, duration, unrelated = (
            rng.integers(span, size=30),
            rng.integers(100, size=30),
            rng.normal(size=30),
        )
        design = columns(start, duration, start + duration, unrelated * other)
        target = 0.1 * duration + unrelated + 0.1 * rng.normal(size=30)
        fit, expected = deficient_fit(xp, design, target), exact.solve(design, target)
        xp.close(fit.estimable, [0, 0, 0, 1])
        xp.close(fit.coef[3], expected.coef[3], 1e-8)
        xp.close(fit.rss, expected.rss, 1e-7)
        if span <= 10**9:  # beyond that, least norm would cost the fitted values their digits
            xp.close(fit.coef[:3], expected.coef[:3], 1e-6)


def test_columns_of_zeros_do_not_hide_a_faint_one(xp):
    fit = deficient_fit(xp, columns(x + 1e6, z, np.zeros((8, 1000))), dtype="float32")
    xp.close(fit.coef[:3], [2, 3, 0], 1e-5)


def test_dummy_trap_in_long_data(xp, dtype, monkeypatch):
    monkeypatch.setattr("anyols._tuning.PILOT_ENTRIES", 0)
    rng = np.random.default_rng(0)
    design = columns(np.eye(3)[rng.integers(3, size=20_000)], rng.standard_normal((20_000, 2))).astype(dtype)
    target = (design @ [1, 2, 3, 4, 5] + rng.standard_normal(20_000)).astype(dtype)
    fit, expected = deficient_fit(xp, design, target, dtype), exact.solve(design, target)
    xp.close(fit.coef, expected.coef, floor=exact.COEF_FLOOR[dtype])
    xp.close(fit.estimable, [0, 0, 0, 1, 1])


def test_zero_matrix(xp):
    fit = deficient_fit(xp, np.zeros((8, 2)), intercept=False)
    xp.close(fit.coef, [0, 0])
    xp.close(fit.rank, 0)
    xp.close(fit.rss, 760)


def test_more_columns_than_rows(xp):
    fit = deficient_fit(xp, [[1.0, 0, 0], [0, 1, 0]], [1.0, 3])
    xp.close(fit.intercept, 2)
    xp.close(fit.coef, [-1, 1, 0])
    xp.close(fit.df_resid, 0)
    fit = deficient_fit(xp, [[1.0, 0, 0], [0, 1, 1]], [1.0, 3], intercept=False)
    xp.close(fit.coef, [1, 1.5, 1.5])
    xp.close(fit.estimable, [1, 0, 0])


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("ridge", [0, 3])
@pytest.mark.parametrize("change", ["none", "weights", "offsets", "near rows", "constant target"])
def test_wide_data(xp, dtype, intercept, ridge, change, monkeypatch):
    monkeypatch.setattr("anyols._backend.numpy.NumpyBackend.product_type", lambda self, dtype, flops: dtype)
    rng = np.random.default_rng(0)
    design, target, weights = rng.integers(-9, 10, (6, 30)) * 1.0, rng.integers(-9, 10, 6) * 1.0, None
    if change == "weights":
        weights = np.array([2.0, 0, 1, 3, 0.5, 1])
    elif change == "offsets":
        design, target = design + 4096 * intercept, target + 4096 * intercept
    elif change == "near rows":
        design[1] = design[0] + design[1] / 16
    elif change == "constant target":
        target[:] = np.float32(0.1)
    expected, tolerance = exact.solve(design, target, weights, intercept, ridge), exact.RSS_FLOOR[dtype]
    with warnings.catch_warnings(action="ignore", category=anyols.RankWarning):
        arrays = xp.array(design, dtype), xp.array(target, dtype)
        fit = anyols.fit(*arrays, weights=weights, intercept=intercept, ridge=ridge)
    xp.close(fit.coef, expected.coef, floor=tolerance * np.abs(expected.coef).max())
    xp.close(fit.intercept, expected.intercept, tolerance)
    xp.close(fit.rss, expected.rss, tolerance, floor=1e-3 * tolerance)
    xp.close(fit.r2, expected.r2, tolerance)
    xp.close(fit.rank, expected.rank + intercept)
    assert not xp.host(fit.estimable).any()


@pytest.mark.parametrize("seed", range(10))
def test_wide_rows_that_centring_cancels(xp, dtype, seed):
    """The second row is the mean plus a third of the first's deviation, so it has no part of its own."""
    first, third = np.random.default_rng(seed).standard_normal((2, 40))
    design = np.array([3 * first, first, third, -4 * first - third])
    xp.close(deficient_fit(xp, design, y[:4], dtype).rank, 3)


def test_one_row(xp):
    fit = deficient_fit(xp, [[1.0, 2]], [3.0])
    xp.close(fit.coef, [0, 0])
    xp.close(fit.intercept, 3)
    xp.close(fit.rank, 1)


def test_very_wide(xp):
    rng = np.random.default_rng(0)
    design = rng.integers(-3, 4, (12, 200_000)).astype(float)
    coef = (design[0] - design[1]) / 1024  # in the row space, so it is the answer of least norm
    xp.close(deficient_fit(xp, design, design @ coef).coef, coef, floor=xp.tolerance * 1e-2)


@pytest.mark.parametrize("seed", range(60))
def test_against_exact_least_norm_and_ridge(xp, dtype, seed):
    rng = np.random.default_rng(seed)
    n, p = rng.choice([4, 12, 700]), rng.choice([3, 6, 10])
    rank, intercept = rng.integers(1, p + 1), seed % 4 > 0
    base = rng.integers(-50, 50, (n, rank))
    mix = np.hstack(
        [np.eye(rank), rng.integers(-3, 4, (rank, p - rank)) * (rng.random((rank, p - rank)) < 0.5)]
    )
    design = rng.permuted(base @ mix, axis=1) if n == 4 else (base @ mix)[:, rng.permutation(p)]
    design += (
        intercept * rng.integers(2, size=p) * 2.0 ** rng.integers(14 if dtype == "float32" else 35, size=p)
    )
    design = (design * 2.0 ** (rng.integers(-4, 5, p) * rng.choice([0, 1, 10]))).astype(dtype)
    target = (base @ rng.standard_normal(rank) + rng.standard_normal(n)).astype(dtype)
    weights = np.append([1, 1], rng.integers(4, size=n - 2)) if seed % 3 == 0 else np.ones(n, dtype=int)
    ridge = 4.0 ** rng.integers(-15, 8) if seed % 2 else 0

    expected = exact.solve(design, target, weights, intercept, ridge)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        arrays = xp.array(design, dtype), xp.array(target, dtype)
        fit = anyols.fit(*arrays, weights=xp.array(weights), intercept=intercept, ridge=ridge)
    assert len(caught) == (not ridge and expected.rank < p)
    xp.close(fit.rank, expected.rank + intercept)
    xp.close(fit.estimable, expected.estimable)
    for scale in (
        1,
        design.astype(float).std(axis=0),
    ):  # in the user's units, and in those that show in the fit
        error = np.linalg.norm((xp.host(fit.coef) - expected.coef) * scale)
        assert error <= exact.RSS_FLOOR[dtype] * np.linalg.norm(expected.coef * scale)
    xp.close(fit.rss, expected.rss, exact.RSS_FLOOR[dtype], floor=np.finfo(dtype).eps * target @ target)


def test_ridge(xp):
    fit = anyols.fit(xp.array(X), xp.array(y), ridge=8)
    xp.close(fit.intercept, 2.12)
    xp.close(fit.coef, [1.68, 1.5])
    xp.close(fit.rss, 8 + 42 * 0.32**2 + 8 * 1.5**2)


def test_least_norm_is_the_limit_of_ridge(xp):
    fit = anyols.fit(xp.array(columns(x, z, x + z)), xp.array(y), ridge=1e-14)
    xp.close(fit.coef, [1 / 3, 4 / 3, 5 / 3])
    xp.close(fit.rank, 3)


def test_ridge_for_each_member(xp):
    design = np.broadcast_to(X, (3, 8, 2))
    fit = anyols.fit(xp.array(design), xp.array(y), ridge=xp.array([0.0, 8, 42]))
    xp.close(fit.coef, [[2, 3], [1.68, 1.5], [1, 0.48]])


def test_only_members_without_ridge_warn(xp):
    design = xp.array([X, columns(x, x)])
    anyols.fit(design, xp.array(y), ridge=[0, 1])
    with pytest.warns(anyols.RankWarning, match="1 of 2 regressions"):
        anyols.fit(design, xp.array(y), ridge=[1, 0])


def test_warning_names_ten_columns_and_the_caller(xp):
    with pytest.warns(anyols.RankWarning, match=r"rank 3 for 15 .* of x1, x2, .* x10 and 3 more\.") as caught:
        anyols.fit(xp.array(columns(z, *[x] * 13)), xp.array(y))
    assert caught[0].filename == __file__


@pytest.mark.parametrize("ridge", [0, 8])
def test_a_few_hard_members_among_many(xp, ridge):
    designs, targets = np.tile(X, (3, 200, 1, 1)), np.tile(y, (3, 200, 1))
    designs[1, 7, :, 1], designs[2, 0, :, 0], targets[0, 3] = x, x * 2.0**60, 0.1
    expected = np.tile([1.68, 1.5] if ridge else [2.0, 3], (3, 200, 1))
    expected[1, 7], expected[2, 0], expected[0, 3] = 84 / (84 + ridge), [2.0**-59, 1.5 if ridge else 3], 0
    with warnings.catch_warnings(action="ignore", category=anyols.RankWarning):
        fit = anyols.fit(xp.array(designs), xp.array(targets), ridge=ridge)
    xp.close(fit.coef, expected)
    assert (xp.host(fit.rank) == 2).nonzero() == (1, 7)


@pytest.mark.parametrize("lone", [False, True])
def test_a_long_wide_fit_finds_what_is_estimable(xp, lone):
    rng = np.random.default_rng(0)
    design, target = rng.standard_normal((300, 2000)), rng.standard_normal(300)
    if lone:  # one row sees only the first slope
        design[0] = 40 * np.eye(2000)[0]
    fit = anyols.fit(xp.array(design), xp.array(target), intercept=False, ridge=5.0)
    expected = design.T @ np.linalg.solve(design @ design.T + 5 * np.eye(300), target)
    xp.close(fit.coef, expected, floor=xp.tolerance)
    assert xp.host(fit.estimable).sum() == lone


def objective(design, target, coef, ridge):
    """rss + ridge·‖coef‖² at the best intercept, in rational arithmetic."""
    rational = np.vectorize(Fraction, otypes=[object])
    errors = rational(target.astype(float)) - rational(design.astype(float)) @ rational(coef.astype(float))
    errors -= errors.sum() / len(errors)
    return float(errors @ errors + Fraction(ridge) * (rational(coef.astype(float)) ** 2).sum())


@pytest.mark.parametrize("ridge", [1e-3, 50])
@pytest.mark.parametrize("size", [1e7, 1e9, 1e11])
@pytest.mark.parametrize("n", [3, 40])
def test_ridge_uses_a_faint_part_of_a_dependence(xp, ridge, size, n):
    xp.need_float64()
    rng = np.random.default_rng(0)
    large, small = np.round(rng.normal(size=n) * size), np.resize([0.0, 3, 1, 2], n)
    design, target = columns(large, small, large + small), 3 * small + rng.normal(size=n)
    expected = exact.solve(design, target, ridge=ridge).coef
    for fit in (
        anyols.fit(xp.array(design), xp.array(target), ridge=ridge),
        anyols.Accumulator().update(xp.array(design), xp.array(target)).fit(ridge),
    ):
        found, least = (objective(design, target, coef, ridge) for coef in (xp.host(fit.coef), expected))
        assert found < least * (1 + 1e-6)
        xp.close(fit.coef, expected, floor=1e-13 * size * np.abs(expected).max())
        xp.close(fit.rank, 3)


@pytest.mark.parametrize("ridge", [1e-9, 1e-3, 1e3])
def test_ridge_uses_columns_that_the_rank_sets_aside(xp, ridge):
    """The first varies by only a few roundings, and the last is the second but for its rounding."""
    xp.need_float64()
    rng = np.random.default_rng(0)
    other = rng.normal(size=60)
    design = columns(2.0**30 + 128 * rng.integers(2, size=60), other, other / 3).astype("float32")
    target = (design[:, 0] / 128 - 2**23 + other + rng.normal(size=60)).astype("float32")
    fit = anyols.fit(xp.array(design, "float32"), xp.array(target, "float32"), ridge=ridge)
    xp.close(fit.coef, exact.solve(design, target, ridge=ridge).coef, 1e-4)
    xp.close(fit.estimable, [0, 0, 0])


@pytest.mark.parametrize("heavy", [[3], [0, 5], [1, 2, 3, 4, 5, 6, 7]])
@pytest.mark.parametrize("weight", [1e9, 1e15])
def test_heavy_rows_do_not_drown_the_others(xp, heavy, weight):
    xp.need_float64()
    rng = np.random.default_rng(0)
    design = np.tile(columns(x, z, x == 0), (30, 1)) + 2020
    design[8:, 2], target = 2020, design @ [2, 3, 4] - 18_000 + rng.integers(-2, 3, 240)
    weights = np.where(np.isin(np.arange(240), heavy), weight, 1)
    arrays, expected = (
        (xp.array(design, "float32"), xp.array(target, "float32")),
        exact.solve(design, target, weights),
    )
    chunks = anyols.Accumulator().update(*arrays, weights=weights)
    for fit in (anyols.fit(*arrays, weights=weights), chunks.fit(), copy.deepcopy(chunks).fit()):
        xp.close(fit.coef, expected.coef, 1e-4)


def test_a_heavy_row_hides_no_dependence(xp):
    xp.need_float64()
    design, weights = columns(x + 2020, (x + 2020) / 3, z), np.where(x == 3, 1e9, 1)
    fit = deficient_fit(xp, design, dtype="float32", weights=weights)
    xp.close(fit.estimable, [0, 0, 1])
    xp.close(fit.coef[2], exact.solve(X, y, weights).coef[1], 1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_least_norm_of_a_short_group(xp, seed):
    """A group is padded with idle rows, which takes it down another way than wide data."""
    xp.need_float64()
    rng = np.random.default_rng(seed)
    n = rng.integers(2, 7)
    design = (rng.normal(size=(n, n + 2)) * 10 ** rng.uniform(-2, 2, n + 2) + 100).astype("float32")
    target, weights = rng.normal(size=n).astype("float32"), 10 ** rng.uniform(-2, 2, n)
    expected, arrays = (
        exact.solve(design, target, weights).coef,
        (xp.array(design, "float32"), xp.array(target, "float32")),
    )
    with warnings.catch_warnings(action="ignore", category=anyols.RankWarning):
        for fit in (
            anyols.fit(*arrays, weights=weights),
            anyols.fit_groups(*arrays, [0] * n, weights=weights),
        ):
            assert np.linalg.norm(xp.host(fit.coef) - expected) < 1e-4 * np.linalg.norm(expected)


def test_running_out_of_steps_is_said(xp, monkeypatch):
    monkeypatch.setattr("anyols._solve.bounds.MAX_STEPS", 1)
    design = conditioned(np.random.default_rng(0), 50, 3, 300 if not xp.has_float64 else 1e4)
    with pytest.warns(RuntimeWarning, match="ran out of passes"):
        anyols.fit(xp.array(design), xp.array(design.sum(axis=1)))


@pytest.mark.parametrize("n", [50, 5000])
def test_the_intercept_beside_a_year_and_the_year_before(xp, dtype, n):
    rng = np.random.default_rng(0)
    year, y = rng.integers(1990, 2020, size=n) * 1.0, xp.array(rng.standard_normal(n), dtype)
    for other, is_estimable in ((year - 1, False), (0.1 * year, True)):
        with pytest.warns(anyols.RankWarning):
            stderr = anyols.fit(xp.array(np.column_stack([year, other]), dtype), y).summary().stderr
        assert np.isfinite(xp.host(stderr)[0]) == is_estimable


@pytest.mark.parametrize("offset", [1e5, 1e7, 1e9])
def test_a_timestamp_for_each_level_of_which_some_have_one_row(xp, offset):
    xp.need_float64()
    rng = np.random.default_rng(3)
    level, t, y = rng.integers(30, size=75), rng.integers(10, size=75) * 1.0, rng.standard_normal(75)
    dummies = np.eye(30)[level][:, np.unique(level)[1:]]
    plain, X = (np.column_stack([dummies, a, dummies * a[:, None]]) for a in (t, t + offset))
    with pytest.warns(anyols.RankWarning):
        fit = anyols.fit(xp.array(X), xp.array(y))
    A = np.column_stack([np.ones(75), plain])
    hat = A @ np.linalg.pinv(A, 1e-10)
    xp.close(fit.predict(xp.array(X)), hat @ y, floor=1e-14 * offset)
    lower, upper = map(xp.host, fit.summary().predict_interval(xp.array(X)))
    np.testing.assert_allclose((upper - lower) / (upper - lower).max(), np.diag(hat) ** 0.5, 1e-14 * offset)
