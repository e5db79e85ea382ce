"""Read a user's contrasts and restrictions, as combinations of the solution's coefficients."""

from collections.abc import Mapping, Sequence
from typing import Any

from anyols._backend import Array
from anyols._inference.safe import directions
from anyols._inference.variances import Variances
from anyols._inputs import frames
from anyols._inputs.arrays import read_array
from anyols._inputs.layout import Layout, listed


def read_contrast(
    model: Variances, layout: Layout, names: Sequence[str], c: Any, q: Any
) -> tuple[Array, Array]:
    """c as (1, m), and q in a shape that broadcasts with (..., 1, k)."""
    row = _read_weights(model, names, c, "c")
    if row.ndim != 1:
        raise ValueError(
            f"c has shape {tuple(row.shape)}, but a contrast is one row. For several, use test()."
        )
    null, found = _read_numbers(model, q, "q"), model.found
    shape = (*layout.batch(found.coef), *([] if layout.targets is None else [layout.targets]))
    if null.ndim and tuple(null.shape) != shape[-null.ndim :]:
        raise ValueError(
            f"q has shape {tuple(null.shape)}, but it must be a number or have the shape {shape}."
        )
    if null.ndim and layout.packing:
        null = layout.packing.packed(model.backend, null[..., None, :])
    elif null.ndim:
        null = null[..., None, None] if layout.separate or layout.targets is None else null[..., None, :]
    return model.shifted(row[None, :]), null


def read_restrictions(model: Variances, names: Sequence[str], R: Any, q: Any) -> tuple[Array, Array]:
    """R as (rows, m), and q as (rows, 1)."""
    backend, xp = model.backend, model.backend.xp
    if frames.is_pandas(R) and R.ndim == 2 and R.columns.dtype.kind == "O":
        R = R.to_dict("records")
    if isinstance(R, (list, tuple)) and any(isinstance(row, Mapping) for row in R):
        rows = xp.stack([_read_weights(model, names, row, "R") for row in R])
    else:
        rows = _read_weights(model, names, R, "R")
    rows = rows[None, :] if rows.ndim == 1 else rows
    if rows.ndim != 2 or rows.shape[0] == 0:
        raise ValueError(f"R has shape {tuple(rows.shape)}, but it must have one row for each restriction.")
    count, null = rows.shape[0], _read_numbers(model, q, "q")
    if tuple(null.shape) not in ((), (count,)):
        raise ValueError(
            f"q has shape {tuple(null.shape)}, but R has {count} rows. Give a number, or one for each."
        )
    if backend.for_inputs([rows]).readable:
        balanced = directions(backend, directions(backend, backend.detach(rows).mT)[0].mT)[0]
        if count > len(names) or not backend.all(
            backend.decomposed("svdvals", balanced) > 100 * backend.eps[backend.wide]
        ):
            raise ValueError("The rows of R are linearly dependent. Remove those that the others imply.")
    return model.shifted(rows), xp.reshape(null, (-1, 1))


def _read_weights(model: Variances, names: Sequence[str], value: Any, argument: str) -> Array:
    if isinstance(value, str) or (
        isinstance(value, (list, tuple)) and any(isinstance(a, str) for a in value)
    ):
        raise TypeError(f"{argument} holds text. Give weights by name instead, as in {{{names[-1]!r}: 1}}.")
    if frames.is_pandas(value) and value.ndim == 1 and value.index.dtype.kind == "O":
        value = value.to_dict()
    if isinstance(value, Mapping):
        if unknown := [repr(name) for name in value if names.count(name) != 1]:
            raise ValueError(f"{argument} names {listed(unknown)}, but the parameters are {listed(names)}.")
        value = [value.get(name, 0.0) for name in names]
    weights = _read_numbers(model, value, argument)
    if weights.ndim == 0 or weights.shape[-1] != len(names):
        raise ValueError(
            f"{argument} has shape {tuple(weights.shape)}, but there are {len(names)} parameters: "
            f"{listed(names)}. Give a weight for each, or a dict from names to weights."
        )
    return weights


def _read_numbers(model: Variances, value: Any, argument: str) -> Array:
    backend = model.backend
    numbers = backend.widened(read_array(backend, value, argument))
    if backend.for_inputs([numbers]).readable and not backend.all(backend.xp.isfinite(numbers)):
        raise ValueError(f"{argument} holds NaN or infinity, but it must be finite.")
    return numbers
