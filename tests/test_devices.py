"""What matters on a GPU, checked on any device."""

import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import anyols
import standins
from anyols._backend import backend_of
from designs import X, columns, conditioned, y


@pytest.fixture
def watch(torch, monkeypatch):
    """Runs a call on the code that a GPU would use. Gives the host's reads, and the largest new tensor."""
    from torch.utils._python_dispatch import TorchDispatchMode

    monkeypatch.setattr("anyols._backend.torch._numpy_can_view", lambda tensor: False)
    waiting = (
        "_local_scalar_dense",
        "is_nonzero",
        "nonzero",
        "equal",
        "_linalg_check_errors",
        "masked_select",
    )

    class Watch(TorchDispatchMode):
        reads = largest = 0

        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **(options or {}))
            self.reads += function.overloadpacket.__name__ in waiting
            if isinstance(result, torch.Tensor) and not function.is_view:
                self.largest = max(self.largest, result.numel())
            return result

    def run(call):
        with Watch() as seen:
            call()
        return seen

    return run


@pytest.mark.parametrize("shape", [(50, 3), (400_000, 10), (6000, 200), (20_000, 30, 4)])
@pytest.mark.parametrize("option", ["plain", "weights", "ridge"])
def test_two_reads_and_no_copy_of_x(xp, dtype, watch, shape, option):
    if xp.name == "torch":
        pytest.skip("the same as torch-native")
    rng = np.random.default_rng(0)
    design = rng.standard_normal(shape) + 5
    target = design.sum(axis=-1) + rng.standard_normal(shape[:-1])
    arrays = xp.array(design, dtype), xp.array(target, dtype)
    options = {"weights": {"weights": xp.array(1 + rng.random(shape[:-1]))}, "ridge": {"ridge": 1.0}}
    seen = watch(lambda: anyols.fit(*arrays, **options.get(option, {})).coef)
    assert seen.reads <= 2
    if xp.device.type == "cpu":  # a GPU's blocks are larger than these arrays
        assert seen.largest < math.prod(shape) / 2 or math.prod(shape) < 2e6


def test_no_devices_are_mixed(xp, torch):
    if xp.name != "torch-native":
        pytest.skip("for the code that a GPU would use")
    design, target = torch.tensor(np.tile(X, (200, 1))), torch.tensor(np.tile(y, 200))
    labels = torch.arange(1600) // 8
    with torch.device("meta"):  # a tensor made without a device would land there
        fits = [
            anyols.fit(design, target, cov=anyols.Cluster(labels, labels % 3)),
            anyols.Accumulator().update(design, target).fit(),
            anyols.ridge_cv(design, target, [0]).fit,
            anyols.fit_groups(design, target, labels, cov=anyols.HAC(1)),
            anyols.fit_rolling(design, target, 800),
        ]
        estimates = [fit.summary().conf_int()[0] / 2 + fit.summary().conf_int()[1] / 2 for fit in fits]
    for estimate in estimates:
        xp.close(estimate.reshape(-1, 3)[-1], [1, 2, 3], 1e-10)


@pytest.fixture(params=["whole", "in blocks"])
def card(request, xp, monkeypatch):
    """The place under test stands in for the GPU. Gives the sizes of the arrays that were sent to it."""
    if xp.name in ("numpy", "torch") or xp.name.startswith("jax") or not xp.has_float64:
        pytest.skip("not like a GPU")
    kind, sent = type(backend_of(xp.array([0.0]))), []
    from_host = kind.from_host
    monkeypatch.setattr("anyols._backend.gpu_array", lambda index: xp.array([0.0]))
    monkeypatch.setattr(kind, "from_host", lambda self, a: sent.append(a.size) or from_host(self, a))
    if request.param == "in blocks":
        monkeypatch.setattr(kind, "memory", lambda self: 0)
        monkeypatch.setattr(kind, "free_memory", lambda self: 0, raising=False)
        monkeypatch.setattr("anyols._tuning.LEAST_DEVICE_BLOCK", 2**22)
    return sent if request.param == "in blocks" else []


