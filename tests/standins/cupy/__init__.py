"""A stand-in for CuPy, on NumPy, that the real array-api-compat wraps. Add only what CuPy 14 has."""

import numpy as _np
from cupy import _core, cuda, fft, linalg
from cupy._core import array, diagonal, matmul, ndarray, ufunc

from standins import count as _count

__version__ = "14.2.0"

_NUMPY_OWN = """
    bool_ broadcast_shapes complex64 complex128 complexfloating dtype e finfo float16 float32 float64 floating
    iinfo inf int8 int16 int32 int64 integer intp isdtype issubdtype nan newaxis number pi result_type
    signedinteger uint8 uint16 uint32 uint64 unsignedinteger
"""
_UFUNCS = """
    abs absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_or bitwise_xor
    ceil cos divide equal exp floor floor_divide greater greater_equal hypot invert isfinite isinf isnan
    left_shift less less_equal log log2 logical_and logical_not logical_or maximum minimum multiply negative
    not_equal power remainder right_shift sign sqrt square subtract true_divide trunc
"""
_REDUCTIONS = "all any argmax argmin max min prod sum"
_VIEWS = "broadcast_to expand_dims flip moveaxis squeeze swapaxes transpose"

globals().update({name: getattr(_np, name) for name in _NUMPY_OWN.split()})
for _names, _kind in ((_UFUNCS, ufunc), (_REDUCTIONS, _core.reduction), (_VIEWS, _core.view)):
    globals().update({name: _kind(getattr(_np, name)) for name in _names.split()})


def _mean(a, axis, **options):
    total = _np.sum(a, axis, **options)  # np.mean warns of no entries
    return total / (a.size / (total.size or 1))


mean = _core.reduction(_mean)


def asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    return array(a, dtype, copy, order or "K")


def ascontiguousarray(a, dtype=None):
    return array(a, dtype, False, "C")


def asnumpy(a):
    return a.get()


def empty(shape, dtype=float, order="C"):
    return _core.wrap(_np.full(shape, 77, dtype, order))  # a memory pool does not hand out zeros


def full(shape, fill_value, dtype=None, order="C"):
    return _core.launched(_np.full(shape, fill_value, dtype, order))


def zeros(shape, dtype=float, order="C"):
    return _core.launched(_np.zeros(shape, dtype, order))


def ones(shape, dtype=float, order="C"):
    return _core.launched(_np.ones(shape, dtype, order))


def empty_like(a, dtype=None):
    return _core.wrap(_np.full_like(a._host, 77, dtype))


def full_like(a, fill_value, dtype=None):
    return _core.launched(_np.full_like(a._host, fill_value, dtype))


def zeros_like(a, dtype=None):
    return full_like(a, 0, dtype)


def ones_like(a, dtype=None):
    return full_like(a, 1, dtype)


def eye(N, M=None, k=0, dtype=float, order="C"):
    return _core.launched(_np.eye(N, M, k, dtype, order), launches=2)


def arange(start, stop=None, step=1, dtype=None):
    return _core.launched(_np.arange(*((0, start) if stop is None else (start, stop)), step, dtype))


def round(a, decimals=0):
    return _core.launched(_np.round(_core.data(a), decimals), a._host)


def triu(m, k=0):
    return _core.launched(_np.triu(_core.data(m), k), m._host)


@_core.quiet
def cumsum(a, axis=None, dtype=None):
    return _core.launched(_np.cumsum(_core.data(a), axis, dtype), a._host)


@_core.quiet
def where(condition, x, y):
    operands = _core.data(condition), _core.operand(x), _core.operand(y)
    return _core.launched(_np.asarray(_np.where(*operands), order="C"), *operands)


def nonzero(a):
    _count.note(waits=1)
    return tuple(map(_core.launched, _np.nonzero(_core.data(a))))


def argsort(a, axis=-1, kind=None):
    if kind not in (None, "stable"):
        raise ValueError("kind can only be None or 'stable'")
    return _core.launched(_np.argsort(_core.data(a), axis, "stable"), a._host)


def searchsorted(a, v, side="left", sorter=None):
    order = None if sorter is None else _core.data(sorter)
    return _core.launched(_np.searchsorted(_core.data(a), _core.operand(v), side, order), v._host)


def take(a, indices, axis=None):
    indices = _core.data(indices) if isinstance(indices, ndarray) else indices
    return _core.gathered(_np.take(_core.data(a), indices, axis))


def take_along_axis(a, indices, axis):
    _count.note(launches=a.ndim - 1)  # an arange for each other axis
    return _core.gathered(_np.take_along_axis(_core.data(a), _core.data(indices), axis))


def concatenate(tup, axis=0, *, dtype=None):
    parts = [_core.data(a) for a in tup]
    joined = _np.asarray(_np.concatenate(parts, axis, dtype=dtype), order="C")
    return _core.launched(joined, *parts, launches=len(parts) if len(parts) <= 8 else 1)


def stack(tup, axis=0, *, dtype=None):
    return concatenate([_core.view(_np.expand_dims)(a, axis) for a in tup], axis, dtype=dtype)


def broadcast_arrays(*args):
    shape = _np.broadcast_shapes(*(a.shape for a in args))
    return tuple(_core.view(_np.broadcast_to)(a, shape) for a in args)


def reshape(a, newshape, order="C", *, copy=None):
    return a.reshape(newshape, order=order)
