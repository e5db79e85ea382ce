"""What the layers above hand to a backend for transforms and compilers, without being imported by it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from anyols._backend.types import Array, DType, Shape

Spec = tuple[Shape, DType]

TASKS: dict[str, "Task"] = {}
# Classes that tracing libraries must learn to take apart. Each has `_flatten` and `_unflatten`.
PYTREES: list[type[Any]] = []


class Task(NamedTuple):
    """A function of (backend, arrays, integer options) that needs real values, and its results' specs.

    The arrays, or Nones, have equally many axes, and the leading ones are a batch that broadcasts.
    """

    name: str
    run: Callable[[Any, Sequence[Any], Sequence[int]], list[Array]]
    specs: Callable[[Any, Sequence[Any], Sequence[int]], list[Spec]]

    @staticmethod
    def register(name: str, run: Callable[..., list[Array]], specs: Callable[..., list[Spec]]) -> "Task":
        TASKS[name] = Task(name, run, specs)
        return TASKS[name]
