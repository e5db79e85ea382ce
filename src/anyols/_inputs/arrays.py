"""Check the types and shapes of a user's arrays, and lay them out as a source."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from anyols._backend import NUMPY, Array, Backend, Shape, SparseRows, backend_of, sparse_rows
from anyols._backend.numpy.columns import Columns
from anyols._data.source import Dense
from anyols._inputs import frames

Names = tuple[str, ...] | None


def unwrapped(value: Any) -> Any:
    """An xarray DataArray's own array, and anything else as it is."""
    return value.data if type(value).__name__ == "DataArray" else value


def read_array(home: Backend, value: Any, name: str) -> Array:
    """An array, a series or a dataframe, as an array of `home`."""
    return home.adopt(read_columns(value, name, None, whole=True)[0], name)


def read_columns(value: Any, name: str, wanted: Names, whole: bool) -> tuple[Any, Names]:
    """A dataframe's numbers and names, and anything else as it is.

    With `wanted`, those columns in that order. Unless they must be `whole`, a large one's stay apart.
    """
    if type(value) is np.ndarray:
        return value, None
    if type(value) is SparseRows:  # a formula's
        return np.asarray(value), value.names
    if (table := frames.as_table(value := unwrapped(value), name)) is None:
        return value, None
    table = frames.selected(table, wanted, name) if wanted else table
    numbers = frames.numbers(table, name)
    return in_one_array(numbers) if whole else numbers, frames.names_of(table)


def read_X(X: Any, wanted: Names, home: Backend | None = None) -> tuple[Any, Names, Backend]:
    """As `read_columns`, but X may be sparse. Also gives X's backend, unless `home` is settled."""
    if type(X) is np.ndarray:
        return X, None, home or NUMPY
    if isinstance(X, str):
        raise TypeError(
            f"X is text, but it must hold numbers. For a formula, use anyols.formula.fit({X!r}, data)."
        )
    if (rows := sparse_rows(X := unwrapped(X), own := backend_of(X))) is not None:
        return rows, rows.names, home or rows.home
    X, names = read_columns(X, "X", wanted, whole=False) if own is NUMPY else (X, None)
    return X, names, home or own


def on_host(value: Any) -> Any:
    """Beside a sparse X, an array of any device. Other values stay as they are."""
    owner = backend_of(value)
    return value if owner is NUMPY or owner.sparse_matrix(value) is not None else owner.to_host(value)


def read_together(home: Backend, given: dict[str, Any]) -> tuple[Backend, dict[str, Array]]:
    """X and y on `home`, or on the host if going there would round integers before they are centred."""
    if type(given["X"]) is SparseRows:  # only the host multiplies those
        return NUMPY, {name: NUMPY.adopt(on_host(value), name) for name, value in given.items()}
    moved: dict[str, Array] = {}
    long: dict[str, Any] = {}
    for name, value in given.items():
        if home is not NUMPY:
            value = home.staged(value, name)
            if _is_too_long(home, value):
                long[name] = value if isinstance(value, Columns) else backend_of(value).to_host(value)
        moved[name] = home.adopt(value, name)
    if not long:
        return home, moved
    state = home.for_inputs(list(moved.values()))
    if not (state.tracked or state.traced):
        return NUMPY, {name: long[name] if name in long else home.to_host(a) for name, a in moved.items()}
    for name, array in long.items():
        if not _survives_rounding(home, in_one_array(array)):
            raise ValueError(
                f"{name} holds integers that are too long for this device, and rounding them would lose "
                "their differences. Subtract an offset first, or in JAX enable x64."
            )
    return home, moved


def _is_too_long(home: Backend, array: Any) -> bool:
    """Without float64, a shift is too coarse to centre integers of over 32 bits."""
    if isinstance(array, (np.ndarray, Columns)):
        array = in_one_array(array)
        if not home.holds(array):
            return True
    if home.has_float64 or not (owner := backend_of(array).for_inputs([array])).readable:
        return False
    is_long = owner.xp.isdtype(array.dtype, "integral") and owner.xp.iinfo(array.dtype).bits > 32
    return is_long and owner.any(owner.xp.abs(owner.widened(array)) > 2.0**31)


