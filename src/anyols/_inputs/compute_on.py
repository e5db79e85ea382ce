"""Choose a GPU for host data."""

import math
import re
from typing import Any

from anyols import _backend
from anyols._backend import Array, Backend, backend_of
from anyols._backend.numpy.threads import cores
from anyols._data.source import Dense


def read_compute_on(compute_on: Any, source: Dense) -> Backend | None:
    """The GPU to send the rows through, or None to work where they are."""
    if compute_on is None:
        return None
    if not (match := re.fullmatch(r"auto|cuda(?::(\d+))?", str(compute_on))):
        raise ValueError(
            f'compute_on must be None, "auto", "cuda" or one like "cuda:1", but it is {compute_on!r}.'
        )
    if source.sparse:
        if match[0] != "auto" and source.X.names is None:  # type: ignore[attr-defined]
            raise ValueError("compute_on cannot send a sparse X to a GPU. Leave it out.")
        return None
    home, index = source.backend.for_inputs(source.arrays), None if match[1] is None else int(match[1])
    if match[0] == "auto":
        worthwhile = (
            not home.traced
            and _outweighs_the_transfer(source.X, source.y)
            and home.gpu_index(source.X) is None
        )
        try:
            like = _backend.gpu_array(None) if worthwhile else None
        except ImportError:
            return None
        return None if like is None else backend_of(like)
    if home.traced:
        raise ValueError(
            "compute_on cannot move data under a transform or a compiler. Move X to the GPU first."
        )
    if (own := home.gpu_index(source.X)) is not None:
        if index not in (None, own):
            raise ValueError(f"compute_on is {match[0]!r}, but X is on GPU {own}. It moves only host data.")
        return None
    if (like := _backend.gpu_array(index)) is None:
        raise ValueError(
            f"compute_on is {match[0]!r}, but neither PyTorch nor CuPy finds that GPU. Install one of them "
            'with CUDA, or pass "auto" to use the CPU where there is no GPU.'
        )
    return backend_of(like)


def _outweighs_the_transfer(X: Array, y: Array) -> bool:
    """By arithmetic, not measurement: sending an entry takes about as long as 64 flops take on one core."""
    flops = X.shape[-1] + 2 * y.shape[-1]  # for each entry of X
    return bool(flops > 64 * cores() and flops * math.prod(X.shape) > 1e11)
