"""Fits beside other threads, interrupts and the end of the program."""

import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import anyols
from anyols._backend.numpy import threads


def output_of(program):
    start = "import numpy as np, anyols\nX = np.random.default_rng(0).random((200_000, 20))\n"
    done = subprocess.run(
        [sys.executable, "-c", start + textwrap.dedent(program)], capture_output=True, text=True, timeout=60
    )
    assert done.stderr == ""
    return done.stdout.split()


def test_fits_after_the_main_thread_has_ended(once):
    program = """
        import atexit, threading
        def fit():
            print(anyols.fit(X, X[:, 0]).nobs)
        atexit.register(fit)
        threading.Thread(target=lambda: (threading.main_thread().join(), fit())).start()
    """
    assert output_of(program) == ["200000"] * 2


def test_an_interrupt_at_each_step_of_the_threads(once):
    """A tracing function raises before each line in turn, as Ctrl-C could."""

    def counts():
        return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]

    def interrupted_at(step):
        left = iter(range(step, -1, -1))

        def trace(frame, event, argument):
            if frame.f_code.co_filename != threads.__file__:
                return None
            # Python delivers a signal at a call, and never between "finally" and the statement after it.
            if event in ("call", "return") and next(left, 1) == 0:
                raise KeyboardInterrupt
            return trace

        sys.settrace(trace)
        try:
            threads.run(abs, range(4), 2)
        except KeyboardInterrupt:
            return True
        finally:
            sys.settrace(None)
        return False

    before, step = counts(), 0
    threads.run(abs, range(4), 2)
    while interrupted_at(step):
        step += 1
        assert counts() == before
        assert not threads.held()
        assert threads.run(abs, range(-3, 0), 2) == [3, 2, 1]
    assert step > 8


@pytest.mark.skipif(sys.platform == "win32", reason="needs an interval timer")
def test_interrupts_at_random_moments(once):
    program = """
        import random, signal, threadpoolctl
        blas = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
        before, X = [library.num_threads for library in blas], X[:60_000]
        anyols.fit(X, X[:, 0])
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        random.seed(0)
        for _ in range(600):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-3))
                anyols.fit(X, X[:, 0])
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                assert [library.num_threads for library in blas] == before
        print(anyols.fit(X, X[:, 0]).nobs)
    """
    assert output_of(program) == ["60000"]


def test_updates_and_merges_from_threads_lose_nothing():
    design, acc = np.random.default_rng(0).normal(size=(3000, 5)), anyols.Accumulator()
    other = anyols.Accumulator().update(design, design[:, 0])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: acc.merge(other) if i % 3 else acc.update(design, design[:, 0]), range(120)))
    assert acc.fit().nobs == 360_000
