"""Many tiny matrices in NumPy, with the batch as the innermost axis in memory.

A loop of array operations over the entries then beats a LAPACK call for each matrix. Elementwise
operations and einsum keep that layout, so the shapes stay (..., rows, columns).
"""

import math

import numpy as np

from anyols import _tuning
from anyols._backend.types import Native


def are_many_and_small(matrices: Native) -> bool:
    *batch, rows, columns = matrices.shape
    return bool(max(rows, columns) <= _tuning.TINY_MATRIX and math.prod(batch) >= _tuning.MANY_MATRICES)


def is_batch_last(a: Native) -> bool:
    return bool(a.ndim > 2 and a.strides[-3] == a.itemsize and a.shape[-3] > 1 and a.shape[-2:] != (1, 1))


def batch_last(matrices: Native) -> Native:
    if is_batch_last(matrices):
        return matrices
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(matrices, (-2, -1), (0, 1))), (0, 1), (-2, -1))


def invert_upper(upper: Native) -> Native:
    """Back substitution. The result is batch-last if `upper` is."""
    stacked = batch_last(upper)
    inverse = np.zeros_like(stacked)
    for i in reversed(range(upper.shape[-1])):
        inverse[..., i, i] = pivot = 1 / stacked[..., i, i]
        row = np.einsum("...j,...jk->...k", stacked[..., i, i + 1 :], inverse[..., i + 1 :, i + 1 :])
        np.multiply(row, -pivot[..., None], out=inverse[..., i, i + 1 :])
    return inverse if stacked is upper else np.ascontiguousarray(inverse)
