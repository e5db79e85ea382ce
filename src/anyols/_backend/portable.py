"""A backend in plain Array API. The others override the primitives that they do better.

To those of `basics`, `arithmetic` and `matrices`, this adds transforms and moving data.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np

from anyols._backend import lawson_hanson
from anyols._backend.host import dtype_error, has_long_integers, host_array
from anyols._backend.matrices import Matrices
from anyols._backend.tasks import Task
from anyols._backend.types import Array, Native

Given: TypeAlias = Sequence[Array | None]
Model: TypeAlias = Callable[[Given], Sequence[Array]]
Backward: TypeAlias = Callable[[Given, Given, Sequence[bool]], Given | None]

HostMap: TypeAlias = Callable[[Native], Native]

THIRD_ORDER = "A fit has exact first and second derivatives, but no third or higher ones."
_HOST_MEMORY = (1, 3)  # DLPack's device types for ordinary and pinned memory


class Backend(Matrices):
    """One array library on one device."""

    # Transforms

    def for_inputs(self, arrays: Given) -> "Backend":
        """This backend, with `readable`, `tracked` and `traced` set for these arrays (or Nones)."""
        return self

    def has_derivatives(self, array: Array) -> bool:
        return self.tracked and self.is_floating(array)

    def detach(self, array: Array) -> Array:
        return array

    def zero(self, array: Array) -> Array:
        """Zeros, with the derivatives of a finite array."""
        return array - self.detach(array)

    def twice_differentiable(self, array: Array) -> Array:
        """The same finite array, through which a third derivative raises."""
        return array

    def call(self, task: Task, arrays: Given, options: Sequence[int]) -> list[Array]:
        """Run a task on the arrays' values. Its results have no derivatives."""
        if (worker := self.worker(arrays)) is self:
            return task.run(self, arrays, options)
        views = [None if a is None else self.to_host(a) for a in arrays]
        return [self.reclaim(result) for result in task.run(worker, views, options)]

    def attempt(self, task: Task, arrays: Given, options: Sequence[int]) -> Given | None:
        """For a backend that `compiles`: the results of a task's attempt, as one program, if they stand."""
        raise NotImplementedError

    def with_derivatives(
        self,
        values: Sequence[Array],
        arrays: Given,
        models: tuple[Model, Model],
        backward: Backward,
    ) -> tuple[Sequence[Array], Callable[[], Sequence[Array]] | None]:
        """`values`, with the derivatives of the two models' results, which equal them.

        The second model's are seldom used, so a function that makes them may come in their place.
        `backward(arrays, grads, wanted)` is a faster way to the gradients, or gives None.
        """
        return models[0](arrays), lambda: models[1](arrays)

    # Moving data

    def adopt(self, value: Any, name: str) -> Array:
        """`value` as a real array of this library on this device. Only host data is moved."""
        if not compat.is_array_api_obj(value) or compat.is_numpy_array(value):
            return self.from_host(host_array(value, name))
        from anyols._backend import backend_of

        owner = backend_of(value).for_inputs([value])
        owner.check_type(value, name)
        if owner.xp is self.xp and owner.device == self.device:
            return value  # type: ignore[no-any-return]
        if owner.tracked or owner.traced:
            raise TypeError(
                f"{name} carries derivatives or is being traced, but X is not of its library. Convert X."
            )
        place, own_place = owner.gpu_index(value), self.gpu_index(self.full((), 0.0))
        if place is None and (owner.xp is not self.xp or own_place is not None):
            return self.from_host(np.from_dlpack(owner.export(value)))
        if place == own_place and owner.xp is not self.xp:
            return self.xp.from_dlpack(owner.export(value))
        raise self.device_error(compat.device(value), name)

    def staged(self, value: Any, name: str) -> Any:
        """Lists and other host data as a NumPy array, and other libraries' arrays as they are."""
        plain = not compat.is_array_api_obj(value) or compat.is_numpy_array(value)
        return host_array(value, name) if plain and type(value).__name__ != "Columns" else value

    def sparse_matrix(self, value: Any) -> Any:
        """A sparse array of this library as SciPy's, and None for anything else."""
        return None

    def linear(self, forward: HostMap, adjoint: HostMap, array: Array) -> Array:
        """A linear map that runs on the host, with derivatives of any order from its adjoint."""
        return self.widened(self.from_host(forward(self.to_host(array))))

    def gpu_index(self, array: Native) -> int | None:
        """The number of the accelerator that holds an array, or None for the host."""
        kind, index = array.__dlpack_device__()
        return None if kind in _HOST_MEMORY else int(index)

    def device_error(self, device: Any, name: str) -> ValueError:
        return ValueError(
            f"{name} is on device {device}, but X is on {self.device}. Move them to one device."
        )

    def check_type(self, array: Array, name: str) -> None:
        if self.xp.isdtype(array.dtype, "complex floating"):
            raise dtype_error(name, array.dtype)

    def holds(self, array: Native) -> bool:
        """Whether a host array's integers can come here without being rounded."""
        if hasattr(array, "parts") and array.dtype.kind == "f":  # a dataframe's columns
            return not any(map(has_long_integers, array.parts))
        if array.dtype.kind not in "iu" or not array.size:
            return bool(array.itemsize <= 8)  # a longer float stands for long integers with gaps
        limits = self.xp.iinfo(self.integer)
        if np.iinfo(array.dtype).max <= limits.max:
            return True
        return bool(limits.min <= array.min() and array.max() <= limits.max)

    def from_host(self, array: Native) -> Array:
        """Integers that this device cannot hold become floats."""
        plain: type[np.generic]
        if array.dtype.kind == "b":
            plain, dtype = np.bool_, self.xp.bool
        elif array.dtype.kind in "iu" and self.holds(array):
            plain, dtype = np.int64, self.integer
        elif array.dtype.kind == "f" and array.itemsize <= 4:
            plain, dtype = np.float32, self.single
        else:
            plain, dtype = np.float64, self.wide
        with np.errstate(over="ignore"):
            return self.xp.asarray(np.require(array, plain, ["C", "W"]), dtype=dtype, device=self.device)

    def powers_of_two(self, exponents: Array) -> Array:
        """On the host, since a GPU's pow need not be exact."""
        whole = self.to_host(exponents)
        return self.from_host(np.ldexp(np.ones_like(whole), whole.astype(int)))

    def nonnegative(self, *arrays: Array) -> Array:
        """`lawson_hanson.for_each`, which runs on the host."""
        return self.widened(self.from_host(lawson_hanson.for_each(*map(self.to_host, arrays))))

    def worker(self, arrays: Given) -> "Backend":
        """This backend, or NumPy's if that is faster and `to_host` gives it these arrays in place."""
        return self

    def reclaim(self, array: Array) -> Array:
        """Take back a result, which may be from the host."""
        return self.from_host(array) if isinstance(array, np.ndarray) else array

    def present(self, array: Array) -> Native:
        """A result in the form that this library's own reductions return."""
        return array
