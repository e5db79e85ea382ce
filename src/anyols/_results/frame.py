"""A summary as a dataframe."""

from typing import Any

from anyols._backend import backend_of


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
    if members := summary._layout.members:
        levels[axes - 1] = "window" if members.labels is None else "group"
        if members.labels is not None:
            values[axes - 1] = backend_of(members.labels).to_host(members.labels)
    return pandas.DataFrame(data, pandas.MultiIndex.from_product(values, names=levels))
