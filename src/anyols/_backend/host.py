"""Turn lists and other host data into NumPy arrays of real numbers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def sparse_error(name: str, fix: str) -> TypeError:
    return TypeError(f"{name} is sparse, but here it must be dense. Pass {name}.{fix}().")


def dtype_error(name: str, dtype: object) -> TypeError:
    fix = "Convert or encode it first."
    if "complex" in str(dtype):
        fix = (
            "For a complex y on a real X, fit np.stack([y.real, y.imag], -1) as two targets. For a complex "
            "X, fit np.r_[y.real, y.imag] on np.block([[X.real, -X.imag], [X.imag, X.real]]) "
            "with intercept=False."
        )
    return TypeError(f"{name} has dtype {dtype}, but it must hold real numbers. {fix}")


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
    if isinstance(value, (list, tuple)) and array.dtype == float and (np.abs(array) >= 2**53).any():
        array = np.array(value, object)  # NumPy may have rounded integers
    if array.dtype.kind == "O" and array.ndim:
        array = _from_objects(array, name)
    if array.dtype.kind not in "biuf":
        raise dtype_error(name, array.dtype)
    if type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray) and value.mask.any():
        array = with_gaps(array, np.ma.getmaskarray(value))
    return array


def with_gaps(array: NDArray[Any], gaps: NDArray[Any]) -> NDArray[Any]:
    """With NaN in the gaps. Beside it, long integers need a longer float, where there is one."""
    return np.where(gaps, np.nan, array.astype(np.longdouble) if has_long_integers(array) else array)


def has_long_integers(array: NDArray[Any]) -> bool:
    """Whether float64 would round them."""
    if array.dtype.kind in "iu" and array.itemsize == 8 and array.size:
        return max(int(array.max()), -int(array.min())) > 2**53
    return array.itemsize > 8


def _from_objects(array: NDArray[Any], name: str) -> NDArray[Any]:
    # NumPy would parse text, count days and drop imaginary parts, all without a word.
    refused = (str, bytes, complex, np.complexfloating, np.datetime64, np.timedelta64)
    for kind in set(map(type, array.flat)):
        if issubclass(kind, refused):
            raise dtype_error(name, f"object, with entries of type {kind.__name__}")
    try:
        numbers = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise dtype_error(name, f"object ({error})") from None
    long = np.abs(numbers) >= 2**53
    if not any(isinstance(entry, (int, np.integer)) for entry in array[long]):
        return numbers
    exact = numbers.astype(np.longdouble)  # for long integers beside None or floats
    exact[long] = [np.longdouble(str(entry)) for entry in array[long]]
    return exact
