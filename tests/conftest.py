"""The `xp` fixture runs a test once for each array library and device that --backend names."""

import importlib
import importlib.util
from contextlib import ExitStack

import array_api_compat as compat
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import standins

# For each library, the module whose presence makes it a default, and the places where its tests run.
BACKENDS = {
    "numpy": ("numpy", ["numpy"]),
    "torch": ("torch", ["torch", "torch-native", "torch-card", "torch-card_no_float64"]),
    "jax": ("jax", ["jax", "jax-no_float64", "jax-device"]),
    "cupy": ("numpy", ["cupy"]),
    "cuda": (None, ["torch-cuda", "torch-cuda_tf32"]),
    "array-api-strict": ("array_api_strict", ["strict-device1", "strict-no_float64"]),
}

# These places repeat much of the others' work, so they run only the files that test what is special to them.
ONLY_IN = {
    "torch-native": {"test_backends", "test_devices", "test_torch"},
    "jax-device": {"test_backends", "test_result", "test_values"},
}

# The library uses as many threads as BLAS may. These files get two, whatever the environment says.
ABOUT_THREADS = {"test_resources", "test_routes", "test_threads"}


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        action="append",
        choices=list(BACKENDS),
        help="a library to test, which then must load (default: all that are installed, on the CPU)",
    )


def chosen(config):
    installed = [
        name for name, (module, _) in BACKENDS.items() if module and importlib.util.find_spec(module)
    ]
    return config.getoption("backend") or installed


def torch_takes_a_stand_in():
    registration = importlib.import_module("torch.utils.backend_registration")
    return hasattr(registration, "_setup_privateuseone_for_python_backend")


def pytest_configure(config):
    if "cuda" in chosen(config) and not (
        importlib.util.find_spec("torch") and importlib.import_module("torch").cuda.is_available()
    ):
        raise pytest.UsageError("--backend cuda needs torch and a GPU that it can use")
    if "cupy" in chosen(config):
        standins.load_cupy()
    if "torch" in chosen(config) and torch_takes_a_stand_in():
        importlib.import_module("standins.card")


def pytest_report_header(config):
    if "cupy" not in chosen(config):
        return []
    cupy = importlib.import_module("cupy")
    if standins.is_stand_in(cupy):
        return ["cupy: the stand-in in tests/standins, on the CPU"]
    describe = getattr(cupy.cuda.runtime, "getDeviceProperties", None)
    card = describe(cupy.cuda.Device().id)["name"].decode() if describe else "no named card"
    return [f"cupy: {cupy.__version__} from {cupy.__path__[0]}, on {card}"]


def pytest_generate_tests(metafunc):
    if "xp" in metafunc.fixturenames:
        file = metafunc.definition.path.stem
        places = [place for name in chosen(metafunc.config) for place in BACKENDS[name][1]]
        metafunc.parametrize("xp", [p for p in places if file in ONLY_IN.get(p, [file])], indirect=True)


def pytest_collection_modifyitems(config, items):
    """A test without `xp` is the same for every library, so it runs with NumPy's."""
    if "numpy" not in chosen(config):
        config.hook.pytest_deselected(items=[item for item in items if "xp" not in item.fixturenames])
        items[:] = [item for item in items if "xp" in item.fixturenames]


@pytest.fixture(autouse=True, scope="module")
def threads(request):
    with ExitStack() as stack:
        if request.path.stem in ABOUT_THREADS:
            stack.enter_context(threadpool_limits(2, "blas"))
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # for the programs that they start
                patch.setenv(name, "2")
        yield


