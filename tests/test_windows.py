"""Windows by group, by time and by half-life. Each fit is that on its own rows and weights."""

import datetime
import pickle

import numpy as np
import pandas as pd
import pytest

import anyols
import exact
from anyols import _tuning

pytestmark = pytest.mark.filterwarnings("ignore::anyols.RankWarning")

CASES = {
    "groups": dict(window=25, groups=True),
    "groups, partial": dict(window=25, groups=True, min_rows=5),
    "groups, expanding": dict(groups=True),
    "times": dict(window=60, times=True),
    "short times": dict(window=9.5, times=True),
    "times in groups": dict(window=300, times=True, groups=True),
    "halflife": dict(halflife=12.5),
    "halflife in a window": dict(window=40, halflife=7, groups=True),
    "halflife in time": dict(halflife=30, times=True, groups=True),
}


def series(case, n=300, seed=0):
    rng, options = np.random.default_rng(seed), dict(CASES[case])
    labels = {
        "groups": rng.choice(4, n, p=[0.6, 0.3, 0.08, 0.02]),
        "times": rng.geometric(0.4, n).cumsum() - np.arange(n),
    }
    options |= {name: own for name, own in labels.items() if name in options}
    X = rng.standard_normal((n, 2))
    return X, X @ [[1, 2], [3, -1]] + rng.standard_normal((n, 2)), options, rng


def own_weights(i, n, window=None, groups=None, times=None, halflife=None, min_rows=None):
    """Each row's weight in window i, and whether that window is complete."""
    same = np.ones(n, bool) if groups is None else groups == groups[i]
    clock = same.cumsum() if times is None else times
    inside = same & (np.arange(n) <= i) & (clock[i] - clock < (window or np.inf))
    complete = times is not None or min_rows or not window or inside.sum() == window
    return inside * 0.5 ** (np.where(inside, clock[i] - clock, 0) / (halflife or np.inf)), complete


def check(fit, X, y, options, rows, weights=1.0, tolerance=1e-9, ridge=0.0):
    coef, stderr = fit.coef, None if np.any(ridge) else fit.summary().stderr
    rest = fit.intercept, fit.rss, fit.r2, fit.nobs, None if np.any(ridge) else fit.summary().loglik
    for i in rows:
        w, complete = own_weights(i, len(X), **options)
        w = w * weights * ~np.isnan(y)
        if not complete or np.count_nonzero(w) < options.get("min_rows", X.shape[1] + 2):
            assert np.isnan(coef[i]).all()
            continue
        alone = anyols.fit(X, y, weights=w, ridge=np.broadcast_to(ridge, len(X))[i])
        np.testing.assert_allclose(coef[i], alone.coef, tolerance, tolerance / 100)
        np.testing.assert_allclose(
            [a[i] for a in rest[:4]], [alone.intercept, alone.rss, alone.r2, alone.nobs], tolerance
        )
        if stderr is not None:
            np.testing.assert_allclose(stderr[i], alone.summary().stderr, tolerance)
            np.testing.assert_allclose(
                rest[4][i], alone.summary().loglik, max(tolerance, 1e-6 * (w[w > 0].min() < 1e-300))
            )


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("data", ["plain", "gaps", "prices", "step", "spike", "ridge"])
@pytest.mark.parametrize("tiny", [False, True])
def test_each_window_is_its_own_fit(case, data, tiny, monkeypatch):
    for name, size in (
        dict(CELL_ROWS=6, LONG_WINDOW=1, MANY_FAILED=0, SMALL=0, MOST_BLOCK=2**15).items() if tiny else ()
    ):
        monkeypatch.setattr(_tuning, name, size)
    (X, Y, options, rng), given = series(case), {}
    y = Y[:, 0]
    if data == "gaps":
        y[rng.random(len(y)) < 0.1], given = np.nan, dict(weights=rng.integers(3, size=len(y)) * 0.7)
    elif data == "prices":
        X, y = X.cumsum(axis=0) + 1e6, y.cumsum() + 1e6
    elif data == "step":
        X[:, 1] = np.arange(len(y)) > 150
    elif data == "spike":
        X[40, 0], y[90] = 1e9, -1e5
    elif data == "ridge":
        given = dict(ridge=rng.random(len(y)) + 1)
    fit = anyols.fit_rolling(X, y, missing="drop", **options, **given)
    check(fit, X, y, options, range(0, len(y), 7), tolerance=1e-7 if data == "spike" else 1e-9, **given)


@pytest.mark.parametrize("case", ["groups", "halflife in time"])
def test_every_backend(xp, case):
    X, Y, options, _ = series(case, 120)
    Y[50, 1] = np.nan
    given = {name: xp.array(a) if isinstance(a, np.ndarray) else a for name, a in options.items()}
    fit = anyols.fit_rolling(xp.array(X), xp.array(Y), missing="drop", **given)
    for j in range(2):
        expected = anyols.fit_rolling(X, Y[:, j], missing="drop", **options).coef
        xp.close(fit.coef[..., j], expected, floor=100 * xp.tolerance)


