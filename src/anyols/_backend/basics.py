"""A backend's types, new arrays and scheduling."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import numpy as np

from anyols import _tuning
from anyols._backend.types import Array, DType, Namespace, Native, Operand, Shape

Item = TypeVar("Item")
Result = TypeVar("Result")


class Basics:
    readable = True  # whether the values can steer the program, or raise and warn
    tracked = False  # whether derivatives may be asked for
    traced = False  # whether a transform or a compiler is watching
    compiles = False  # whether each new operation is compiled, so that one program is far cheaper than many
    waits = True  # whether reading a value may make the host wait for a device

    def __init__(self, xp: Any, device: Any, dtypes: Sequence[DType] = ()) -> None:
        """`dtypes` are float32, the widest floating type and the widest integer type."""
        self.xp: Namespace = xp
        self.device = device
        if not dtypes:  # take them from arrays, since NumPy's and CuPy's do not hash like `xp.float32`
            offered = xp.__array_namespace_info__().dtypes(device=device)
            kinds = xp.float32, offered.get("float64", xp.float32), offered.get("int64", xp.int32)
            dtypes = [xp.empty(0, dtype=kind, device=device).dtype for kind in kinds]
        self.single, self.wide, self.integer = dtypes
        self.has_float64: bool = self.wide != self.single
        self.eps = {self.wide: 2.0**-52, self.single: 2.0**-23}
        self.max_exponent = {self.wide: 1022, self.single: 126}

    def export(self, array: Array) -> Native:
        """The array in a form that other libraries can read."""
        return array

    def to_host(self, array: Array) -> Native:
        """The array's values in NumPy, perhaps in the same memory."""
        values = self.export(array)
        return values if isinstance(values, np.ndarray) else np.from_dlpack(values, device="cpu")

    # Types

    def cast(self, array: Array, dtype: DType) -> Array:
        return array if array.dtype == dtype else self.xp.astype(array, dtype)

    def widened(self, array: Array) -> Array:
        return self.cast(array, self.wide)

    def copy(self, array: Array, dtype: DType) -> Array:
        with self.guard():
            return self.xp.astype(array, dtype, copy=True)

    def is_floating(self, array: Array) -> bool:
        return self.xp.isdtype(array.dtype, "real floating")

    def rounded_columns(self, X: Array) -> Array | bool:
        """Which columns were rounded when they were stored, as a row. Integers are exact."""
        return self.is_floating(X)

    def float_type(self, array: Array) -> DType:
        """float32 if that holds the array's floating type, else the widest type there is."""
        short = self.is_floating(array) and self.xp.finfo(array.dtype).bits <= 32
        return self.single if short else self.wide

    def wider(self, first: DType, second: DType) -> DType:
        return first if first == second else self.wide

    def product_type(self, dtype: DType, flops: float) -> DType:
        """The type in which to multiply data of type `dtype`, for products of this size."""
        return dtype

    def assign(self, array: Native, index: Any, values: Operand) -> Array:
        """The array with `values` at `index`. It may be overwritten."""
        array[index] = values
        return array  # type: ignore[no-any-return]

    def as_index(self, flags: Array) -> Any:
        """Flags for the leading axes, in the form that is best for several calls of `assign`."""
        return flags

    def full(self, shape: Shape, value: float, dtype: DType = None) -> Array:
        return self.xp.full(shape, value, dtype=self.wide if dtype is None else dtype, device=self.device)

    def constant(self, shape: Shape, value: float, dtype: DType = None) -> Array:
        """The same for a small array that nobody writes to, which may then be shared."""
        return self.full(shape, value, dtype)

    def eye(self, size: int) -> Array:
        return self.xp.eye(size, dtype=self.wide, device=self.device)

    def arange(self, start: int, stop: int | None = None) -> Array:
        return self.xp.arange(start, stop, dtype=self.integer, device=self.device)

    def clip(self, array: Array, low: float | None = None, high: float | None = None) -> Array:
        """array-api-compat's own makes the host wait twice for each bound."""
        for bound, nearer in ((low, self.xp.maximum), (high, self.xp.minimum)):
            array = array if bound is None else nearer(array, self.full((), bound, array.dtype))
        return array

    def light(self, *arrays: Array) -> Sequence[Array]:
        """The same values, in the form that is cheapest to add, multiply and compare. They may become floats.

        The others broadcast to the shape of the first.
        """
        return arrays

    # Reading values

    def all(self, flags: Array) -> bool:
        return bool(self.xp.all(flags))

    def alls(self, flags: Sequence[Array]) -> list[bool]:
        """`all` of each, with one wait."""
        if not self.waits:
            return [self.all(a) for a in flags]
        return list(self.to_host(self.xp.stack([self.xp.all(a) for a in flags])).tolist())

    def any(self, flags: Array) -> bool:
        return bool(self.xp.any(flags))

    def evidently(self, flags: Array) -> bool:
        """Whether all are true and that shows without waiting. It is for shortcuts: False is always safe."""
        return not self.waits and self.all(flags)

    # Scheduling

    def guard(self) -> AbstractContextManager[Any]:
        """A context in which arithmetic keeps its dtype and NaN arises without warnings."""
        return np.errstate(all="ignore")

    def guarded(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """The same for a call."""
        with self.guard():
            return work(*arguments)

    def memory(self) -> int:
        """The device's total memory in bytes."""
        import psutil

        return int(psutil.virtual_memory().total)

    def schedule(self, entries: int, cost: int, width: int) -> tuple[int, int]:
        """How many entries to handle at once, and on how many threads.

        Each entry needs `cost` bytes of working memory, and a row has `width` of them.
        """
        return min(_tuning.PLAIN_BLOCK + entries // 8, 2**30) // cost, 1

    def reserved(self, workers: int, work: Callable[[], Result]) -> Result:
        """Do some work with the cores kept free for `map`."""
        return work()

    def map(self, task: Callable[[Item], Result], items: Sequence[Item], workers: int) -> list[Result]:
        """Run independent tasks."""
        return [task(item) for item in items]
