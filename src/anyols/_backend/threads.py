"""Run tasks on several threads, with BLAS held to one thread meanwhile.

BLAS shares a tall, narrow product badly among its threads; one thread per range of rows does better.
BLAS's thread count is process-wide, so only one caller at a time holds it. The others, and nested
calls, work in their own thread.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_hold = threading.RLock()

# A fork waits for the hold to end, so that no child starts with BLAS stuck at one thread.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold.acquire, after_in_parent=_hold.release, after_in_child=_hold.release)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _blas_threads() -> int:
    return min((library.num_threads for library in _blas().lib_controllers), default=1)


def run(task: Callable[[Item], Result], items: Sequence[Item], most: int) -> list[Result]:
    """The tasks' results in order, from at most `most` threads and never more than BLAS is allowed."""
    if len(items) > 1 and _hold.acquire(blocking=False):
        try:
            workers = min(len(items), most, _blas_threads())
            if workers > 1:
                # Some BLAS builds count threads per caller, so each worker sets the limit too.
                with _blas().limit(limits=1), ThreadPoolExecutor(workers, "anyols", _limit_worker) as pool:
                    return list(pool.map(task, items))
        finally:
            _hold.release()
    return [task(item) for item in items]


def _limit_worker() -> None:
    for library in _blas().lib_controllers:
        if library.num_threads > 1:
            library.set_num_threads(1)
