"""A sparse X gives the dense answer."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import anyols
import exact
from anyols import _tuning
from designs import columns, peak_bytes

pytestmark = pytest.mark.filterwarnings("ignore::anyols.RankWarning")


def data(kind="one-hot", n=400, seed=0):
    """Two full sets of dummies, a column without entries, a sparse measurement and a timestamp."""
    rng = np.random.default_rng(seed)
    first, second = np.eye(25)[rng.integers(25, size=n)], np.eye(6)[rng.integers(6, size=n)]
    rest = rng.standard_normal(n) * (rng.random(n) < 0.2), 1.7e9 + 1000 * rng.random(n)
    X = columns(first, second, np.zeros(n), *rest) if kind == "one-hot" else columns(first[:, 1:], *rest)
    Y = (X - X.mean(axis=0)) @ rng.standard_normal((X.shape[1], 2)) + rng.standard_normal((n, 2))
    return X, Y, rng


def results(fit, X, Y, **options):
    found = [
        fit.coef,
        fit.intercept,
        fit.rss,
        fit.r2,
        fit.rank,
        fit.estimable,
        fit.nobs,
        fit.condition_number,
    ]
    found += [fit.predict(X), fit.residuals(X, Y), *fit.evaluate(X, Y, **options)]
    if not fit._layout.no_inference:
        found += [(summary := fit.summary()).stderr, summary.f, *summary.predict_interval(X)]
    return found


@pytest.mark.parametrize("kind", ["one-hot", "full rank"])
@pytest.mark.parametrize(
    "case", ["plain", "weights", "ridge", "HC3", "clusters", "gaps", "batch", "positive"]
)
@pytest.mark.parametrize("blocks", [False, True])
def test_every_result_is_the_dense_one(kind, case, blocks, monkeypatch):
    (X, Y, rng), options, new = data(kind), {}, {}
    if case in ("weights", "batch"):
        options = new = dict(weights=rng.integers(4, size=(2, 400) if case == "batch" else 400) * 0.3)
    elif case == "gaps":
        X[3, 2], Y[7, 1] = np.nan, np.nan
        options = new = dict(missing="drop")
    elif case in ("HC3", "clusters"):
        options = dict(cov=anyols.Cluster(np.arange(400) % 45) if case == "clusters" else case)
    elif case != "plain":
        options = dict(ridge=[0.5, 2], nonnegative=case == "positive")
    with monkeypatch.context() as patch:
        patch.setattr(_tuning, "DEFLATE", 10**9)  # so the dense fit finds its rank another way
        expected = results(anyols.fit(X, Y, **options), X, Y, **new)
    for name, size in dict(SMALL=0, LEAST_BLOCK=2**13, MOST_BLOCK=2**13).items() if blocks else ():
        monkeypatch.setattr(_tuning, name, size)
    rows = sp.csr_array(X)
    for ours, dense in zip(results(anyols.fit(rows, Y, **options), rows, Y, **new), expected, strict=True):
        np.testing.assert_allclose(ours, dense, 1e-9, 1e-9)


@pytest.mark.parametrize("sparse", [True, False])
@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"ridge": 1e-6}, {"ridge": 5.0}])
def test_a_few_dependences_need_no_svd(sparse, options, monkeypatch):
    X, Y, _ = data()
    X[:, -1] -= 1.7e9
    monkeypatch.setattr("anyols._solve.inverse.row_space", None)
    fit, expected = (
        anyols.fit(sp.csr_array(X) if sparse else X, Y[:, 0], **options),
        exact.solve(X, Y[:, 0], **options),
    )
    np.testing.assert_allclose(fit.coef, expected.coef, atol=1e-10)
    assert (fit.estimable == expected.estimable).all()
    assert fit.rank == expected.rank + options.get("intercept", True)


def test_a_few_dependences_on_every_backend(xp, dtype, monkeypatch):
    monkeypatch.setattr(_tuning, "DEFLATE", 0)
    rng = np.random.default_rng(0)
    X, y = columns(np.eye(4)[np.arange(40) % 4], rng.integers(9, size=40)), rng.integers(9, size=40) * 1.0
    fit, tolerance = anyols.fit(xp.array(X, dtype), xp.array(y, dtype)), exact.RSS_FLOOR[dtype]
    xp.close(fit.coef, exact.solve(X, y).coef, floor=tolerance)
    reduced = anyols.fit(X[:, 1:], y).summary()
    xp.close(fit.summary().contrast([0, -1, 1, 0, 0, 0]).stderr, reduced.stderr[1], tolerance)
    xp.close(fit.summary().stderr, [np.nan] * 5 + [reduced.stderr[-1]], tolerance)


@pytest.mark.parametrize("ridge", [0, 1e-3, 3.0])
def test_their_gradients(xp, torch, dtype, ridge, monkeypatch):
    rng = np.random.default_rng(0)
    X = columns(np.eye(4)[np.arange(40) % 4], np.zeros(40), rng.integers(9, size=40))
    data = X, rng.integers(9, size=40), rng.integers(1, 4, size=40)

    def gradients():
        X, y, w = live = [xp.array(a, dtype).requires_grad_() for a in data]
        fit = anyols.fit(X, y, weights=w, ridge=ridge)
        return torch.autograd.grad(fit.predict(X[:3].detach()).sum() + fit.r2, live)

    expected = gradients()
    monkeypatch.setattr(_tuning, "DEFLATE", 0)
    for ours, general in zip(gradients(), map(xp.host, expected), strict=True):
        xp.close(ours, general, floor=10 * exact.RSS_FLOOR[dtype] * abs(general).max())


@pytest.mark.parametrize(
    "form", ["csr", "csc", "coo", "lil", "dok", "bsr", "matrix", "duplicates", "bool", "long"]
)
def test_any_format(form):
    X, Y, _ = data("full rank")
    X = {"bool": X[:, :-1] > 0, "long": (X * 1000).astype(int) * np.append([1] * 25, 10**6)}.get(form, X)
    given = sp.csr_matrix(X).asformat(form if len(form) == 3 else "csr")
    if form == "duplicates":  # each entry twice, and each row backwards
        rows, places = (a[::-1].repeat(2) for a in np.nonzero(X[::-1]))
        given = sp.csr_array((X[::-1][rows, places] / 2, places, 2 * given.indptr), X.shape)
    before = given.copy()
    np.testing.assert_allclose(anyols.fit(given, Y).coef, anyols.fit(X, Y).coef, 1e-9)
    assert form != "duplicates" or (given.indices == before.indices).all()


@pytest.mark.parametrize("limit", [0, 5000])
@pytest.mark.parametrize("kind", ["one-hot", "full rank"])
def test_in_a_stream(kind, limit, monkeypatch):
    monkeypatch.setattr(_tuning, "SPARSE_FACTOR", limit)
    X, Y, _ = data(kind)
    acc = anyols.Accumulator()
    for rows in np.split(np.arange(400), [3, 200]):
        acc.update(sp.csr_array(X[rows]), Y[rows])
    np.testing.assert_allclose(acc.fit().coef, anyols.fit(X, Y).coef, atol=1e-10)
    np.testing.assert_allclose(acc.fit().summary().stderr, anyols.fit(X, Y).summary().stderr, 1e-9)


def test_a_stream_whose_factor_cannot_fit():
    with pytest.raises(ValueError, match="Stack the sparse chunks"):
        anyols.Accumulator().update(sp.eye_array(9, 10**7), np.ones(9))


@pytest.mark.parametrize("ridge", [0, 1e-30])
@pytest.mark.parametrize("slope", [0, 1e-9, 1e-7, 1e-5, 1])
@pytest.mark.parametrize("case", ["no intercept", "twin columns"])
def test_iteration_finds_a_weak_direction(case, slope, ridge, monkeypatch):
    monkeypatch.setattr(_tuning, "SPARSE_FACTOR", 0)
    X, Y, rng = data()
    X[:, -1] = 1.7e9 + (weak := rng.integers(1000, size=400))
    plain = columns(X[:, :-1], weak)  # the same span, well-conditioned
    if case == "twin columns":
        X = columns(X[:, :-1], wide := rng.integers(10**9, size=400), wide + weak)
        plain = columns(plain, wide)
    y = anyols.fit(plain, Y[:, 0]).residuals(plain, Y[:, 0]) + X[:, 0] + slope * weak / 1000
    fit = anyols.fit(sp.csr_array(X), y, intercept=case == "twin columns", ridge=ridge)
    assert np.linalg.norm(fit.predict(X) - X[:, 0] - slope * weak / 1000) < 1e-8 * np.linalg.norm(y)


@pytest.mark.parametrize("options", [{}, {"ridge": 2.0}, {"ridge": [0.1, 9]}, {"weights": np.arange(400.0)}])
def test_iteration(options, monkeypatch, tmp_path):
    monkeypatch.setattr(_tuning, "SPARSE_FACTOR", 0)
    X, Y, _ = data()
    fit, dense = anyols.fit(sp.csr_array(X), Y, **options), anyols.fit(X, Y, **options)
    np.testing.assert_allclose(fit.predict(X), dense.predict(X), atol=1e-8)
    np.testing.assert_allclose([fit.rss, fit.r2], [dense.rss, dense.r2], 1e-10)
    if "ridge" in options:
        np.testing.assert_allclose(fit.coef, dense.coef, atol=1e-8)
    elif not options:  # the least norm for columns of unit norm
        scale = np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
        scaled = anyols.fit((X - X.mean(axis=0)) / scale, Y).coef
        np.testing.assert_allclose(fit.coef, scaled / scale[:, None], atol=1e-8)
    fit.save(tmp_path / "fit")
    for name in ("rank", "estimable", "df_resid", "condition_number", "summary"):
        with pytest.raises(ValueError, match="solved by iteration"):
            getattr(anyols.load(tmp_path / "fit"), name)()
    assert "rank" not in repr(anyols.fit(sp.csr_array(X), Y[:, 0]))


def test_memory_follows_the_entries():
    rng, n = np.random.default_rng(0), 100_000
    X = sp.csr_array((rng.random(5 * n), (np.arange(n).repeat(5), rng.integers(n, size=5 * n))), (n, n))
    y = rng.standard_normal(n)
    assert peak_bytes(lambda: anyols.fit(X, y, ridge=1.0).evaluate(X, y)) < 10 * X.data.nbytes
    fit = anyols.fit(X, y, ridge=1.0)
    np.testing.assert_allclose(X.T @ fit.residuals(X, y), fit.coef, atol=1e-8)


@pytest.mark.parametrize("limit", [0, 5000])
def test_errors_name_the_cause(limit, monkeypatch):
    monkeypatch.setattr(_tuning, "SPARSE_FACTOR", limit)
    X, Y, _ = data()
    fit = anyols.fit(X, Y)
    X[77, 30] = np.nan
    for call in (anyols.fit, fit.evaluate):
        with pytest.raises(ValueError, match=r"missing value \(NaN\) at row 77, column 30"):
            call(sp.csr_array(X), Y)
    with pytest.raises(TypeError, match="fit_rolling needs it dense"):
        anyols.fit_rolling(sp.csr_array(X), Y, 50)


def test_an_iteration_that_does_not_converge(monkeypatch):
    monkeypatch.setattr(_tuning, "SPARSE_FACTOR", 0)
    monkeypatch.setattr("anyols._solve.bounds.MAX_ITERATIONS", 2)
    X, Y, _ = data()
    with pytest.raises(ValueError, match=r"did not converge.*larger ridge"):
        anyols.fit(sp.csr_array(X), Y)


@pytest.mark.filterwarnings("ignore:Sparse:UserWarning")
@pytest.mark.parametrize(("limit", "ridge"), [(5000, 0), (5000, 2.0), (0, 2.0)])
def test_tensors_and_their_gradients(xp, torch, limit, ridge, monkeypatch):
    xp.need_real_device("sparse tensors")
    monkeypatch.setattr(_tuning, "SPARSE_FACTOR", limit)
    X, Y, rng = data()
    weights = xp.array(rng.integers(3, size=400) * 1.0)

    def outcome(X):
        fit = anyols.fit(X, y := xp.array(Y).requires_grad_(), ridge=ridge, weights=weights)
        loss = (fit.predict(X) ** 2).mean() + fit.coef[-2:].sum() + fit.mse.sum() + fit.r2.sum()
        (gradient,) = torch.autograd.grad(loss, y, create_graph=True)
        return fit.coef, loss, gradient, torch.autograd.grad(gradient[:9].sum(), y)[0]

    for rows in (xp.array(X).to_sparse(), xp.array(X).to_sparse_csr()):
        for ours, dense in zip(outcome(rows), outcome(xp.array(X)), strict=True):
            xp.close(ours, xp.host(dense), 1e-7, 1e-9)
    with pytest.raises(TypeError, match="takes no gradients"):
        anyols.fit(xp.array(X).to_sparse().requires_grad_(), Y)


def test_cupy(xp):
    if xp.name != "cupy":
        pytest.skip("for CuPy only")
    X, Y, _ = data()
    if xp.is_stand_in:
        attributes = dict(
            __module__="cupyx.scipy.sparse._csr", data=xp.array(X[0]), get=lambda _: sp.csr_matrix(X)
        )
        rows = type("csr_matrix", (), attributes)()
    else:
        rows = pytest.importorskip("cupyx.scipy.sparse").csr_matrix(xp.array(X))
    xp.close(anyols.fit(rows, xp.array(Y)).predict(rows), anyols.fit(X, Y).predict(X), floor=1e-9)


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ g * x + h", "y ~ 0 + g:h + I(x * x)", "y + x ~ g"])
def test_a_formula_builds_large_dummies_sparse(once, formula, monkeypatch):
    import anyols.formula

    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.standard_normal(200), "y": rng.standard_normal(200)})
    frame = frame.assign(g=rng.choice(list("abcdefg"), 200), h=rng.choice(list("pq"), 200))
    frame.loc[3, "x"], frame.loc[8, "g"] = np.nan, None

    def outcome():
        fit = anyols.formula.fit(formula, frame, missing="drop", cov="HC1")
        found = [
            fit.coef,
            fit.summary().stderr,
            fit.predict(frame),
            fit.predict(frame[5:50]),
            fit.residuals(frame),
        ]
        found += [
            *fit.summary().predict_interval(frame),
            anyols.influence(fit, frame, missing="drop").leverage,
        ]
        return fit, found

    dense, expected = outcome()
    for name in ("SPARSE_DUMMIES", "SPARSE_LEVELS", "SPARSE_FACTOR"):
        monkeypatch.setattr(_tuning, name, 0)
    fit, found = outcome()
    assert fit.feature_names == dense.feature_names
    assert sp.issparse(fit._layout.design.predictors(frame, None)[0].matrix)
    for ours, right in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, right, 1e-9, 1e-11)


def test_many_small_clusters(monkeypatch):
    for name, size in dict(SMALL=0, LEAST_BLOCK=2**13, MOST_BLOCK=2**13, LEAST_ROWS=1).items():
        monkeypatch.setattr(_tuning, name, size)
    (X, Y, _), cov = data("full rank", 2000), anyols.Cluster(np.arange(2000) // 2)
    found, dense = (anyols.fit(a, Y, cov=cov).summary().stderr for a in (sp.csr_array(X), X))
    np.testing.assert_allclose(found, dense, 1e-9)


def test_predictions_of_many_targets():
    rng = np.random.default_rng(0)
    X = sp.random_array((20, 10), density=0.3, rng=rng, format="csr")
    fit = anyols.fit(X, rng.standard_normal((20, 5000)), ridge=1.0)
    assert peak_bytes(lambda: fit.predict(X)) < 10e6


@pytest.mark.parametrize("ridge", [1e-12, 1e-9, 1e-5, 1e-3])
def test_iteration_with_a_weak_ridge(ridge, monkeypatch):
    monkeypatch.setattr(_tuning, "SPARSE_FACTOR", 0)
    rng = np.random.default_rng(0)
    levels, y = np.append(np.arange(300), rng.integers(300, size=1200)), rng.standard_normal(1500)
    sizes, sums = np.bincount(levels), np.bincount(levels, y)
    level = (sums / (sizes + ridge)).sum() / (sizes / (sizes + ridge)).sum()
    fit = anyols.fit(sp.csr_array(np.eye(300)[levels]), y, ridge=ridge)
    np.testing.assert_allclose(fit.coef, (sums - sizes * level) / (sizes + ridge), atol=1e-8)
    X = sp.random_array((60, 3000), density=0.02, rng=rng, format="csr")
    dense = anyols.fit(X.toarray(), y[:60], ridge=ridge)
    np.testing.assert_allclose(anyols.fit(X, y[:60], ridge=ridge).coef, dense.coef, atol=1e-9)


def test_iteration_at_the_edges(monkeypatch):
    monkeypatch.setattr(_tuning, "SPARSE_FACTOR", 0)
    X, Y, rng = data()
    assert np.isnan(anyols.fit(sp.csr_array(X), np.full(400, 1 / 3), weights=rng.random(400), ridge=2).r2)
    for arrays in ((sp.csr_array(X * 1e-170), Y), (sp.csr_array(X), Y * 1e-170)):
        with pytest.raises(ValueError, match="too small"):
            anyols.fit(*arrays)


@pytest.mark.filterwarnings("ignore:Sparse:UserWarning")
def test_ridge_cv_keeps_the_gradient(xp, torch):
    xp.need_real_device("sparse tensors")
    X, Y, _ = data("full rank")
    assert anyols.ridge_cv(
        xp.array(X[:, :-1]).to_sparse(), xp.array(Y).requires_grad_(), [1, 3]
    ).fit.coef.requires_grad
