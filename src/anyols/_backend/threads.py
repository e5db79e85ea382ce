"""Run tasks on several threads, with BLAS held to one thread meanwhile.

BLAS shares a tall, narrow product badly among its threads; one thread for each range of rows does better.
BLAS's thread count is process-wide, so only one caller at a time holds it. Other callers, and the tasks
themselves, work in their own thread.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_lock = threading.RLock()
_holder = threading.local()  # `threads` is the count that BLAS had before this thread held it

# A fork waits for the hold to end, so that no child starts with BLAS stuck at one thread.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _blas_threads() -> int:
    return min((library.num_threads for library in _blas().lib_controllers), default=1)


@contextmanager
def hold() -> Iterator[int]:
    """Hold BLAS to one thread, if nobody else does. Yields how many threads may work in its place."""
    if threads := getattr(_holder, "threads", 0):
        yield threads
    elif not _lock.acquire(blocking=False):
        yield 1
    else:
        try:
            _holder.threads = threads = _blas_threads()
            with _blas().limit(limits=1):
                yield threads
        finally:
            _holder.threads = 0
            _lock.release()


def held() -> bool:
    """Whether this thread holds BLAS, so that other threads may work in its place."""
    return getattr(_holder, "threads", 0) > 1


def run(task: Callable[[Item], Result], items: Sequence[Item], workers: int) -> list[Result]:
    """The tasks' results in order, from no more threads than `workers` or than BLAS was allowed."""
    if workers > 1:
        with hold() as allowed:
            if allowed > 1:
                try:
                    _holder.threads = 1
                    return _share(task, items, min(workers, allowed))
                finally:
                    _holder.threads = allowed
    return [task(item) for item in items]


def _share(task: Callable[[Item], Result], items: Sequence[Item], workers: int) -> list[Result]:
    """The caller works too. Were it woken for each result, it would push a worker off its core."""
    waiting, results = deque(enumerate(items)), {}

    def drain() -> None:
        try:
            while True:
                try:
                    index, item = waiting.popleft()
                except IndexError:
                    return
                results[index] = task(item)
        finally:
            waiting.clear()  # after an error or an interrupt, the others stop as well

    with ThreadPoolExecutor(workers - 1, "anyols", _limit_worker) as pool:
        helpers = [pool.submit(drain) for _ in range(workers - 1)]
        drain()
        for helper in helpers:
            helper.result()
    return [results[index] for index in range(len(items))]


def _limit_worker() -> None:
    # MKL and OpenMP builds keep a count for each calling thread.
    for library in _blas().lib_controllers:
        if library.internal_api == "mkl" or getattr(library, "threading_layer", None) == "openmp":
            library.set_num_threads(1)
