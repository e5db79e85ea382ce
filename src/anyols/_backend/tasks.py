"""What the layers above hand to a backend for transforms and compilers, without being imported by it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from anyols._backend.types import Array, DType, Shape

Spec = tuple[Shape, DType]
Attempt = tuple[Array, list[Array | None]]

TASKS: dict[str, "Task"] = {}
# Classes that tracing libraries must learn to take apart. Each has `_flatten` and `_unflatten`.
PYTREES: list[type[Any]] = []


class Task(NamedTuple):
    """A function of (backend, arrays, integer options) that needs real values, and its results' specs.

    The arrays, or Nones, have equally many axes, and the leading ones are a batch that broadcasts.
    `attempt` needs no values. It gives whether its results stand, and those, with None for zeros; or None.
    """

    name: str
    run: Callable[[Any, Sequence[Any], Sequence[int]], list[Array]]
    specs: Callable[[Any, Sequence[Any], Sequence[int]], list[Spec]]
    attempt: Callable[[Any, Sequence[Any], Sequence[int]], Attempt | None] = lambda *_: None

    def registered(self) -> "Task":
        TASKS[self.name] = self
        return self
