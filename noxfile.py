"""Every check. Plain `nox` runs all that this machine can, except the benchmarks."""

import os
import shutil
import subprocess
import tempfile
import venv
from functools import partial
from pathlib import Path

import nox

nox.options.default_venv_backend = "venv"
nox.options.reuse_venv = "yes"

ROOT = Path(__file__).resolve().parent
TORCH, JAX = "torch==2.13.0", "jax==0.10.2"
SPHINX = "sphinx==9.0.4", "myst-parser==5.2.1", "furo==2025.12.19"
# pip compiles nothing, so Python must be free to cache the few modules that it imports.
CACHED = {"PYTHONDONTWRITEBYTECODE": None}
LEAN = CACHED | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # the test workers share the cores
DOCS = CACHED | {"MPLBACKEND": "agg"}
PEERS = [
    "formulaic",
    "pyarrow",
    "dask[array]",
    "polars-ds",
    "polars-ols",
    "pyfixest",
    "scikit-learn",
    "statsmodels",
]


def shared(session, name, *packages):
    """Install into an environment that several sessions share, and give a function that runs its Python."""
    home = ROOT / ".nox" / name
    python = partial(
        session.run, home / ("Scripts" if os.name == "nt" else "bin") / "python", external=True, env=LEAN
    )
    if not (home / "ready").exists():
        venv.create(home, clear=True, with_pip=True, symlinks=os.name != "nt")
        (home / "ready").touch()
    python("-m", "pip", "install", "--no-compile", *packages, silent=True)
    return python


def run_tests(session, environment, backend, *packages):
    python = shared(session, environment, "-e", ".[test]", *packages)
    python("-m", "pytest", "--backend", backend, "-n", "2", "--dist", "worksteal", *session.posargs)


def has_gpu():
    smi = shutil.which("nvidia-smi")
    return smi and subprocess.run([smi, "-L"], capture_output=True).returncode == 0


@nox.session(python=False)
def lint(session):
    """Check the style of all code."""
    python = shared(session, "plain", "ruff==0.17.8")
    python("-m", "ruff", "check", ".")
    python("-m", "ruff", "format", "--check", ".")


@nox.session(python=False)
def types(session):
    """Check the source's type annotations."""
    shared(session, "plain", "-e", ".", "mypy==2.5.0")("-m", "mypy")


@nox.session(python=False)
def numpy(session):
    """Run the tests on NumPy, with neither PyTorch nor JAX installed."""
    packages = "dask[array,dataframe,distributed]", "formulaic", "polars", "pyarrow", "xarray"
    run_tests(session, "plain", "numpy", *packages)


@nox.session(python=False)
def cupy(session):
    """Run the tests on CuPy if there is an NVIDIA GPU, and otherwise on its stand-in."""
    if has_gpu():
        run_tests(session, "cuda", "cupy", "cupy-cuda12x[ctk]>=14")
    else:
        run_tests(session, "plain", "cupy")


@nox.session(name="array-api-strict", python=False)
def array_api_strict(session):
    """Run the tests on the Array API's reference library, with and without float64."""
    run_tests(session, "plain", "array-api-strict", "array-api-strict>=2.6")


@nox.session(python=False)
def torch(session):
    """Run the tests on PyTorch: on the CPU, and on a stand-in device with and without float64."""
    run_tests(session, "autodiff", "torch", TORCH)


@nox.session(python=False)
def jax(session):
    """Run the tests on JAX, with and without float64, and some without the shortcut through NumPy."""
    session.env["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false"  # which halves the time spent compiling
    run_tests(session, "autodiff", "jax", JAX)


@nox.session(python=False)
def gpu(session):
    """Run the tests on CUDA tensors, if there is an NVIDIA GPU."""
    if not has_gpu():
        session.skip("these need an NVIDIA GPU, and nvidia-smi shows none")
    run_tests(session, "cuda", "cuda", TORCH)


@nox.session(name="oldest-torch", default=False, venv_backend="micromamba", python="3.11")
def oldest_torch(session):
    """Run the tests on the oldest PyTorch that is supported. It needs micromamba."""
    session.conda_install("pytorch-cpu=2.6", channel="conda-forge")
    session.install("-e", ".[test]")
    session.run("pytest", "--backend", "torch", "-n", "2", "--dist", "worksteal", *session.posargs, env=LEAN)


@nox.session(python=False)
def docs(session):
    """Run the code in the README, the docs and the examples."""
    packages = TORCH, JAX, "polars", "dask[array,distributed]", "transformers"
    python = shared(session, "autodiff", "-e", ".[examples,formula,tables]", *packages)
    python("tests/run_docs.py", ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), env=DOCS)
    with tempfile.TemporaryDirectory() as scratch, session.chdir(scratch):
        for script in sorted((ROOT / "examples").glob("*.py")):
            python(script, env=DOCS)


@nox.session(python=False)
def site(session):
    """Build the manual in build/site, and fail on a broken link or anchor."""
    python = shared(session, "plain", "-e", ".[formula,plot,sklearn]", *SPHINX)
    output = ROOT / "build" / "site"
    shutil.rmtree(output, ignore_errors=True)  # so that every link is checked again
    python("-m", "sphinx", "--fail-on-warning", "--quiet", "--conf-dir", "docs", ".", output)


@nox.session(reuse_venv=False)
def package(session):
    """Install from a wheel and from the git URL, and fit outside the checkout."""
    scratch = Path(session.create_tmp()).resolve()
    session.run("pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", str(scratch), ".")
    sources = [*map(str, scratch.glob("anyols-*.whl")), *[f"git+{ROOT.as_uri()}"] * (ROOT / ".git").exists()]
    check = (
        "import anyols, importlib.resources as resources;"
        "assert resources.files(anyols).joinpath('py.typed').is_file();"
        "assert abs(anyols.fit([0, 1, 2], [1, 3, 5]).coef[0] - 2) < 1e-12"
    )
    session.chdir(scratch)
    for source in sources:
        session.install(source)
        session.run("python", "-I", "-c", check)
        session.run("pip", "uninstall", "--quiet", "--yes", "anyols")


@nox.session(default=False)
def example(session):
    """Run the diabetes example."""
    session.install("-e", ".[examples]")
    session.run("python", "examples/diabetes.py")


@nox.session(default=False)
def bench(session):
    """Time all the speed targets, some cases as in `-- sweep wide`, or changes as in `-- --against main`."""
    session.install("-e", ".", "scikit-learn-intelex; platform_machine == 'x86_64'", TORCH, *PEERS)
    own_kernels = {
        "OPENBLAS_CORETYPE": None,
        "OPENBLAS_L2_SIZE": None,
    }  # let OpenBLAS choose for this processor
    session.run("python", "benchmarks/run.py", *session.posargs, env=own_kernels)
