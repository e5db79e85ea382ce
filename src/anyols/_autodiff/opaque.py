"""Run work that needs real values as one operation, which transforms and compilers do not look into.

Backends pass such an operation only arrays and integers, and must know its results' shapes beforehand.
"""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple

from anyols._backend import Array, Attempt, Backend, Shape, Spec, Task
from anyols._data.records import Some, each
from anyols._data.source import Dense, Storage


class Setting(NamedTuple):
    """How work is being run."""

    tangent: bool = False  # whether derivatives will follow
    quiet: bool = False  # whether a bad member gives NaN rather than an error
    fixed: bool = False  # whether the results' shapes must not depend on the values
    single: bool = False  # whether the results go to a device without float64

    @staticmethod
    def of(home: Backend) -> "Setting":
        return Setting(home.tracked, not home.readable, home.traced, not home.has_float64)


class Outline(NamedTuple):
    """The shapes of a record."""

    batch: Shape
    sizes: dict[Any, int]  # the lengths that its schema names
    names: Sequence[str]  # the arrays that it may have


class Opaque(Generic[Some]):
    """`work(source, other, setting)` gives a record of the class `kind`, which `outline` foretells.

    `usual` is the same without reading values. It gives whether its record stands, and that; or None.
    """

    def __init__(
        self,
        kind: type[Some],
        work: Callable[[Dense, Any, Setting], Some],
        outline: Callable[[Dense, Any, Setting], Outline],
        usual: Callable[[Dense, Any, Setting], tuple[Array, Some] | None] = lambda *_: None,
    ) -> None:
        self.kind, self.fields = kind, kind.fields()
        self.work, self.outline, self.usual = work, outline, usual
        self.task = Task(kind.__name__, self._run, self._specs, self._attempt).registered()

    def __call__(self, source: Dense, other: Array | None, setting: Setting) -> Some:
        """`other` has the source's batch axes."""
        results = source.backend.call(self.task, *_packed(source, other, setting))
        return self.kind.of(dict(zip(self.outline(source, other, setting).names, results, strict=True)))

    def if_usual(self, source: Dense, other: Array | None, setting: Setting) -> Some | None:
        """For a backend that compiles: the usual record, from one program, if it stands."""
        results: Any = source.backend.attempt(self.task, *_packed(source, other, setting))
        names = self.outline(source, other, setting).names
        return None if results is None else self.kind.of(dict(zip(names, results, strict=True)))

    def _attempt(self, backend: Backend, arrays: Sequence[Any], options: Sequence[int]) -> Attempt | None:
        arguments = _arguments(backend, arrays, options)
        with backend.guard():
            if (usual := self.usual(*arguments)) is None:
                return None
        return usual[0], list(map(usual[1].arrays().get, self.outline(*arguments).names))

    def _run(self, backend: Backend, arrays: Sequence[Any], options: Sequence[int]) -> list[Array]:
        arguments = _arguments(backend, arrays, options)
        with backend.guard():
            found, names = self.work(*arguments).arrays(), self.outline(*arguments).names
            results = []
            for name, (shape, dtype) in zip(names, self._specs(backend, arrays, options), strict=True):
                array = found[name] if name in found else backend.full(shape, 0, dtype)
                results.append(array if array.shape == shape else backend.xp.broadcast_to(array, shape))
            return results

    def _specs(self, backend: Backend, arrays: Sequence[Any], options: Sequence[int]) -> list[Spec]:
        source, *rest = _arguments(backend, arrays, options)
        batch, sizes, names = self.outline(source, *rest)
        kinds = {
            "wide": backend.wide,
            "integer": backend.integer,
            "bool": backend.xp.bool,
            "result": source.dtype,
        }
        kinds |= {"X": backend.float_type(source.X), "y": backend.float_type(source.y)}
        fields = [self.fields[name] for name in names]
        return [((*batch, sizes.get(f.rows, 1), sizes.get(f.columns, 1)), kinds[f.kind]) for f in fields]


def _packed(source: Dense, other: Array | None, setting: Setting) -> tuple[list[Array | None], list[int]]:
    double = source.dtype != source.backend.single
    return [*source.arrays, other, source.origin and source.origin.noise], [
        source.lead,
        double,
        source.drop,
        *setting,
    ]


def _arguments(backend: Backend, arrays: Sequence[Any], options: Sequence[int]) -> tuple[Dense, Any, Setting]:
    (X, y, weights, counts, other, noise), (lead, double, drop, *setting) = arrays, options
    # vmap may have added batch axes, even some along which only `other` varies.
    lengths = zip(*(a.shape[:-2] for a in arrays if a is not None), strict=True)
    batch = tuple(next((length for length in axis if length != 1), 1) for axis in lengths)
    if batch and other is not None:
        y = backend.xp.broadcast_to(y, (*batch, *y.shape[-2:]))
    dtype = backend.wide if double else backend.single
    return (
        Dense(backend, batch, lead, dtype, X, y, weights, counts, bool(drop), each(Storage.of_noise, noise)),
        other,
        Setting(*map(bool, setting)),
    )
