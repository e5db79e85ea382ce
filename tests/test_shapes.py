"""Batches, targets, broadcasting and dtypes."""

import numpy as np
import pytest

import anyols
import exact
from designs import X, columns, x, y

STATISTICS = ["intercept", "rss", "mse", "r2", "nobs", "rank", "df_resid", "condition_number"]


@pytest.mark.parametrize(
    ("X_shape", "y_shape", "weights_shape", "batch", "k"),
    [
        ((9,), (9,), None, (), ()),
        ((9,), (9, 3), None, (), (3,)),
        ((9, 2), (9, 1), None, (), (1,)),
        ((9, 2), (9, 0), None, (), (0,)),
        ((9, 2), (9,), (4, 9), (4,), ()),
        ((4, 9, 2), (9,), None, (4,), ()),
        ((4, 9, 2), (4, 9), (9,), (4,), ()),
        ((1, 9, 2), (4, 9), None, (4,), ()),
        ((1, 20, 14), (4, 20), None, (4,), ()),
        ((4, 9, 2), (1, 9, 3), None, (4,), (3,)),
        ((4, 1, 9, 2), (1, 3, 9), (2, 1, 1, 9), (2, 4, 3), ()),
        ((0, 9, 2), (0, 9), None, (0,), ()),
    ],
)
@pytest.mark.parametrize("intercept", [True, False])
def test_shapes_broadcast(xp, X_shape, y_shape, weights_shape, batch, k, intercept):
    rng = np.random.default_rng(0)
    design, target = rng.standard_normal(X_shape), rng.standard_normal(y_shape)
    weights = rng.random(weights_shape) + 0.5 if weights_shape else None
    options = dict(weights=None if weights is None else xp.array(weights), intercept=intercept)
    fit = anyols.fit(xp.array(design), xp.array(target), **options)
    n, p = (*X_shape, 1)[:2] if len(X_shape) == 1 else X_shape[-2:]
    assert {xp.host(getattr(fit, name)).shape for name in STATISTICS} == {(*batch, *k)}
    assert xp.host(fit.coef).shape == xp.host(fit.estimable).shape == (*batch, p, *k)
    assert xp.host(fit.predict(xp.array(design))).shape == (*batch, n, *k)
    assert xp.host(fit.residuals(xp.array(design), xp.array(target))).shape == (*batch, n, *k)
    scores = fit.evaluate(xp.array(design), xp.array(target), weights=options["weights"])
    xp.close(scores.r2, xp.host(fit.r2), floor=xp.tolerance)

    designs = np.broadcast_to(design.reshape(*X_shape[:-2], n, p), (*batch, n, p))
    targets = np.broadcast_to(target, (*batch, n, *k))
    all_weights = np.broadcast_to(1.0 if weights is None else weights, (*batch, n))
    for member in list(np.ndindex(batch))[-2:]:
        for column in np.ndindex(k):
            index = (*member, slice(None), *column)
            expected = exact.solve(designs[member], targets[index], all_weights[member], intercept)
            xp.close(fit.coef[index], expected.coef, floor=xp.tolerance)


def test_a_singular_member_leaves_the_others_alone(xp):
    with pytest.warns(anyols.RankWarning, match="1 of 3 regressions.*x0, x1") as caught:
        fit = anyols.fit(xp.array([X, columns(x, x), X]), xp.array(y))
    assert len(caught) == 1
    xp.close(fit.coef, [[2, 3], [1, 1], [2, 3]])
    xp.close(fit.rank, [3, 2, 3])
    xp.close(fit.condition_number, [1, np.inf, 1])


@pytest.mark.parametrize("intercept", [True, False])
def test_shared_dependent_columns(xp, intercept):
    design, targets = np.tile(x[:, None], (1, 100, 50)), np.tile([x, 2 * x], 100)
    with pytest.warns(anyols.RankWarning, match="2 of 2 regressions"):
        fit = anyols.fit(xp.array(design), xp.array(targets), intercept=intercept)
    xp.close(fit.coef, np.repeat([[0.02], [0.04]], 50, axis=1))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("n", [8, 2])
def test_a_member_without_rows_is_nan(xp, intercept, n):
    design, weights = np.stack([X, X * np.nan])[:, :n], np.array([[1.0] * n, [0] * n])
    fit = anyols.fit(
        xp.array(design), xp.array(y[:n]), weights=xp.array(weights), intercept=intercept, ridge=1
    )
    xp.close(fit.coef, [exact.solve(X[:n], y[:n], None, intercept, 1).coef, [np.nan] * 2])
    for name in ("intercept", "rss", "mse", "r2", "condition_number"):
        assert np.isnan(xp.host(getattr(fit, name))).tolist() == [False, True]
    xp.close(fit.nobs, [n, 0])
    xp.close(fit.df_resid[1], 0)


def test_a_batch_without_rows_is_nan(xp):
    fit = anyols.fit(xp.array(np.zeros((3, 0, 2))), xp.array(np.zeros((3, 0))))
    xp.close(fit.coef, np.full((3, 2), np.nan))


@pytest.mark.parametrize("batch", [(30_000,), (2, 15_000), (15_000, 2)])
def test_large_batch(xp, batch):
    scale = 1 + np.arange(30_000).reshape(batch) % 97
    design = X * scale[..., None, None] * 1.0
    design[(-1,) * len(batch)] = columns(x, x)
    expected = [2, 3] / scale[..., None]
    expected[(-1,) * len(batch)] = 1
    with pytest.warns(anyols.RankWarning, match="1 of 30,000 regressions"):
        xp.close(anyols.fit(xp.array(design), xp.array(y)).coef, expected)