def in_one_array(array: Any) -> Any:
    """A dataframe's columns put together, in a type that rounds none of them."""
    return array.exact() if type(array) is Columns else array


def _survives_rounding(home: Backend, array: Any) -> bool:
    """Whether the values vary enough, along each of the last axes, to keep most of their digits."""
    values = np.ma.masked_invalid(array.astype(float))
    return all(
        (abs(values).max(axis) * home.eps[home.wide] ** 0.25 <= values.std(axis)).all()
        for axis in range(-min(2, array.ndim), 0)
        if array.shape[axis] > 1
    )


def as_matrix(X: Array) -> Array:
    """X as (..., n, p)."""
    if X.ndim == 0:
        raise ValueError("X is a single value, but it must have shape (n,), (n, p) or (..., n, p).")
    return X[:, None] if X.ndim == 1 else X


def has_target_axis(X: Array, y: Array) -> bool:
    """Whether y is (..., n, k) rather than (..., n)."""
    if y.ndim == X.ndim:
        return True
    if y.ndim in (1, X.ndim - 1):
        return False
    if X.ndim == 2 < y.ndim and y.shape[0] == X.shape[0]:
        raise ValueError(
            f"y has shape {tuple(y.shape)}, but its targets must lie along one axis. Pass "
            f"y.reshape({y.shape[0]}, -1), and then use fit.coef.reshape{(-1, *y.shape[1:])}."
        )
    fix = "X[None]" if y.ndim > X.ndim else "y[None]"
    raise ValueError(
        f"y has shape {tuple(y.shape)}, which does not go with X of shape {tuple(X.shape)}. y must be (n,), "
        "or (..., n) with one axis fewer than X, or (..., n, k) with as many axes as X."
        + (f" To share data across a batch, add leading axes of length 1, as in {fix}." if y.ndim else "")
    )


def is_double(home: Backend, array: Array, given: Any) -> bool:
    """Whether an array asks for float64 results. Integers and lists have no floating type of their own."""
    typed = home.is_floating(array) and not isinstance(given, (list, tuple))
    return bool(typed and home.float_type(array) != home.single)


def read_source(
    backend: Backend,
    X: Array,
    y: Array,
    weights: Any,
    counts: Any,
    *,
    targets: bool,
    lead: int,
    double: bool,
    drop: bool,
    fitted: Shape = (),
) -> Dense:
    """`targets` says whether y has that axis. `fitted` is the batch of a fit that the rows are for."""
    n, dtype = X.shape[-2], backend.wide if double else backend.single
    if y.shape[-2 if targets else -1] != n:
        raise ValueError(_y_mismatch(tuple(X.shape), tuple(y.shape), targets))
    y = y if targets else y[..., None]
    if X.ndim == y.ndim == 2 and weights is counts is None and not fitted:
        return Dense(backend, (), lead, dtype, X, y, drop=drop)
    arrays = {"X": X, "y": y}
    for name, value in (("weights", weights), ("counts", counts)):
        if value is not None:
            given = _without_derivatives(value, name) if isinstance(X, SparseRows) else value
            array = read_array(backend, given, name)
            if array.ndim == 0 or array.shape[-1] != n:
                each = (
                    f" For {name} that differ by target, make the targets a batch: "
                    f"anyols.fit(X[None], y.T, {name}={name}.T)."
                ) * (array.ndim == 2 and array.shape == y.shape and y.shape[-1] > 1)
                raise ValueError(
                    f"{name} has shape {tuple(array.shape)}, but X has {n} rows. "
                    f"Give one value for each row, in shape ({n},) or (..., {n}).{each}"
                )
            arrays[name] = array[..., None]
    shapes = {name: tuple(a.shape[:-2]) for name, a in arrays.items() if a.ndim > 2}
    batch = broadcast_batches({**shapes, "the fit": fitted} if fitted else shapes) if shapes or fitted else ()
    laid_out = {name: with_axes(a, len(batch) + 2) for name, a in arrays.items()}
    return Dense(
        backend,
        batch,
        lead,
        dtype,
        laid_out["X"],
        laid_out["y"],
        laid_out.get("weights"),
        laid_out.get("counts"),
        drop,
    )


