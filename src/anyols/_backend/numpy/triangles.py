"""Invert a large triangular matrix in NumPy, which has no routine for it."""

from __future__ import annotations

import numpy as np

from anyols._backend.numpy import threads
from anyols._backend.portable import Backend
from anyols._backend.types import Native


def invert_by_halves(backend: Backend, upper: Native, out: Native) -> Native:
    """[[A, B], [0, C]]⁻¹ = [[A⁻¹, −A⁻¹·B·C⁻¹], [0, C⁻¹]], in a fraction of the general inverse's time."""
    if (size := upper.shape[-1]) <= 32:
        out[...] = backend.invert_upper(upper)
        return out
    head, tail = slice(size // 2), slice(size // 2, size)
    workers = 2 if size >= 512 and threads.held() else 1
    first, last = backend.map(
        lambda part: invert_by_halves(backend, upper[..., part, part], out[..., part, part]),
        [head, tail],
        workers,
    )

    def fill(strip: slice) -> None:  # A⁻¹ is zero to the left of the strip's first row
        right = slice(strip.start, head.stop)
        np.matmul(-first[..., strip, right] @ upper[..., right, tail], last, out=out[..., strip, tail])

    middle = head.stop * 4 // 9
    backend.map(
        fill, [slice(0, middle), slice(middle, head.stop)] if size >= 256 else [slice(0, head.stop)], workers
    )
    return out
