"""Shift and weigh a block of rows in NumPy, with long inner loops and few copies."""

import math

import numpy as np

from anyols._backend.arithmetic import RUN
from anyols._backend.numpy.columns import Columns
from anyols._backend.panel import JoinedPanel, Panel
from anyols._backend.portable import Backend
from anyols._backend.types import DType, Native


def narrow_panel(
    backend: Backend,
    lead: int,
    X: tuple[Native, Native],
    y: tuple[Native, Native],
    dtype: DType,
    factors: Native,
    used: Native,
) -> Panel:
    """A few columns in one column-major array, whose inner loops are long."""
    batch, m = X[0].shape[:-2], lead + X[0].shape[-1]
    if batch or y[0].ndim > 2 or X[1].ndim > 2:
        batch = np.broadcast_shapes(*(a.shape[:-2] for a in (*X, *y, factors) if a is not None))
    whole: Native = np.empty((*batch, m + y[0].shape[-1], X[0].shape[-2]), dtype).mT
    panel = JoinedPanel(backend, whole, lead, m)
    whole[..., :lead] = 1.0 if factors is None else factors
    _subtract_into(panel.X, *backend.unrounded(*X))
    _subtract_into(panel.y, *backend.unrounded(*y))
    if factors is not None:
        _weigh(whole[..., lead:], panel.ones if lead else factors, None)
        _clear(whole, used)
    return panel


def _subtract_into(out: Native, a: Native, shift: Native) -> None:
    rows = a.shape[-2]
    if rows > RUN and rows % RUN == 0 and a.shape[-1] > 4 and a.strides[-1] < a.strides[-2]:
        # Transposing a run at a time reads each cache line from memory only once.
        a, out = (c.reshape(*c.shape[:-2], rows // RUN, RUN, c.shape[-1]) for c in (a, out))
        shift = shift[..., None, :, :]
    exact = out.dtype if out.itemsize >= shift.itemsize else shift.dtype
    np.subtract(a.mT, shift.mT, out=out.mT, dtype=exact, order="C")


def shifted(
    backend: Backend, a: Native, shift: Native, dtype: DType, factors: Native, used: Native
) -> Native:
    copied, (a, shift) = type(a) is Columns, backend.unrounded(a, shift)
    factors = used if factors is None else factors
    if copied and (factors is None or factors.shape[:-2] == a.shape[:-2]):
        return _weigh(a.astype(dtype, copy=False), factors, used)
    is_plain = factors is None and used is None and a.dtype == dtype
    if is_plain and a.shape[-2] > RUN and _blas_can_read(a) and not shift.any():
        return a
    if factors is not None and factors.shape[:-2] != a.shape[:-2]:
        a = np.broadcast_to(a, np.broadcast_shapes(a.shape, factors.shape))
    *batch, rows, columns = a.shape
    if rows >= RUN and columns > 1 and a.flags.c_contiguous and shift.shape[:-2] == a.shape[:-2]:
        # NumPy's inner loop is slow on short rows, so string several together.
        group = math.gcd(rows, 40)
        long_rows = a.reshape(*batch, rows // group, group * columns)
        result = _subtract(
            long_rows, shift.repeat(group, axis=-2).reshape(*batch, 1, group * columns), dtype
        ).reshape(a.shape)
    else:
        result = _subtract(a, shift, dtype)
    return _weigh(result, factors, used)


def _blas_can_read(a: Native) -> bool:
    return bool(a.flags.aligned and min(a.strides[-2:]) == a.itemsize)


def _subtract(a: Native, shift: Native, dtype: DType) -> Native:
    return np.subtract(a, shift, dtype=np.promote_types(dtype, shift.dtype)).astype(dtype, copy=False)


def _weigh(a: Native, factors: Native, used: Native) -> Native:
    if factors is not None:
        a *= factors.astype(a.dtype, copy=False)
    return _clear(a, used)


def _clear(a: Native, used: Native) -> Native:
    """A factor of zero has cleared the unused rows already, unless they held NaN or infinity."""
    if used is not None and not used.all() and not np.isfinite(np.dot(flat := a.ravel("K"), flat)):
        by_row = used.shape[-1] == 1  # which is quicker
        a[np.broadcast_to(~used[..., 0], a.shape[:-1]) if by_row else np.broadcast_to(~used, a.shape)] = 0
    return a