def _without_derivatives(value: Any, name: str) -> Any:
    if backend_of(value).for_inputs([value]).tracked:
        raise TypeError(f"With a sparse X, gradients reach only y. Detach {name}, or make X dense.")
    return on_host(value)


def broadcast_batches(shapes: dict[str, Shape]) -> Shape:
    # Only comparisons, since under a compiler the lengths may be symbols.
    batch = [1] * max(map(len, shapes.values()))
    for shape in shapes.values():
        for axis, length in enumerate(shape, len(batch) - len(shape)):
            if batch[axis] == 1:
                batch[axis] = length
            elif length != 1 and length != batch[axis]:
                listed = ", ".join(f"{name} has {shape}" for name, shape in shapes.items())
                raise ValueError(
                    f"The batch axes do not broadcast: {listed}. Give each one length, or length 1."
                )
    return tuple(batch)


def broadcasts_to(shape: Shape, batch: Shape) -> bool:
    """Without enlarging the batch."""
    return len(shape) <= len(batch) and all(
        a in (1, b) for a, b in zip(shape[::-1], batch[::-1], strict=False)
    )


def with_axes(array: Array, axes: int) -> Array:
    """`array` with leading axes of length 1 to make up `axes`."""
    return array if array.ndim == axes else array[(*[None] * (axes - array.ndim), ...)]


def read_ridge(
    home: Backend, value: Any, batch: Shape, targets: int | None = None, quiet: bool = False
) -> Array | None:
    """The penalty as (..., 1, 1) or (..., 1, k), or None. If `quiet`, the solve deals with bad ones."""
    if isinstance(value, (int, float)):
        if not 0 <= value < math.inf:
            raise _ridge_error(value)
        return None if value == 0 else home.full((1,) * (len(batch) + 2), float(value))
    ridge = home.widened(read_array(home, value, "ridge"))
    shape = tuple(ridge.shape)
    if by_target := targets is not None and len(shape) == len(batch) + 1:
        if not broadcasts_to(shape, full := (*batch, targets or 0)):
            raise ValueError(
                f"ridge has shape {shape}, so its last axis is the target's, and it must broadcast to {full}."
            )
    elif not broadcasts_to(shape, batch):
        raise ValueError(
            f"ridge has shape {shape}, which does not broadcast to the batch shape {batch}. Give one "
            "number, one for each regression, or with one more axis, one for each of y's several targets."
        )
    state = home.for_inputs([ridge])
    if state.readable and not quiet and not state.all((ridge > 0) & (ridge < math.inf)):
        check_ridge(state, ridge)
        if not state.tracked and state.all(ridge == 0):
            return None
    return with_axes(ridge[..., None, :] if by_target else ridge[..., None, None], len(batch) + 2)


def is_good_ridge(ridge: Array) -> Array:
    return (ridge >= 0) & (ridge < math.inf)


def check_ridge(backend: Backend, ridge: Array) -> None:
    if not backend.all(good := is_good_ridge(ridge)):
        raise _ridge_error(float(backend.detach(ridge)[~good][0]))


def _ridge_error(value: float) -> ValueError:
    return ValueError(f"ridge must be finite and not negative, but it holds {float(value)}.")


def read_flag(value: Any, name: str) -> bool:
    if value is True or value is False:
        return value
    if not isinstance(value, Hashable) or value not in (True, False):
        raise TypeError(f"{name} must be True or False, but it is {value!r}.")
    return bool(value)


def drops_missing(missing: Any) -> bool:
    if not isinstance(missing, str) or missing not in ("raise", "drop"):
        raise ValueError(f'missing must be "raise" or "drop", but it is {missing!r}.')
    return missing == "drop"


def _y_mismatch(X: Sequence[int], y: Sequence[int], targets: bool) -> str:
    n, rows = X[-2], y[-2 if targets else -1]
    message = f"X has {n} rows (shape {X}), but y has {rows} (shape {y}). "
    if len(y) > 1 and y[-1 if targets else -2] == n:
        if targets:
            return message + "For several targets pass y.mT; for a batch of targets pass X[None]."
        return message + "To share several targets across a batch, pass y[None]."
    if X[-1] == rows:
        return message + "If the observations are the columns of X, pass X.mT."
    return message + "Give y one value for each row of X."
