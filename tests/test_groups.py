"""Each member of a grouped fit equals the fit on its rows."""

import datetime
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest

import anyols
import exact
from designs import X, columns, conditioned, y

TWICE, TARGET, SECOND = np.repeat(X, 2, axis=0), columns(y, 2 * y).ravel(), np.arange(16) % 2


@pytest.mark.parametrize(
    "labels",
    [
        np.array([7, -3]),
        np.array([2**62 + 1, 2**62]),
        np.array(["b", "a"]),
        np.array([2.5, -np.inf]),
        np.array([True, False]),
        np.array(["2027-01-02", "1999-12-31"], "datetime64[ns]"),
        np.array([datetime.date(2027, 1, 2), datetime.date(1999, 12, 31)]),
        np.fromiter([("a", 2), ("a", 1)], object),
    ],
    ids=lambda labels: labels.dtype.name,
)
def test_labels_of_any_type(xp, labels):
    for given in (labels[SECOND], list(labels[SECOND])):
        fit = anyols.fit_groups(xp.array(TWICE), xp.array(TARGET), given)
        assert list(fit.groups) == list(labels[::-1])
        xp.close(fit.coef, [[4, 6], [2, 3]])
        xp.close(fit.predict(xp.array([[1.0, 1], [1, 1]]), member=labels), [6, 12])


def test_labels_on_the_device(xp, tmp_path):
    labels = xp.array(np.where(np.arange(16) == 15, np.nan, 5.0 - SECOND))
    fit = anyols.fit_groups(xp.array(TWICE), xp.array(TARGET), labels, missing="drop")
    xp.close(fit.groups, [4, 5])
    xp.close(fit.coef, [[48 / 11, 72 / 11], [2, 3]])
    xp.close(
        fit.residuals(xp.array(X[:2]), xp.array(y[:2]), member=xp.array([5, 5])), [1, -1], 10 * xp.tolerance
    )
    assert fit.summary().to_frame().loc[(5, "x0"), "stderr"] == pytest.approx(0.19518, 1e-5)
    fit.save(tmp_path / "fit")
    assert anyols.load(tmp_path / "fit").predict([[1, 1]], member=5) == pytest.approx([6], 1e-5)
    with pytest.raises(ValueError, match="groups has a missing label at row 15"):
        anyols.fit_groups(xp.array(TWICE), xp.array(TARGET), labels)


@pytest.mark.parametrize("cov", ["classical", "HC3", "HAC", "cluster"])
def test_ragged_groups_with_every_option(xp, cov, monkeypatch):
    if xp.name.startswith("jax") and cov != "cluster":
        pytest.skip("JAX compiles each shape")
    monkeypatch.setattr("anyols._tuning.LARGE_GROUP", 2**17)
    sizes = [1, 30, 33] if xp.name.startswith("jax") else [1, 2, 3, 9, 30, 31, 33, 200, 150_000]
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    n, clusters = len(labels), rng.integers(0, 50, len(labels))
    design, targets = rng.integers(-99, 99, (2, n, 2)) + np.array([1e4, 0])
    design[labels == 4, 1], targets[(labels == 1) | (rng.random(n) < 0.1 * (labels == 6)), 0] = 2, np.nan
    weights = rng.choice([0, 1, 4.0], n, p=[0.05, 0.5, 0.45])

    def options(rows):
        kinds = {"HAC": anyols.HAC(2), "cluster": anyols.Cluster(clusters[rows][None])}
        return dict(cov=kinds.get(cov, cov), weights=weights[rows][None], missing="drop")

    with warnings.catch_warnings(action="ignore"):
        found = anyols.fit_groups(xp.array(design), xp.array(targets), labels, **options(...)).summary()
        tolerance = exact.RSS_FLOOR[xp.widest]
        for label in range(len(sizes)):
            rows = labels == label
            expected = anyols.fit(design[rows], targets[rows], **options(rows)).summary()
            for name in ("estimate", "stderr", "df", "r2"):
                xp.close(getattr(found, name)[:, label, ...], getattr(expected, name), tolerance, tolerance)


def test_the_accuracy_promise(xp, dtype):
    rng, double = np.random.default_rng(0), dtype == "float64"
    parts = [conditioned(rng, n, 3, kappa) for n in (40, 45) for kappa in (1, 1e7 if double else 100)]
    labels, order = np.repeat(np.arange(4), list(map(len, parts))), rng.permutation(170)
    design = np.concatenate(parts) + (100 * labels)[:, None]
    target = design @ [1, 2, 3] + 1e-4 * rng.standard_normal(170)
    design, target, labels = design[order].astype(dtype), target[order].astype(dtype), labels[order]
    fit = anyols.fit_groups(xp.array(design, dtype), xp.array(target, dtype), labels)
    for label, (coef, rss) in enumerate(zip(xp.host(fit.coef), xp.host(fit.rss), strict=True)):
        assert max(exact.shortfall(coef, rss, design[labels == label], target[labels == label])) < 1


