"""Each window of a rolling fit equals the fit on its rows."""

import tracemalloc
import warnings

import numpy as np
import pytest

import anyols
import exact
from designs import X, columns, conditioned, x, y, z


def series(n, p=2, seed=0):
    rng = np.random.default_rng(seed)
    design = rng.standard_normal((n, p))
    return design, design @ np.arange(1, p + 1) + rng.standard_normal(n), rng


def assert_accurate(xp, fit, design, target, window, ends, weights=None, intercept=True):
    coef, rss = xp.host(fit.coef), xp.host(fit.rss)
    for end in ends:
        rows = slice(max(0, end + 1 - (window or len(target))), end + 1)
        given = None if weights is None else weights[rows]
        assert max(exact.shortfall(coef[end], rss[end], design[rows], target[rows], given, intercept)) < 1


def test_a_spike_that_has_left(xp):
    design = np.tile(x, 3)
    design[2] = 1e9
    fit = anyols.fit_rolling(xp.array(design), xp.array(np.tile(y, 3)), 8)
    xp.close(fit.coef[10:, 0], np.full(14, 2))
    xp.close(fit.intercept[:7], np.full(7, np.nan))
    xp.close(fit.summary().stderr[23, :], [2.3570226, 0.5634362], 2e-6)
    assert xp.host(fit.nobs).tolist() == [0] * 7 + [8] * 17


@pytest.mark.parametrize("window", [5, 30, 250, 1100, None])
@pytest.mark.parametrize("kind", ["plain", "prices", "collinear", "spike", "tight"])
def test_the_accuracy_promise(xp, dtype, window, kind):
    if xp.name != "numpy" and (window, kind) not in [(30, "spike"), (1100, "prices")]:
        pytest.skip("the sweep is for NumPy")
    design, target, rng = series(2600, 3)
    double = dtype == "float64"
    if kind == "prices":
        design, target = (a.cumsum(axis=0) + (1e6 if double else 1e3) for a in (design, target))
    elif kind == "collinear":
        design = conditioned(rng, 2600, 3, 1e7 if double else 100) * [1e-20, 1, 1e20]
    elif kind == "spike":
        design[1200, 1], target[1300] = 1e13, -1e13
    elif kind == "tight":
        target = design @ [1, 2, 3] + 1e-6 * target[::-1]
    design, target = design.astype(dtype), target.astype(dtype)
    weights = rng.choice([0, 1, 2.5], 2600, p=[0.1, 0.5, 0.4]) if (window or 9) > 5 and double else None
    fit = anyols.fit_rolling(xp.array(design, dtype), xp.array(target, dtype), window, weights=weights)
    ends = [*rng.integers(1100, 2600, 8), 1199, 1200, 1300, 1201 + (window or 0), 1301 + (window or 0), 2599]
    assert_accurate(xp, fit, design, target, window, ends, weights)


@pytest.mark.parametrize(
    ("window", "min_rows"), [(1, 1), (4, None), (12, 2), (800, 5), (None, None), (5000, 9)]
)
@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"ridge": 3.0}])
def test_every_member_equals_fit(xp, window, min_rows, options):
    if xp.name != "numpy" and (window, options) not in [(12, {}), (800, {"ridge": 3.0})]:
        pytest.skip("the sweep is for NumPy")
    design, target, rng = series(900)
    design[300:340, 1], design[rng.random(900) < 0.1, 0], target[500:530] = 0.25, np.nan, 7
    targets, weights = columns(target, np.where(rng.random(900) < 0.2, np.nan, -target)), rng.random(900)
    options = dict(options, missing="drop")
    ends, length = np.arange(900)[:, None], window or 900
    inside = (ends >= ends.T) & (ends - length < ends.T)
    with warnings.catch_warnings(action="ignore", category=anyols.RankWarning):
        fit = anyols.fit_rolling(
            xp.array(design), xp.array(targets), window, min_rows=min_rows, weights=weights, **options
        )
        expected = anyols.fit(design, targets, weights=inside * weights, **options)
    wanted = expected.nobs >= (min_rows or 3 + options.get("intercept", True))
    wanted &= ends >= (length - 1 if window and not min_rows else 0)
    tolerance = exact.RSS_FLOOR[xp.widest]
    xp.close(fit.rank, expected.rank * wanted)
    xp.close(fit.coef, np.where(wanted[:, None], expected.coef, np.nan), tolerance, tolerance)
    xp.close(fit.rss, np.where(wanted, expected.rss, np.nan), tolerance, tolerance)
    if "ridge" not in options and xp.has_float64:
        found, reference = fit.summary(), expected.summary()
        xp.close(found.stderr, np.where(wanted[:, None], reference.stderr, np.nan), tolerance, tolerance)
        varied = wanted & (expected.rss > 1e-9)
        assert xp.host(found.loglik)[varied] == pytest.approx(reference.loglik[varied], 1e-7)


