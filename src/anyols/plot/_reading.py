"""Check a plot's arguments, and bring their values to the host."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

import anyols
from anyols._backend import backend_of
from anyols._inputs import arrays, frames
from anyols._inputs.layout import listed
from anyols._results.fit import check_fit
from anyols.plot._formula import left_side

Values = NDArray[Any]


class Data(NamedTuple):
    """A plot's arguments, as they would be for a fit without a formula."""

    fit: anyols.Fit
    X: Any
    y: Any
    weights: Any
    counts: Any
    row_names: Sequence[Any] | None  # from a pandas index


def read_data(fit: anyols.Fit, X: Any, y: Any, weights: Any, counts: Any, missing: str) -> Data:
    fit._layout.check_unabsorbed("This plot")
    frames.check_indexes({"X": X, "y": y, "weights": weights, "counts": counts})
    labelled = X if y is None else y
    row_names = labelled.index if frames.is_pandas(labelled) else None
    if design := fit._layout.design:
        X, y, weights, counts = design.rows(X, y, weights, counts, missing)
        fit = replace(fit, _layout=fit._layout._replace(design=None))
    elif y is None:
        raise TypeError("y is required, unless the fit has a formula.")
    return Data(fit, X, y, weights, counts, row_names)


def read_matrix(X: Any, names: tuple[str, ...] | None = None) -> Any:
    """As (n, p), dense or sparse. Of a dataframe, the columns with these names are taken."""
    if sparse.issparse(X):
        return sparse.csr_array(X, dtype=np.float64)
    columns = on_host(arrays.read_columns(X, "X", names, whole=True)[0])
    return columns[:, None] if columns.ndim == 1 else columns


def dense(matrix: Any) -> Values:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)


def read_y(fit: anyols.Fit, y: Any) -> Values:
    return on_host(arrays.read_columns(y, "y", fit._layout.target_names, whole=True)[0])


def target_name(fit: anyols.Fit, y: Any, target: int | None) -> str | None:
    """As the formula writes it, or as its column is named."""
    if names := left_side(fit) or fit._layout.target_names:
        return names[target or 0]
    name = getattr(y, "name", None)
    return name if name and isinstance(name, str) else None


def on_host(value: Any) -> Values:
    """In NumPy, as float64."""
    backend = backend_of(value)
    return np.asarray(backend.to_host(arrays.read_array(backend, value, "The data")), dtype=np.float64)


def read_per_row(value: Any, n: int) -> Values:
    return np.ones(n) if value is None else on_host(value)


def read_target(fit: anyols.Fit, target: int | None) -> tuple[Any, ...]:
    """The index that takes one regression's values from a result."""
    check_fit(fit)
    fit._layout.check_ungrouped("A plot", "Use anyols.fit on one group's or window's rows.")
    if fit._batch:
        raise ValueError(
            f"fit is a batch of shape {fit._batch}, but a plot shows one regression. Fit one on its own."
        )
    k = fit._layout.targets
    if target is None and k not in (None, 1):
        raise ValueError(f"fit has {k} targets, but a plot shows one. Choose it, as in target=0.")
    index = 0 if target is None else _position(target, k or 1, "target")
    return (...,) if k is None else (..., index)


def read_feature(fit: anyols.Fit, feature: int | str, others: Sequence[str]) -> int:
    """Its position among the slopes. The error also offers the `others`."""
    names = fit.feature_names
    if not isinstance(feature, str):
        return _position(feature, len(names), "feature")
    if feature not in names:
        raise ValueError(f"feature is {feature!r}, but the fit's columns are {quoted([*others, *names])}.")
    return names.index(feature)


def quoted(names: Sequence[str]) -> str:
    """For an error that lists the choices."""
    return listed([repr(name) for name in dict.fromkeys(names)])


def _position(value: Any, count: int, name: str) -> int:
    try:
        index = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a position, as in {name}=0, but it is {value!r}.") from None
    if not -count <= index < count:
        raise ValueError(f"{name} is {index}, but the fit has {count}, numbered from 0.")
    return index


def check_one_data_set(fit: anyols.Fit, axes: int) -> None:
    if axes > fit.rss.ndim:
        raise ValueError("X, y, weights or counts has batch axes, but a plot shows one data set. Pass one.")
