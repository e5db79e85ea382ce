"""Absorbed effects give the fit with a dummy for every level, and the standard errors of R's fixest."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import anyols
import exact
from anyols import _tuning
from designs import peak_bytes

R = json.loads((Path(__file__).parent / "reference" / "panels.json").read_text())


def dummies(factors):
    return np.hstack([own[:, None] == np.unique(own) for own in factors]).astype(float)


def panel(kind="two", n=240, seed=0):
    rng = np.random.default_rng(seed)
    firm, year, state = rng.integers(30, size=n), rng.integers(6, size=n), rng.integers(4, size=n)
    factors = {
        "one": [firm],
        "two": [year, firm],
        "three": [year, firm, state],
        "disconnected": [firm, year + 6 * (firm % 3)],
        "nested": [firm // 5, firm, year],
        "singletons": [
            np.where(np.arange(n) < 9, 100 + np.arange(n) // 2, firm),
            np.append([9, 8], year[2:]),
        ],
        "chain": [np.arange(n) // 4, (np.arange(n) + 1) // 8],
        "age, period, cohort": [year, firm % 7, year - firm % 7],
        "shared years": [firm, 6 * state + year, 6 * rng.integers(3, size=n) + year],
    }[kind]
    D = dummies(factors)
    X = rng.standard_normal((n, 3)) + D @ rng.standard_normal((D.shape[1], 3))
    return (
        X,
        X @ rng.standard_normal((3, 2))
        + D @ rng.standard_normal((D.shape[1], 2))
        + rng.standard_normal((n, 2)),
        factors,
        rng,
    )


def by_lstsq(X, y, factors, w=None):
    """The slopes, the residuals and the rank."""
    A, root = np.hstack([X, dummies(factors)]), np.ones((len(X), 1)) if w is None else np.sqrt(w)[:, None]
    b, _, rank, _ = np.linalg.lstsq(A * root, y * root, 1e-11)
    return b[: X.shape[1]], y - A @ b, rank


KINDS = [
    "one",
    "two",
    "three",
    "disconnected",
    "nested",
    "singletons",
    "chain",
    "age, period, cohort",
    "shared years",
]
ROUTES = {"usual": {}, "iterative": dict(LEVELS_FACTOR=0, DENSE_TABLE=0), "factored": dict(TRIAL_STEPS=0)}
ROUTES["eliminated"] = dict(TRIAL_STEPS=0)
ROUTES["pieces"] = dict(
    SMALL=0, DEMEANED_COLUMNS=1, LEAST_BLOCK=2**9, MOST_BLOCK=2**9, DENSE_TABLE=0, TRIAL_STEPS=0
)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("weighted", [False, True])
def test_the_dummy_fit(kind, route, weighted, monkeypatch):
    for name, size in ROUTES[route].items():
        monkeypatch.setattr(_tuning, name, size)
    if route == "eliminated":
        monkeypatch.setattr("anyols._effects.elimination._narrow_order", lambda *_: None)
    if route == "iterative":
        monkeypatch.setattr("anyols._effects.levels.Levels._factored", lambda self: None)
    X, Y, factors, rng = panel(kind)
    w = rng.lognormal(size=len(X)) if weighted else np.ones(len(X))
    fit = anyols.fit(X, Y, absorb=factors, weights=w if weighted else None)
    b, r, rank = by_lstsq(X, Y, factors, w)
    np.testing.assert_allclose(fit.coef, b, 1e-11)
    np.testing.assert_allclose(fit.residuals(X, Y, absorb=factors), r, atol=1e-10)
    np.testing.assert_allclose(fit.predict(X, absorb=factors), Y - r, atol=1e-10)
    r2, within = (1 - w @ r**2 / (w @ by_lstsq(X[:, :0], Y, own, w)[1] ** 2) for own in ([0 * w], factors))
    np.testing.assert_allclose([fit.rss, fit.r2, fit.r2_within], [w @ r**2, r2, within], 1e-11)
    np.testing.assert_allclose(fit.evaluate(X, Y, weights=w, absorb=factors), [fit.mse, r2], 1e-10)
    assert (fit.nobs == len(X)).all()
    assert (fit.rank >= rank).all() if kind in KINDS[-2:] else (fit.rank == rank).all()
    parts = [
        values[levels.searchsorted(own)]
        for (levels, values), own in zip(fit.effects.values(), factors, strict=True)
    ]
    np.testing.assert_allclose([w @ part for part in parts], 0, atol=1e-9)
    np.testing.assert_allclose(fit.intercept + X @ fit.coef + sum(parts), Y - r, atol=1e-10)


@pytest.mark.parametrize("case", R["cases"], ids=lambda case: f"{case['data']}: {case['formula']}")
def test_fixest(once, case):
    import anyols.formula

    data = pd.DataFrame(R["data"][case["data"]])
    clusters = (anyols.Cluster(*([ways] if isinstance(ways, str) else ways)) for ways in case["clusters"])
    for cov, expected in zip(
        ["classical", "HC1", *clusters], [case["classical"], case["HC1"], *case["clustered"]], strict=True
    ):
        summary = (
            fit := anyols.formula.fit(case["formula"], data, weights=case["weights"], cov=cov)
        ).summary()
        np.testing.assert_allclose(
            np.transpose([summary.stderr, summary.pvalue]), expected, 1e-8, err_msg=str(cov)
        )
    np.testing.assert_allclose([*fit.coef, fit.r2_within], [*case["coef"], case["r2_within"]], 1e-9)
    assert fit.nobs == len(data)


@pytest.mark.parametrize("cov", ["classical", "HC0", "HC2", "HC3", anyols.HAC(2)], ids=str)
@pytest.mark.parametrize("blocks", [False, True])
@pytest.mark.filterwarnings("ignore::anyols.InferenceWarning")
def test_errors_that_dummies_share(cov, blocks, monkeypatch):
    X, Y, (firm, _), rng = panel("singletons")
    options = dict(cov=cov, weights=rng.lognormal(size=(2, len(X))), counts=rng.integers(1, 3, size=len(X)))
    options["counts"] = None if isinstance(cov, anyols.HAC) else options["counts"]
    full = anyols.fit(np.hstack([X, dummies([firm])[:, 1:]]), Y, **options).summary()
    for name, size in ROUTES["pieces"].items() if blocks else ():
        monkeypatch.setattr(_tuning, name, size)
    ours = anyols.fit(X, Y, absorb=firm, **options).summary()
    np.testing.assert_allclose(ours.stderr, full.stderr[:, 1:4], 1e-9)
    np.testing.assert_allclose(
        [ours.r2_adj, ours.aic, ours.sigma], [full.r2_adj, full.aic, full.sigma], 1e-10
    )


def test_every_backend(xp, dtype):
    X, Y, factors, rng = panel("singletons")
    X, Y, w = (a.astype(dtype).astype(float) for a in (X, Y, rng.integers(1, 4, size=len(X))))
    labels, tolerance = list(map(xp.array, factors)), 1e-10 if dtype == "float64" else 1e-4
    fit = anyols.fit(
        xp.array(X, dtype),
        xp.array(Y, dtype),
        absorb=labels,
        weights=xp.array(w),
        cov=anyols.Cluster(labels[0]),
    )
    b, r, _ = by_lstsq(X, Y, factors, w)
    xp.close(fit.coef, b, floor=tolerance)
    xp.close(fit.residuals(xp.array(X, dtype), xp.array(Y, dtype), absorb=labels), r, floor=tolerance)
    host = anyols.fit(X, Y, absorb=factors, weights=w, cov=anyols.Cluster(factors[0]))
    xp.close(fit.summary().stderr, host.summary().stderr, tolerance)
    xp.close(fit.effects["factor1"].values, host.effects["factor1"].values, floor=tolerance)
    assert xp.host(fit.r2).dtype == xp.host(fit.intercept).dtype == dtype


def gradient_case(kind, xp):
    """A loss of every result along a direction, and its derivatives, by differences of the dummy fit."""
    X, Y, factors, rng = panel(kind, 120)
    w = rng.lognormal(size=120) * (np.arange(120) != 50)
    data, changes = (X, Y, w), (rng.standard_normal(X.shape), rng.standard_normal(Y.shape), rng.random(120))

    def loss(step):
        X, Y, w = (xp.array(a) + step * xp.array(change) for a, change in zip(data, changes, strict=True))
        fit = anyols.fit(X, Y, absorb=factors, weights=w)
        sizes = (fit.coef**2).sum() + (fit.predict(X, absorb=factors) ** 2).sum()
        return sizes + fit.rss.sum() + 100 * fit.r2.sum() + 10 * fit.intercept.sum()

    def expected(step):
        X, y, w = (a + step * change for a, change in zip(data, changes, strict=True))
        b, r, _ = by_lstsq(X, y, factors, w)
        r2, level = 1 - w @ r**2 / (w @ (y - w @ y / w.sum()) ** 2), w @ (y - X @ b) / w.sum()
        return (b**2).sum() + ((y - r) ** 2).sum() + (w @ r**2).sum() + 100 * r2.sum() + 10 * level.sum()

    curve = np.polynomial.polynomial.polyfit(range(6), [expected(1e-3 * i) for i in range(6)], 5)
    return loss, curve[1] / 1e-3, 2 * curve[2] / 1e-6


@pytest.mark.parametrize("kind", ["one", "chain", "shared years"])
def test_gradients_in_pytorch(xp, torch, kind):
    xp.need_float64()
    (loss, first, second), step = gradient_case(kind, xp), xp.array(0.0).requires_grad_()
    (slope,) = torch.autograd.grad(loss(step), step, create_graph=True)
    xp.close(slope, first, 1e-6)
    xp.close(torch.autograd.grad(slope, step)[0], second, 1e-5)
    for transform in () if xp.is_stand_in else (torch.func.jacrev, torch.func.jacfwd):
        xp.close(transform(loss)(step.detach()), first, 1e-6)


def test_gradients_in_jax(xp, jax):
    xp.need_float64()
    loss, first, _ = gradient_case("two", xp)
    xp.close(jax.grad(loss)(0.0), first, 1e-6)
    with pytest.raises(TypeError, match="cannot run under vmap or a compiler"):
        jax.jit(loss)(0.0)


@pytest.mark.parametrize("kind", ["two", "chain", "shared years"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_an_absorbed_column(kind, dtype):
    X, Y, factors, _ = panel(kind)
    constant = 1000 + np.sin(factors[0]) + 0.1 * factors[1]
    frame = pd.DataFrame({"x": X[:, 0], "size": constant, "z": X[:, 1]}, dtype=dtype)
    with pytest.warns(anyols.RankWarning, match="absorbed size:"):
        fit = anyols.fit(frame, Y[:, 0], absorb=factors)
    assert fit.estimable.tolist() == [True, False, True]
    np.testing.assert_allclose(
        fit.coef[::2], by_lstsq(frame[["x", "z"]].to_numpy(), Y, factors)[0][:, 0], 1e-9
    )
    frame["size"] = (X[:, 0] + constant).astype(dtype)  # dependent only once the effects are gone
    with pytest.warns(anyols.RankWarning, match="slopes of x, size"):
        assert anyols.fit(frame, Y[:, 0], absorb=factors).estimable.tolist() == [False, False, True]


@pytest.mark.parametrize("scale", [1, 1e-170, 1e170])
def test_offsets_and_units(scale):
    X, Y, factors, rng = panel("three")
    X[:, 0] = rng.integers(1000, size=len(X))
    b, r, _ = by_lstsq(X, Y, factors)
    X[:, 0] += 1.7e9 + 86400 * factors[0]
    fit = anyols.fit(X * 2.0 ** round(np.log2(scale)), Y * 2.0 ** round(np.log2(scale)), absorb=factors)
    np.testing.assert_allclose(fit.coef, b, 1e-10)
    np.testing.assert_allclose(fit.r2, 1 - (r**2).mean(axis=0) / Y.var(axis=0), 1e-10)


@pytest.mark.parametrize("options", [{}, {"ridge": [1.0, 30.0]}, {"nonnegative": True}, {"cov": "clusters"}])
def test_each_target_loses_its_own_rows(options):
    X, Y, (year, firm), rng = panel()
    Y[firm == 3, 0], Y[5, 1], X[7, 2], counts = np.nan, np.nan, np.nan, rng.integers(3, size=len(X))
    labels = [np.where(np.arange(len(X)) == 11, None, year.astype(str)), firm]

    def fitted(X, y, rows, **more):
        given = options | ({"cov": anyols.Cluster(firm[rows])} if "cov" in options else {}) | more
        return anyols.fit(X[rows], y[rows], absorb=[own[rows] for own in labels], **given)

    fit = fitted(X, Y, slice(None), counts=counts, missing="drop")
    for j in range(2):
        rows = np.repeat(
            np.arange(len(X)), counts * ~(np.isnan(X[:, 2] + Y[:, j]) | (np.arange(len(X)) == 11))
        )
        alone = fitted(X, Y[:, j], rows, ridge=options.get("ridge", [0, 0])[j])
        np.testing.assert_allclose(fit.coef[:, j], alone.coef, 1e-10)
        np.testing.assert_allclose([fit.r2[j], fit.df_resid[j]], [alone.r2, alone.df_resid], 1e-10)
        new = X[rows], [own[rows] for own in labels]
        np.testing.assert_allclose(
            fit.predict(new[0], absorb=new[1])[:, j], alone.predict(new[0], absorb=new[1]), 1e-9
        )
        if "cov" in options:
            np.testing.assert_allclose(fit.summary().stderr[:, j], alone.summary().stderr, 1e-10)
    assert np.isnan(fit.effects["factor1"].values[3]).tolist() == [True, False]
    assert np.isnan(fit.residuals(X, Y, absorb=labels)[[7, 11]]).all()


def test_ridge_leaves_the_effects_free():
    X, Y, factors, _ = panel()
    x, y = (by_lstsq(X[:, :0], a, factors)[1] for a in (X, Y))
    expected = np.linalg.solve(x.T @ x + 40 * np.eye(3), x.T @ y)
    np.testing.assert_allclose(anyols.fit(X, Y, absorb=factors, ridge=40).coef, expected, 1e-11)


def test_a_batch_and_no_columns():
    X, Y, factors, _ = panel()
    fit = anyols.fit(np.stack([X, X**2]), Y[None], absorb=factors)
    np.testing.assert_allclose(fit.coef[1], by_lstsq(X**2, Y, factors)[0], 1e-10)
    np.testing.assert_allclose(
        fit.residuals(X[None] ** 2, Y[None], absorb=factors)[1], by_lstsq(X**2, Y, factors)[1], atol=1e-10
    )
    bare = anyols.fit(X[:, :0], Y, absorb=factors)
    np.testing.assert_allclose(
        bare.residuals(X[:, :0], Y, absorb=factors), by_lstsq(X[:, :0], Y, factors)[1], atol=1e-10
    )


@pytest.mark.parametrize("kind", ["text", "dates", "category", "tuples", "long", "frame"])
def test_labels_of_any_type(kind):
    X, Y, (firm,), _ = panel("one")
    labels = {
        "text": [f"f{a}" for a in firm],
        "dates": pd.Series(pd.to_datetime(firm, unit="D", utc=True)),
        "category": pd.Series(firm.astype(str), dtype="category"),
        "tuples": [(a // 5, str(a % 5)) for a in firm],
        "long": 2**62 + firm,
        "frame": pd.DataFrame({"firm": firm}),
    }[kind]
    fit, (b, r, _) = anyols.fit(X, Y, absorb=labels), by_lstsq(X, Y, [firm])
    np.testing.assert_allclose(fit.coef, b, 1e-10)
    np.testing.assert_allclose(fit.predict(X[:3], absorb=labels[:3]), (Y - r)[:3], 1e-10)


def test_saving(tmp_path):
    X, Y, (year, firm), _ = panel()
    labels = pd.DataFrame({"year": year, "firm": [f"f{a}" for a in firm]})
    fit = anyols.fit(X, Y, absorb=labels, cov=anyols.Cluster(firm))
    fit.save(tmp_path / "fit")
    for again in (anyols.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        np.testing.assert_array_equal(
            again.predict(X, absorb=labels[["firm", "year"]]), fit.predict(X, absorb=labels)
        )
        assert repr(again.summary()) == repr(fit.summary())
    assert "year (6 levels), firm (30 levels)" in repr(fit.summary())
    assert fit.summary().names == ("x0", "x1", "x2")


def test_formulas(once):
    import anyols.formula

    X, Y, (year, firm, state), _ = panel("three")
    data = pd.DataFrame({"y": Y[:, 0], "x": X[:, 0], "g": np.where(X[:, 1] > 0, "a", "b"), "firm": firm})
    data = data.assign(year=year, state=pd.Series(state.astype(str)).mask(np.arange(len(X)) == 4))
    data.loc[firm == 2, "y"] = np.nan
    keep, columns = data.notna().all(axis=1).to_numpy(), np.column_stack([X[:, 0], X[:, 1] <= 0])
    b, r, _ = by_lstsq(columns[keep], Y[keep], [firm[keep], (6 * state + year)[keep]])
    for formula in ("y ~ x + g | firm + state:year", "y ~ 0 + . | C(firm) + state^year"):
        fit = pickle.loads(pickle.dumps(anyols.formula.fit(formula, data, missing="drop")))
        assert (fit.feature_names, list(fit.effects)) == (("x", "g[T.b]"), ["firm", "state:year"])
        np.testing.assert_allclose(fit.coef, b[:, 0], 1e-10)
        np.testing.assert_allclose(fit.residuals(data)[keep], r[:, 0], atol=1e-10)
        np.testing.assert_allclose(fit.evaluate(data, missing="drop").mse, fit.mse, 1e-10)
        assert (np.isnan(fit.predict(data)) == ~keep).all()
    with pytest.raises(ValueError, match="levels of 'firm' that the fit has no effect for: 2"):
        fit.predict(data[firm == 2])


def test_errors_name_the_cause(monkeypatch):
    X, Y, (year, firm), _ = panel()
    fit, gap = anyols.fit(X, Y, absorb=firm), np.where(np.arange(len(X)) == 5, np.nan, 1)
    for message, call in {
        r"labels of shape \(9,\), but X has 240 rows": lambda: anyols.fit(X, Y, absorb=[firm, year[:9]]),
        "missing label at row 5": lambda: anyols.fit(X, Y, absorb=firm * gap),
        r"missing value \(NaN\) at row 5": lambda: anyols.fit(X * gap[:, None], Y, absorb=firm),
        "weights has a negative value": lambda: anyols.fit(X, Y, absorb=firm, weights=-firm),
        "no rows to use": lambda: anyols.fit(X, Y, absorb=firm, weights=0 * firm),
        "only one absorbed factor": lambda: anyols.fit(X, Y, absorb=[firm, year], cov="HC3"),
        "To name a column": lambda: anyols.fit(X, Y, absorb="firm"),
        "pass absorb=": lambda: fit.predict(X),
        "absorbed firm, so": lambda: anyols.fit(X, Y, absorb={"firm": firm}).predict(
            X, absorb={"year": year}
        ),
        "no effect for: 30": lambda: fit.predict(X, absorb=firm + 1),
        "only for a fit that absorbed": lambda: anyols.fit(X, Y).predict(X, absorb=firm),
        "influence is not available": lambda: anyols.influence(fit, X, Y),
        "predict_interval is not available": lambda: fit.summary().predict_interval(X),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    monkeypatch.setattr("anyols._solve.bounds.MAX_ITERATIONS", 2)
    monkeypatch.setattr("anyols._effects.levels.Levels._factored", lambda self: None)
    with pytest.raises(ValueError, match="did not converge"):
        anyols.fit(X, Y, absorb=panel("chain")[2])


def test_tables_and_tests(once):
    X, Y, (year, firm), _ = panel()
    data = pd.DataFrame(
        {"y": Y[:, 0], "x": X[:, 0], "z": X[:, 1], "size": firm**0.5, "firm": firm, "year": year}
    )
    data.loc[[3, 8], "x"], data.loc[9, "firm"] = np.nan, np.nan
    with pytest.warns(anyols.RankWarning, match="absorbed size"):
        fit = anyols.formula.fit("y ~ x * z + size | firm", data, missing="drop")
    full = anyols.formula.fit("y ~ x * z + C(firm)", data, missing="drop")
    terms = ["x", "z", "x:z"]
    np.testing.assert_allclose(fit.summary().anova().loc[terms], full.summary().anova().loc[terms], 1e-9)
    assert "3 rows" in repr(fit.summary())
    assert anyols.compare([full, fit]).to_frame().loc["firm effects"].tolist() == ["", "Yes"]
    with pytest.raises(ValueError, match="not available with absorbed effects"):
        anyols.residual_tests(fit, data)


def test_dask(once):
    import dask.array as da

    X, Y, factors, _ = panel()
    for arrays in ((da.from_array(X), Y, factors), (X, Y, da.from_array(factors[0]))):
        with pytest.raises(TypeError, match="Dask"):
            anyols.fit(*arrays[:2], absorb=arrays[2])


@pytest.mark.parametrize("faint", [1e-6, 1e-8, 1e-10, 1e-14, 1e-20, 1e-40])
def test_sets_that_only_faint_rows_link(faint):
    (worker, firm), rng = np.divmod(np.arange(72), 6), np.random.default_rng(0)
    x, w = rng.standard_normal(72), np.where((worker < 6) == (firm < 3), 1, faint)
    y, A = x + worker + firm**2 + rng.standard_normal(72), np.column_stack([x, dummies([worker, firm])])
    if faint < 1e-12:
        with pytest.raises(ValueError, match="too little weight"):
            anyols.fit(x, y, absorb=[worker, firm], weights=w)
        return
    right = exact.solve(A, y, weights=w, intercept=False).coef
    fit = anyols.fit(x, y, absorb=[worker, firm], weights=w)
    np.testing.assert_allclose(fit.predict(x, absorb=[worker, firm]), A @ right, atol=1e-9)


def test_a_long_chain_is_exact_in_little_memory():
    """Each worker has three rows in one firm and one in the next. The residuals sum to 0 in every level."""
    rng, n = np.random.default_rng(0), 200_000
    worker, firm = np.arange(n) // 4, (np.arange(n) + 1) // 8
    noise = np.outer(rng.standard_normal(n // 4), [1, -1, 0, 0]).ravel()
    x = np.outer(rng.standard_normal(n // 4), [1, 1, -2, 0]).ravel() + np.sin(firm / 3000)
    y = 2 * x + noise + 1e-3 * firm + np.cos(worker)
    fit = anyols.fit(x, y, absorb=[worker, firm])
    np.testing.assert_allclose(fit.coef, [2], 1e-11)
    np.testing.assert_allclose(fit.residuals(x, y, absorb=[worker, firm]), noise, atol=1e-9)
    assert peak_bytes(lambda: anyols.fit(x, y, absorb=[worker, firm])) < 25 * x.nbytes
