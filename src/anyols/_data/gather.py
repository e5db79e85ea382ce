"""Ranges or groups of rows, as the members of a batch."""

from anyols._backend import Array, Backend
from anyols._data.source import Dense


def gathered(source: Dense, index: Array, inside: Array | None) -> Dense:
    """The rows at `index`, (members, length), along a last batch axis. Those not `inside` get weight 0."""
    members = source.members((*source.batch, index.shape[0]), lambda a: gather(source.backend, a, index))
    return members if inside is None else members.masked(inside[(*[None] * len(source.batch), ..., None)])


def gather(backend: Backend, a: Array, index: Array) -> Array:
    taken = backend.take_rows(a, backend.xp.reshape(index, (-1,)))
    return backend.xp.reshape(taken, (*a.shape[:-2], *index.shape, a.shape[-1]))


def at_positions(source: Dense, positions: Array, bounds: tuple[int, int]) -> Dense:
    """The same for positions that may lie beyond the rows. `bounds` are the least and the greatest."""
    if bounds[0] >= 0 and bounds[1] < source.n:
        return gathered(source, positions, None)
    clipped = source.backend.clip(positions, 0, source.n - 1)
    return gathered(source, clipped, clipped == positions)
