"""Data with one flaw takes a shorter way than the general one, and gets the same answer in little memory."""

import pickle

import numpy as np
import pytest

import anyols
import exact
from anyols import _tuning
from anyols._data.partition import Partition
from designs import peak_bytes

pytestmark = pytest.mark.filterwarnings("ignore::anyols.RankWarning")


def with_gaps(n=40, p=3, k=21):
    """Most targets are complete, five lose the same rows, and two lose their own."""
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal((n, p)), rng.standard_normal((n, k))
    Y[2:4, 3:18:3], Y[n - 5, 1], Y[n - 9 :, 20] = np.nan, np.nan, np.nan
    return X, Y


def results(fit, X, y):
    summary = fit.summary()
    found = [fit.coef, fit.intercept, fit.r2, fit.nobs, fit.rank, fit.condition_number, fit.predict(X)]
    found += [fit.residuals(X, y), *fit.evaluate(X, y, missing="drop"), summary.stderr, summary.f]
    return [*found, *summary.predict_interval(X), anyols.influence(fit, X, y, missing="drop").studentized]


@pytest.mark.parametrize("cov", ["classical", "HC3", anyols.Cluster(np.arange(40) % 7)])
def test_targets_that_share_a_factor(xp, cov):
    if xp.name.startswith("jax") and cov != "classical":
        pytest.skip("JAX compiles each shape")
    X, Y = with_gaps()
    fit = anyols.fit(xp.array(X), xp.array(Y), missing="drop", cov=cov)
    assert fit._solution.W.shape[0] < 12
    found, summary, null = results(fit, xp.array(X), xp.array(Y)), fit.summary(), np.arange(21.0)
    tolerance = 100 * xp.tolerance
    for j in (0, 1, 9, 19, 20):
        alone = anyols.fit(X, Y[:, j], missing="drop", cov=cov)
        for ours, expected in zip(found, results(alone, X, Y[:, j]), strict=True):
            xp.close(ours[..., j], expected, tolerance, tolerance)
        xp.close(summary.cov[j, ...], alone.summary().cov, tolerance, tolerance)
        xp.close(summary[j].stderr, alone.summary().stderr, tolerance)
        xp.close(
            summary.contrast([0, 1, 1, 0], null).t[j], alone.summary().contrast([0, 1, 1, 0], j).t, tolerance
        )


def test_they_are_saved_and_streamed(once, tmp_path):
    X, Y = with_gaps()
    first, second = (
        anyols.Accumulator().update(X[rows], Y[rows], missing="drop") for rows in (slice(20), slice(20, 40))
    )
    fit = anyols.fit(X, Y, missing="drop")
    fit.save(tmp_path / "fit")
    first.save(tmp_path / "state")
    others = [anyols.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))]
    others += [anyols.load(tmp_path / "state").merge(second).fit(), second.merge(first).fit()]
    others += [first.update(X[20:], Y[20:], missing="drop").fit()]
    for other in others:
        for ours, expected in zip(results(other, X, Y), results(fit, X, Y), strict=True):
            np.testing.assert_allclose(ours, expected, 1e-10, 1e-12)


def test_a_few_gaps_cost_little_memory():
    X, Y = with_gaps(600, 150, 800)
    assert (
        peak_bytes(lambda: anyols.fit(X, Y, missing="drop").summary().stderr) < 50e6
    )  # all W would be 146 MB
    assert peak_bytes(lambda: anyols.Accumulator().update(X, Y, missing="drop").fit()) < 50e6


@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"ridge": 2.0}])
@pytest.mark.parametrize("noise", [1, 1e-4])
def test_windows_with_constant_columns(xp, options, noise):
    if xp.name != "numpy" and (options or noise < 1):
        pytest.skip("the sweep is for NumPy")
    rng, n, window = np.random.default_rng(0), 400, 50
    X = np.column_stack([np.arange(n) > 170, rng.standard_normal(n), 0.1 * (np.arange(n) // 90)])
    y = X @ [1, 2, 3] + noise * rng.standard_normal(n)
    fit, tolerance = anyols.fit_rolling(xp.array(X), xp.array(y), window, **options), 1e3 * xp.tolerance
    for end in (60, 100, 171, 219, 220, 250, 399):
        rows = slice(end + 1 - window, end + 1)
        expected = exact.solve(X[rows], y[rows], **options)
        xp.close(fit.coef[end, :], expected.coef, tolerance, tolerance)
        xp.close(fit.intercept[end], expected.intercept, tolerance, tolerance)
        xp.close(fit.estimable[end, :], expected.estimable)
        xp.close(fit.rank[end], expected.rank + options.get("intercept", True))
        if "ridge" not in options:
            ours, plain = fit.summary()[end], anyols.fit(X[rows], y[rows], **options).summary()
            xp.close(ours.stderr, plain.stderr, 100 * tolerance)
            xp.close(ours.f, plain.f, 100 * tolerance)
            limits = fit.summary().predict_interval(xp.array(X[::40]), member=end)[0]
            xp.close(limits, plain.predict_interval(X[::40])[0], 100 * tolerance, tolerance)


@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"ridge": 0.5}, {"weights": np.arange(7.0)}])
def test_repeated_rows_of_wide_data(xp, dtype, options):
    rng = np.random.default_rng(0)
    X, y = (rng.standard_normal((7, 30)) + 2).astype(dtype), rng.standard_normal(7).astype(dtype)
    X[5] = X[2]
    fit, expected = (
        anyols.fit(xp.array(X, dtype), xp.array(y, dtype), **options),
        exact.solve(X, y, **options),
    )
    tolerance = exact.RSS_FLOOR[dtype]
    xp.close(fit.coef, expected.coef, floor=exact.COEF_FLOOR[dtype] * np.linalg.norm(expected.coef))
    xp.close(fit.rss, expected.rss, tolerance)
    xp.close(fit.rank, expected.rank + options.get("intercept", True))
    if "ridge" not in options:  # only the pair says anything of σ, and only fitted rows can be predicted
        w = options.get("weights", np.ones(7))
        lower, upper = fit.summary().predict_interval(xp.array([X[2], X[3], X[3] + X[4]], dtype))
        half = 12.706204736174694 * np.sqrt(
            expected.rss / np.array([w[2] + w[5], w[3], 1 / (1 / w[3] + 1 / w[4])])
        )
        xp.close((upper - lower) / 2, half * [1, 1, 1 if "intercept" in options else np.nan], 10 * tolerance)


