"""Every check. Plain `nox` runs all that this machine can, except the benchmarks."""

import shutil
import subprocess
from pathlib import Path

import nox

nox.options.default_venv_backend = "venv"
nox.options.reuse_venv = "yes"

ROOT = Path(__file__).resolve().parent
TORCH = "torch==2.13.0"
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


def run_tests(session, backend, *packages):
    session.install("-e", ".[test]", *packages)
    # These spend their time on one core, compiling or in Python.
    workers = ["-n", "2", "--dist", "worksteal"] if backend in ("jax", "array-api-strict") else []
    session.run("pytest", "-q", "--backend", backend, *workers, *session.posargs)


@nox.session
def lint(session):
    """Check the style of all code."""
    session.install("ruff==0.17.8")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session
def types(session):
    """Check the source's type annotations."""
    session.install("-e", ".", "mypy==2.5.0")
    session.run("mypy")


@nox.session
def numpy(session):
    """Run the tests on NumPy."""
    run_tests(
        session, "numpy", "dask[array,dataframe,distributed]", "formulaic", "polars", "pyarrow", "xarray"
    )


@nox.session
def torch(session):
    """Run the tests on PyTorch."""
    run_tests(session, "torch", TORCH)


@nox.session
def jax(session):
    """Run the tests on JAX, with and without float64."""
    run_tests(session, "jax", "jax>=0.10")


@nox.session(name="array-api-strict")
def array_api_strict(session):
    """Run the tests on the Array API's reference library, on three of its devices."""
    run_tests(session, "array-api-strict", "array-api-strict>=2.6")


@nox.session
def gpu(session):
    """Run the tests on CuPy and on CUDA tensors, if there is an NVIDIA GPU."""
    if not shutil.which("nvidia-smi") or subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode:
        session.skip("these need an NVIDIA GPU, and nvidia-smi shows none")
    session.install("-e", ".[test]", "cupy-cuda12x[ctk]>=14", TORCH)
    session.run("pytest", "-q", "--backend", "cupy", "--backend", "cuda", *session.posargs)


@nox.session
def docs(session):
    """Run the code in the README, the docs and the examples."""
    session.install(
        "-e", ".[examples,formula]", TORCH, "jax>=0.10", "polars", "dask[array,distributed]", "transformers"
    )
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    session.run("python", "tests/run_docs.py", *map(str, pages))
    session.chdir(session.create_tmp())
    for script in sorted((ROOT / "examples").glob("*.py")):
        session.run("python", str(script), env={"MPLBACKEND": "agg"})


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
