"""Line up the blocks of Dask arrays, and reduce them as a tree."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from anyols._backend import NUMPY, Native, is_dask
from anyols._inputs import frames
from anyols._inputs.arrays import read_array, unwrapped
from anyols._inputs.cov import check_not_names
from anyols._inputs.labels import host_codes

FAN_IN = 8
_UNPAIRED = (
    "{} is not in the same partitions, with the same index, as the other Dask dataframes. Take them all from "
    "one dataframe, or use .values to pair the rows by position."
)


class Part(NamedTuple):
    """The same block of each array."""

    number: int
    X: Native
    y: Native
    weights: Native
    counts: Native
    ways: Sequence[Native]  # cluster labels


class Misaligned(Exception):
    """Blocks of unknown size turned out to differ."""


def as_arrays(X: Any, y: Any, weights: Any, counts: Any, ways: Sequence[Any]) -> list[Any]:
    arrays: list[Any] = []
    given = list(map(unwrapped, (X, y, weights, counts, *ways)))
    first = next((a for a in given if is_dask(a) and not isinstance(a, da.Array)), None)
    for name, value in zip(_names(given), given, strict=True):
        if is_dask(value) and not isinstance(value, da.Array):
            value = _from_dataframe(value, name, first)
        elif first is not None and frames.is_pandas(value):
            raise ValueError(_UNPAIRED.format(name))
        elif not is_dask(value) and (value is not None or name in ("X", "y")):
            if name == "Cluster":
                check_not_names(value, arrays[0].shape[0])
            host: Native = host_codes(value)[0] if name == "Cluster" else read_array(NUMPY, value, name)
            host = np.where(host < 0, np.nan, host) if name == "Cluster" else host
            value = da.from_array(host, chunks=-1, name=False)
        if value is not None and not 1 <= value.ndim <= (2 if name in ("X", "y") else 1):
            raise ValueError(
                f"{name} has shape {value.shape}, but batches are not available for Dask input. "
                "X must be (n, p), y (n,) or (n, k), and the others (n,)."
            )
        arrays.append(value)
    return arrays


def aligned(arrays: list[Any]) -> list[Any]:
    """The arrays with the same rows in each block, as far as that is known, and with whole rows."""
    X, given = arrays[0], [a for a in arrays if a is not None]
    if not any(np.isnan(a.shape[0]) for a in given):
        for name, a in zip(_names(arrays), arrays, strict=True):
            if a is not None and len(a) != len(X):
                raise ValueError(
                    f"X has {len(X)} rows, but {name} has {len(a)}. Give one value for each row."
                )
        guide = max(given[:2], key=lambda a: a.numblocks[0]) if X.numblocks[0] == 1 else X
        if guide.ndim == 2 and guide.numblocks[1] > 1:  # whole rows would make the blocks that much larger
            guide = guide.rechunk({0: "auto", 1: -1})
        arrays = [None if a is None else a.rechunk({0: guide.chunks[0]}) for a in arrays]
    elif len({a.numblocks[0] for a in given}) > 1:
        raise Misaligned
    return [a if a is None or a.ndim == 1 else a.rechunk({1: -1}) for a in arrays]


def reduce_blocks(arrays: list[Any], task: Callable[[Part], Any], merge: Callable[..., Any]) -> Any:
    """One layer of graph for the whole tree, in which `task` stands once, so that it travels once."""
    name = f"anyols-{uuid.uuid4().hex}"
    nodes: list[Any] = [DataNode(f"{name}-task", task)]
    for i in range(arrays[0].numblocks[0]):
        parts = (None if a is None else TaskRef((a.name, i, *[0] * (a.ndim - 1))) for a in arrays)
        nodes.append(Task((name, 0, i), _on_block, nodes[0].ref(), i, *parts))
    level, depth = nodes[1:], 0
    while len(level) > 1:
        children, depth = [node.ref() for node in level], depth + 1
        starts = range(0, len(children), FAN_IN)
        level = [Task((name, depth, start), merge, *children[start : start + FAN_IN]) for start in starts]
        nodes += level
    layer, inputs = {node.key: node for node in nodes}, [a for a in arrays if a is not None]
    return Delayed(level[0].key, HighLevelGraph.from_collections(name, layer, inputs), layer=name).compute()


def _on_block(task: Callable[[Part], Any], number: int, *arrays: Native) -> Any:
    X, y, weights, counts, *ways = arrays
    if any(a is not None and len(a) != len(X) for a in arrays):
        raise Misaligned
    return task(Part(number, X, y, weights, counts, ways))


def _from_dataframe(frame: Any, name: str, first: Any) -> Any:
    def values(part: Any, partner: Any) -> Native:
        if not part.index.equals(partner.index):
            raise ValueError(_UNPAIRED.format(name))
        if name == "Cluster":  # as objects, nullable integers keep their digits
            return part.to_numpy(None if isinstance(part.dtype, np.dtype) else object)
        return read_array(NUMPY, part, name)

    if frame.npartitions != first.npartitions:
        raise ValueError(_UNPAIRED.format(name))
    meta = values(frame._meta, frame._meta)
    return frame.map_partitions(values, first, meta=meta, align_dataframes=False)


def _names(arrays: Sequence[Any]) -> list[str]:
    return ["X", "y", "weights", "counts", *["Cluster"] * (len(arrays) - 4)]
