"""A progress bar over the rows."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from anyols._data.source import Source
from anyols._data.views import Watched


@contextmanager
def watched(source: Source, title: str) -> Iterator[Watched]:
    """The same rows, whose passes move a bar. It starts again if the data needs another pass."""
    from tqdm.auto import tqdm

    def fits(part: Source) -> int:
        return max(1, math.prod(part.batch) * part.k)

    lock, whole, done, passes = threading.Lock(), max(1, source.n * fits(source)), 0, 1

    def tick(rows: int, part: Source) -> None:
        nonlocal done, passes
        with lock:
            done += rows * fits(part)
            if done > whole:
                done, passes = done - whole, passes + 1
                bar.reset()
                bar.set_description(f"{title}, pass {passes}")
            bar.update(done // fits(source) - bar.n)

    with tqdm(total=source.n, desc=title, unit=" rows", unit_scale=True) as bar:
        yield Watched(source, tick)
        bar.update(source.n - bar.n)