def test_one_warning_and_a_ridge_for_each_group(xp, capsys):
    labels = np.append(SECOND, [2, 3, 3])
    design, target = xp.array(np.concatenate([TWICE, X[:3]])), xp.array(np.append(TARGET, y[:3]))
    with pytest.warns(anyols.RankWarning, match="in 2 of 4") as caught:
        anyols.fit_groups(design, target, labels, progress=True)
    assert len(caught) == 1
    assert "19.0/19.0" in capsys.readouterr().err
    xp.close(anyols.fit_groups(design, target, labels, ridge=[8, 0, 1, 1]).coef[:2, :], [[1.68, 1.5], [4, 6]])


def test_gradients(xp, torch):
    given = [torch.tensor(a, requires_grad=True) for a in (TWICE[:15], TARGET[:15])]

    def results(*arrays):
        fit = anyols.fit_groups(*arrays, SECOND[:15], cov="HC1")
        return fit.predict(arrays[0], member=SECOND[:15]), fit.summary().stderr

    assert torch.autograd.gradcheck(results, given, fast_mode=True, nondet_tol=1e-12)


def test_a_large_group_is_not_copied():
    design = np.tile(np.random.default_rng(0).standard_normal((1000, 31)), (1000, 1))
    labels = np.arange(len(design)) == 5
    tracemalloc.start()
    with pytest.warns(anyols.RankWarning):
        fit = anyols.fit_groups(design[:, 1:], design[:, 0], labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < design.nbytes / 4
    assert fit.coef[0] == pytest.approx(anyols.fit(design[:, 1:], design[:, 0], weights=~labels).coef, 1e-9)


def test_bad_input(tmp_path):
    with pytest.raises(ValueError, match=r"groups has labels of shape \(15,\), but X has 16 rows"):
        anyols.fit_groups(TWICE, TARGET, SECOND[1:])
    with pytest.raises(ValueError, match=r"y has a missing value .* row 13\."):
        anyols.fit_groups(TWICE, np.where(np.arange(16) == 13, np.nan, TARGET), SECOND)
    with pytest.raises(MemoryError, match="GB"):
        anyols.fit_groups(np.broadcast_to(0.0, (10**5, 2000)), np.zeros(10**5), np.arange(10**5))
    fit = anyols.fit_groups(TWICE, TARGET, [["a", 1][i] for i in SECOND])
    for message, member in [("pass member=", None), ("holds 'b'", "b"), ("missing label", [1] * 7 + [None])]:
        with pytest.raises(ValueError, match=message):
            fit.predict(X, member=member)
    with pytest.raises(ValueError, match="residuals"):
        fit.evaluate(X, y)
    with pytest.raises(TypeError, match="int, str"):
        fit.save(tmp_path / "fit")


def test_groups_with_many_targets(once):
    group, design = np.repeat([0, 1], 500), np.random.default_rng(0).normal(size=(1000, 3))
    targets = np.repeat((design[:, 0] * (1 + 2 * group))[:, None], 10_000, axis=1)
    assert np.allclose(anyols.fit_groups(design, targets, group).coef[:, 0], [[1], [3]])


@pytest.mark.parametrize("form", ["tuples", "columns", "dataframe", "polars"])
@pytest.mark.parametrize("null", [np.nan, None, pd.NA, pd.NaT])
def test_labels_of_several_columns(once, form, null):
    import polars as pl

    first, second = ["a"] * 17 + [null], [*SECOND.tolist(), null, 0]
    labels = {
        "tuples": lambda: list(zip(first, second, strict=True)),
        "columns": lambda: [first, np.array(second, object)],
        "dataframe": lambda: pd.DataFrame({"g": first, "h": second}),
        "polars": lambda: pl.DataFrame({"g": [*first[:17], None], "h": [*second[:16], None, 0]}),
    }[form]()
    design, target = np.resize(TWICE, (18, 2)), np.append(TARGET, [99, 99])
    fit = anyols.fit_groups(design, target, labels, missing="drop")
    assert fit.groups.tolist() == [("a", 0), ("a", 1)]
    assert fit.predict([[1, 1]], member=("a", 1)) == pytest.approx([12])
    assert fit.predict([[1, 1]] * 2, member=pd.DataFrame({"g": "a", "h": [1, 0]})) == pytest.approx([12, 6])
    with pytest.raises(ValueError, match="missing label at row 16"):
        anyols.fit_groups(design, target, labels)