@pytest.mark.parametrize("weights", [None, np.arange(60.0)])
def test_the_rank_of_a_ridge_fit_comes_when_asked_for(xp, weights, monkeypatch):
    monkeypatch.setattr(_tuning, "RANK_LATER", 0)
    rng = np.random.default_rng(0)
    X, y = rng.integers(-9, 9, (3, 60, 4)).astype("float32"), rng.standard_normal(60).astype("float32")
    X[1:, :, 3] = X[1:, :, 0] - X[1:, :, 1]
    ridges = [0.5, 2, 0]
    fit = anyols.fit(xp.array(X, "float32"), xp.array(y, "float32"), ridge=ridges, weights=weights)
    for member, ridge in enumerate(ridges):
        expected = exact.solve(X[member], y, weights, ridge=ridge)
        xp.close(fit.coef[member, :], expected.coef, floor=1e-5 * np.linalg.norm(expected.coef))
        xp.close(fit.estimable[member, :], expected.estimable)
    xp.close(fit.rank, [5, 4, 4])
    plain = anyols.fit(X[0].astype(float), y, weights=weights).condition_number
    xp.close(fit.condition_number, [plain, np.inf, np.inf], 1e-4)
    if xp.name == "numpy":
        fresh = anyols.fit(X[1], y, ridge=1.0)
        assert fresh._solution.undecided is not None
        assert pickle.loads(pickle.dumps(fresh)).rank == 4


def test_a_member_of_zeros_beside_one_that_escalates():
    X, mask = np.random.default_rng(0).standard_normal((200, 64), "float32"), np.ones((2, 200), bool)
    mask[1, 30:] = False
    fit = anyols.fit(np.stack([0 * X, X]), X[:, 0], weights=mask, ridge=1.0, intercept=False)
    assert fit.rank.tolist() == [0, 30]
    assert np.isinf(fit.condition_number).all()


def test_new_rows_take_the_memory_of_their_result():
    rng = np.random.default_rng(0)
    X, y, groups = rng.standard_normal((100_000, 20)), rng.standard_normal(100_000), np.arange(100_000) % 50
    fit, plain = anyols.fit_groups(X, y, groups, cov="HC1"), anyols.fit(X, y)
    assert peak_bytes(lambda: fit.predict(X, member=groups)) < X.nbytes
    assert peak_bytes(lambda: fit.summary().predict_interval(X, member=groups)) < X.nbytes
    assert peak_bytes(lambda: plain.evaluate(X, y)) < X.nbytes


def test_new_rows_in_blocks(xp, monkeypatch):
    X, Y = with_gaps(60)
    groups, weights = np.arange(60) % 3, np.arange(60.0) // 12
    Y += 1e3 + np.arange(60)[:, None]
    arrays = xp.array(X), xp.array(Y)
    grouped, plain = anyols.fit_groups(*arrays, groups, missing="drop"), anyols.fit(*arrays, missing="drop")

    def applied():
        found = [
            grouped.residuals(*arrays, member=groups),
            *plain.evaluate(*arrays, weights=weights, missing="drop"),
        ]
        return [*found, *grouped.summary().predict_interval(arrays[0], member=groups)]

    whole = list(map(xp.host, applied()))
    for name in ("LEAST_BLOCK", "MOST_BLOCK", "PLAIN_BLOCK", "LEAST_DEVICE_BLOCK", "MOST_DEVICE_BLOCK"):
        monkeypatch.setattr(_tuning, name, 2**18 if xp.name.startswith("jax") else 2**12)
    monkeypatch.setattr(_tuning, "SMALL", 0)
    for ours, expected in zip(applied(), whole, strict=True):
        xp.close(ours, expected, 100 * xp.tolerance, 100 * xp.tolerance)


@pytest.mark.parametrize("p", [5, 16, 33, 57, 120])
@pytest.mark.parametrize("order", "CF")
def test_long_data_with_a_short_last_block(p, order, monkeypatch):
    monkeypatch.setattr("anyols._data.source.divide", lambda _, n, *rest: Partition.by(2500, n))
    rng = np.random.default_rng(0)
    X, y = np.asarray(rng.standard_normal((15_100, p)), order=order), rng.standard_normal(15_100)
    expected = np.linalg.lstsq(X - X.mean(axis=0), y)[0]
    np.testing.assert_allclose(anyols.fit(X + 3, y).coef, expected, atol=1e-14)
    np.testing.assert_allclose(anyols.fit(X.astype("float32"), y.astype("float32")).coef, expected, atol=1e-6)


def test_evaluate_with_a_gap_in_one_target(xp):
    X, Y = with_gaps(k=21)
    fit = anyols.fit(xp.array(X), xp.array(np.nan_to_num(Y)))
    errors = Y - xp.host(fit.predict(xp.array(X)))
    expected = 1 - np.nanmean(errors**2, axis=0) / np.nanvar(Y, axis=0)
    xp.close(fit.evaluate(xp.array(X), xp.array(Y), missing="drop").r2, expected, floor=xp.tolerance)
