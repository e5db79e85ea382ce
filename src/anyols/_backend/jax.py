"""JAX. Imported only once a JAX array has been seen."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import jax
import jax.numpy as xp
import numpy as np

from anyols._backend.numpy import NUMPY
from anyols._backend.portable import THIRD_ORDER, Backend
from anyols._backend.tasks import PYTREES, Task
from anyols._backend.types import Native

for kind in PYTREES:
    jax.tree_util.register_pytree_node(
        kind, kind._flatten, lambda layout, arrays, kind=kind: kind._unflatten(arrays, layout)
    )


class JaxBackend(Backend):
    """New arrays are not committed to a device, so JAX moves them to the data."""

    def __init__(self, readable: bool = True, traced: bool = False) -> None:
        dtypes = tuple(map(jax.dtypes.canonicalize_dtype, (np.float32, np.float64, np.int64)))
        super().__init__(xp, None, dtypes)
        self.readable, self.tracked, self.traced = readable, traced, traced

    def for_inputs(self, arrays: Sequence[Native]) -> Backend:
        # Under grad alone the values are there, without their tangents. Under jit even constants are not.
        present = [a for a in arrays if a is not None]
        readable = not any(_is_tracer(jax.lax.stop_gradient(a)) for a in present)
        return JaxBackend(readable, not readable or any(map(_is_tracer, present)))

    def adopt(self, value: Any, name: str) -> Native:
        if not isinstance(value, jax.Array):
            return super().adopt(value, name)
        self.check_type(value, name)
        return value

    def export(self, array: Native) -> Native:
        return array.astype(self.single) if array.dtype == xp.bfloat16 else array

    def to_host(self, array: Native) -> Native:
        return np.asarray(self.export(self.detach(array)))

    def segment_sum(self, a: Native, codes: Native, size: int) -> Native:
        add = xp.vectorize(lambda a, codes: jax.ops.segment_sum(a, codes, size), signature="(n,c),(n)->(g,c)")
        return add(a, codes[..., 0])

    def worker(self, arrays: Sequence[Native]) -> Backend:
        return NUMPY if not self.traced and all(a is None or _numpy_can_view(a) for a in arrays) else self

    def detach(self, array: Native) -> Native:
        return jax.lax.stop_gradient(array)

    def zero(self, array: Native) -> Native:
        return _zero(array)

    def twice_differentiable(self, array: Native) -> Native:
        return array + _countdown(array, 2)

    def assign(self, array: Native, index: Any, values: Native) -> Native:
        return array.at[index].set(values)

    def call(self, task: Task, arrays: Sequence[Native], options: Sequence[int]) -> list[Native]:
        detached = jax.lax.stop_gradient(list(arrays))
        if self.readable:
            return Backend.call(JaxBackend(), task, detached, options)

        # A trace cannot branch on values, so the task runs on the host when the compiled code does.
        inputs = [None if a is None else self.export(a) for a in detached]
        kinds, specs = [None if a is None else a.dtype for a in inputs], task.specs(self, inputs, options)

        def on_host(*arrays: Native) -> list[Native]:
            views: list[Native] = [None if a is None else np.asarray(a) for a in arrays]
            for i, kind in enumerate(kinds):
                if _is_long(kind):
                    views[i] = views[i].view(kind)[..., 0]
            shapes = [shape for shape, _ in task.specs(NUMPY, views, options)]  # vmap may have added axes
            found: list[Native] = task.run(NUMPY, views, options)
            results = zip(found, shapes, specs, strict=True)
            with np.errstate(over="ignore"):
                full = [np.broadcast_to(a, shape).astype(kind, order="C") for a, shape, (_, kind) in results]
            return [a[..., None].view(np.uint32) if _is_long(a.dtype) else a for a in full]

        recast = jax.lax.bitcast_convert_type
        words = [recast(a, np.uint32) if _is_long(kind) else a for a, kind in zip(inputs, kinds, strict=True)]
        outputs = [
            jax.ShapeDtypeStruct(*(((*shape, 2), np.uint32) if _is_long(kind) else (shape, kind)))
            for shape, kind in specs
        ]
        results = jax.pure_callback(on_host, outputs, *words, vmap_method="expand_dims")
        return [recast(a, kind) if _is_long(kind) else a for a, (_, kind) in zip(results, specs, strict=True)]

    def guard(self) -> AbstractContextManager[Any]:
        return jax.default_matmul_precision("highest")  # type: ignore[no-any-return]


@jax.custom_jvp  # type: ignore[untyped-decorator]
def _zero(array: Native) -> Native:
    """Its value does not depend on the array's, so a program without derivatives never computes that."""
    return xp.zeros_like(array)


_zero.defjvp(lambda primals, tangents: (_zero(primals[0]), tangents[0]))


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _countdown(array: Native, left: int) -> Native:
    """Zeros, as are their first `left` derivatives. The next one raises."""
    return xp.zeros_like(array)


@_countdown.defjvp  # type: ignore[untyped-decorator]
def _countdown_jvp(left: int, primals: Sequence[Native], tangents: Sequence[Native]) -> tuple[Native, Native]:
    if not left:
        raise RuntimeError(THIRD_ORDER)
    return _countdown(primals[0], left), _countdown(primals[0], left - 1) * tangents[0]


def _is_long(dtype: Any) -> bool:
    """64-bit values travel as pairs of words: the callback's thread may not share `jax.enable_x64`."""
    return dtype is not None and np.dtype(dtype).itemsize == 8


def _is_tracer(array: Native) -> bool:
    return isinstance(array, jax.core.Tracer)


def _numpy_can_view(array: Native) -> bool:
    return all(device.platform == "cpu" for device in array.devices())
