"""Tall products as stacks of small ones.

OpenBLAS first copies the operands of syrk, and of any product of over a million terms. Smaller products run
in place, which at these widths is up to twice as fast.
"""

import itertools

import numpy as np

from anyols._backend.arithmetic import RUN
from anyols._backend.types import Native


def sizes(a: Native) -> tuple[int, int] | None:
    """The columns of a strip and the rows of a run that are fastest for aᵀa, or None if syrk is."""
    width, by_row = a.shape[-1], a.strides[-1] < a.strides[-2]
    if width < 4 or a.size < 4 * RUN * width or (width > 56 and not by_row):
        return None
    if width * a.itemsize <= 416:
        return min(width // 2, 16 if a.itemsize == 4 and width > 24 else 8), RUN
    return (24, RUN // 6) if a.itemsize == 8 and width <= 400 else None


def gram(a: Native, strip: int, run: int) -> Native:
    """aᵀa in float64, a strip of its lower triangle at a time."""
    *batch, rows, width = a.shape
    whole, result = rows - rows % RUN, np.empty((*batch, width, width))
    runs = a[..., :whole, :].reshape(*batch, rows // RUN, RUN // run, run, width)
    for start, stop in itertools.pairwise([*range(0, width, strip), width]):
        products = runs[..., start:stop].mT @ runs[..., : max(stop, 2 * strip)]  # a square would go to syrk
        sums = products.sum(axis=(-4, -3), dtype=np.float64)[..., :stop]
        result[..., start:stop, :stop], result[..., :stop, start:stop] = sums, sums.mT
    return result + (rest := a[..., whole:, :]).mT @ rest if whole < rows else result


def product(a: Native, b: Native) -> Native:
    """a @ b, for a tall a and a small b."""
    run = RUN // 12
    result, whole = np.empty((len(a), b.shape[1]), np.result_type(a, b)), len(a) - len(a) % run
    np.matmul(a[:whole].reshape(-1, run, len(b)), b, out=result[:whole].reshape(-1, run, b.shape[1]))
    result[whole:] = a[whole:] @ b
    return result