@pytest.mark.parametrize("case", ["groups", "halflife in time"])
def test_gradients(xp, torch, case):
    X, Y, options, _ = series(case, 80)
    rows, y, i = xp.array(X).requires_grad_(), xp.array(Y[:, 0]), np.flatnonzero(options["groups"] == 0)[-1]
    alone = anyols.fit(rows, y, weights=own_weights(i, 80, **options)[0])
    ours, expected = (
        torch.autograd.grad(b.sum(), rows)[0]
        for b in (anyols.fit_rolling(rows, y, **options).coef[i], alone.coef)
    )
    xp.close(ours, xp.host(expected), floor=10 * xp.tolerance)


def test_a_long_series_and_a_long_pause():
    rng, n = np.random.default_rng(0), 30_000
    X = rng.standard_normal((n, 2))
    y, times = X[:, 0] + rng.standard_normal(n), np.arange(n) + 10**6 * (np.arange(n) > 20_000)
    options = dict(halflife=5, times=times)
    check(anyols.fit_rolling(X, y, **options), X, y, options, [5000, 6000, 20_000, 20_002, 20_010, n - 1])


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("halflife", [0.7, 2])
def test_columns_that_last_changed_long_ago(halflife, gaps):
    rng, n = np.random.default_rng(0), int(300 * halflife)
    X = np.column_stack(
        [np.arange(n) >= 20 * halflife, rng.standard_normal(n), 0.3 + (np.arange(n) // (90 * halflife) == 1)]
    )
    y = X.sum(axis=1) + rng.standard_normal(n)
    if gaps:
        X[rng.random(n) < 0.05, 0] = np.nan
    fit, kept = anyols.fit_rolling(X, y, halflife=halflife, missing="drop"), ~np.isnan(X[:, 0])
    for i in range(n // 3, n, n // 8):
        w = own_weights(i, n, halflife=halflife)[0] * kept
        np.testing.assert_allclose(fit.coef[i], exact.solve(X[w > 0], y[w > 0], weights=w[w > 0]).coef, 1e-8)


def test_every_window_after_a_step():
    """With the step less 1, and so exactly 0 in recent rows, the scaled normal equations are exact."""
    rng, n = np.random.default_rng(0), 2400
    A = np.column_stack([-1.0 * (np.arange(n) < 100), rng.standard_normal(n), np.ones(n)])
    y = A.sum(axis=1) + rng.standard_normal(n)
    fit = anyols.fit_rolling(A[:, :2] + [1, 0], y, halflife=2)
    for i in range(110, 1800):
        weighed = A[: i + 1].T * 0.5 ** (np.arange(i, -1, -1) / 2)
        unit = np.diag(G := weighed @ A[: i + 1]) ** -0.5
        right = unit * np.linalg.solve(G * unit * unit[:, None], unit * (weighed @ y[: i + 1]))
        assert abs(fit.coef[i, 0] - right[0]) < 1e-9
    np.testing.assert_array_equal(fit.nobs[3:2000], np.arange(4, 2001))
    assert not fit.estimable[2100:, 0].any()


def test_one_graph(xp, torch):
    xp.need_torch_compile()
    X, Y, _, _ = series("groups", 30)
    rolled = torch.compile(lambda X, y: anyols.fit_rolling(X, y, 8).coef, backend="aot_eager", fullgraph=True)
    xp.close(rolled(xp.array(X), xp.array(Y)), anyols.fit_rolling(X, Y, 8).coef, 1e-9)


STEPS, GAP = np.arange(40), np.arange(40) == 3
LONG = 1_700_000_000 * 10**9 + 100 * STEPS


@pytest.mark.parametrize(
    ("times", "window", "rows"),
    [
        (pd.Series(LONG, dtype="Int64").mask(GAP), 600, 6),
        ([None if gap else int(a) for a, gap in zip(LONG, GAP, strict=True)], 600, 6),
        (list(pd.to_datetime(LONG)), "600ns", 6),
        (np.ma.masked_array(STEPS, STEPS == 25), 40, np.arange(30, 40)),
        (STEPS.astype("M8[D]").astype("M8[ns]"), np.timedelta64(213_510, "D"), np.arange(31, 41)),
        (STEPS.astype("M8[D]"), pd.offsets.Day(5), 5),
        ([datetime.timedelta(int(a)) for a in STEPS], "5 days", 5),
        (STEPS / 10, 0.5, 5),
        (1990 + STEPS / 12, 1, 12),
        (np.ones(40), 1e-20, np.arange(31, 41)),
    ],
)
def test_the_edges_of_windows(times, window, rows):
    fit = anyols.fit_rolling(np.sin(STEPS), np.cos(STEPS), window, times=times, missing="drop")
    np.testing.assert_array_equal(fit.nobs[30:], rows)


@pytest.mark.parametrize("kind", ["zone", "days", "python", "polars", "index"])
def test_times_as_in_pandas(once, kind):
    import polars as pl

    X, Y, options, _ = series("times")
    dates = pd.Timestamp("2021-01-01", tz="Europe/Oslo") + pd.to_timedelta(options["times"], "D")
    times, window = {
        "zone": (pd.Series(dates), "60D"),
        "days": (options["times"].astype("M8[D]"), np.timedelta64(59 * 24 + 1, "h")),
        "python": (list(dates.to_pydatetime()), datetime.timedelta(60)),
        "polars": (pl.from_pandas(pd.Series(dates)), pd.Timedelta(days=60)),
        "index": (dates, "1440h"),
    }[kind]
    windows = pd.DataFrame({"x": X[:, 0], "y": Y[:, 0]}, dates).rolling("60D", min_periods=3)
    expected = windows.cov().xs("x", level=1).eval("y / x")
    np.testing.assert_allclose(
        anyols.fit_rolling(X[:, 0], Y[:, 0], window, times=times).coef[:, 0], expected, 1e-8
    )


def test_frames_carry_the_index_times_and_labels(once, tmp_path):
    import anyols.formula

    X, Y, options, _ = series("times in groups", 60)
    dates = pd.Timestamp("2021-01-01", tz="Asia/Tokyo") + pd.to_timedelta(options["times"], "D")
    data = pd.DataFrame(
        {"x": X[:, 0], "y": Y[:, 0], "stock": [f"s{a}" for a in options["groups"]], "date": dates}
    )
    data.index = data.index[::-1] + 100
    for fit, index in [
        (anyols.fit_rolling(data[["x"]], data["y"], 9), data.index),
        (
            anyols.formula.fit_rolling("y ~ x", data, 9, groups="stock"),
            zip(data.stock, data.index, strict=True),
        ),
        (
            anyols.formula.fit_rolling("y ~ x", data, "30D", groups="stock", times="date"),
            zip(data.stock, dates, strict=True),
        ),
        (
            anyols.fit_rolling(data[["x"]], data["y"], "30D", groups=data.stock, times=data.date),
            zip(data.stock, dates, strict=True),
        ),
        (anyols.formula.fit_groups("y ~ x", data, "stock"), sorted(set(data.stock))),
    ]:
        if fit._layout.design is None:
            fit.save(tmp_path / "fit")
        again = pickle.loads(pickle.dumps(fit)) if fit._layout.design else anyols.load(tmp_path / "fit")
        slopes = again.summary().to_frame().estimate.xs("x", level="parameter")
        assert slopes.index.tolist() == list(index)
        np.testing.assert_array_equal(slopes, fit.coef[:, 0])


def test_formulas(once):
    X, Y, options, _ = series("times in groups", 120)
    data = pd.DataFrame(
        {"x": X[:, 0], "z": X[:, 1], "y": Y[:, 0], "g": options["groups"] % 2, "t": options["times"]}
    )
    groups = anyols.formula.fit_groups("y ~ x + z", data.assign(h=data.g // 9), ["g", "h"])
    own = np.column_stack([X, np.ones(120)])[data.g == 1]
    np.testing.assert_allclose(groups.coef[1], np.linalg.lstsq(own, data.y[data.g == 1])[0][:2], 1e-10)
    fit = anyols.formula.fit_rolling("y ~ .", data, 300, groups="g", times="t")
    check(fit, X, Y[:, 0], options | {"groups": data.g.to_numpy()}, range(0, 120, 9))


def test_null_labels_and_times():
    X, Y, options, _ = series("times in groups")
    gaps = {
        name: np.where(np.arange(300) == row, np.nan, options[name])
        for name, row in (("groups", 70), ("times", 99))
    }
    kept = ~np.isnan(sum(gaps.values()))
    fit = anyols.fit_rolling(X, Y, 300, missing="drop", **gaps)
    expected = anyols.fit_rolling(X[kept], Y[kept], 300, **{name: a[kept] for name, a in gaps.items()})
    np.testing.assert_allclose(fit.coef[kept], expected.coef, 1e-9)
    assert np.isnan(fit.coef[~kept]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(window=3, times=[0, 1, 3, 2, 4]), "goes back at row 3"),
        (dict(window=3, times=[0, 5, 1, 4, 2], groups=list("ababa")), "goes back at row 3"),
        (dict(window=3, times=[0, 1, np.nan, 3, 4]), "times has a missing label at row 2"),
        (dict(window="3D"), "pass times="),
        (dict(window="3D", times=range(5)), "must be a number"),
        (dict(window=3, times=np.arange(5).astype("M8[D]")), "must be a duration"),
        (dict(window=3, times=list("abcde")), "must hold dates"),
        (dict(window=3, times=range(4)), "but X has 5 rows"),
        (dict(window=3, groups=range(4)), "but X has 5 rows"),
        (dict(window="6MS", times=np.arange(5).astype("M8[D]")), "must be a duration"),
        (dict(window="9D", times=np.arange(-250, 250, 100).astype("M8[Y]").astype("M8[ns]")), "coarser"),
        (dict(halflife=0), "must be positive"),
    ],
)
def test_errors_name_the_cause(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        anyols.fit_rolling(np.arange(5), np.arange(5), **options)
