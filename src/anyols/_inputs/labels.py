"""Number labels of any type that are on the host."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anyols._backend import NUMPY, backend_of, is_host_data
from anyols._inputs.frames import as_table, is_pandas


def host_codes(value: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each label's place among the sorted distinct ones, or −1 if it is null; and those labels."""
    series = as_table(value, "The labels")
    if hasattr(series, "columns") and series.shape[1]:
        return combined_codes([column.to_native() for column in series.iter_columns()])
    if is_pandas(value) and value.ndim == 1 and value.dtype.kind == "O":  # pandas hashes text far faster
        first_seen, seen = value.factorize()
        places, distinct = host_codes(np.asarray(seen))
        return np.append(places, -1)[first_seen], distinct
    if type(getattr(series, "dtype", None)).__name__ in ("Int128", "UInt128"):  # which NumPy lacks
        return host_codes(series.to_list())
    if hasattr(series, "is_null") and (null := series.is_null().to_numpy()).any():
        # In one array with the nulls, long integers would become floats.
        codes: NDArray[Any] = np.full(len(series), -1)
        codes[~null], distinct = host_codes(series.drop_nulls().to_numpy())
        return codes, distinct
    if isinstance(value, (list, tuple)) and value and not isinstance(value[0], (list, np.ndarray)):
        labels = np.fromiter(value, object, len(value))  # left to itself, NumPy would make "1" of 1
    else:
        labels = np.asarray(value)
    if labels.dtype.names:  # records, such as those of DataFrame.to_records
        return combined_codes([labels[field] for field in labels.dtype.names])
    null = np.ma.getmaskarray(value) if np.ma.isMaskedArray(value) else np.False_
    if labels.dtype.kind in "fcmM":
        null = null | np.isnan(labels)
    number = _number_objects if labels.dtype.kind in "OUST" else NUMPY.distinct
    if not null.any():
        codes, distinct = number(labels.ravel())
        return codes.reshape(labels.shape), distinct
    codes = np.full(labels.shape, -1)
    codes[~null], distinct = number(labels[~null])
    return codes, distinct


def combined_codes(columns: Sequence[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The same for the combinations of some columns, as tuples. A null in any part makes the label null."""
    parts = [
        host_codes(column if is_host_data(column) else backend_of(column).to_host(column))
        for column in columns
    ]
    if len(shapes := {codes.shape for codes, _ in parts}) > 1 or parts[0][0].ndim != 1:
        raise ValueError(
            f"The columns of labels have the shapes {sorted(shapes)}. Give each one label for each row."
        )
    if len(parts) == 1:
        return parts[0]
    known = np.flatnonzero(np.all([codes >= 0 for codes, _ in parts], axis=0))
    codes: NDArray[Any] = np.full(len(parts[0][0]), -1)
    if not len(known):
        return codes, np.empty(0, object)
    codes[known] = NUMPY.codes(*(own[known, None] for own, _ in parts))[:, 0]
    example = np.empty(codes.max() + 1, np.intp)
    example[codes[known]] = known
    labels = zip(*(_as_objects(distinct[own[example]]) for own, distinct in parts), strict=True)
    return codes, np.fromiter(labels, object, len(example))


def is_list_of_columns(value: Any) -> bool:
    """As opposed to a list of labels, which may be tuples."""
    return (
        isinstance(value, (list, tuple))
        and bool(value)
        and all(
            isinstance(column, list) or (hasattr(column, "__array__") and not isinstance(column, np.generic))
            for column in value
        )
    )


def group_codes(value: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """`host_codes`, where a list of columns means their combination."""
    return combined_codes(value) if is_list_of_columns(value) else host_codes(value)


def _as_objects(labels: NDArray[Any]) -> list[Any]:
    """Python's own values, which equal and hash like those that users write."""
    if labels.dtype.kind in "mM":  # to Python, nanoseconds would be integers
        coarser = labels.astype(f"{labels.dtype.kind}8[us]")
        return list(coarser.tolist() if (coarser == labels).all() else labels)
    return list(labels.tolist())


def is_known(label: Any) -> bool:
    if isinstance(label, tuple):
        return all(map(is_known, label))
    # NaN and NaT differ from themselves, and pandas' NA does not say.
    return label is not None and isinstance(same := label == label, (bool, np.bool_)) and bool(same)


def _number_objects(labels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    items = labels.tolist()
    places = dict.fromkeys(items, -1)
    known = list(filter(is_known, places))
    try:
        known.sort()
    except TypeError:
        known.sort(key=repr)
    places.update(zip(known, range(len(known)), strict=True))
    plain = len(kinds := set(map(type, known))) == 1 and (
        kinds <= {int, float, bool, str, bytes} or isinstance(known[0], np.generic)
    )
    if kinds == {int} and not -(2**63) <= known[0] <= known[-1] < 2**63:
        plain = False  # NumPy would make floats of them
    distinct = np.array(known) if plain else np.fromiter(known, object, len(known))
    return np.fromiter(map(places.__getitem__, items), np.intp, len(items)), distinct


def places_among(known: NDArray[Any], labels: NDArray[Any]) -> NDArray[Any]:
    """The index of each label among the known ones, or −1."""
    if known.dtype.kind == labels.dtype.kind in "mM":  # as Python's objects, their units would matter
        common = np.promote_types(known.dtype, labels.dtype)
        known, labels = known.astype(common), labels.astype(common)
    elif "M" in (known.dtype.kind, labels.dtype.kind):
        known, labels = (a.astype("M8[us]") if a.dtype.kind in "MOU" else a for a in (known, labels))
    places = {label: place for place, label in enumerate(known.tolist())}
    return np.array([places.get(label, -1) for label in labels.tolist()], np.intp)
