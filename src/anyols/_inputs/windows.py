"""Which rows each window of a rolling fit holds: by count or by time, within groups, and with what decay."""

import datetime
import math
import numbers
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from anyols._backend import NUMPY, Native, backend_of, is_host_data
from anyols._data.source import Dense
from anyols._inputs import frames
from anyols._inputs.arrays import unwrapped
from anyols._inputs.cov import check_label_count, without_null_rows
from anyols._inputs.labels import group_codes
from anyols._inputs.layout import WINDOWS, Level, Members
from anyols._merge.plans import Windows
from anyols._merge.ranges import Decay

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
    n, codes, levels = source.n, np.zeros(source.n, np.intp), _levels_of(index)
    if times is not None:
        levels = [level := _read_level(_on_host(times, "times"), "window")]
        times = _read_times(level.labels, n)
        codes = -(times != times).astype(np.intp)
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
    if codes.any():
        order, bounds = NUMPY.sort_by_code(codes + 1, int(codes.max()) + 2)
        first, breaks, codes = bounds[:-1].repeat(np.diff(bounds)), bounds[bounds < n], codes[order]
        order = None if np.array_equal(order, positions) else order
    least, wanted = source.m + 1 if min_rows is None else _read_count(min_rows, "min_rows"), codes >= 0
    if times is None:
        clock, length = positions, max(1, n) if window is None else _read_count(window, "window")
        _check_room(window, least, min_rows is None)
        starts = np.maximum(first, positions - (min(length, n) - 1))
        if is_full := window is not None and min_rows is None:
            wanted &= positions - first >= min(length - 1, n)
        even = min(length, max(1, n)) if is_full or not len(breaks) else None
    else:
        clock, even = _as_clock(times if order is None else times[order], first, wanted, order), None
        starts = (
            first if window is None else _since(clock, first, _read_duration(window, "window", times.dtype))
        )
    decay = None
    if halflife is not None:
        half = _read_duration(halflife, "halflife", clock.dtype if times is None else times.dtype)
        starts = np.maximum(starts, _since(clock, first, VANISHED * half))
        decay, even = Decay(clock, float(half)), None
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


# Times


def _levels_of(index: Any) -> list[Level]:
    """Those of a pandas index, unless it only counts the rows."""
    if index is None or (type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)):
        return []
    if index.nlevels == 1:
        return [_read_level(index, "window")]
    return [
        _read_level(index.get_level_values(j), str(name or f"window{j}"))
        for j, name in enumerate(index.names)
    ]


def _read_level(values: Any, name: str) -> Level:
    """Times with a zone become UTC."""
    series = frames.as_table(values, "times")
    if series is None or hasattr(series, "columns"):
        return Level(name, np.array(values))
    if zone := getattr(series.dtype, "time_zone", None):
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    return Level(name, np.array(series.to_numpy()), zone=zone)


def _read_times(times: Native, n: int) -> Native:
    if times.shape != (n,):
        raise ValueError(f"times has shape {times.shape}, but X has {n} rows. Give one time for each row.")
    if times.dtype == object and all(a is None or isinstance(a, datetime.date) for a in times):
        times = np.array([_in_utc(a) for a in times], "M8[us]")
    if times.dtype.kind not in "iufmM":
        raise TypeError(
            f"times must hold dates, durations or numbers, but it holds {times[:1].tolist()!r:.50}. Convert "
            "it first, as with pandas.to_datetime."
        )
    if times.dtype.kind == "f" and np.isinf(times).any():
        raise ValueError(f"times has infinity at row {np.isinf(times).argmax()}.")
    return times.astype("M8[D]") if times.dtype in ("M8[Y]", "M8[M]") else times


def _in_utc(time: Any) -> Any:
    if time != time:  # pandas' NaT
        return None
    return time.astimezone(datetime.UTC).replace(tzinfo=None) if getattr(time, "tzinfo", None) else time


def _as_clock(times: Native, first: Native, known: Native, order: Native | None) -> Native:
    """Plain numbers. Integers count from the earliest, so that no difference overflows."""
    clock = times.astype({"f": np.float64, "u": np.uint64}.get(times.dtype.kind, np.int64))
    clock[~known] = earliest = clock[known].min() if known.any() else 0
    if len(back := np.flatnonzero((clock[1:] < clock[:-1]) & (first[1:] == first[:-1]))):
        row = int((back + 1 if order is None else order[back + 1]).min())
        raise ValueError(
            f"times goes back at row {row}. Sort the rows by time, or for several series pass groups=."
        )
    return clock if clock.dtype.kind == "f" else (clock - earliest).astype(np.int64)


def _read_duration(value: Any, name: str, times: Any) -> Fraction:
    """In the units of times of this dtype."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, (bool, np.timedelta64))
    if times.kind not in "mM":
        if not is_number:
            raise TypeError(f"{name} must be a number, unless times= holds dates, but it is {value!r}.")
        length = (
            Fraction(int(value) if isinstance(value, numbers.Integral) else float(value))
            if math.isfinite(value)
            else 0
        )
    else:
        duration, tick = _as_timedelta(value, name), np.ones((), times.str.replace("M8", "m8"))
        common = np.promote_types(duration.dtype, tick.dtype)
        length = Fraction(*(int(a.astype(common).astype(np.int64)) for a in (duration, tick)))
    if not length > 0:
        raise ValueError(f"{name} must be positive and finite, but it is {value!r}.")
    return Fraction(length)


def _as_timedelta(value: Any, name: str) -> Native:
    problem = f'With dates, {name} must be a duration of fixed length, as "90D" is, not {value!r}.'
    if isinstance(value, str) and not value.replace(".", "").strip().isdigit():
        import pandas

        try:
            value = pandas.Timedelta(value)
        except ValueError:
            raise ValueError(problem) from None
    if isinstance(value, datetime.timedelta):
        value = value.to_timedelta64() if hasattr(value, "to_timedelta64") else np.timedelta64(value)
    if not isinstance(value, np.timedelta64) or np.datetime_data(value.dtype)[0] in ("Y", "M", "generic"):
        raise TypeError(problem)
    return value


def _since(clock: Native, first: Native, length: Fraction) -> Native:
    """For each row, the first of its group that lies less than `length` before it."""
    if clock.dtype.kind == "f":
        edges = clock - float(length)
    else:
        edges = clock - min(math.ceil(length), int(clock.max(initial=0)) + 1)
    if not first.any():
        starts = clock.searchsorted(edges, "right")
    else:  # one integer for each pair of group and time
        ranks, distinct = NUMPY.distinct(clock)
        offsets = first * len(distinct)
        starts = (offsets + ranks).searchsorted(offsets + distinct.searchsorted(edges, "right"))
    return np.minimum(starts, np.arange(len(clock)))