class Place:
    """An array library on one device."""

    def __init__(self, name):
        self.name = name
        library, _, variant = name.partition("-")
        modules = {"strict": "array_api_strict", "jax": "jax.numpy"}
        self.module = importlib.import_module(modules.get(library, library))
        self.namespace = compat.array_namespace(self.module.zeros(1))
        if library == "strict":
            self.device = self.module.Device(variant)
        else:
            self.device = compat.device(
                self.module.zeros(1, **({"device": "card"} if "card" in name else {}))
            )
        # Whether `standins.count.counted` sees what runs here.
        self.is_stand_in = "card" in name or (name == "cupy" and standins.is_stand_in(self.module))
        self.has_float64 = not variant.endswith("no_float64")
        self.widest = "float64" if self.has_float64 else "float32"
        self.tolerance = 1e-12 if self.has_float64 else 2e-5

    def array(self, data, dtype=None):
        """Floating data becomes `dtype`, by default the widest there is. NumPy's arrays are read-only."""
        host = np.array(data, dtype=dtype)
        if dtype is None and host.dtype == np.float64:
            host = host.astype(self.widest)
        if self.name.startswith("numpy"):
            host.flags.writeable = False
            return host
        return self.namespace.asarray(host, device=self.device)

    def host(self, array):
        """Check that a result is of this library and on this device, and bring it to NumPy."""
        assert compat.array_namespace(array) is self.namespace
        assert compat.device(array) == self.device
        if self.name == "cupy":
            return array.get()
        if self.name.startswith("strict"):
            array = array.to_device(self.module.Device("CPU_DEVICE"))
        return np.asarray(array.numpy(force=True) if self.name.startswith("torch") else array)

    def close(self, actual, expected, tolerance=None, floor=None):
        """Assert the same shape and, entry by entry, a small relative error. `floor` is the absolute one."""
        actual, expected = self.host(actual), np.asarray(expected, dtype=float)
        tolerance = tolerance or self.tolerance
        assert actual.shape == expected.shape
        floor = np.where(expected == 0, tolerance, 0) if floor is None else floor
        good = np.isclose(actual, expected, rtol=tolerance, atol=floor, equal_nan=True)
        assert good.all(), f"got {actual!r}, expected {expected!r}"

    def need_float64(self):
        if not self.has_float64:
            pytest.skip("the data does not fit in float32")

    def need_real_device(self, feature):
        if self.is_stand_in:
            pytest.skip(f"the stand-in has no {feature}")

    def need_torch_compile(self):
        self.need_real_device("compiler")
        if self.module.__version__ < "2.13":  # which PyTorch compares as versions
            pytest.skip("torch.compile traces a fit from PyTorch 2.13 on")


def treat_card_as_mps(monkeypatch):
    """The stand-in cannot take MPS's name, so only the backend's constructor is told that name."""
    from anyols._backend.torch import TorchBackend

    def construct(self, device, *state, usual=TorchBackend.__init__):
        usual(self, type(device)("mps") if device.type == "card" else device, *state)
        self.device = device

    monkeypatch.setattr(TorchBackend, "__init__", construct)


@pytest.fixture
def xp(request, monkeypatch):
    name = request.param
    if "card" in name and not torch_takes_a_stand_in():
        pytest.skip("this version of PyTorch cannot take a device that is written in Python")
    with ExitStack() as stack:
        if name in ("torch-native", "jax-device"):
            # Arrays on the CPU normally go through NumPy. This runs them through the code for a GPU.
            monkeypatch.setattr(f"anyols._backend.{name.split('-')[0]}._numpy_can_view", lambda array: False)
        if name.startswith("jax"):
            jax = importlib.import_module("jax")
            jax.config.update("jax_disable_most_optimizations", True)  # compiles sooner
            stack.enter_context(jax.enable_x64(name != "jax-no_float64"))
        if name.startswith("torch-cuda"):
            torch = importlib.import_module("torch")
            precision = "tf32" if name.endswith("tf32") else "ieee"
            monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", precision)
            stack.enter_context(torch.device("cuda"))
        if name == "torch-card_no_float64":
            treat_card_as_mps(monkeypatch)
            stack.enter_context(importlib.import_module("standins.card").like_mps())
        yield Place(name)


@pytest.fixture(params=["float64", "float32"])
def dtype(request, xp):
    if request.param == "float64":
        xp.need_float64()
    return request.param


def only_for(library):
    """A fixture that gives a library's module, and skips the test on the other libraries."""

    @pytest.fixture(name=library)
    def fixture(xp):
        if not xp.name.startswith(library):
            pytest.skip(f"for {library} only")
        return importlib.import_module(library)

    return fixture


@pytest.fixture
def once(xp):
    """For tests that need no other array library, and the packages that the NumPy session installs."""
    if xp.name != "numpy":
        pytest.skip("for NumPy only")


torch, jax = only_for("torch"), only_for("jax")
