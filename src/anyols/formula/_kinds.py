"""The kind of each column: checked at the fit, and required of new data."""

import re
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from anyols._backend.host import dtype_error
from anyols._errors import needs
from anyols._inputs import frames
from anyols.formula._table import Series, standard

with needs("formula"):
    import pandas as pd

# Where a formula has a column: as a factor of its own; in C(); in a transform such as scale(); before a dot,
# or wherever else text is taken as text; in another function; anywhere else.
Role = Literal["factor", "category", "transform", "attribute", "argument", "operand"]

_AS_NUMBERS = {"factor", "transform"}
_NUMBER = re.compile(r"\s*[-+−(]?[$€£]?\s*[-+]?\.?\d[\d.,' \xa0]*([eE][-+]?\d+)?\s*[%$€£)]?\s*")
_DATE = re.compile(
    r"""\s*([a-z]{3,9},?\ )??(                              # Friday,
        \d{4}[-/](0[1-9]|1[0-2])                            # 2024-03
      | (0[1-9]|1[0-2])[-/]\d{4}                            # 03/2024
      | \d{8}t\d{4,6}z?                                     # 20240301T1430
      | \d\d?:\d\d(:\d\d(\.\d+)?)?(\ ?[ap]m)?               # 2:30 pm
      | \d{4}[-/.]\d\d?[-/.]\d\d?                           # 2024-03-01
      | \d\d?[-/.]\d\d?[-/.](\d\d){1,2}                     # 3/1/24
      | (\d{1,4}[-/.\ ]*)?                                  # 1 March 2024, Mar 1, 2024 and Mar-24
        (jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?
          |(nov|dec)(ember)?)[-/.,\ ]*(\d\d?[a-z]{0,2}[-/,\ ]+)?\d{2,4}
    )([t,\ ]+\d\d?:\d\d.*)?\s*                              # 14:30
    """,
    re.VERBOSE | re.IGNORECASE,
)


class Kind(NamedTuple):
    """What a column held at the fit."""

    name: Literal["numbers", "booleans", "dates", "durations", "periods", "categories", "text", "objects"]
    detail: Any = None  # the time zone of dates; the frequency of periods; categories and whether ordered
    form: Literal["whole", "ns"] | None = None  # whether numbers were all whole, or times in nanoseconds


def learn_kind(values: Series, roles: set[Role]) -> Kind:
    if values.dtype.kind == "c" and "factor" in roles:
        raise dtype_error(f"The column {values.name!r}", values.dtype)
    kind = _kind_of(_periods_as_dates(values, roles))
    if kind.name in ("text", "objects"):
        _check_text(values, roles)
    if roles <= _AS_NUMBERS | {"category"}:  # only expressions can tell the form
        return kind
    if kind.name == "numbers" and _are_whole(values):
        return kind._replace(form="whole")
    return kind._replace(form="ns") if values.dtype.kind in "mM" and values.dt.unit == "ns" else kind


def conform(values: Series, kind: Kind | None, roles: set[Role]) -> Series:
    """A column as the formula's expressions see it. Without a kind, it is taken as it comes."""
    if kind is not None and kind.name == "objects":
        return values.astype(object)
    if kind is not None and kind.name == "categories":
        return _as_categories(values, *kind.detail)
    if isinstance(values.dtype, pd.CategoricalDtype) and (kind == Kind("text") or roles == {"category"}):
        values = standard(values.astype(object))
    values = _periods_as_dates(values, roles if kind else {"factor"})
    if kind is not None:
        values = _as_kind(values, kind)
    if values.dtype == object and (kind or _kind_of(values)).name == "numbers" and roles != {"category"}:
        return values.astype(float)  # integers beyond 64 bits
    return values


def in_unit(values: Series, kind: Kind | None, roles: set[Role]) -> Series:
    """Dates and durations for a factor that has them in these roles: in one unit, whatever new data has."""
    if isinstance(values.dtype, pd.PeriodDtype) and roles & _AS_NUMBERS:
        values = values.dt.to_timestamp()
    if values.dtype.kind not in "mM":
        return values
    if not roles & _AS_NUMBERS:
        return values.dt.as_unit("ns" if kind and kind.form == "ns" else "us")
    if not roles <= _AS_NUMBERS | {"category"}:
        raise TypeError(
            f"One term uses {values.name!r} both as a number and as a date or time. Put one of them, "
            f"such as {values.name}.dt.month, in a column of its own."
        )
    return seconds(values)


def seconds(values: Series) -> Series:
    """Durations in seconds, or dates in seconds since 1970 in UTC."""
    if values.dtype.kind == "M":
        values = pd.to_datetime(values, utc=True, cache=False) - pd.Timestamp(0, unit="s", tz="UTC")
    return values.dt.total_seconds().astype(float)


