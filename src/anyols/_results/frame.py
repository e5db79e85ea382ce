"""A summary as a dataframe."""

from collections.abc import Sequence
from typing import Any

from anyols._backend import backend_of
from anyols._inputs.layout import Level


def of_summary(summary: Any) -> Any:
    try:
        import pandas
    except ImportError:
        raise ImportError("to_frame needs pandas. Install it with: pip install pandas") from None
    shape, targets, to_host = summary._shape, summary._layout.targets, summary._backend.to_host
    columns = {name: getattr(summary, name) for name in ("estimate", "stderr", "t", "pvalue")}
    columns["lower"], columns["upper"] = summary.conf_int()
    data = {name: to_host(a if targets is None else a.mT).ravel() for name, a in columns.items()}
    if not shape:
        return pandas.DataFrame(data, pandas.Index(summary.names, name="parameter"))
    axes = len(shape) - (targets is not None)
    levels = ["member"] if axes == 1 else [f"member{axis}" for axis in range(axes)]
    levels += ["target"] * (targets is not None) + ["parameter"]
    values = [*map(range, shape), summary.names]
    if targets is not None and summary._layout.target_names:
        values[-2] = summary._layout.target_names
    members = summary._layout.members
    if members:
        levels[axes - 1] = "window" if members.labels is None else "group"
        if members.labels is not None:
            values[axes - 1] = backend_of(members.labels).to_host(members.labels)
    index = pandas.MultiIndex.from_product(values, names=levels)
    return pandas.DataFrame(
        data, _with_windows(pandas, index, axes - 1, members.index) if members and members.index else index
    )


def _with_windows(pandas: Any, index: Any, place: int, own: Sequence[Level]) -> Any:
    """The windows' own levels go where their positions are, unless they have only groups."""
    parts, positions = list(zip(index.names, index.levels, index.codes, strict=True)), index.codes[place]
    named = []
    for name, labels, codes, zone in own:
        labels = pandas.Index(labels, tupleize_cols=False)
        codes, labels = labels.factorize(sort=labels.dtype != object) if codes is None else (codes, labels)
        named.append((name, labels.tz_localize("UTC").tz_convert(zone) if zone else labels, codes[positions]))
    parts[place : place + (own[-1].codes is None)] = named
    names, levels, codes = zip(*parts, strict=True)
    return pandas.MultiIndex(levels, codes, names=names, verify_integrity=False)
