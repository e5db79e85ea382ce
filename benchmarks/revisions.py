"""Time our calls under the working tree and under a git revision, in turns."""

import io
import math
import subprocess
import sys
import tempfile
import time
import zipfile
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from harness import FAILED, Verdict
from worker import ROOT, CaseError, Suite, Worker

NO_SLOWER, NEW, SLOWER = "no slower", "new", "SLOWER"
TOLERANCE = 1.1


class Effort(NamedTuple):
    rounds: int
    turn: float  # the seconds for which one version is timed in a round
    limit: float  # the seconds after which a slow call gets no more rounds, once it has had two


# Later passes take only the calls that still seem slower. They start afresh, because the machine's load
# changes, and in new processes, because a process can be unlucky in where its memory lies.
PASSES = [Effort(3, 0.05, 2), Effort(6, 0.15, 6), Effort(12, 0.25, 20)]


@dataclass
class Comparison:
    """The best times of one of our calls, and its errors."""

    label: str
    old: float = math.inf
    new: float = math.inf
    old_error: str = ""
    new_error: str = ""
    refusal: str = ""  # why the revision cannot run it

    @property
    def is_slower(self):
        return not self.refusal and self.new > TOLERANCE * self.old

    def row(self):
        if self.refusal:
            return f"{self.label:66}{NEW:>10}{self.new * 1e3:10.3f}{self.new_error:>27}"
        times = f"{self.old * 1e3:10.3f}{self.new * 1e3:10.3f}{self.new / self.old:7.2f}"
        return f"{self.label:66}{times}{self.old_error:>10}{self.new_error:>10}{'  ?' * self.is_slower}"

    def verdict(self):
        if self.refusal:
            return Verdict(NEW, f"{self.label}: {self.refusal}")
        if self.is_slower:
            return Verdict(SLOWER, f"{self.label}: {self.new / self.old:.2f} times as long")
        return Verdict(NO_SLOWER, "")


def export(revision, folder):
    command = ["git", "archive", "--format=zip", "--end-of-options", revision, "src"]
    archive = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(f"Could not export src from {revision}.")
    zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(folder)
    return Path(folder, "src")


def take_turns(call, best, old, new, effort):
    best.old = best.new = math.inf
    deadline = time.perf_counter() + effort.limit
    for done in range(1, effort.rounds + 1):
        if not best.refusal:
            try:
                best.old = min(best.old, old.ask(Suite.time, call, effort.turn))
            except CaseError as error:
                best.refusal = str(error)
        best.new = min(best.new, new.ask(Suite.time, call, effort.turn))
        if done >= 2 and time.perf_counter() > deadline:
            break


def compare_case(name, comparisons, old, new, effort):
    """Measure a case's calls, or again those that `comparisons` shows to be slower."""
    calls, refusal = new.ask(Suite.set_up, name), ""
    try:
        old.ask(Suite.set_up, name)
    except CaseError as error:
        refusal = str(error)
    for call in calls:
        if call not in comparisons:
            label = name if len(calls) == 1 else f"{name}: {call}"
            best = comparisons[call] = Comparison(label, refusal=refusal)
            take_turns(call, best, old, new, effort)
            best.old_error = "" if best.refusal else new.ask(Suite.error, old.ask(Suite.last_result))
            best.new_error = new.ask(Suite.error, new.ask(Suite.last_result))
            print(best.row())
        elif comparisons[call].is_slower:
            take_turns(call, comparisons[call], old, new, effort)
            print(comparisons[call].row())


def compare_suite(suite, names, source):
    """The verdicts on these cases, against the anyols in `source`."""
    cases, failures, title = {name: {} for name in names}, [], suite
    for effort in PASSES:
        print(f"\n{title:66}{'old ms':>10}{'new ms':>10}{'ratio':>7}{'old error':>10}{'new error':>10}")
        with Worker(suite, source) as old, Worker(suite) as new:
            for name in names:
                try:
                    compare_case(name, cases[name], old, new, effort)
                except BrokenExecutor:
                    sys.exit(f"A process died while running {name}.")
                except CaseError as error:
                    print(error.__cause__)  # the worker's traceback
                    failures.append(Verdict(FAILED, f"{name}: {error}"))
                    del cases[name]
        names = [name for name, calls in cases.items() if any(call.is_slower for call in calls.values())]
        title = f"{suite}, measuring each ? for longer"
        if not names:
            break
    return failures + [call.verdict() for calls in cases.values() for call in calls.values()]


def compare(selection, revision):
    """`selection` has the names of the chosen cases of each suite."""
    with tempfile.TemporaryDirectory() as folder:
        source = export(revision, folder)
        return [verdict for suite in selection for verdict in compare_suite(suite, selection[suite], source)]
