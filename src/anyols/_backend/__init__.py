"""What the Array API lacks or runs slowly. Only this package asks which library an array is from."""

import importlib
import importlib.util
import sys
from typing import Any

import array_api_compat as compat
import numpy as np

from anyols._backend.current import on_its_gpu
from anyols._backend.host import dtype_error
from anyols._backend.numpy import NUMPY
from anyols._backend.numpy.sparse import SparseRows
from anyols._backend.panel import Panel, arrange
from anyols._backend.portable import Backend, Given
from anyols._backend.tasks import PYTREES, Attempt, Spec, Task
from anyols._backend.types import Array, DType, Native, Operand, Shape

__all__ = [
    "NUMPY",
    "PYTREES",
    "Array",
    "Attempt",
    "Backend",
    "DType",
    "Given",
    "Native",
    "Operand",
    "Panel",
    "Shape",
    "SparseRows",
    "Spec",
    "Task",
    "arrange",
    "backend_of",
    "gpu_array",
    "is_dask",
    "is_host_data",
    "on_its_gpu",
    "sparse_rows",
]


def is_host_data(value: Any) -> bool:
    """Whether this is a NumPy array, or no array at all."""
    return backend_of(value) is NUMPY


def is_dask(value: Any) -> bool:
    return type(value).__module__.startswith("dask") and hasattr(type(value), "__dask_graph__")


def backend_of(array: Any) -> Backend:
    """The backend for an array's library and device. Lists and other host data get NumPy's."""
    if isinstance(array, (np.ndarray, np.generic)):
        return NUMPY
    # torch.compile can trace this test, unlike array-api-compat's.
    if "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor):
        import anyols._backend.torch as own

        return own.CPU if array.is_cpu else own.TorchBackend(array.device)
    if not compat.is_array_api_obj(array):
        return NUMPY
    if compat.is_jax_array(array):
        from anyols._backend.jax import JaxBackend

        return JaxBackend()
    if compat.is_cupy_array(array):
        from anyols._backend.cupy import CupyBackend

        return CupyBackend.on(compat.array_namespace(array), compat.device(array).id)
    if is_dask(array):
        raise TypeError(
            "Dask arrays go only to anyols.fit, with X or y among them. Elsewhere, use .compute()."
        )
    if compat.is_pydata_sparse_array(array):
        raise TypeError("anyols needs dense arrays, not sparse ones. Convert with .todense().")
    return Backend(compat.array_namespace(array), compat.device(array))


def sparse_rows(X: Any, home: Backend) -> SparseRows | None:
    """A sparse matrix of SciPy's, PyTorch's or CuPy's, on the host. None for anything else.

    `home` is what `backend_of` says of X.
    """
    library = type(X).__module__
    if library.startswith("scipy.sparse"):
        matrix = X
    elif library.startswith("cupyx.scipy.sparse"):
        home, matrix = backend_of(X.data), X.get()
    elif (matrix := home.sparse_matrix(X)) is None:
        return X if type(X) is SparseRows else None
    if matrix.dtype.kind not in "biuf":
        raise dtype_error("X", matrix.dtype)
    if matrix.ndim > 2:
        raise ValueError(f"X has shape {matrix.shape}, but a sparse X must be one matrix.")
    return SparseRows.of(matrix, home)


def gpu_array(index: int | None) -> Array | None:
    """An empty array on a CUDA device, the current one by default, from PyTorch or else CuPy.

    If neither gives one, and one of them failed to load, this raises an ImportError.
    """
    failure = None
    for library, create in (("torch", _torch_array), ("cupy", _cupy_array)):
        try:
            if importlib.util.find_spec(library) and (like := create(index)) is not None:
                backend_of(like)  # which imports more of the library
                return like
        except Exception as error:  # a missing driver or shared library comes as many types
            failure = library, error
    if failure:
        raise ImportError(f"{failure[0]} failed to load: {failure[1]}") from failure[1]
    return None


def _torch_array(index: int | None) -> Array | None:
    torch, like = importlib.import_module("torch"), None
    if torch.cuda.is_available() and (index or 0) < torch.cuda.device_count():
        like = torch.empty(0, device=torch.device("cuda", index))
    return like


def _cupy_array(index: int | None) -> Array | None:
    cupy, like = importlib.import_module("cupy"), None
    if cupy.cuda.is_available() and (index or 0) < cupy.cuda.runtime.getDeviceCount():
        with cupy.cuda.Device(index):
            one = cupy.ones((1, 1))
            cupy.linalg.cholesky(one @ one)  # CuPy loads its compiler, cuBLAS and cuSOLVER on first use
            like = cupy.empty(0)
    return like
