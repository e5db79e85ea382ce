"""Read an estimator's arguments, by scikit-learn's rules where those lose nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from narwhals.dependencies import is_into_dataframe
from scipy.sparse import issparse

from anyols._backend import backend_of, is_host_data
from anyols._errors import needs
from anyols._inputs.arrays import read_array
from anyols._inputs.frames import is_pandas

with needs("sklearn"):
    from sklearn.utils.validation import check_array


def _is_ready(value: Any) -> bool:
    """Whether an array can skip check_array, which is slow on small ones and turns tensors into NumPy's."""
    return value.dtype.kind in "fiub" if isinstance(value, np.ndarray) else not is_host_data(value)


def unknown(array: Any) -> bool:
    """Whether the values cannot be read, as under vmap."""
    return not backend_of(array).for_inputs([array]).readable


def read_X(X: Any) -> Any:
    # anyols finds NaN and infinity in its sums, which saves a pass over the rows.
    if not (_is_ready(X) or is_into_dataframe(X) or issparse(X) or "cupyx" in type(X).__module__) or (
        is_host_data(X) and not _is_table(X)
    ):
        return _checked(X, "X")
    if not _is_table(X):
        raise ValueError(f"X has shape {tuple(X.shape)}, but it must be (n, p), and not empty. Reshape it.")
    return X


def _is_table(X: Any) -> bool:
    return len(X.shape) == 2 and 0 not in X.shape


def _checked(value: Any, name: str) -> Any:
    """By scikit-learn's rules, except that long integers are not rounded."""
    array = check_array(
        value, accept_sparse=name == "X", ensure_2d=name == "X", ensure_all_finite=False, input_name=name
    )
    is_long = array.dtype.kind == "f" and (np.abs(array) >= np.float64(2**53)).any()
    return read_array(backend_of(array), value, name) if is_long else array


def read_y(y: Any, X: Any) -> Any:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if _is_ready(y) or isinstance(y, (list, tuple)):  # a list takes X's dtype
        return y
    # scikit-learn pairs rows by position, so no pandas index may differ from X's.
    if not is_into_dataframe(y):
        return _checked(y, "y")
    return y.set_axis(X.index) if is_pandas(X) and is_pandas(y) and len(X) == len(y) else y


def read_weights(sample_weight: Any, X: Any) -> Any:
    if sample_weight is None:
        return None
    backend, n = backend_of(X), X.shape[0]
    weights = read_array(backend, sample_weight, "sample_weight")
    if weights.shape not in ((), (n,)):  # anyols would take more axes for a batch
        raise ValueError(
            f"sample_weight has shape {tuple(weights.shape)}, but X has {n} rows. "
            f"Sample weights must be 1D array or scalar: give ({n},)."
        )
    return backend.xp.broadcast_to(weights, (n,))


@contextmanager
def advice_for_estimators() -> Iterator[None]:
    """The error for NaN recommends an option that only `anyols.fit` has."""
    try:
        yield
    except ValueError as error:
        fault, option, _ = str(error).partition('Pass missing="drop"')
        if option:
            error.args = (f"{fault}Impute it, or remove the row.",)
        raise
