"""What a case is, and how it is timed, printed and judged. A suite is a module with a list of `CASES`:

    def ridge(**shape):
        X, y = problem(**shape)
        return Work(
            ours={OURS: lambda: anyols.fit(X, y, ridge=1e-9).coef},
            peers=lambda: {"Ridge": lambda: Ridge(1e-9).fit(X, y).coef_},
            error=slope_error(X, y),
        )

    CASES = [Case("ridge, 1M x 10", lambda: ridge(n=1_000_000, p=10), at_least(2, "Ridge"))]

Older revisions run the same suites, so a setup must make the same data each time, and must do its own
importing of any part of anyols that they may lack.
"""

import math
import time
import traceback
import tracemalloc
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

OURS, TENSORS = "anyols", "anyols, tensors"
MET, MISSED, FAILED, UNJUDGED = "met", "MISSED", "FAILED", "NO VERDICT"


class Case:
    """`setup()` returns a Work, and is called only if the case is chosen."""

    def __init__(self, name, setup, *targets):
        self.name, self.setup, self.targets = name, setup, targets


class Work(NamedTuple):
    """What to time. All but `ours` is lazy, so that a comparison of revisions pays nothing for it."""

    ours: dict[str, Callable]  # calls by name, one of them OURS
    peers: Callable[[], dict[str, Callable]] = dict  # prepares the calls that ours are compared with
    error: Callable[[Any], float] | None = None  # of a call's result, unless that is None
    floors: Callable[[], dict[str, float]] = dict  # seconds, which a target can name as it does a peer
    memory: Any = None  # an input, beside whose size to show our peak memory


class Verdict(NamedTuple):
    outcome: str
    text: str  # without any, it is only counted


class Target(NamedTuple):
    bound: float
    peers: tuple[str, ...]
    ours: str
    is_ceiling: bool

    def judge(self, name, times):
        peer = min((peer for peer in self.peers if peer in times), key=times.get, default=None)
        if peer is None or self.ours not in times:
            return Verdict(UNJUDGED, f"{name}: {' or '.join(self.peers)}, or {self.ours}, did not run")
        above, below = (self.ours, peer) if self.is_ceiling else (peer, self.ours)
        ratio = times[above] / times[below]
        met = ratio <= self.bound if self.is_ceiling else ratio >= self.bound
        wanted = f"at {'most' if self.is_ceiling else 'least'} {self.bound:.3g}"
        return Verdict(MET if met else MISSED, f"{name}: {above} over {below} is {ratio:.2f}, {wanted}")


def at_least(ratio, *peers, ours=OURS):
    """The fastest of the peers takes at least `ratio` times as long as we do."""
    return Target(ratio, peers, ours, is_ceiling=False)


def at_most(ratio, *peers, ours=OURS):
    """We take at most `ratio` times as long as the fastest of the peers."""
    return Target(ratio, peers, ours, is_ceiling=True)


def chosen(cases, parts):
    return [case for case in cases if any(part in case.name for part in parts or [""])]


def wait_until_idle():
    """A threaded library keeps its threads spinning after a call, which would slow the next contender."""
    pause = 0.02
    for _ in range(15):
        used = time.process_time()
        time.sleep(pause)
        if time.process_time() - used < pause / 10:
            return


def wall_clock(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def best_time(call, seconds=1.5, least_calls=3, clock=wall_clock):
    """The least time in seconds over back-to-back calls, and the last result."""
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < least_calls or time.perf_counter() < deadline:
        elapsed, result = clock(call)
        times.append(elapsed)
    return min(times), result


def peak_bytes(call):
    """The most that Python and NumPy hold during the call, beyond what they held before."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def shown_error(work, result):
    return "" if work.error is None or result is None else f"{work.error(result):.0e}"


def described(exception):
    return f"{type(exception).__name__}: {exception}".splitlines()[0][:120]


def failure(name, exception):
    traceback.print_exception(exception)
    return Verdict(FAILED, f"{name}: {described(exception)}")


def run_case(case, timer):
    """Print a case's table, and return its verdicts. `timer(call)` gives seconds and a result."""
    print(f"\n{case.name}\n  {'':28}{'ms':>10}{'over ours':>11}{'error':>9}")
    try:
        times, failures = time_work(case.name, case.setup(), timer)
    except Exception as exception:
        return [failure(case.name, exception)]
    return failures + [target.judge(case.name, times) for target in case.targets]


def time_work(name, work, timer):
    times, failures = {}, []

    def record(contender, seconds, error=""):
        times[contender] = seconds
        print(f"  {contender:28}{seconds * 1e3:10.3f}{seconds / times.get(OURS, math.nan):11.2f}{error:>9}")

    for contender, call in (work.ours | work.peers()).items():
        wait_until_idle()
        try:
            seconds, result = timer(call)
        except Exception as exception:
            print(f"  {contender:28}did not run. {described(exception)}")
            if contender in work.ours:
                failures.append(failure(f"{name}, {contender}", exception))
            else:
                failures.append(Verdict(UNJUDGED, f"{name}, {contender}: {described(exception)}"))
        else:
            record(contender, seconds, shown_error(work, result))
    for floor, seconds in work.floors().items():
        record(floor, seconds)
    if work.memory is not None:
        peak = peak_bytes(work.ours[OURS])
        print(f"  peak memory {peak / 1e6:.1f} MB, beyond an input of {work.memory.nbytes / 1e6:.1f} MB")
    return times, failures


def report(verdicts, passing):
    """Print the verdicts, those not `passing` last, and return the exit status."""
    print()
    for outcome, text in sorted(verdicts, key=lambda verdict: verdict.outcome not in passing):
        if text:
            print(f"{outcome:12}{text}")
    counts = Counter(verdict.outcome for verdict in verdicts)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()) or "No targets to judge")
    return int(any(outcome not in passing for outcome in counts))
