"""The scheduler. Work is a range of rows, members, targets, clusters or windows, divided into spans."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple, TypeVar

from anyols import _tuning
from anyols._backend import Backend
from anyols._backend.arithmetic import RUN

Result = TypeVar("Result")


class Partition(NamedTuple):
    spans: Sequence[slice]
    workers: int = 1
    shares: int = 1  # how many partial results of a fold each worker may keep. More even out their progress

    @staticmethod
    def by(step: int, length: int, workers: int = 1, shares: int = 1) -> "Partition":
        spans = [slice(start, min(start + step, length)) for start in range(0, max(length, 1), step)]
        return Partition(spans, min(workers, len(spans)), shares)

    @property
    def sizes(self) -> list[int]:
        return [span.stop - span.start for span in self.spans]


def divide(
    backend: Backend, length: int, each: int, cost: int = 8, least: int = 1, width: int = 1
) -> Partition:
    """Spans of at least `least` items, where an item has `each` entries, and an entry needs `cost` bytes.

    `width` is the length of the rows that will be multiplied.
    """
    # Autodiff would give each span a gradient of the whole array's size.
    if backend.tracked or backend.traced or length * each <= _tuning.SMALL:
        return Partition([slice(0, length)])
    entries, workers = backend.schedule(length * each, cost, width)
    step = max(least, entries // each)
    if length <= step:
        return Partition([slice(0, length)])
    workers = min(workers, -(-length // step))
    count = workers * -(-length // (step * workers))  # the same number for each thread
    step = -(-length // count)
    grain = 3 * RUN if step > 12 * RUN else RUN if step > 2 * RUN else 1
    return Partition.by(step + -step % grain, length, workers)


def tiles(backend: Backend, lengths: Sequence[int], each: int) -> tuple[list[tuple[slice, ...]], int]:
    """The same for several axes, from the innermost: a span of each for every tile, and the workers."""
    entries, workers = backend.schedule(math.prod(lengths) * each, 8, 1)
    room, cuts = entries // each, []
    for length in lengths:
        cuts.append(Partition.by(max(1, room), length).spans)
        room //= max(1, length)
    every = list(itertools.product(*cuts))
    return every, min(workers, len(every))


def run(backend: Backend, partition: Partition, task: Callable[[slice], Result]) -> list[Result]:
    if len(partition.spans) == 1:
        return [task(partition.spans[0])]
    return backend.map(task, partition.spans, partition.workers)


def fold(
    backend: Backend,
    partition: Partition,
    task: Callable[[slice], Result],
    merge: Callable[[Result, Result], Result],
) -> Result:
    """Run a task on each span, and merge the results in order."""
    spans, workers, shares = partition
    count = min(len(spans), workers * shares if workers > 1 else 1)
    cuts = [slice(len(spans) * i // count, len(spans) * (i + 1) // count) for i in range(count)]
    return reduce(
        merge, run(backend, Partition(cuts, workers), lambda cut: reduce(merge, map(task, spans[cut])))
    )
