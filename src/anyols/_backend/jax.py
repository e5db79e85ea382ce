"""JAX. Imported only once a JAX array has been seen."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import jax
import jax.numpy as xp
import numpy as np

from anyols import _tuning
from anyols._backend.numpy import NUMPY
from anyols._backend.portable import THIRD_ORDER, Backend, HostMap
from anyols._backend.tasks import PYTREES, Attempt, Task
from anyols._backend.types import DType, Native

for kind in PYTREES:
    jax.tree_util.register_pytree_node(
        kind, kind._flatten, lambda layout, arrays, kind=kind: kind._unflatten(arrays, layout)
    )


class JaxBackend(Backend):
    """New arrays are not committed to a device, so JAX moves them to the data."""

    compiles = True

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

        return _staged(task, detached, tuple(options))

    def linear(self, forward: HostMap, adjoint: HostMap, array: Native) -> Native:
        """JAX transposes a callback only as a solve, which must be square. So both maps are padded."""
        values: Native = super().linear(forward, adjoint, array)
        if not _is_tracer(array):
            return values
        size = max(len(array), len(values))

        def solve(host_map: HostMap, rows: int, _: Any, b: Native) -> Native:
            def run(_: Any, arrays: Sequence[Native], __: Any) -> list[Native]:
                result = host_map(arrays[0][:rows])
                return [np.pad(result, ((0, size - len(result)), (0, 0)))]

            return _call_back(Task("linear", run, lambda *_: [(b.shape, b.dtype)]), [b], ())[0]

        padded = xp.pad(_zero(array), ((0, size - len(array)), (0, 0)))
        maps = partial(solve, forward, len(array)), partial(solve, adjoint, len(values))
        return values + jax.lax.custom_linear_solve(lambda b: b, padded, *maps)[: len(values)]

    def attempt(self, task: Task, arrays: Sequence[Native], options: Sequence[int]) -> list[Native] | None:
        found = _attempt(task, list(arrays), tuple(options))
        return found[1] if found is not None and found[0] else None

    def product_type(self, dtype: DType, flops: float) -> DType:
        return dtype if flops > _tuning.SMALL_DEVICE_PRODUCT else self.wide

    def invert_upper(self, upper: Native) -> Native:
        identity = xp.broadcast_to(self.eye(upper.shape[-1]), upper.shape)
        return jax.lax.linalg.triangular_solve(upper, identity, left_side=True)

    def guard(self) -> AbstractContextManager[Any]:
        return jax.default_matmul_precision("highest")  # type: ignore[no-any-return]


@partial(jax.jit, static_argnums=(0, 2))
def _attempt(task: Task, arrays: Sequence[Native], options: Sequence[int]) -> Attempt | None:
    return task.attempt(JaxBackend(readable=False, traced=True), arrays, options)


def _staged(task: Task, arrays: Sequence[Native], options: Sequence[int]) -> list[Native]:
    """A trace cannot branch on values. So it holds the task's attempt, and only if that fails calls back."""

    @jax.custom_batching.custom_vmap  # type: ignore[untyped-decorator]
    def run(arrays: Sequence[Native]) -> list[Native]:
        if (found := _attempt(task, arrays, options)) is None:
            return _call_back(task, arrays, options)
        results = [
            xp.broadcast_to(xp.asarray(0 if a is None else a, dtype), shape)
            for a, (shape, dtype) in zip(found[1], task.specs(JaxBackend(), arrays, options), strict=True)
        ]
        return list(jax.lax.cond(found[0], lambda: results, lambda: _call_back(task, arrays, options)))

    @run.def_vmap  # type: ignore[untyped-decorator]
    def as_one_batch(_: int, mapped: Sequence[Any], arrays: Sequence[Native]) -> tuple[Any, list[bool]]:
        """Under vmap's own rule, a cond would always take both branches."""
        pairs = zip(arrays, mapped[0], strict=True)
        results = _staged(task, [a if a is None or is_mapped else a[None] for a, is_mapped in pairs], options)
        return results, [True] * len(results)

    return list(run(list(arrays)))


def _call_back(task: Task, arrays: Sequence[Native], options: Sequence[int]) -> list[Native]:
    """Run a task on the host, when the compiled code does."""
    backend = JaxBackend()
    inputs = [None if a is None else backend.export(a) for a in arrays]
    kinds, specs = [None if a is None else a.dtype for a in inputs], task.specs(backend, inputs, options)

    def on_host(*arrays: Native) -> list[Native]:
        views: list[Native] = [None if a is None else np.asarray(a) for a in arrays]
        for i, kind in enumerate(kinds):
            if _is_long(kind):
                views[i] = views[i].view(kind)[..., 0]
        found: list[Native] = task.run(NUMPY, views, options)
        with np.errstate(over="ignore"):
            full = [a.astype(kind, order="C") for a, (_, kind) in zip(found, specs, strict=True)]
        return [a[..., None].view(np.uint32) if _is_long(a.dtype) else a for a in full]

    recast = jax.lax.bitcast_convert_type
    words = [recast(a, np.uint32) if _is_long(kind) else a for a, kind in zip(inputs, kinds, strict=True)]
    outputs = [
        jax.ShapeDtypeStruct(*(((*shape, 2), np.uint32) if _is_long(kind) else (shape, kind)))
        for shape, kind in specs
    ]
    results = jax.pure_callback(on_host, outputs, *words, vmap_method="sequential")
    return [recast(a, kind) if _is_long(kind) else a for a, (_, kind) in zip(results, specs, strict=True)]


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
