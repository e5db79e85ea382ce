"""CuPy works on its current GPU, whichever one holds the arrays."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def on_its_gpu(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run on the GPU of the first argument that is a CuPy array, or has one as its `_resident`."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if "cupy" in sys.modules and hasattr(cupy := sys.modules["cupy"], "ndarray"):
            for value in (*arguments, *options.values()):
                array: Any = getattr(value, "_resident", value)
                if isinstance(array, cupy.ndarray):
                    with cupy.cuda.Device(array.device.id):
                        return function(*arguments, **options)
        return function(*arguments, **options)

    return call
