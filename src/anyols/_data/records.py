"""Named arrays that share batch axes. Each declares its last two axes once, and the rest follows from that.

An optional field is None where it is absent. Joined with others that have it, it counts as zeros.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, dataclass_transform

from anyols._backend import Array, Backend, Shape

Tree = TypeVar("Tree")  # an array, None, a record, or a list or tuple of those


class Field(NamedTuple):
    rows: int | str  # a length, or the name of one
    columns: int | str  # "k" if there is one for each target
    kind: str  # "wide", "integer" or "bool"; or "X", "y" or "result" for the floating type of that
    blank: float  # its value for a member without rows


def axes(rows: int | str, columns: int | str, kind: str = "wide", blank: float = 0) -> Any:
    """Declare an array."""
    return dataclasses.field(
        default=None, metadata={"schema": Field(rows, columns, kind, False if kind == "bool" else blank)}
    )


def nested(kind: type[Record]) -> Any:
    """Declare a record within a record."""
    return dataclasses.field(default=None, metadata={"schema": kind})


@dataclass_transform(eq_default=False)
class Record:
    SCHEMA: ClassVar[dict[str, Any]]  # for each name, a Field or the class of a nested record

    def __init_subclass__(cls) -> None:
        fields = dataclasses.fields(dataclasses.dataclass(eq=False)(cls))  # type: ignore[arg-type]
        cls.SCHEMA = {field.name: field.metadata["schema"] for field in fields if field.metadata}

    def replace(self, **changes: Any) -> Self:
        return type(self)(**(vars(self) | changes))

    def map(self, change: Callable[[Array], Array]) -> Self:
        values, schema = {}, self.SCHEMA
        for name, value in vars(self).items():
            if value is not None:
                field = schema.get(name)
                values[name] = (
                    change(value) if type(field) is Field else value.map(change) if field else value
                )
        return type(self)(**values)

    @classmethod
    def combine(cls, records: Sequence[Self], merge: Callable[[Field, list[Any]], Any]) -> Self:
        """Make each array from those of several records, unless they all lack it."""
        merged = {}
        for name, field in cls.SCHEMA.items():
            values = [getattr(record, name) for record in records]
            if any(value is not None for value in values):
                if isinstance(field, Field):
                    merged[name] = merge(field, values)
                else:
                    merged[name] = field.combine([value or field() for value in values], merge)
        return records[0].replace(**merged)

    def plus(self, other: Self) -> Self:
        """The sums of two blocks. This record's arrays may be overwritten."""
        for name, more in vars(other).items():
            if more is not None:
                total = getattr(self, name)
                if total is not None and total.shape[-2:] != (1, 1):  # that could be a shared constant
                    total += more
                else:
                    total = more if total is None else total + more
                setattr(self, name, total)
        return self

    def arrays(self) -> dict[str, Array]:
        """Those that are present, nested ones included, by name."""
        found: dict[str, Array] = {}
        for name, value in vars(self).items():
            if value is not None and (field := self.SCHEMA.get(name)):
                if type(field) is Field:
                    found[name] = value
                else:
                    found.update(value.arrays())
        return found

    @classmethod
    def of(cls, arrays: Mapping[str, Array]) -> Self:
        """The reverse of `arrays`."""
        values: dict[str, Any] = {}
        for name, field in cls.SCHEMA.items():
            if isinstance(field, Field):
                values[name] = arrays.get(name)
            elif any(inner in arrays for inner in field.SCHEMA):
                values[name] = field.of(arrays)
        return cls(**values)

    @classmethod
    def fields(cls) -> dict[str, Field]:
        """Those of all its arrays, nested ones included."""
        found: dict[str, Field] = {}
        for name, field in cls.SCHEMA.items():
            found.update({name: field} if isinstance(field, Field) else field.fields())
        return found


Some = TypeVar("Some", bound=Record)


def each(change: Callable[[Any], Any], tree: Tree) -> Tree:
    """Change every array in a tree."""
    changed: Any
    if isinstance(tree, Record):
        changed = tree.map(change)
    elif isinstance(tree, (list, tuple)):
        changed = type(tree)([each(change, branch) for branch in tree])
    else:
        changed = None if tree is None else change(tree)
    return changed  # type: ignore[no-any-return]


def leaves(*trees: Any) -> list[Array]:
    found: list[Array] = []
    for tree in trees:
        if isinstance(tree, (list, tuple)):
            found += leaves(*tree)
        elif tree is not None:
            found += tree.arrays().values() if isinstance(tree, Record) else [tree]
    return found


def with_batch(backend: Backend, tree: Tree, batch: Shape) -> Tree:
    """Views with the whole batch, which vmap and concatenation need of every array."""
    if not batch:
        return tree
    return each(
        lambda a: a if a.shape[:-2] == batch else backend.xp.broadcast_to(a, (*batch, *a.shape[-2:])), tree
    )


def of_targets(record: Some, span: slice) -> Some:
    return record.combine([record], lambda field, a: a[0][..., span] if field.columns == "k" else a[0])


def by_target(record: Some) -> Some:
    """With each target as a member, along a last batch axis."""
    return record.combine(
        [record], lambda field, a: a[0].mT[..., None] if field.columns == "k" else a[0][..., None, :, :]
    )


def joined(backend: Backend, records: Sequence[Some], sizes: Sequence[int], axis: int) -> Some:
    """Concatenate records of these sizes along a batch axis, or along the targets for an axis of −1."""

    def join(field: Field, parts: list[Any]) -> Array:
        like: Array = next(part for part in parts if part is not None)
        if axis == -1 and field.columns != "k":
            return like
        shape, whole = list(like.shape), []
        for part, size in zip(parts, sizes, strict=True):
            shape[axis] = size
            part = backend.full((), 0, like.dtype) if part is None else part
            whole.append(part if list(part.shape) == shape else backend.xp.broadcast_to(part, tuple(shape)))
        return backend.concat(whole, axis)

    return records[0] if len(records) == 1 else records[0].combine(records, join)


def picked(backend: Backend, tree: Tree, places: Sequence[Array]) -> Tree:
    """The members at some places, along the places' own axes. What they all share is not repeated."""

    def pick(a: Array) -> Array:
        lengths = a.shape[: len(places)]
        if all(length == 1 for length in lengths):
            return a[(*[None] * places[-1].ndim, *[0] * len(places), ...)]
        return backend.pick(
            a, [i if length > 1 else 0 * i for i, length in zip(places, lengths, strict=True)]
        )

    return each(pick, tree)


def filled(backend: Backend, record: Some, members: Array, others: Some) -> Some:
    """A record with others in place of the flagged members."""
    index = backend.as_index(members)

    def fill(_: Field, pair: list[Any]) -> Array:
        like: Array = next(a for a in pair if a is not None)
        shape = (*members.shape, *like.shape[-2:])
        old, new = (backend.full((), 0, like.dtype) if a is None else a for a in pair)
        whole = backend.assign(backend.xp.empty(shape, dtype=old.dtype, device=backend.device), ..., old)
        return backend.assign(whole, index, backend.cast(new, old.dtype))

    return record.combine([record, others], fill)


def blanked(backend: Backend, record: Some, wanted: Array) -> Some:
    """The members that are not `wanted`, (..., 1, 1), as if they had no rows."""
    return record.combine(
        [record], lambda field, a: backend.xp.where(wanted, a[0], backend.full((), field.blank, a[0].dtype))
    )