def test_many_targets(xp):
    scale = np.arange(150_000) % 97
    fit = anyols.fit(xp.array(X), xp.array(np.outer(y, scale)))
    xp.close(fit.coef, np.outer([2, 3], scale))
    xp.close(fit.r2, np.where(scale, 30 / 31, np.nan))
    xp.close(fit.nobs, np.full(150_000, 8))


def test_bootstrap(xp):
    rng = np.random.default_rng(0)
    design, target, counts = (
        rng.standard_normal((3000, 3)),
        rng.standard_normal(3000),
        rng.poisson(size=(90, 3000)),
    )
    fit = anyols.fit(xp.array(design), xp.array(target), counts=xp.array(counts))
    xp.close(fit.nobs, counts.sum(axis=1))
    for draw in (0, 89):
        xp.close(fit.coef[draw, :], exact.solve(design, target, counts[draw]).coef, floor=xp.tolerance / 10)


@pytest.mark.parametrize(
    ("X_type", "y_type", "expected"),
    [
        ("float32", "float32", "float32"),
        ("float32", "float64", "float64"),
        ("float64", "float32", "float64"),
        ("float32", "int64", "float32"),
        ("int8", "float32", "float64"),
        ("int32", "int32", "float64"),
    ],
)
def test_result_dtype(xp, X_type, y_type, expected):
    if "float64" in (X_type, y_type):
        xp.need_float64()
    data = xp.array(X, X_type), xp.array(y, y_type)
    fit = anyols.fit(*data, weights=xp.array(np.ones(8)))
    results = [
        fit.coef,
        fit.intercept,
        fit.r2,
        fit.predict(data[0]),
        fit.residuals(*data),
        *fit.evaluate(*data),
    ]
    assert {xp.host(result).dtype.name for result in results} == {expected if xp.has_float64 else "float32"}
    assert xp.host(fit.nobs).dtype.kind == xp.host(fit.rank).dtype.kind == "i"
    xp.close(fit.coef, [2, 3], 1e-5)


def test_boolean_data(xp):
    fit = anyols.fit(xp.array(x > 3), xp.array(x > 4))
    xp.close(fit.coef, [0.75])


def test_integer_target_keeps_its_digits_beside_float32(xp):
    xp.need_float64()
    data = xp.array(np.tile(X, (9000, 1)), "float32"), xp.array(np.tile(y, 9000) + 1_700_000_000, "int64")
    xp.close(anyols.fit(*data).coef, [2, 3], 1e-5)


def test_host_data_follows_X(xp):
    fit = anyols.fit(xp.array(X, "float32"), y.tolist(), weights=np.ones(8, "float16"), counts=[1] * 8)
    assert xp.host(fit.coef).dtype == "float32"
    xp.close(fit.predict([[1, 1]]), [6], 1e-5)
    xp.close(anyols.fit(xp.array(X), y[::-1].astype(">f8")[::-1]).coef, [2, 3])
    xp.close(anyols.fit(X, y).predict(xp.array([[1.0, 1]])), [6])


@pytest.mark.parametrize("kind", ["float16", ">f8", ">f4", "longdouble", object])
def test_numpy_dtypes(kind):
    design = np.tile(np.hstack([X, np.random.default_rng(0).integers(5, size=(8, 2))]), (9000, 1))
    fit = anyols.fit(design.astype(kind), (design @ [1, 2, 3, 4]).astype(kind))
    assert fit.coef.dtype == ("float32" if kind in ("float16", ">f4") else "float64")
    np.testing.assert_allclose(fit.coef, [1, 2, 3, 4], 1e-5)


@pytest.mark.parametrize("p", [6, 20, 45])
def test_memory_order(p):
    rng = np.random.default_rng(0)
    design, coef = rng.integers(-9, 9, (40_000, 2 * p)).astype(float), np.arange(1.0, p + 1)
    for view in (
        design[:, :p],
        design[::-2, ::-2],
        np.asfortranarray(design)[:, p:],
        design.T.copy().T[::2, ::2],
    ):
        for options in ({}, {"intercept": False}, {"weights": rng.integers(3, size=len(view))}):
            np.testing.assert_allclose(anyols.fit(view, view @ coef, **options).coef, coef, 1e-12)


def test_an_empty_batch_of_long_members(xp):
    assert anyols.fit(xp.array(np.ones((0, 2000, 40))), xp.array(np.ones((0, 2000)))).coef.shape == (0, 40)


@pytest.mark.parametrize("cov", ["HC1", "HC3", anyols.HAC(2), anyols.Cluster([])])
def test_a_batch_without_rows_under_any_covariance(xp, cov):
    summary = anyols.fit(xp.array(np.zeros((2, 0, 1))), xp.array(np.zeros((2, 0))), cov=cov).summary()
    xp.close(summary.stderr, np.full((2, 2), np.nan))


def test_no_columns_no_targets_and_no_intercept(xp):
    empty = xp.array(np.zeros((9, 0)))
    assert anyols.ridge_cv(empty, empty, [1.0], intercept=False).fit.coef.shape == (0, 0)
    assert anyols.fit_rolling(empty, empty, 7, intercept=False).coef.shape == (9, 0, 0)


@pytest.mark.filterwarnings("ignore::anyols.RankWarning")
def test_rolling_on_one_row(xp):
    xp.close(anyols.fit_rolling(xp.array([1.0]), xp.array([3.0]), 5, min_rows=1).intercept, [3])