def test_batches_targets_and_new_rows(xp):
    design, targets = np.tile(np.stack([X, 2 * X]), (3, 1)), np.tile(columns(y, -y), (1, 3, 1))
    fit = anyols.fit_rolling(xp.array(design), xp.array(targets), 8)
    assert fit.coef.shape == (2, 24, 2, 2)
    xp.close(fit.coef[:, 20, :, 1], [[-2, -3], [-1, -1.5]])
    rows = xp.array([[1.0, 1], [2, 0], [0, 0]])
    expected = np.array([[6, 5, np.nan], [3.5, 3, np.nan]])[..., None] * [1, -1]
    xp.close(fit.predict(rows, member=[9, -1, 0]), expected)
    xp.close(fit.residuals(rows, xp.array(np.ones((3, 2))), member=xp.array([9, 23, 0])), 1 - expected)
    lower, upper = fit.summary().predict_interval(rows, member=23)
    xp.close((upper - lower)[0, 2, 0] / 2, 2.5705818 * 0.8164966, 1e-5)
    assert "summary[0, 23, 0]" in str(fit.summary())
    penalised = anyols.fit_rolling(xp.array(design[0]), xp.array(targets[0, :, 0]), 8, ridge=np.arange(24))
    xp.close(penalised.coef[8, :], [1.68, 1.5])


def test_singular_windows_warn_once(xp):
    design = columns(np.tile(x, 3), np.concatenate([z, 0 * z, z]))
    with pytest.warns(anyols.RankWarning, match="in 1 of 24 .* x1") as caught:
        fit = anyols.fit_rolling(xp.array(design), xp.array(np.tile(y, 3)), 8)
    assert len(caught) == 1
    xp.close(fit.coef[15, :], [2, 0])
    xp.close(fit.summary().stderr[15, :], [2.3570226, 0.5634362, np.nan], 2e-6)


def test_gradients(xp, torch):
    xp.need_float64()
    design, target, _ = series(12)
    given = [xp.array(a).requires_grad_() for a in (design, target)]

    def results(*arrays):
        fit = anyols.fit_rolling(*arrays, 6)
        return fit.coef[5:], fit.summary().stderr[5:]

    xp.close(results(*given)[0], anyols.fit_rolling(design, target, 6).coef[5:], 1e-10)
    assert torch.autograd.gradcheck(results, given, fast_mode=True, nondet_tol=1e-12)


def test_memory_does_not_grow_with_the_window():
    design, target, _ = series(300_000)
    for window in (250, 100_000):
        tracemalloc.start()
        fit = anyols.fit_rolling(design, target, window)
        kept, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak - kept < 80e6
        assert fit.coef[-1] == pytest.approx(anyols.fit(design[-window:], target[-window:]).coef, 1e-11)


def test_bad_input(tmp_path):
    for error, message, window, options in [
        (ValueError, "window must be at least 1", 0, {}),
        (TypeError, "whole number", "5d", {}),
        (ValueError, "min_rows is 9", 8, {"min_rows": 9}),
        (ValueError, "one more than the parameters", 3, {}),
        (ValueError, "negative value at row 1", 4, {"weights": y}),
    ]:
        with pytest.raises(error, match=message):
            anyols.fit_rolling(X, y, window, **options)
    with pytest.raises(MemoryError, match="GB"):
        anyols.fit_rolling(np.broadcast_to(0.0, (10**7, 1000)), np.broadcast_to(0.0, 10**7), 2000)
    assert np.isnan(anyols.fit_rolling(X, y, 20).coef).all()
    assert anyols.fit_rolling(X[:0], y[:0], 20).coef.shape == (0, 2)
    anyols.fit_rolling(X, y, 8).save(tmp_path / "fit")
    fit = anyols.load(tmp_path / "fit")
    assert fit.predict([[1, 1]], member=7) == pytest.approx([6])
    for message, member in [("pass member=", None), ("holds 8", 8), ("8 rows", [7, 7])]:
        with pytest.raises(ValueError, match=message):
            fit.predict(X, member=member)
    with pytest.raises(ValueError, match="only for"):
        anyols.fit(X, y).predict(X, member=0)
