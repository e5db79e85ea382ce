"""What earlier releases wrote must open, whole. `saved/write.py` made these files."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import anyols
from designs import X, columns, x, y, z

SAVED = Path(__file__).parent / "saved"
FIRM = [0, 0, 0, 1, 1, 2, 2, 2]


@pytest.fixture(params=["20b86dd", "0.3.0", "0.4.0"])
def folder(request):
    return SAVED / request.param


@pytest.fixture
def unpickled(folder):
    return lambda name: pickle.loads((folder / f"{name}.pickle").read_bytes())


@pytest.fixture(params=["file", "pickle", "pickled again"])
def saved(request, folder, unpickled):
    return {
        "file": lambda name: anyols.load(folder / f"{name}.npz"),
        "pickle": unpickled,
        "pickled again": lambda name: pickle.loads(pickle.dumps(unpickled(name))),
    }[request.param]


def test_robust_fits(saved):
    summary = saved("robust").summary()
    assert summary.stderr == pytest.approx([1.4288690, 0.0771517], 1e-6)
    assert summary.df == 2

    A, w = columns(np.ones(8), X), 1 + x
    influence = np.linalg.solve(A.T * w @ A, A.T * w)
    errors = (y - A @ influence @ y) / (1 - np.diag(A @ influence))
    summary = saved("hc3").summary()
    assert summary.names == ("Intercept", "x", "z")
    assert summary.cov == pytest.approx(influence * errors**2 @ influence.T)
    assert "weighted" in str(summary)


def test_fits_without_full_rank_or_with_ridge(saved):
    fit = saved("dependent")
    assert fit.coef == pytest.approx(np.array([[1, 12 / 11], [1, 12 / 11], [3, 36 / 11]]))
    assert (fit.nobs.tolist(), fit.estimable[:, 0].tolist()) == ([8, 7], [False, False, True])
    fresh = anyols.fit(X, y, cov=anyols.HAC(2)).summary()
    assert fit.summary().contrast([0, 1, 1, 0]).stderr[0] == pytest.approx(fresh.stderr[1])
    assert saved("wide").predict(np.eye(3)) == pytest.approx([1, 3, 2])
    assert np.isnan(saved("wide").summary().stderr).all()
    ridge = saved("ridge")
    assert [*ridge.coef, ridge.rank, ridge.condition_number] == pytest.approx([1.68, 1.5, 3, 1])
    with pytest.raises(ValueError, match="ridge"):
        ridge.summary()


def test_grouped_and_rolling_fits(saved):
    grouped = saved("grouped")
    assert grouped.groups.tolist() == ["a", "b"]
    assert grouped.predict([1.5, 6.5], member=["a", "b"]) == pytest.approx([4, 14])
    assert grouped.summary().stderr[:, 1] == pytest.approx(np.sqrt([6.4, 1.6]))
    assert saved("rolling").coef[[0, 3, 7], 0] == pytest.approx([np.nan, 2, 2], nan_ok=True)


@pytest.mark.parametrize("folder", [SAVED / "0.4.0"])
def test_absorbed_fits(saved):
    fit, g = saved("absorbed"), np.arange(8) % 3
    A = columns(x, np.eye(3)[FIRM], np.eye(3)[g, 1:])
    coef, rss, *_ = np.linalg.lstsq(A, y)
    assert [*fit.coef, fit.rss] == pytest.approx([coef[0], *rss])
    assert fit.predict(x, absorb={"firm": FIRM, "g": list("abcabcab")}) == pytest.approx(A @ coef)
    assert fit.summary().df == 2


@pytest.mark.parametrize("folder", [SAVED / "0.4.0"])
def test_windows_by_time_and_half_life(saved):
    windows = saved("windows")
    assert windows.coef[[3, 4, 7], 0] == pytest.approx([6, np.nan, 4], nan_ok=True)
    assert str(windows.summary().to_frame().index[-1]).count("2027-02-06") == 1
    assert saved("faded").coef[7, 0] == pytest.approx(np.polyfit(x, y, 1, w=2 ** (x / 4))[0])


@pytest.mark.parametrize("name", ["accumulator", "float32", "correlated"])
def test_accumulators_go_on(saved, name):
    design, coef = (columns(x, x + z / 8), [-22, 24]) if name == "correlated" else (X, [2, 3])
    dtype = "float32" if name == "float32" else "float64"
    fit = saved(name).update(design.astype(dtype), y.astype(dtype)).fit()
    assert [*fit.coef, fit.rss, fit.nobs] == pytest.approx([*coef, 8 * 201, 8 * 201])
    assert fit.coef.dtype == dtype


def test_accumulators_with_gaps_or_no_rows(saved):
    assert saved("gaps").update(X, columns(y, y)).fit().nobs.tolist() == [16, 15]
    assert saved("empty").update([X, 2 * X], X @ [2, 4]).fit().coef == pytest.approx(
        np.array([[2, 4], [1, 2]])
    )


def test_estimators(unpickled):
    fitted, partial = unpickled("estimator").values()
    assert fitted.predict(pd.DataFrame({"x": [10], "z": [1]})) == pytest.approx([24])
    assert partial.partial_fit(X[5:], y[5:]).coef_ == pytest.approx([1.68, 1.5])


def test_other_results(unpickled):
    found = unpickled("results")
    assert found["pairs"].groups.tolist() == [("a", 1), ("b", 2)]
    assert found["summary"].stderr == pytest.approx([1.4288690, 0.0771517], 1e-6)
    assert (found["contrast"].estimate, found["test"].f, found["evaluation"].mse) == pytest.approx(
        (1, 2.5, 1)
    )
    assert found["influence"].leverage.sum() == pytest.approx(3)
    assert found["search"].fit.coef == pytest.approx([1.68, 1.5])
    cluster, hac, *warnings = found["options"]
    assert anyols.fit(x, y, cov=cluster).summary().df == 2
    assert (hac, warnings) == (anyols.HAC(2), [anyols.RankWarning, anyols.InferenceWarning])


def test_formulas(once, unpickled):
    import anyols.formula

    data = pd.DataFrame({"y": y, "x": x, "z": z, "g": list("abcabcab"), "firm": FIRM, "a b": z > 0})
    data["t"] = pd.Timestamp("2027-01-30") + pd.to_timedelta(x, "D")
    fits = unpickled("formula")
    assert fits["y ~ x + z"].predict({"x": [10], "z": [1]}) == pytest.approx([24])
    assert fits["y ~ g - 1"].predict({"g": ["c", "a"]}) == pytest.approx([5, 9])
    for formula, old in fits.items():
        fresh = anyols.formula.fit(formula, data)
        for fit in (old, pickle.loads(pickle.dumps(old))):
            assert fit.feature_names == fresh.feature_names
            assert fit.predict(data[5:7]) == pytest.approx(fresh.predict(data)[5:7])


def test_tensors(xp, torch, unpickled):
    if xp.name != "torch":
        pytest.skip("they were on the CPU")
    fit, acc, head = unpickled("torch").values()
    design, target = torch.tensor(X, device="cpu"), torch.tensor(y, device="cpu")
    for found in (fit, acc.update(design[5:], target[5:]).fit()):
        assert found.coef.numpy() == pytest.approx([2, 3])
    assert head(design, target, design[:1] + torch.tensor([1, 0], device="cpu")).item() == pytest.approx(5.3)


def test_jax_arrays(jax, unpickled):
    coef = unpickled("jax")["fit"].coef
    assert isinstance(coef, jax.Array)
    assert coef.tolist() == pytest.approx([2, 3])


def test_in_a_program_that_has_not_imported_anyols(once, folder):
    program = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).fit().nobs)"
    done = subprocess.run(
        [sys.executable, "-c", program, folder / "correlated.pickle"], capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("1600\n", "")
