"""JAX. Imported only once a JAX array has been seen."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as xp
import numpy as np

from anyols._backend.numpy import NUMPY
from anyols._backend.portable import Array, Backend
from anyols._backend.tasks import PYTREES, Task, take_apart

for kind in PYTREES:
    jax.tree_util.register_pytree_node(
        kind, take_apart, lambda layout, arrays, kind=kind: kind(*arrays, layout)
    )


class JaxBackend(Backend):
    """New arrays are not committed to a device, so JAX moves them to the data."""

    def __init__(self, readable: bool = True, traced: bool = False) -> None:
        dtypes = tuple(map(jax.dtypes.canonicalize_dtype, (np.float32, np.float64, np.int64)))
        super().__init__(xp, None, dtypes)
        self.readable, self.tracked, self.traced = readable, traced, traced

    def for_inputs(self, arrays: Sequence[Array]) -> Backend:
        # Under grad alone the values are there, without their tangents. Under jit even constants are not.
        present = [a for a in arrays if a is not None]
        readable = not any(_is_tracer(jax.lax.stop_gradient(a)) for a in present)
        return JaxBackend(readable, not readable or any(map(_is_tracer, present)))

    def adopt(self, value: Any, name: str) -> Array:
        if not isinstance(value, jax.Array):
            return super().adopt(value, name)
        self.check_type(value, name)
        return value

    def export(self, array: Array) -> Array:
        return array.astype(self.single) if array.dtype == xp.bfloat16 else array

    def delegate(self, arrays: Sequence[Array]) -> tuple[Backend, Sequence[Array]]:
        if not self.traced and all(a is None or _numpy_can_view(a) for a in arrays):
            return NUMPY, [None if a is None else np.asarray(self.export(a)) for a in arrays]
        return self, arrays

    def reclaim(self, array: Array) -> Array:
        with np.errstate(over="ignore"):  # without x64 this rounds to float32
            return xp.asarray(array)

    def detach(self, array: Array) -> Array:
        return jax.lax.stop_gradient(array)

    def zero(self, array: Array) -> Array:
        return _zero(array)

    def assign(self, array: Array, index: Any, values: Array) -> Array:
        return array.at[index].set(values)

    def call(self, task: Task, arrays: Sequence[Array], options: Sequence[int]) -> list[Array]:
        detached = jax.lax.stop_gradient(list(arrays))
        if self.readable:
            return Backend.call(JaxBackend(), task, detached, options)

        # A trace cannot branch on values, so the task runs on the host when the compiled code does.
        def on_host(*arrays: Array) -> list[Array]:
            views = [None if a is None else np.asarray(a) for a in arrays]
            shapes = [shape for shape, _ in task.specs(NUMPY, views, options)]  # vmap may have added axes
            results = zip(task.run(NUMPY, views, options), shapes, specs, strict=True)
            with np.errstate(over="ignore"):
                return [np.broadcast_to(a, shape).astype(spec.dtype) for a, shape, spec in results]

        specs = [jax.ShapeDtypeStruct(*spec) for spec in task.specs(self, detached, options)]
        exported = (None if a is None else self.export(a) for a in detached)
        return list(jax.pure_callback(on_host, specs, *exported, vmap_method="expand_dims"))

    def guard(self) -> AbstractContextManager[Any]:
        return jax.default_matmul_precision("highest")  # type: ignore[no-any-return]


@jax.custom_jvp  # type: ignore[untyped-decorator]
def _zero(array: Array) -> Array:
    """Its value does not depend on the array's, so a program without derivatives never computes that."""
    return xp.zeros_like(array)


_zero.defjvp(lambda primals, tangents: (_zero(primals[0]), tangents[0]))


def _is_tracer(array: Array) -> bool:
    return isinstance(array, jax.core.Tracer)


def _numpy_can_view(array: Array) -> bool:
    return all(device.platform == "cpu" for device in array.devices())
