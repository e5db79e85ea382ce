"""A process that runs one suite on one version of anyols, so that imports and thread pools never mix."""

import importlib
import multiprocessing
import pickle
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from harness import best_time, chosen, described, run_case, shown_error, wait_until_idle

ROOT = Path(__file__).resolve().parent.parent


class CaseError(Exception):
    """Stands for an exception in a worker, whose own class the parent may be unable to import."""


class Worker(ProcessPoolExecutor):
    """Takes anyols from the folder `source`, whatever is installed."""

    def __init__(self, suite, source=ROOT / "src"):
        super().__init__(1, multiprocessing.get_context("spawn"), _start, (suite, source))

    def ask(self, method, *arguments):
        """Call a method of the process's Suite, and wait until that process is idle again."""
        return self.submit(_answer, method, *arguments).result()


class Suite:
    def __init__(self, name):
        self.cases = importlib.import_module(name).CASES
        self.work = self.result = None

    def names(self, parts):
        return [case.name for case in chosen(self.cases, parts)]

    def run(self, name, seconds):
        return run_case(self._case(name), partial(best_time, seconds=seconds))

    def set_up(self, name):
        """Make this the current case, and return the names of our calls."""
        self.work = self.result = None  # free the last case's data first
        self.work = self._case(name).setup()
        return list(self.work.ours)

    def time(self, call, seconds):
        best, self.result = best_time(self.work.ours[call], seconds, least_calls=1)
        return best

    def last_result(self):
        """As bytes, so that one worker can measure both versions' errors: references are slow to find."""
        return pickle.dumps(self.result if self.work.error else None)

    def error(self, result):
        return shown_error(self.work, pickle.loads(result))

    def _case(self, name):
        (case,) = (case for case in self.cases if case.name == name)
        return case


def _start(suite, source):
    global _suite
    sys.path.insert(0, str(source))
    sys.stdout.reconfigure(line_buffering=True)
    if not Path(importlib.import_module("anyols").__file__).is_relative_to(source):
        raise ImportError(f"anyols was not imported from {source}")
    _suite = Suite(suite)
    warnings.simplefilter("ignore")


def _answer(method, *arguments):
    try:
        return method(_suite, *arguments)
    except Exception as exception:
        raise CaseError(described(exception)) from exception
    finally:
        wait_until_idle()
