"""What the Array API lacks or runs slowly. Only this package asks which library an array is from."""

import array_api_compat as compat
import numpy as np

from anyols._backend.numpy import NUMPY
from anyols._backend.panel import Panel, arrange
from anyols._backend.portable import Array, Backend, DType

__all__ = ["NUMPY", "Array", "Backend", "DType", "Panel", "arrange", "backend_of"]


def backend_of(array: object) -> Backend:
    """The backend for an array's library and device. Lists and other host data get NumPy's."""
    if isinstance(array, (np.ndarray, np.generic)) or not compat.is_array_api_obj(array):
        return NUMPY
    if compat.is_torch_array(array):
        from anyols._backend.torch import TorchBackend

        return TorchBackend.on(compat.array_namespace(array), compat.device(array))
    if compat.is_cupy_array(array):
        from anyols._backend.cupy import CupyBackend

        return CupyBackend.on(compat.array_namespace(array), compat.device(array).id)
    if compat.is_dask_array(array) or compat.is_pydata_sparse_array(array):
        raise TypeError(
            f"X is a {type(array).__module__.partition('.')[0]} array, but anyols needs a dense array "
            "in memory. Convert it with numpy.asarray(X) or X.todense()."
        )
    return Backend(compat.array_namespace(array), compat.device(array))
