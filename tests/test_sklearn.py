"""The estimators, beside scikit-learn's own."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import estimator_checks

import anyols
import designs
from anyols.sklearn import LinearRegression, Ridge, RidgeCV

rng = np.random.default_rng(0)
X = rng.standard_normal((60, 4)) + 3
Y = X @ rng.standard_normal((4, 3)) + rng.standard_normal((60, 3))
y, w = Y[:, 0], rng.uniform(0.5, 2, 60)
frame = pd.DataFrame(X, columns=list("abcd"))

both = pytest.mark.parametrize("kind", [LinearRegression, Ridge])
targets = pytest.mark.parametrize("y", [y, Y[:, :1], Y], ids=["vector", "column", "three"])
intercepts = pytest.mark.parametrize("intercept", [True, False])


@pytest.fixture
def plain(xp):
    if xp.name != "numpy":
        pytest.skip("for plain NumPy only")


def peer(model):
    return getattr(linear_model, type(model).__name__)(**model.get_params())


def close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-11)


def same(model, expected, X=X):
    close(model.coef_, expected.coef_)
    close(model.intercept_, expected.intercept_)
    close(model.predict(X), expected.predict(X))
    assert model.n_features_in_ == expected.n_features_in_
    assert getattr(model, "rank_", None) == getattr(expected, "rank_", None)


@pytest.mark.parametrize("kind", [LinearRegression, Ridge, RidgeCV])
@pytest.mark.usefixtures("plain")
@pytest.mark.filterwarnings("ignore::anyols.RankWarning")  # some checks have more columns than rows
def test_scikit_learns_checks(kind):
    with_cv = {f"check_sample_weight_equivalence_on_{a}_data": "it sets cv" for a in ("dense", "sparse")}
    expected = with_cv if kind is RidgeCV else {}
    results = estimator_checks.check_estimator(kind(), on_skip=None, expected_failed_checks=expected)
    # That one needs SCIPY_ARRAY_API to be set before SciPy loads.
    assert {r["check_name"] for r in results if r["status"] != "passed"} <= {
        "check_array_api_input",
        *expected,
    }
    estimator_checks.check_dataframe_column_names_consistency(kind.__name__, kind())


@both
@targets
@intercepts
@pytest.mark.parametrize("weights", [None, w, 2.5], ids=["unweighted", "weighted", "scalar"])
def test_values_and_shapes(kind, y, intercept, weights):
    model = kind(fit_intercept=intercept).fit(X, y, weights)
    expected = peer(model).fit(X, y, weights)
    same(model, expected)
    close(model.score(X, y, w), expected.score(X, y, w))


def test_summary_and_offsets():
    model = LinearRegression().fit(designs.X + 1e14, designs.y)
    close(model.predict(designs.X + 1e14), 1 + designs.X @ [2, 3])
    close(model.fit_.summary().sigma, np.sqrt(8 / 5))


def test_no_copy_of_X():
    large = rng.standard_normal((400_000, 20))
    tracemalloc.start()
    try:
        LinearRegression().fit(large, large[:, 0]).predict(large)
        assert tracemalloc.get_traced_memory()[1] < large.nbytes / 2
    finally:
        tracemalloc.stop()


def test_search_over_a_pipeline_with_routed_weights():
    def search(ridge):
        ridge.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        pipeline = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), ridge)
        grid = GridSearchCV(pipeline, {"ridge__alpha": np.array([0, 1, 30])}, cv=3, error_score="raise")
        return grid.fit(X, y, sample_weight=w).cv_results_["mean_test_score"]

    with sklearn.config_context(enable_metadata_routing=True):
        close(search(Ridge()), search(linear_model.Ridge()))


@both
@targets
@intercepts
@pytest.mark.parametrize("start", ["fit", "partial_fit"])
def test_partial_fit_is_exact_and_pickles(kind, y, intercept, start):
    model = getattr(kind(fit_intercept=intercept), start)(X[:20], y[:20], w[:20])
    for a, b in [(20, 21), (21, 45), (45, 60)]:
        model = pickle.loads(pickle.dumps(model)).partial_fit(X[a:b], y[a:b], w[a:b])
        same(model, peer(model).fit(X[:b], y[:b], w[:b]))
    same(model.fit(X[:30], y[:30]), peer(model).fit(X[:30], y[:30]))
    same(model.partial_fit(X[30:], y[30:]), peer(model).fit(X, y))


@pytest.mark.parametrize("start", ["fit", "partial_fit"])
def test_parameters_count_from_the_next_rows(start):
    model = getattr(Ridge(5), start)(X[:30], y[:30]).set_params(alpha=0.1, fit_intercept=False)
    same(model, linear_model.Ridge(5).fit(X[:30], y[:30]))
    with pytest.raises(ValueError, match="fit_intercept is False, but the rows so far had True"):
        model.partial_fit(X[30:], y[30:])
    model.set_params(fit_intercept=True).partial_fit(X[30:], y[30:])
    same(model, linear_model.Ridge(0.1).fit(X, y))


@both
@pytest.mark.parametrize("start", ["fit", "partial_fit"])
def test_a_refusal_changes_nothing(kind, start):
    model, gaps = kind(), np.where(X > 4, np.nan, X)
    with pytest.raises(ValueError, match=r"NaN.* at row \d+, column .*\. Impute it, or remove the row\.$"):
        getattr(model, start)(gaps, y)
    assert vars(model) == vars(kind())
    getattr(model, start)(X[:30], y[:30])
    for rows, values, message in [(gaps, y, "NaN"), (X[:, :2], y, "2 features"), (X, Y, "target axis")]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(rows, values)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(gaps[:, :2], y)
    same(model.partial_fit(X[30:], y[30:]), peer(model).fit(X, y))


def test_a_wide_fit_cannot_go_on():
    model = Ridge().fit(X[:3], y[:3])
    with pytest.raises(ValueError, match="keeps too little"):
        model.partial_fit(X[3:], y[3:])
    same(model, peer(model).fit(X[:3], y[:3]))


def test_only_a_model_in_use_warns_of_its_rank():
    twice, model = designs.columns(X, X[:, 0]), LinearRegression()
    model.partial_fit(X, y, sample_weight=0)
    for row in range(60):
        model.partial_fit(X[row : row + 1], y[row : row + 1])
    same(model, expected := peer(model).fit(X, y))

    Ridge().fit(twice, y)
    with pytest.warns(anyols.RankWarning, match="x0, x4") as caught:
        model.fit(twice, y)
    assert [warning.filename for warning in caught] == [__file__]
    streamed = clone(model).partial_fit(twice, y)
    with pytest.warns(anyols.RankWarning, match="x0, x4") as caught:
        same(streamed, expected.fit(twice, y), twice)
    assert [warning.filename for warning in caught] == [__file__]


@both
@pytest.mark.parametrize("start", ["fit", "partial_fit"])
def test_dataframes(kind, start):
    backwards = pd.Series(y, index=frame.index[::-1])  # rows pair by position
    model = getattr(kind(), start)(frame[:30], backwards.iloc[:30], pd.Series(w[:30], index=range(5, 35)))
    model.partial_fit(frame[30:], backwards.iloc[30:], w[30:])
    same(model, expected := peer(model).fit(frame, y, w), frame)
    close(model.score(frame, backwards), expected.score(frame, y))
    assert tuple(model.feature_names_in_) == model.fit_.feature_names == tuple("abcd")
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("dcba")])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X)
    with pytest.raises(TypeError, match="town"):
        model.fit(frame.assign(town="Ely"), y)
    assert not hasattr(model.fit(X, y), "feature_names_in_")


def test_bad_input():
    for name in ("fit_", "coef_", "intercept_", "rank_"):
        with pytest.raises(NotFittedError):
            getattr(LinearRegression(), name)
    with pytest.raises(ValueError, match="penalties do not correspond: 2 != 3"):
        Ridge([1, 2]).fit(X, Y)
    for alpha in (-1, np.nan, np.inf):
        with pytest.raises(ValueError, match="alpha must be finite and not negative"):
            Ridge(alpha).partial_fit(X, y)
    with pytest.raises(ValueError, match=r"sample_weight has shape \(2, 60\)"):
        Ridge().fit(X, y, [w, w])
    with pytest.raises(ValueError, match="dim 3"):
        Ridge().fit(X[None], y)
    flat = LinearRegression().fit(X, np.ones(60))  # slopes of zero must not hide a bad value
    for bad in (np.nan, np.inf):
        with pytest.raises(ValueError, match="at row 1"):
            flat.predict([[1, 2, 3, 4], [1, 2, bad, 4]])


@both
@targets
@intercepts
def test_tensors_stay_tensors(xp, torch, kind, y, intercept):
    xp.need_float64()
    model = kind(fit_intercept=intercept).fit(xp.array(X[:30]), xp.array(y[:30]), xp.array(w[:30]))
    model = pickle.loads(pickle.dumps(model.partial_fit(xp.array(X[30:]), y[30:], w[30:])))
    expected = peer(model).fit(X, y, w)
    xp.close(model.coef_, expected.coef_, 1e-9)
    xp.close(model.intercept_, expected.intercept_, 1e-9)
    xp.close(model.predict(xp.array(X)), expected.predict(X), 1e-9)
    xp.close(model.score(xp.array(X), xp.array(y), w), expected.score(X, y, w), 1e-9)
    xp.close(model.score(xp.array(X), np.ones_like(y)), expected.score(X, np.ones_like(y)))


def test_tensors_in_a_search_with_gradients_and_with_faults(xp, torch):
    rows, values, grid = xp.array(X, "float32"), xp.array(y, "float32"), {"alpha": [0.1, 30]}
    search = GridSearchCV(Ridge(), grid, cv=3, error_score="raise").fit(rows, values)
    expected = GridSearchCV(linear_model.Ridge(), grid, cv=3).fit(X, y)
    assert search.best_score_ == pytest.approx(expected.best_score_, rel=1e-4)
    assert search.predict(rows).dtype == search.score(rows, values).dtype == torch.float32
    assert search.score(rows[:1], values[:1]).isnan()

    def score(rows):
        return Ridge().fit(rows, designs.y).score(rows, designs.y)

    if xp.has_float64:
        assert torch.autograd.gradcheck(score, xp.array(designs.X).requires_grad_(), fast_mode=True)
    with pytest.raises(ValueError, match=r"must be \(n, p\)"):
        Ridge().fit(rows[None], values)
    with pytest.raises(ValueError, match="NaN"):
        search.predict(rows * torch.nan)


@both
@pytest.mark.filterwarnings("ignore::anyols.RankWarning")
def test_after_one_hot_encoding(kind):
    labels = np.arange(120).reshape(60, 2) % [7, 6]
    ours = make_pipeline(OneHotEncoder(), kind()).fit(labels, y)
    dense = make_pipeline(OneHotEncoder(sparse_output=False), peer(kind())).fit(labels, y)
    close(ours.predict(labels), dense.predict(labels))
    close(ours[-1].coef_, dense[-1].coef_)


@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(positive=True, n_jobs=2, copy_X=True, tol=1),
        Ridge([0.1, 1, 50], solver="svd", max_iter=1, random_state=0),
        RidgeCV([0.1, 3, 1000], store_cv_results=True),
        RidgeCV([0.1, 3, 1000], alpha_per_target=True, fit_intercept=False),
    ],
    ids=["positive", "penalties", "search", "search for each target"],
)
def test_scikit_learns_arguments(model):
    ours, theirs = clone(model).fit(X, Y, w), peer(model).fit(X, Y, w)
    for name in ("coef_", "intercept_", "alpha_", "best_score_", "cv_results_"):
        if hasattr(theirs, name):
            close(getattr(ours, name), getattr(theirs, name))


def test_ridge_cv_is_leave_one_out():
    for options in (dict(cv=3), dict(scoring="r2")):
        with pytest.raises(ValueError, match="GridSearchCV"):
            RidgeCV(**options).fit(X, y)
    assert not hasattr(RidgeCV(), "partial_fit")


@intercepts
@pytest.mark.parametrize("rows", [60, 3])
@pytest.mark.filterwarnings("ignore::anyols.RankWarning")
def test_singular_values(intercept, rows):
    model = LinearRegression(fit_intercept=intercept)
    ours, theirs = (a.fit(X[:rows], y[:rows], w[:rows]) for a in (model, peer(model)))
    close(ours.singular_, theirs.singular_)
    close(clone(model).partial_fit(X[:rows], y[:rows], w[:rows]).singular_, theirs.singular_)


@both
def test_coefficients_can_be_changed(kind):
    model = kind().fit(X, Y)
    model.coef_[0, 1] = 0
    close(model.predict(X), X @ model.coef_.T + model.intercept_)
    model.intercept_ = 5.0
    close(pickle.loads(pickle.dumps(model)).predict(X), X @ model.coef_.T + 5)
    close(model.fit(X, y).predict(X), peer(kind()).fit(X, y).predict(X))
    loaded = kind()
    loaded.coef_, loaded.intercept_ = np.arange(4.0), 1
    close(loaded.predict(X), X @ np.arange(4.0) + 1)
