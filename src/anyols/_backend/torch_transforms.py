"""Where anyols meets autograd, torch.func and torch.compile."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C import _functorch
from torch.autograd import forward_ad
from torch.utils._pytree import register_pytree_node

from anyols._backend.portable import THIRD_ORDER, Backend, Backward, HostMap, Model
from anyols._backend.tasks import PYTREES, TASKS, Task
from anyols._backend.types import Native


def inspect(tensors: Sequence[Native]) -> tuple[bool, bool, bool]:
    """Backend's `readable`, `tracked` and `traced`, for a computation on these tensors."""
    transformed, dual = torch._C._are_functorch_transforms_active(), forward_ad._current_level >= 0
    recording = torch.is_grad_enabled()
    if torch.compiler.is_compiling():
        return False, transformed or dual or (recording and any(t.requires_grad for t in tensors)), True
    readable, tracked = not any(t.is_meta or _functorch.is_legacy_batchedtensor(t) for t in tensors), dual
    for tensor in tensors:
        while transformed and _functorch.is_functorch_wrapped_tensor(tensor):
            readable &= not _functorch.is_batchedtensor(tensor)
            tracked |= _functorch.is_gradtrackingtensor(tensor)
            tensor = _functorch.get_unwrapped(tensor)
        tracked |= recording and tensor.requires_grad
    return readable, tracked, transformed or dual or not readable


def call(task: Task, tensors: Sequence[Native], options: Sequence[int]) -> list[Native]:
    """Run a task as one operator, which transforms and compilers do not look into."""
    present = [int(tensor is not None) for tensor in tensors]
    given = [tensor for tensor in tensors if tensor is not None]
    return list(torch.ops.anyols.call(task.name, given, present, [int(option) for option in options]))


def register(backend_on: Callable[[Any], Backend]) -> None:
    def arguments(tensors: Sequence[Native], present: Sequence[int]) -> tuple[Backend, list[Native]]:
        given = iter(tensors)
        return backend_on(tensors[0].device), [next(given) if flag else None for flag in present]

    def run(
        name: str, tensors: Sequence[Native], present: Sequence[int], options: Sequence[int]
    ) -> list[Native]:
        backend, arrays = arguments(tensors, present)
        results = backend.call(TASKS[name], arrays, options)
        return [
            out.copy_(result)
            for out, result in zip(empty(name, tensors, present, options), results, strict=True)
        ]

    def empty(
        name: str, tensors: Sequence[Native], present: Sequence[int], options: Sequence[int]
    ) -> list[Native]:
        specs = TASKS[name].specs(*arguments(tensors, present), options)
        return [tensors[0].new_empty(shape, dtype=dtype) for shape, dtype in specs]

    def batched(_: Any, axes: Any, name: str, tensors: Sequence[Native], *rest: Any) -> Any:
        tensors = [
            t[None] if axis is None else t.movedim(axis, 0) for t, axis in zip(tensors, axes[1], strict=True)
        ]
        results = torch.ops.anyols.call(name, tensors, *rest)
        return results, [0] * len(results)

    schema = "(str name, Tensor[] tensors, int[] present, int[] options) -> Tensor[]"
    # The solve reads values to choose its route, which a CUDA graph cannot record. PyTorch 2.8 has the tag.
    tags = {"tags": (torch.Tag.cudagraph_unsafe,)} if hasattr(torch.Tag, "cudagraph_unsafe") else {}
    operator = torch.library.custom_op("anyols::call", run, mutates_args=(), schema=schema, **tags)
    operator.register_fake(empty)
    operator.register_vmap(batched)
    for kind in PYTREES:
        register_pytree_node(kind, kind._flatten, kind._unflatten)


