"""Each library's primitives against plain NumPy arithmetic, and what is particular to PyTorch."""

import numpy as np
import pytest

import anyols
from anyols._backend import arrange, backend_of
from designs import X, y


@pytest.mark.parametrize(
    ("rows", "p", "k"), [(7, 3, 1), (2400, 6, 2), (2501, 20, 1), (1900, 45, 1), (700, 5, 40), (640, 810, 1)]
)
@pytest.mark.parametrize("lead", [0, 1])
def test_panel_products(xp, dtype, rows, p, k, lead):
    if xp.name.startswith("jax") and rows not in (7, 1900):
        pytest.skip("JAX has the portable panel, and compiles each shape")
    rng = np.random.default_rng(0)  # small integers, so that every sum is exact
    data, shift = rng.integers(-4, 5, (2, rows, p + k)), rng.integers(-2, 3, (2, 1, p + k))
    factors, coef = rng.integers(3, size=(2, rows, 1)), rng.integers(-1, 2, (2, lead + p, k))
    whole = np.concatenate([np.ones((2, rows, lead)), data - shift], axis=-1) * factors
    design, targets = whole[..., : lead + p], whole[..., lead + p :]
    data = np.where(factors, data, np.nan)

    backend = backend_of(xp.array(0.0))
    parts = [
        (xp.array(data[..., part], dtype), xp.array(shift[..., part], dtype))
        for part in (slice(p), slice(p, None))
    ]
    with backend.guard():
        panel = backend.panel(lead, *parts, parts[0][0].dtype, xp.array(factors * 1.0), xp.array(factors > 0))
    panel.subtract(xp.array(coef, dtype))
    gram, cross = arrange(backend, *panel.products(True)[:2])
    xp.close(gram, design.mT @ design)
    xp.close(cross, design.mT @ (targets - design @ coef))
    xp.close(backend.squares(panel.y), ((targets - design @ coef) ** 2).sum(axis=-2, keepdims=True))


@pytest.mark.parametrize("shape", [(5, 5), (100, 7, 7), (70, 40, 40), (300, 300)])
def test_cholesky_and_inverse(xp, shape):
    backend, size = backend_of(xp.array(0.0)), shape[-1]
    upper = np.triu(np.random.default_rng(0).uniform(-1, 1, shape) / size) + np.eye(size)
    xp.close(backend.cholesky(xp.array(upper.mT @ upper)), upper, floor=xp.tolerance)
    xp.close(backend.invert_upper(xp.array(upper)), np.linalg.inv(upper), floor=xp.tolerance)
    with backend.guard():
        failed = backend.cholesky(xp.array(upper.mT @ upper - 2 * np.eye(size)))
    assert np.isnan(xp.host(failed)).any(axis=(-2, -1)).all()


@pytest.mark.parametrize("kind", ["bfloat16", "float16"])
def test_half_precision(xp, torch, kind):
    data = [xp.array(a).to(getattr(torch, kind)) for a in (X, y)]
    fit = anyols.fit(*data)
    assert fit.coef.dtype == fit.predict(data[0]).dtype == torch.float32
    xp.close(fit.intercept, 1, 1e-5)
    xp.close(fit.coef, [2, 3], 1e-5)


def test_autocast_costs_no_accuracy(xp, torch):
    xp.need_real_device("autocast")
    design, target = xp.array(X * 1.001, "float32"), xp.array(y, "float32")
    with torch.autocast(xp.device.type, torch.bfloat16):
        fit = anyols.fit(design, target)
        xp.close(fit.intercept, 1, 1e-5)
        xp.close(fit.coef, np.array([2, 3]) / 1.001, 1e-5)
        xp.close(fit.predict(design), 1 + X @ [2, 3], 1e-5, floor=1e-5)
        assert torch.is_autocast_enabled(xp.device.type)


def test_reduced_matmul_precision_costs_no_accuracy(xp, torch):
    design = np.random.default_rng(0).standard_normal((5000, 40))
    torch.set_float32_matmul_precision("medium")
    try:
        fit = anyols.fit(xp.array(design, "float32"), xp.array(design.sum(axis=1), "float32"))
        xp.close(fit.coef, np.ones(40), 1e-5)
        xp.close(fit.predict(xp.array(design, "float32")), design.sum(axis=1), floor=1e-5)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_sparse_tensor(xp, torch):
    xp.need_real_device("sparse tensors")
    with pytest.raises(TypeError, match=r"y is sparse.*to_dense"):
        anyols.fit(xp.array(X), xp.array(y).to_sparse())


def test_cpu_tensors_are_host_data(xp, torch):
    np.testing.assert_allclose(
        anyols.fit(X, torch.tensor(y, dtype=torch.bfloat16, device="cpu")).coef, [2, 3]
    )


def test_float8(xp, torch):
    xp.close(anyols.fit(xp.array(X).to(torch.float8_e4m3fn), xp.array(y, "float32")).coef, [2, 3], 1e-5)


def test_inputs_are_not_written_to(xp):
    for design in (np.tile(X, (900, 1)), np.random.default_rng(0).random((4, 50))):
        for intercept in (True, False):
            hosts = [a.astype(xp.widest) for a in (design, design[:, 0], design[:, 0] + 1)]
            arrays = [xp.array(a) for a in hosts]
            anyols.fit(*arrays[:2], weights=arrays[2], intercept=intercept, ridge=1).residuals(*arrays[:2])
            assert all(np.array_equal(xp.host(a), b) for a, b in zip(arrays, hosts, strict=True))
