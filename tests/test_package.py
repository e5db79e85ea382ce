"""The package's surface and structure."""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import anyols

ROOT = Path(anyols.__file__).parent

# Each folder may import those before it. The integrations come last.
LAYERS = [
    "_errors",
    "_tuning",
    "_backend",
    "_data",
    "_solve",
    "_merge",
    "_effects",
    "_inference",
    "_autodiff",
]
LAYERS += ["_inputs", "_results", "_api", "__init__"]
INTEGRATIONS = ["formula", "plot", "sklearn", "torch"]
# These are written against the Array API alone. P-values are the one exception.
PORTABLE = ["_data", "_solve", "_merge", "_inference", "_autodiff"]


def test_public_names():
    classes = """HAC Accumulator Cluster Comparison Contrast Diagnostic Effects Evaluation Fit
    InferenceWarning Influence RankWarning ResidualTests RidgeCV Summary WaldTest"""
    functions = "compare fit fit_groups fit_rolling influence load residual_tests ridge_cv"
    assert anyols.__all__ == classes.split() + functions.split()
    of_fit = """coef condition_number df_resid effects estimable evaluate feature_names groups intercept mse
    nobs predict r2 r2_within rank residuals rss save summary"""
    assert [name for name in dir(anyols.Fit) if not name.startswith("_")] == of_fit.split()


@pytest.mark.parametrize("name", INTEGRATIONS)
def test_integrations_load_on_first_use(xp, name):
    if xp.name != ("torch" if name == "torch" else "numpy"):
        pytest.skip("once, where the libraries are installed")
    program = f"""if True:
        import sys, anyols
        assert "anyols.{name}" not in sys.modules
        assert anyols.{name} is sys.modules["anyols.{name}"]
        assert not hasattr(anyols, "formulas")
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_importing_and_fitting_load_no_heavy_library():
    program = "import sys, anyols; anyols.fit([1, 2, 3], [1, 2, 4]); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert not {"torch", "cupy", "scipy", "pandas", "sklearn"} & set(loaded.split())


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


def test_imports_point_downward_and_the_numerics_know_no_library():
    for path in ROOT.rglob("*.py"):
        layer = path.relative_to(ROOT).parts[0].removesuffix(".py")
        below = LAYERS[: LAYERS.index(layer)] if layer in LAYERS else LAYERS
        assert layer in LAYERS or layer in INTEGRATIONS
        for package, *inner in imports(path):
            if package == "anyols":
                assert not inner or inner[0] in (*below, layer), f"{path.name} imports {inner[0]}"
            elif layer in PORTABLE and path.stem != "distributions":
                assert package in sys.stdlib_module_names, f"{path.name} imports {package}"
            elif layer == "_backend":
                assert package not in ("narwhals", "pandas", "polars"), f"{path.name} imports {package}"


def test_importing_changes_nothing_in_the_process():
    program = """if True:
        import os, random, threading, tracemalloc, numpy, psutil, threadpoolctl, array_api_compat.numpy
        os.register_at_fork = None
        before = numpy.geterr(), threadpoolctl.threadpool_info(), psutil.Process().num_threads()
        tracemalloc.start()
        import anyols
        assert tracemalloc.get_traced_memory()[1] < 15e6
        assert before == (numpy.geterr(), threadpoolctl.threadpool_info(), psutil.Process().num_threads())
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_extras_ask_for_what_is_tested():
    checkout = Path(__file__).parents[1]
    project = tomllib.loads((checkout / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    assert all("[ctk]" in extras[name][0] for name in extras if name.startswith("cupy"))  # CUDA's libraries
    oldest = extras["torch"][0].removeprefix("torch>=")
    assert f'"pytorch-cpu={oldest}"' in (checkout / "noxfile.py").read_text(encoding="utf-8")