def twice_differentiable(tensor: Native) -> Native:
    """Count the derivatives that torch.func and forward mode take now, and let autograd count the rest."""
    if torch.compiler.is_compiling():  # a compiled graph has one backward pass at most
        return tensor
    base, order = tensor, 0
    while _functorch.is_functorch_wrapped_tensor(base):
        order += _functorch.is_gradtrackingtensor(base)
        base = _functorch.get_unwrapped(base)
    if base is tensor:
        order += forward_ad.unpack_dual(tensor).tangent is not None
    if order > 2:
        raise RuntimeError(THIRD_ORDER)
    if not base.requires_grad:
        return tensor
    return tensor + (tensor - tensor.detach()) ** order * _Countdown.apply(base.sum(), 2 - order)


class _Countdown(torch.autograd.Function):  # type: ignore[misc]
    """Zero, as are its first `left` derivatives. The next one raises."""

    generate_vmap_rule = True

    @staticmethod
    def forward(value: Native, left: int) -> Native:
        return torch.zeros_like(value)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Native, int], output: Native) -> None:
        ctx.save_for_backward(inputs[0])
        ctx.left = inputs[1]

    @staticmethod
    def jvp(ctx: Any, tangent: Native, _: None) -> Native:
        return torch.zeros_like(tangent)

    @staticmethod
    def backward(ctx: Any, grad: Native) -> tuple[Native, None]:
        if not ctx.left:
            raise RuntimeError(THIRD_ORDER)
        return grad * _Countdown.apply(*ctx.saved_tensors, ctx.left - 1), None


class Linear(torch.autograd.Function):  # type: ignore[misc]
    """A linear map of each column, on the host. Its backward pass is another."""

    @staticmethod
    def forward(tensor: Native, apply: Any, forward: HostMap, adjoint: HostMap) -> Native:
        return apply(forward, adjoint, tensor)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Native) -> None:
        _, ctx.run, ctx.map, ctx.adjoint = inputs

    @staticmethod
    def backward(ctx: Any, grad: Native) -> tuple[Native, ...]:
        return Linear.apply(grad, ctx.run, ctx.adjoint, ctx.map), None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Native, *_: None) -> Native:
        return Linear.apply(tangent, ctx.run, ctx.map, ctx.adjoint)

    @staticmethod
    def vmap(_: Any, axes: Sequence[int], tensor: Native, *rest: Any) -> tuple[Native, int]:
        columns = tensor.movedim(axes[0], -1)
        return Linear.apply(columns.flatten(1), *rest).unflatten(1, columns.shape[1:]), 2


class OnDemand(torch.autograd.Function):  # type: ignore[misc]
    """Plain autograd: the forward pass does no more work, and the backward pass only what is asked."""

    @staticmethod
    def forward(
        ctx: Any, values: Sequence[Native], models: Sequence[Model], backward: Backward, *tensors: Native
    ) -> Any:
        ctx.models, ctx.rule = models, backward
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return tuple(value.detach() for value in values)

    @staticmethod
    def backward(ctx: Any, *grads: Native) -> tuple[Native, ...]:
        tensors, wanted, again = ctx.saved_tensors, ctx.needs_input_grad[3:], torch.is_grad_enabled()
        if all(grad is None for grad in grads):
            return (None,) * (3 + len(tensors))
        # Autograd sums and casts each gradient to suit its input.
        if not again and (found := ctx.rule(tensors, grads, wanted)) is not None:
            return None, None, None, *(a if want else None for a, want in zip(found, wanted, strict=True))

        # Through views of their own the gradients are partial derivatives, even if y was computed from X.
        with torch.enable_grad():
            tensors = [t.view_as(t) if want else t for t, want in zip(tensors, wanted, strict=True)]
            results = list(ctx.models[0](tensors))
            if any(grad is not None for grad in grads[len(results) :]):
                results += ctx.models[1](tensors)
        pairs = [(out, grad) for out, grad in zip(results, grads, strict=False) if grad is not None]
        outputs, weights = ([pair[i] for pair in pairs if pair[0].requires_grad] for i in range(2))
        inputs = [t for t, want in zip(tensors, wanted, strict=True) if want]
        found = iter(torch.autograd.grad(outputs, inputs, weights, create_graph=again, allow_unused=True))
        return None, None, None, *(next(found) if want else None for want in wanted)
