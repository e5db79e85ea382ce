"""What an Accumulator knows of its rows. Each operation gives a new state, so a failure harms none."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from anyols._backend import NUMPY, Array, Backend, Native, backend_of
from anyols._data.source import Storage
from anyols._inputs.layout import Layout, listed
from anyols._inputs.packing import Packing, finer
from anyols._merge.digest import Digest
from anyols._merge.stream import Stream
from anyols._results import storage

Result = TypeVar("Result")


class State(NamedTuple):
    stream: Stream
    like: Native  # an empty array of the results' library, on their device
    layout: Layout
    eps: float  # of the finest type of X. A narrower chunk is widened, as it would be in one array
    integers: tuple[bool, ...]  # for each column of X, whether it held only those
    on_host: bool = False  # whether the digests stay in float64 there, because the device would round them

    @property
    def backend(self) -> Backend:
        """The one that holds the digests."""
        return NUMPY if self.on_host else backend_of(self.like).worker([self.like])

    def storage(self) -> Storage:
        backend = self.backend
        rounded = backend.widened(backend.adopt([[0.0 if exact else 1.0 for exact in self.integers]], "X"))
        return Storage(self.eps, rounded, blur=backend.eps[backend.single] if self.stream.coarse else 0.0)

    def on_small_factors(self, work: Callable[[Backend], Result]) -> Result:
        """They gain nothing from BLAS's threads, which would then spin during the next chunk."""
        backend = self.backend
        with backend.guard():
            return backend.reserved(2 if 32 < len(self.integers) <= 256 else 1, lambda: work(backend))

    def joint(self, new: State, subject: str) -> State:
        """With the types of `new` too, if its columns go with the rows so far."""
        if (p := len(new.integers)) != len(self.integers):
            raise ValueError(f"{subject} has {p} columns, but the rows so far have {len(self.integers)}.")
        if new.layout.targets != self.layout.targets:
            given, kept = (
                "no target axis"
                if a.layout.targets is None
                else f"a target axis of length {a.layout.targets}"
                for a in (new, self)
            )
            raise ValueError(f"{subject} has {given} in y, but the rows so far have {kept}.")
        names = {}
        for field in ("features", "target_names"):
            theirs, own = getattr(new.layout, field), getattr(self.layout, field)
            columns = field == "features" or self.layout.targets is not None  # one target may change its name
            if columns and theirs and own and theirs != own:
                raise ValueError(
                    f"{subject} has the columns {listed(theirs)}, but the rows so far have {listed(own)}."
                )
            names[field] = own or theirs
        layout = self.layout._replace(double=self.layout.double or new.layout.double, **names)
        integers = tuple(map(operator.and_, self.integers, new.integers))
        return self._replace(layout=layout, eps=min(self.eps, new.eps), integers=integers)

    def merged(self, other: State, subject: str) -> State:
        if other.backend.has_float64 and not self.backend.has_float64:
            return self._kept(self.like, on_host=True).merged(other, subject)
        joint = self.joint(other, subject).refined(other.layout.packing)
        digests = other.repacked(joint.layout.packing).digests_on(self.backend)
        stream = self.on_small_factors(lambda backend: joint.stream.plus(backend, digests))
        return joint._replace(stream=stream._replace(coarse=stream.coarse or other.stream.coarse))

    def refined(self, packing: Packing | None) -> State:
        """With the targets also kept apart as in this packing."""
        return self.repacked(finer(self.layout.packing, packing, self.stream.lead + len(self.integers)))

    def repacked(self, packing: Packing | None) -> State:
        stream, old = self.stream, self.layout.packing
        if packing is None or packing is old:
            return self
        digests = self.on_small_factors(
            lambda backend: tuple(packing.repacked(backend, digest, old) for digest in stream.parts(backend))
        )
        batch = (*stream.batch[: -1 if old else None], len(packing.slots))
        stream = stream._replace(batch=batch, digests=digests, sums=None)
        return self._replace(stream=stream, layout=self.layout._replace(packing=packing))

    def moved(self, like: Native) -> State:
        """In another array's library, and on its device."""
        return self._kept(like, self.backend.has_float64 and not backend_of(like).has_float64)

    def _kept(self, like: Native, on_host: bool) -> State:
        state = self._replace(like=like, on_host=on_host)
        return state._replace(stream=self.stream._replace(digests=self.digests_on(state.backend), sums=None))

    def settled(self) -> State:
        """As small as it can be, to be sent or saved."""
        return self._replace(stream=self.on_small_factors(self.stream.settled))

    def digests_on(self, backend: Backend) -> tuple[Digest, ...]:
        own = self.backend
        return tuple(_moved(digest, own, backend) for digest in self.on_small_factors(self.stream.parts))

    def contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """A file's header and arrays."""
        packing = self.layout.packing and Packing.singly(len(self.layout.packing.places))
        (digest,) = self.settled().repacked(packing).digests_on(NUMPY)
        header = storage.header_of(self.layout._replace(separate=packing is not None))
        return header | {
            "eps": self.eps,
            "integers": self.integers,
            "coarse": self.stream.coarse,
        }, digest.arrays()

    @staticmethod
    def from_contents(header: dict[str, Any], arrays: dict[str, Array]) -> State:
        layout, digest = storage.layout_from(header), Digest.of(arrays)
        if layout.separate:
            layout = layout._replace(separate=False, packing=Packing.singly(digest.X.shape[-3]))
        # Without the field, rows that came as float32 and were condensed may have been summed coarsely.
        coarse = header.get("coarse", header["eps"] > 1e-10 and NUMPY.any(digest.nobs > digest.X.shape[-2]))
        stream = Stream(digest.X.shape[:-2], layout.lead, (digest,), coarse=bool(coarse))
        return State(
            stream, NUMPY.full((0,), 0.0), layout, header["eps"], tuple(map(bool, header["integers"]))
        )


def _moved(digest: Digest, source: Backend, backend: Backend) -> Digest:
    """A digest on another backend."""
    if source.xp is backend.xp and source.device == backend.device:
        return digest
    digest = digest.map(source.to_host)
    kinds = {"integer": backend.integer, "wide": backend.wide}
    return digest.combine([digest], lambda field, a: backend.cast(backend.from_host(a[0]), kinds[field.kind]))