def plain_levels(levels: Iterable[Any]) -> list[Any]:
    """Levels as Python's own values, which are the same from every library and can be pickled anywhere."""
    values = pd.Index(levels, tupleize_cols=False).tolist()
    if all(isinstance(level, float) and level.is_integer() and abs(level) <= 2**53 for level in values):
        return [int(level) for level in values]  # a gap is enough for pandas to read integers as floats
    return [_plain_time(level) for level in values]


def unseen_levels(levels: Iterable[Any], where: str) -> ValueError:
    listed = ", ".join(map(repr, levels))
    return ValueError(f"The data has levels that the fit has not seen, in {where}: {listed:.200}.")


def _are_whole(values: Series) -> bool:
    """Floats count, because a gap is enough for pandas to read integers as floats."""
    return values.dtype.kind != "f" or bool(((values == np.rint(values)) | values.isna()).all())


def _plain_time(level: Any) -> Any:
    if isinstance(level, pd.Timestamp) and not level.nanosecond:
        return level.to_pydatetime()
    return level.to_pytimedelta() if isinstance(level, pd.Timedelta) and not level.nanoseconds else level


def _kind_of(values: Series) -> Kind:
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return Kind("categories", (plain_levels(dtype.categories), bool(dtype.ordered)))
    if isinstance(dtype, pd.PeriodDtype):
        return Kind("periods", dtype.name)
    if dtype.kind in "biuf":
        return Kind("booleans" if dtype.kind == "b" else "numbers")
    if dtype.kind in "mM":
        return Kind("dates", values.dt.tz) if dtype.kind == "M" else Kind("durations")
    entries = pd.api.types.infer_dtype(values)
    return Kind("text" if entries == "string" else "numbers" if entries == "integer" else "objects")


def _periods_as_dates(values: Series, roles: set[Role]) -> Series:
    """Periods stay as they are only for expressions, where a fiscal quarter is not that of its first day."""
    if isinstance(values.dtype, pd.PeriodDtype) and roles <= _AS_NUMBERS | {"category"}:
        return values.dt.to_timestamp()
    return values


def _as_kind(values: Series, kind: Kind) -> Series:
    found = _kind_of(values)
    if found == kind._replace(form=None):
        return values
    if (kind.name, found.name) == ("numbers", "booleans"):
        return values.astype(float)
    if (kind.name, found.name) == ("booleans", "numbers"):
        return values == 1 if values.isin([0, 1]).all() else values
    if kind.name == found.name == "dates" and kind.detail and found.detail:
        return values.dt.tz_convert(kind.detail)
    if kind.name == "text":
        others = [entry for entry in values.dropna().unique().tolist() if not isinstance(entry, str)]
        raise unseen_levels(others, f"column {values.name!r}, which held text")
    raise TypeError(
        f"The column {values.name!r} holds {_describe(found)}, but the fit had {_describe(kind)}."
    )


def _describe(kind: Kind) -> str:
    if kind.name == "dates":
        return f"dates in the time zone {kind.detail}" if kind.detail else "dates without a time zone"
    return f"periods of type {kind.detail}" if kind.name == "periods" else kind.name


def _as_categories(values: Series, categories: list[Any], ordered: bool) -> Series:
    codes, distinct = pd.factorize(values)
    levels, places = plain_levels(distinct), {level: place for place, level in enumerate(categories)}
    if unseen := [level for level in levels if level not in places]:
        raise unseen_levels(unseen, f"column {values.name!r}")
    codes = pd.Index([*(places[level] for level in levels), -1]).to_numpy()[codes]
    dtype = pd.CategoricalDtype(pd.Index(categories, tupleize_cols=False), ordered)
    return pd.Series(pd.Categorical.from_codes(codes, dtype=dtype), name=values.name)


def _check_text(values: Series, roles: set[Role]) -> None:
    """Numbers or dates that were read as text would otherwise get a dummy for each value."""
    if roles <= {"category", "attribute"}:
        return
    entries = [str(entry) for entry in values.head(1000).dropna().tolist()]
    levels = list(dict.fromkeys(entries))
    dates = [level for level in levels if _DATE.fullmatch(level)]
    if 2 * len(dates) > len(levels):
        if roles <= {"category", "attribute", "argument"}:  # a function may parse them
            return
        what, example = "dates", dates[0]
    elif 2 * sum(bool(_NUMBER.fullmatch(level)) for level in levels) > len(levels):
        what, example = "numbers", frames.least_numeric(levels)
    else:
        return
    raise TypeError(
        f"data's column {values.name!r} holds {what} as text, such as {example!r:.40}. "
        f"Convert it to {what}, or write C({values.name}) if they are categories."
    )
