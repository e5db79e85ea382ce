"""Memory, threads and forks, on NumPy."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import anyols
from anyols._backend.numpy import threads
from designs import peak_bytes

COEF = np.arange(1.0, 21)


@pytest.mark.parametrize("p", [1, 50])
@pytest.mark.parametrize("case", ["plain", "strided", "weights", "drop", "integers", "ill-conditioned"])
@pytest.mark.parametrize("kind", ["float64", "float32"])
def test_memory_stays_under_a_tenth_of_X(p, case, kind):
    rng = np.random.default_rng(0)
    n = 15_000_000 // (p + 1)
    design, target, options = rng.random((n, p), kind), rng.random(n, kind), {}
    if case == "strided":
        design = design[:, ::2] if p > 1 else design[::-1]
    elif case == "weights":
        options = dict(weights=target, counts=(target * 3).astype("int8"))
    elif case == "drop":
        design[::7, 0], options = np.nan, dict(missing="drop")
    elif case == "integers":
        design = (design * 100).astype("int16")
    elif case == "ill-conditioned":
        design[:, 1:] = design[:, :1] + design[:, 1:] * np.finfo(kind).eps ** 0.5
    assert peak_bytes(lambda: anyols.fit(design, target, **options)) < design.nbytes / 10 + 32e6


def test_a_bootstrap_does_not_repeat_X():
    rng = np.random.default_rng(0)
    design, counts = rng.random((5000, 20)), rng.poisson(size=(400, 5000))  # repeated, X would take 320 MB
    assert peak_bytes(lambda: anyols.fit(design, design[:, 0], counts=counts)) < 32e6


def blas_threads():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


def long_fit(seed):
    """Whether a fit that is long enough to use threads comes out right."""
    design = np.random.default_rng(seed).integers(-9, 9, (120_000, 20)).astype(float)
    return np.allclose(anyols.fit(design, design @ COEF + seed).coef, COEF, 1e-12, 0)


def fit_and_count_threads(seed):
    return blas_threads(), long_fit(seed), blas_threads()


def test_concurrent_fits():
    before = blas_threads()
    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(long_fit, range(24)))
    assert blas_threads() == before


def test_an_error_ends_the_hold_on_blas():
    before, design = blas_threads(), np.ones((4000, 100, 8))
    design[-1, -1, -1] = np.nan
    with pytest.raises(ValueError, match="regression 3999"):
        anyols.fit(design, design[..., 0], ridge=1)
    assert blas_threads() == before
    assert long_fit(0)


def test_the_users_thread_limit_holds():
    with threadpool_limits(1):
        assert set(threads.run(lambda _: threading.get_ident(), range(50), 8)) == {threading.get_ident()}
        assert long_fit(0)
        assert set(blas_threads()) <= {1}


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_fork_while_another_thread_fits():
    before, stop = blas_threads(), threading.Event()
    design = np.random.default_rng(0).random((300_000, 20))

    def keep_fitting():
        while not stop.is_set():
            anyols.fit(design, design[:, 0])

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_fitting)
        try:
            with multiprocessing.get_context("fork").Pool(4) as workers:
                results = workers.map_async(fit_and_count_threads, range(8)).get(60)
        finally:
            stop.set()
        busy.result()
    assert results == [(before, True, before)] * 8
    assert blas_threads() == before
