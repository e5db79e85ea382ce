"""Run tasks on several threads, with BLAS held to one thread meanwhile.

BLAS shares a tall, narrow product badly among its threads; one thread for each range of rows does better.
BLAS's thread count is process-wide, so only one caller at a time holds it. Other callers, and the tasks
themselves, work in their own thread.

Ctrl-C can raise between any two steps of the caller. So the caller takes no lock that Python code must
release, each change of shared state is one atomic call, and undoing them all can be done twice.
"""

from __future__ import annotations

import _thread
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_holder: dict[str, object] = {}  # under "BLAS", the one call that holds it
_working: set[int] = set()  # the threads that are inside `holding`
_forking: set[int] = set()  # the threads that wait to fork


class _Local(threading.local):
    threads = 0  # how many this thread may use; 0 outside `holding`


_local = _Local()


def cores() -> int:
    """Those that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def held() -> bool:
    """Whether this thread holds BLAS, so that other threads may work in its place."""
    return _local.threads > 1


def holding(work: Callable[[], Result]) -> Result:
    """Do some work with BLAS held to one thread, unless another caller holds it."""
    if _local.threads:
        return work()
    libraries, thread = _blas(), threading.get_ident()
    counts: list[int] = []

    def release() -> None:
        if _holder.get("BLAS") is counts:
            for library, count in zip(libraries, counts, strict=False):
                library.set_num_threads(count)
            del _holder["BLAS"]
        _local.threads = 0
        _working.discard(thread)

    try:
        _enter(thread)
        if _holder.setdefault("BLAS", counts) is counts:
            counts += [library.num_threads for library in libraries]
            for library in libraries:
                library.set_num_threads(1)
        _local.threads = min(counts, default=1)
        return work()
    finally:
        try:
            release()
        except BaseException:
            release()
            raise


def run(task: Callable[[Item], Result], items: Sequence[Item], workers: int) -> list[Result]:
    """The tasks' results in order, from no more threads than `workers` or than BLAS was allowed."""
    if workers > 1:
        return holding(partial(_share, task, items, workers))
    return [task(item) for item in items]


def _share(task: Callable[[Item], Result], items: Sequence[Item], workers: int) -> list[Result]:
    """The caller works too. Were it woken for each result, it would push a helper off its core."""
    waiting, allowed = deque(enumerate(items)), _local.threads
    results: dict[int, Result] = {}
    errors: list[BaseException] = []
    locks = [threading.Lock() for _ in range(min(workers, allowed) - 1)]

    def drain() -> None:
        while not errors:
            try:
                index, item = waiting.popleft()
            except IndexError:
                return
            results[index] = task(item)

    def help_out(busy: Any) -> None:
        with busy:
            try:
                if waiting:  # then the caller still holds BLAS, and will wait for this
                    _limit_this_thread()
                drain()
            except BaseException as error:
                errors.append(error)

    try:
        _local.threads = 1
        _helpers(os.getpid()).submit([partial(help_out, busy) for busy in locks])
        drain()
    finally:
        waiting.clear()  # a helper that has not begun now has nothing to do
        _local.threads = allowed
        for busy in locks:
            with busy:
                pass
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(items))]


class _Helpers:
    """Idle threads are kept, since a new one starts on its parent's core and takes a millisecond to move.

    Unlike those of `concurrent.futures`, they still work once the main thread has ended.
    """

    def __init__(self) -> None:
        self.jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.count = 0

    def submit(self, jobs: Sequence[Callable[[], None]]) -> None:
        with suppress(RuntimeError):  # late in shutdown no thread starts, and the caller works alone
            while self.count < len(jobs):
                _thread.start_new_thread(self._serve, ())
                self.count += 1
        for job in jobs[: self.count]:
            self.jobs.put(job)

    def _serve(self) -> None:
        _local.threads = 1
        while True:
            self.jobs.get()()


@cache
def _helpers(process: int) -> _Helpers:
    """One set for each process, since a fork takes no threads along."""
    return _Helpers()


@cache
def _blas() -> list[Any]:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _limit_this_thread() -> None:
    """MKL and OpenMP builds keep a count for each calling thread."""
    for library in _blas():
        if library.internal_api == "mkl" or getattr(library, "threading_layer", None) == "openmp":
            library.set_num_threads(1)


def _enter(thread: int) -> None:
    _working.add(thread)
    while _forking:
        _working.discard(thread)
        time.sleep(1e-3)
        _working.add(thread)


def _before_fork() -> None:
    """Wait for the work under way. A child must not start with BLAS held, and a fork in the middle of a
    threaded OpenBLAS call hangs that call for good."""
    _forking.add(thread := threading.get_ident())
    while not _working <= {thread}:
        time.sleep(1e-3)


def _after_fork() -> None:
    _forking.discard(threading.get_ident())


def _in_child() -> None:
    _forking.clear()
    _working.intersection_update({threading.get_ident()})
