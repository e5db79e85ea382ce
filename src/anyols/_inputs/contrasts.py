"""Read a user's contrasts and restrictions, as combinations of the solution's coefficients."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anyols._backend import NUMPY, Array, Backend, is_host_data
from anyols._inference.safe import directions
from anyols._inference.variances import Variances
from anyols._inputs import frames
from anyols._inputs.arrays import read_array
from anyols._inputs.hypotheses import Names, read_text, written
from anyols._inputs.layout import Layout, listed
from anyols._inputs.terms import formula_terms


def read_contrast(
    model: Variances, layout: Layout, names: Sequence[str], c: Any, q: Any
) -> tuple[Array, Array]:
    """c as (1, m), and q in a shape that broadcasts with (..., 1, k)."""
    constant = 0.0
    if isinstance(c, str):
        rows, constants = read_text(Names(names, formula_terms(layout)), c)
        if len(rows) > 1:
            raise ValueError(f"{c!r} makes {len(rows)} restrictions, but a contrast is one. Use test({c!r}).")
        _check_one_null(constants, q)
        c, constant = rows[0], float(constants[0])
    row = _read_weights(model.backend, names, c, "c")
    if row.ndim != 1:
        raise ValueError(
            f"c has shape {tuple(row.shape)}, but a contrast is one row. For several, use test()."
        )
    null, found = _read_numbers(model.backend, q, "q") + constant, model.found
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


def read_restrictions(
    model: Variances, layout: Layout, names: Sequence[str], R: Any, q: Any
) -> tuple[Array, Array, str]:
    """R as (rows, m), q as (rows, 1), and the hypothesis in words."""
    backend, xp, constants = model.backend, model.backend.xp, None
    if _holds_text(R):
        known = Names(names, formula_terms(layout))
        parts = [read_text(known, text) for text in ([R] if isinstance(R, str) else R)]
        R, constants = map(np.concatenate, zip(*parts, strict=True))
        _check_one_null(constants, q)
    rows = _read_rows(backend, names, R)
    count, null = rows.shape[0], _read_numbers(backend, q, "q")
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
    words = "R @ estimate = q"  # unless the numbers can be read without waiting for a device
    if backend.readable and _is_plain(R) and _is_plain(q):
        values = np.broadcast_to(q, count) + (0 if constants is None else constants)
        words = written(names, _read_rows(NUMPY, names, R), values)
    null = null if constants is None else null + _read_numbers(backend, constants, "R")
    return model.shifted(rows), xp.reshape(null, (-1, 1)), words


def _check_one_null(constants: Any, q: Any) -> None:
    if constants.any() and not (isinstance(q, (int, float)) and q == 0):
        raise ValueError("The hypothesis has a constant of its own. Leave q out, or take that constant out.")


def _holds_text(value: Any) -> bool:
    """Whether this is text, or a list, array or index of texts."""
    if isinstance(value, str):
        return True
    listlike = isinstance(value, (list, tuple)) or (is_host_data(value) and getattr(value, "ndim", 0) == 1)
    return listlike and len(value) > 0 and all(isinstance(a, str) for a in value)


def _is_plain(value: Any) -> bool:
    """Whether all the numbers in it are on the host."""
    if isinstance(value, (list, tuple, Mapping)):
        return all(map(_is_plain, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, (int, float)) or is_host_data(value)


def _read_rows(backend: Backend, names: Sequence[str], R: Any) -> Array:
    if frames.is_pandas(R) and R.ndim == 2 and R.columns.dtype.kind == "O":
        R = R.to_dict("records")
    if isinstance(R, (list, tuple)) and any(isinstance(row, Mapping) for row in R):
        rows = backend.xp.stack([_read_weights(backend, names, row, "R") for row in R])
    else:
        rows = _read_weights(backend, names, R, "R")
    rows = rows[None, :] if rows.ndim == 1 else rows
    if rows.ndim != 2 or rows.shape[0] == 0:
        raise ValueError(f"R has shape {tuple(rows.shape)}, but it must have one row for each restriction.")
    return rows


def _read_weights(backend: Backend, names: Sequence[str], value: Any, argument: str) -> Array:
    if isinstance(value, str) or (
        isinstance(value, (list, tuple)) and any(isinstance(a, str) for a in value)
    ):
        raise TypeError(
            f'{argument} has text among its weights. Write a contrast as one text, such as "a - b", and give '
            "test() either texts or weights."
        )
    if frames.is_pandas(value) and value.ndim == 1 and value.index.dtype.kind == "O":
        value = value.to_dict()
    if isinstance(value, Mapping):
        if unknown := [repr(name) for name in value if names.count(name) != 1]:
            raise ValueError(f"{argument} names {listed(unknown)}, but the parameters are {listed(names)}.")
        value = [value.get(name, 0.0) for name in names]
    weights = _read_numbers(backend, value, argument)
    if weights.ndim == 0 or weights.shape[-1] != len(names):
        raise ValueError(
            f"{argument} has shape {tuple(weights.shape)}, but there are {len(names)} parameters: "
            f"{listed(names)}. Give a weight for each, or a dict from names to weights."
        )
    return weights


def _read_numbers(backend: Backend, value: Any, argument: str) -> Array:
    numbers = backend.widened(read_array(backend, value, argument))
    if backend.for_inputs([numbers]).readable and not backend.all(backend.xp.isfinite(numbers)):
        raise ValueError(f"{argument} holds NaN or infinity, but it must be finite.")
    return numbers
