"""Turn lists and other host data into NumPy arrays of real numbers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def sparse_error(name: str, fix: str) -> TypeError:
    return TypeError(f"{name} is sparse, but anyols fits dense arrays. Pass {name}.{fix}().")


def dtype_error(name: str, dtype: object) -> TypeError:
    return TypeError(f"{name} has dtype {dtype}, but it must hold real numbers. Convert or encode it first.")


def host_array(value: Any, name: str) -> NDArray[Any]:
    """`value` as an array, with NaN for None and for masked entries. Plain arrays are not copied."""
    if value is None:
        raise TypeError(f"{name} is None, but it must hold real numbers.")
    if hasattr(value, "toarray"):
        raise sparse_error(name, "toarray")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is ragged: give every row the same length. ({error})") from None
    except RuntimeError as error:
        raise TypeError(
            f"{name} holds arrays that NumPy cannot read. Stack them into one. ({error})"
        ) from None
    if array.dtype.kind == "O" and array.ndim:
        array = _from_objects(array, name)
    if array.dtype.kind not in "biuf":
        raise dtype_error(name, array.dtype)
    if type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray) and value.mask.any():
        array = np.where(value.mask, np.nan, array)
    return array


def _from_objects(array: NDArray[Any], name: str) -> NDArray[Any]:
    # NumPy would parse text, count days and drop imaginary parts, all without a word.
    refused = (str, bytes, complex, np.complexfloating, np.datetime64, np.timedelta64)
    for kind in set(map(type, array.flat)):
        if issubclass(kind, refused):
            raise dtype_error(name, f"object, with entries of type {kind.__name__}")
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise dtype_error(name, f"object ({error})") from None
