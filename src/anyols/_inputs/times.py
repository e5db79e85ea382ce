"""Times and durations, of any library, as plain numbers on one clock."""

import datetime
import math
import numbers
import re
from fractions import Fraction
from typing import Any

import numpy as np

from anyols._backend import NUMPY, Native
from anyols._inputs import frames
from anyols._inputs.labels import is_known
from anyols._inputs.layout import Level
from anyols._inputs.optional import library

_SECONDS = {"W": Fraction(604800), "D": Fraction(86400), "h": Fraction(3600), "m": Fraction(60)}
_SECONDS |= {unit: Fraction(1, 1000**i) for i, unit in enumerate(["s", "ms", "us", "ns", "ps", "fs", "as"])}


def levels_of(index: Any) -> list[Level]:
    """Those of a pandas index, unless it only counts the rows."""
    if index is None or (type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)):
        return []
    if index.nlevels == 1:
        return [read_level(index, "window")]
    return [
        read_level(index.get_level_values(j), str(name or f"window{j}")) for j, name in enumerate(index.names)
    ]


def read_level(values: Any, name: str) -> Level:
    """Times with a zone become UTC."""
    series = frames.as_table(values, "times")
    if series is None or hasattr(series, "columns"):
        return Level(name, np.array(values))
    if zone := getattr(series.dtype, "time_zone", None):
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    return Level(name, np.array(series.to_numpy()), zone=zone)


def read_times(given: Any, times: Native, n: int) -> tuple[Native, Native]:
    """The times, and which are null. `times` is what `read_level` made of those `given`."""
    if times.shape != (n,):
        raise ValueError(f"times has shape {times.shape}, but X has {n} rows. Give one time for each row.")
    null = np.ma.getmaskarray(given) if np.ma.isMaskedArray(given) else np.zeros(n, bool)
    if (series := frames.as_table(given, "times")) is not None and series.dtype.is_integer():
        times, null = series.fill_null(0).to_numpy(), series.is_null().to_numpy()  # floats would round them
    elif times.dtype == object:
        null = np.array([not is_known(a) for a in times], bool)
        known = np.array([_as_numpy(a) for a in times[~null]])
        times = NUMPY.assign(np.zeros(n, known.dtype), ~null, known)  # type: ignore[arg-type]
    if times.dtype.kind not in "iufmM":
        raise TypeError(
            f"times must hold dates, durations or numbers, but it holds {times[:1].tolist()!r:.50}. Convert "
            "it first, as with pandas.to_datetime."
        )
    if times.dtype.kind == "f" and (infinite := np.isinf(times) & ~null).any():
        raise ValueError(f"times has infinity at row {infinite.argmax()}.")
    return times.astype("M8[D]") if times.dtype in ("M8[Y]", "M8[M]") else times, null | (times != times)


def _as_numpy(time: Any) -> Any:
    if not isinstance(time, (datetime.date, datetime.timedelta)):
        return time
    if hasattr(time, "to_numpy"):  # pandas' own, which keep their nanoseconds
        return time.to_numpy()
    if isinstance(time, datetime.timedelta):
        return np.timedelta64(time)
    if isinstance(time, datetime.datetime) and time.tzinfo:
        return np.datetime64(time.astimezone(datetime.UTC).replace(tzinfo=None))
    return np.datetime64(time)


def as_clock(times: Native, first: Native, known: Native, order: Native | None) -> Native:
    """Plain numbers. Integers count from the earliest, so that no difference overflows."""
    clock = times.astype({"f": np.float64, "u": np.uint64}.get(times.dtype.kind, np.int64))
    clock[~known] = earliest = clock[known].min() if known.any() else 0
    if len(back := np.flatnonzero((clock[1:] < clock[:-1]) & (first[1:] == first[:-1]))):
        row = int((back + 1 if order is None else order[back + 1]).min())
        raise ValueError(
            f"times goes back at row {row}. Sort the rows by time, or for several series pass groups=."
        )
    if clock.dtype.kind != "f" and int(clock.max(initial=earliest)) - int(earliest) >= 2**63 - 1:
        raise ValueError("times spans 2⁶³ of its units or more, as 292 years in ns do. Use coarser ones.")
    return clock if clock.dtype.kind == "f" else (clock - earliest).astype(np.int64)


def read_duration(value: Any, name: str, times: Any) -> Fraction:
    """In the units of times of this dtype."""
    if times.kind in "mM":
        length = _in_seconds(value, name) / _tick(times)
    elif not isinstance(value, numbers.Real) or isinstance(value, (bool, np.timedelta64)):
        raise TypeError(f"{name} must be a number, unless times= holds dates, but it is {value!r}.")
    else:
        number = int(value) if isinstance(value, numbers.Integral) else float(value)
        length = Fraction(number if math.isfinite(number) else 0)
    if not length > 0:
        raise ValueError(f"{name} must be positive and finite, but it is {value!r}.")
    return length


def _tick(dtype: Any) -> Fraction:
    unit, count = np.datetime_data(dtype)
    if unit not in _SECONDS:
        raise TypeError(f"A duration of type {dtype} has no fixed length. Give it in days or a finer unit.")
    return count * _SECONDS[unit]


def _in_seconds(value: Any, name: str) -> Fraction:
    problem = f'With dates, {name} must be a duration of fixed length, as "90D" or "5min" is, not {value!r}.'
    try:
        # pandas would read a bare number as nanoseconds, and months as minutes or milliseconds.
        if isinstance(value, str) and not re.fullmatch(r"[\d.\s]*(MS|M|m)?", value):
            value = library("pandas", "A duration as text").Timedelta(value)
        if hasattr(type(value), "nanos"):  # one of pandas' offsets
            return Fraction(value.nanos, 10**9)
    except ValueError:
        raise ValueError(problem) from None
    if not isinstance(value, (datetime.timedelta, np.timedelta64)):
        raise TypeError(problem)
    value = _as_numpy(value)
    return int(value.astype(np.int64)) * _tick(value.dtype)


def since(clock: Native, first: Native, length: Fraction) -> Native:
    """For each row, the first of its group that lies less than `length` before it."""
    if clock.dtype.kind == "f":
        # A time within rounding of the edge is on it, as 0.1 is for 0.6 − 0.5. A row's ties are inside.
        slack = np.minimum(2.0**-51 * (np.abs(clock) + float(length)), 1e-9 * float(length))
        edges = np.minimum(clock - float(length) + slack, np.nextafter(clock, -np.inf))
    else:
        edges = clock - min(math.ceil(length), int(clock.max(initial=0)) + 1)
    if not first.any():
        starts = clock.searchsorted(edges, "right")
    else:  # one integer for each pair of group and time
        ranks, distinct = NUMPY.distinct(clock)
        offsets = first * len(distinct)
        starts = (offsets + ranks).searchsorted(offsets + distinct.searchsorted(edges, "right"))
    return starts
