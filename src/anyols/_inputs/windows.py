"""Which rows each window of a rolling fit holds: by count or by time, within groups, and with what decay."""

import datetime
import numbers
from typing import Any, NamedTuple

import numpy as np

from anyols._backend import NUMPY, Native, backend_of, is_host_data
from anyols._data.source import Dense
from anyols._inputs.arrays import unwrapped
from anyols._inputs.cov import check_label_count, without_null_rows
from anyols._inputs.labels import group_codes
from anyols._inputs.layout import WINDOWS, Level, Members
from anyols._inputs.times import as_clock, levels_of, read_duration, read_level, read_times, since
from anyols._merge.plans import Windows
from anyols._merge.steady import Decay

VANISHED = 1075  # halvings, after which a float64 weight is 0


class Rolling(NamedTuple):
    windows: Windows  # over the rows in `order`
    order: Native | None  # the rows by group, or None if they are so already
    min_rows: int
    members: Members


def read_rolling(
    source: Dense, index: Any, window: Any, min_rows: Any, groups: Any, times: Any, halflife: Any
) -> tuple[Rolling, Dense]:
    """Also the source, with a weight of 0 where a label or a time is null. `index` is pandas'."""
    n, codes, levels = source.n, np.zeros(source.n, np.intp), levels_of(index)
    if times is not None:
        levels = [read_level(given := _on_host(times, "times"), "window")]
        times, null = read_times(given, levels[0].labels, n)
        codes = -null.astype(np.intp)
        source = without_null_rows(codes, "times", source)
    if groups is not None:
        own, labels = group_codes(_on_host(groups, "groups"))
        check_label_count(own.shape, "groups", n)
        if own.ndim != 1:
            raise ValueError(f"groups has shape {own.shape}, but it must be ({n},): one label for each row.")
        source, codes = without_null_rows(own, "groups", source), np.where(codes < 0, -1, own)
        levels = [Level("group", labels, own), *levels]

    # Rows without a label or a time go first, as a group that gets no fits.
    order, positions, first, breaks = None, np.arange(n), np.zeros(n, np.intp), ()
    if (groups is not None or times is not None) and codes.any():
        order, bounds = NUMPY.sort_by_code(codes + 1, int(codes.max()) + 2)
        first, breaks, codes = bounds[:-1].repeat(np.diff(bounds)), bounds[bounds < n], codes[order]
        order = None if np.array_equal(order, positions) else order
    least, wanted = source.m + 1 if min_rows is None else _read_count(min_rows, "min_rows"), codes >= 0
    if times is None:
        clock, length = positions, max(1, n) if window is None else _read_count(window, "window")
        _check_room(window, least, min_rows is None)
        starts = np.maximum(first, positions - (min(length, n) - 1))
        if window is not None and min_rows is None:
            wanted &= positions - first >= min(length - 1, n)
        even: int | None = min(length, max(1, n))
    else:
        clock = as_clock(times if order is None else times[order], first, wanted, order)
        starts = (
            first if window is None else since(clock, first, read_duration(window, "window", times.dtype))
        )
    decay = None
    if halflife is not None:
        half = read_duration(halflife, "halflife", clock.dtype if times is None else times.dtype)
        starts = np.maximum(starts, since(clock, first, VANISHED * half))
        decay = Decay(clock, float(half))
    if groups is not None or times is not None or decay:
        even = int((positions - starts).max(initial=0)) + 1
        even = even if np.array_equal(starts, np.maximum(first, positions - (even - 1))) else None
    members = Members(index=tuple(levels)) if levels else WINDOWS
    return Rolling(Windows(starts, wanted, even, decay, breaks), order, min(least, n + 1), members), source


def _read_count(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        fix = " For a duration, pass times= too." * isinstance(value, (str, datetime.timedelta))
        raise TypeError(f"{name} must be a whole number of rows or None, but it is {value!r}.{fix}")
    if isinstance(value, np.timedelta64):
        raise TypeError(f"{name} is a duration, so pass times= too.")
    if value < 1:
        raise ValueError(f"{name} must be at least 1, but it is {value}.")
    return int(value)


def _check_room(window: int | None, least: int, is_default: bool) -> None:
    if window is not None and least > window:
        subject = f"min_rows is {least}" + ", one more than the parameters" * is_default
        raise ValueError(f"{subject}, but a window has only {window} rows. Lengthen it, or lower min_rows.")


def _on_host(value: Any, name: str) -> Any:
    if is_host_data(value := unwrapped(value)):
        return value
    if not (owner := backend_of(value).for_inputs([value])).readable:
        raise TypeError(f"{name} decides the windows, so it cannot be traced. Pass a NumPy array.")
    return owner.to_host(value)