def test_compute_on(xp, card):
    rng = np.random.default_rng(0)
    design, labels = conditioned(rng, 300_000, 4, 1e5) + 10, rng.integers(0, 20, 300_000)
    targets = columns(design.sum(axis=1), np.where(labels == 3, np.nan, design[:, 0])) + rng.random(
        (300_000, 2)
    )
    options = dict(weights=labels + 0.0, cov=anyols.Cluster(labels), missing="drop")
    found, expected = (
        anyols.fit(pd.DataFrame(design), targets, compute_on=on, **options) for on in ("cuda", None)
    )
    assert type(found.coef) is np.ndarray
    assert found.summary().t == pytest.approx(expected.summary().t, 1e-6)
    assert max(card, default=0) < design.size / 2
    assert anyols.fit(np.eye(2, 3), [1, 3], ridge=1.0, compute_on="cuda").coef == pytest.approx(
        [-0.5, 0.5, 0]
    )
    assert anyols.fit_groups(X, y, [0] * 8, compute_on="cuda:0").coef[0] == pytest.approx([2, 3])
    with pytest.raises(ValueError, match="row 2"):
        anyols.fit(X, np.where(y == 1, np.inf, y), compute_on="cuda")


def test_compute_on_keeps_gradients(xp, torch, card):
    design = torch.tensor(X, requires_grad=True, device="cpu")
    gradients = [
        torch.autograd.grad(anyols.fit(design, y, compute_on=on).rss, design)[0] for on in ("cuda", None)
    ]
    assert gradients[0].numpy() == pytest.approx(gradients[1].numpy())


def test_compute_on_without_a_gpu(monkeypatch):
    monkeypatch.setattr("anyols._inputs.compute_on._outweighs_the_transfer", lambda X, y: True)
    assert anyols.fit(X, y, compute_on="auto").coef == pytest.approx([2, 3])
    with pytest.raises(ValueError, match=r"'cuda:99'.*finds that GPU"):
        anyols.fit(X, y, compute_on="cuda:99")
    with pytest.raises(ValueError, match='None, "auto", "cuda"'):
        anyols.fit(X, y, compute_on="gpu")


def output_beside(tmp_path, libraries, compute_on):
    """What a fit prints or raises, where these sources take the place of the libraries."""
    for name, source in libraries.items():
        (tmp_path / f"{name}.py").write_text(source)
    program = f"""if True:
        import anyols, anyols._inputs.compute_on as choice
        from standins.count import counted
        choice._outweighs_the_transfer = lambda X, y: True
        with counted() as seen:
            print(anyols.fit([0, 1, 2], [1, 3, 5], compute_on="{compute_on}").coef.round(6), seen.waits > 0)
    """
    path = [tmp_path, standins.HERE, standins.HERE.parent, Path(anyols.__file__).parents[1]]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))}
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=environment)
    return (done.stdout or done.stderr).splitlines()[-1]


BROKEN_TORCH = "raise OSError('libcudnn.so.9: cannot open shared object file')"
CUPY_WITHOUT_TOOLKIT = """
import contextlib, types
runtime = types.SimpleNamespace(getDeviceCount=lambda: 1)
cuda = types.SimpleNamespace(is_available=lambda: True, runtime=runtime, Device=contextlib.nullcontext)
def ones(shape):
    raise RuntimeError("failed to load libnvrtc.so.12")
"""


@pytest.mark.parametrize(
    "cupy", ["raise ImportError('libcuda.so.1')", CUPY_WITHOUT_TOOLKIT], ids=["import", "use"]
)
def test_gpu_libraries_that_fail_to_load(tmp_path, cupy):
    libraries = {"torch": BROKEN_TORCH, "cupy": cupy}
    assert output_beside(tmp_path, libraries, "auto") == "[2.] False"
    assert output_beside(tmp_path, libraries, "cuda").startswith("ImportError: cupy failed to load: ")


def test_cupy_takes_over_from_a_pytorch_that_fails_to_load(tmp_path):
    assert output_beside(tmp_path, {"torch": BROKEN_TORCH}, "auto") == "[2.] True"
