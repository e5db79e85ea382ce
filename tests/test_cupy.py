"""What is particular to CuPy."""

import pickle

import numpy as np
import pytest

import anyols
from conftest import only_for
from designs import X, columns, x, y, z

cupy = only_for("cupy")


def test_errstate_does_not_reach_the_solve(xp, cupy):
    import cupyx

    with cupyx.errstate(linalg="raise"), pytest.warns(anyols.RankWarning):
        fit = anyols.fit(xp.array(columns(x, x, z)), xp.array(y))
    xp.close(fit.coef, [1, 1, 3])


def test_bfloat16(xp, cupy):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    design, target = (cupy.asarray(a.astype(bfloat16)) for a in (X, y))
    fit = anyols.fit(design, target, weights=cupy.ones(8, bfloat16), cov="HC1")
    assert fit.coef.dtype == fit.predict(design).dtype == np.float32
    for found in (fit, anyols.Accumulator().update(design, target).fit()):
        xp.close(found.coef, [2, 3], 1e-5)
    xp.close(fit.evaluate(design, target).mse, 1, 1e-5)
    xp.close(anyols.fit_rolling(design, target, 8, missing="drop").coef[-1], [2, 3], 1e-5)


def test_float32_gram_matrices_need_not_be_symmetric(xp, cupy):
    design = np.random.default_rng(0).standard_normal((3000, 80))
    fit = anyols.fit(xp.array(design, "float32"), xp.array(design.sum(axis=1), "float32"))
    xp.close(fit.coef, np.ones(80), 1e-5)


def everything(X, y, labels, path):
    """The results of every public call."""
    fit = anyols.fit(X, y, weights=np.arange(1.0, 9), ridge=np.array(0.0), cov=anyols.Cluster(labels))
    plain, acc = anyols.fit(X, y), anyols.Accumulator().update(X[:4], y[:4])
    acc.merge(anyols.Accumulator().update(X[4:], y[4:]))
    groups, summary = anyols.fit_groups(X[:, :1], y, labels), plain.summary()
    for held in (fit, acc):
        held.save(path)
        loaded = anyols.load(path, like=X)
        yield (loaded.fit() if held is acc else loaded).coef
    for held in (fit, summary, fit.summary()):
        for name, attribute in vars(type(held)).items():
            if (
                isinstance(attribute, property)
                and name[0] != "_"
                and "names" not in name
                and name not in ("groups", "effects")
            ):
                yield getattr(held, name)
    yield from (plain.predict(X), plain.predict([[1, 2]]), plain.residuals(X, y), *plain.evaluate(X, y))
    yield from (*summary.conf_int(), *summary.contrast([0, 1, 1]), *summary.test(np.eye(2, 3, 1)))
    yield from (
        *summary.predict_interval(X),
        *anyols.influence(plain, X, y),
        *anyols.ridge_cv(X, y, [1, 2])[1:],
    )
    yield from (groups.groups, groups.predict(X[:, :1], member=labels), groups.summary()[1].t)
    yield from (anyols.fit_rolling(X, y, 6).coef, acc.fit(1.0).coef)
    absorbed = anyols.fit(X[:, :1], y, absorb=labels, cov="HC3")
    yield from (absorbed.summary().stderr, absorbed.predict(X[:, :1], absorb=labels))
    assert "Intercept" in repr(summary) + summary._repr_html_()
    assert "r2=0.96" in repr(plain)
    assert len(summary.to_frame()) == 3
    assert pickle.dumps(acc) != pickle.dumps(fit)


def test_arrays_on_another_gpu_than_the_current_one(xp, cupy, tmp_path):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("it needs two GPUs")
    given = X, y, np.arange(8) // 4
    with cupy.cuda.Device(1):
        elsewhere = list(map(cupy.asarray, given))
    path = tmp_path / "saved.npz"
    for found, expected in zip(list(everything(*elsewhere, path)), everything(*given, path), strict=True):
        assert found.device.id == 1
        np.testing.assert_allclose(found.get(), expected, 1e-9, 1e-9)
    assert cupy.cuda.Device().id == 0
