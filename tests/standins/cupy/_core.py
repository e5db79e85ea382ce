"""Arrays, and the kernels that their operators launch."""

from operator import attrgetter

import numpy as np
from cupy.cuda import Device, runtime

from standins import count

quiet = np.errstate(all="ignore")  # kernels do not warn


def wrap(host, device=None):
    result = object.__new__(ndarray)
    result._host, result._device = np.asarray(host), runtime.getDevice() if device is None else device
    return result


def operand(value):
    """A kernel takes scalars, and arrays on the current device."""
    if isinstance(value, ndarray):
        if value._device != runtime.getDevice():
            raise ValueError(
                f"The device where the array resides ({value._device}) is different from the current device "
                f"({runtime.getDevice()}). Peer access is unavailable between these devices."
            )
        return value._host
    if isinstance(value, (int, float, complex, np.generic)):
        return value
    raise TypeError(f"Unsupported type {type(value)}")


def data(value):
    if not isinstance(value, ndarray):
        raise TypeError(f"'a' must be a cupy.ndarray object, not {type(value)}")
    return operand(value)


def launched(written, *read, launches=1):
    """Count a kernel, and give what it wrote as an array on the current device."""
    result = wrap(written)
    if count.OPEN and result.size:
        arrays = [a for a in (result._host, *read) if isinstance(a, np.ndarray)]
        count.note(
            launches=launches, bytes=sum(count.entries(a.shape, a.strides) * a.itemsize for a in arrays)
        )
    return result


def gathered(written):
    written = np.asarray(written, order="C")
    return launched(written, written)


class ufunc:
    def __init__(self, function):
        self._function = function

    @quiet
    def __call__(self, *args, out=None, dtype=None):
        args = [operand(a) for a in args]
        written = self._function(*args, out=None if out is None else data(out), dtype=dtype, order="C")
        result = launched(written, *args)
        return result if out is None else out

    @quiet
    def at(self, a, indices, b):
        if a.dtype.name not in ("int32", "int64", "uint32", "uint64", "float16", "float32", "float64"):
            raise TypeError(f"cupy.add.at does not support {a.dtype}")
        self._function.at(data(a), data(indices), operand(b))
        launched(data(a), data(indices), operand(b))


def reduction(function):
    @quiet
    def reduce(a, axis=None, *, keepdims=False, **options):
        return launched(np.asarray(function(data(a), axis, keepdims=keepdims, **options), order="C"), data(a))

    return reduce


@quiet
def matmul(a, b, out=None):
    a, b = data(a), data(b)
    dtype, batched = np.promote_types(a.dtype, b.dtype), max(a.ndim, b.ndim) > 2

    def for_cublas(x):
        usable = x.dtype == dtype and (x.flags.c_contiguous or (x.flags.f_contiguous and not batched))
        return x if usable else launched(np.array(x, dtype, order="C"), x)._host

    a, b = for_cublas(a), for_cublas(b)
    same = a.ctypes.data == b.ctypes.data
    if same:  # NumPy would call syrk, whose result is symmetric to the bit
        b = b.copy(order="K")
    product = np.asarray(a @ b, order="C")
    if min(a.ndim, b.ndim) >= 2 and min(a.shape[-2:]) > 64:  # gemm may sum some tiles in two parts
        half = a.shape[-1] // 2
        product[..., :64, :] = a[..., :64, :half] @ b[..., :half, :] + a[..., :64, half:] @ b[..., half:, :]
    result = launched(product, *([a] if same else [a, b]))
    if out is None:
        return result
    if out.flags.c_contiguous and out.dtype == dtype:
        data(out)[...] = product
    else:
        out[...] = result
    return out


@quiet
def array(obj, dtype=None, copy=True, order="K", *, blocking=False):
    if isinstance(obj, ndarray):
        host = np.array(
            obj._host, dtype, copy=copy or obj._device != runtime.getDevice() or None, order=order
        )
        return obj if host is obj._host else launched(host, obj._host)
    host = np.array(obj, dtype, order=order)
    if host.dtype.char not in "?bhilqBHILQefdFD" and host.dtype.name != "bfloat16":
        raise ValueError(f"Unsupported dtype {host.dtype}")
    return launched(host)


def read_key(key):
    """NumPy's form of an index, and whether it gathers."""
    key = [operand(k) if isinstance(k, ndarray) else k for k in (key if isinstance(key, tuple) else (key,))]
    arrays = [np.asarray(k) for k in key if isinstance(k, (np.ndarray, list))]
    for index in arrays:
        if index.dtype == bool and index.size:  # the host needs the number of entries that a mask picks
            count.note(waits=1, launches=2)
    return tuple(key) if any(k is ... for k in key) else (*key, ...), bool(arrays)


def binary(function):
    """An operator, and its reflected and in-place forms."""
    kernel = ufunc(function)
    return lambda a, b: kernel(a, b), lambda a, b: kernel(b, a), lambda a, b: kernel(a, b, out=a)


def unary(function):
    return lambda a: ufunc(function)(a)


def view(function):
    return lambda a, *args, **options: wrap(function(a._host, *args, **options), a._device)


def diagonal(a, offset=0, axis1=0, axis2=1):
    host = a._host.diagonal(offset, axis1, axis2)
    host.flags.writeable = a.flags.writeable  # unlike NumPy's
    return wrap(host, a._device)


class ndarray:
    __module__ = "cupy"
    __array_ufunc__ = __hash__ = None

    shape, ndim, size, dtype, itemsize, nbytes, strides, flags = (
        property(attrgetter(f"_host.{name}"))
        for name in ("shape", "ndim", "size", "dtype", "itemsize", "nbytes", "strides", "flags")
    )
    T, mT = property(view(np.transpose)), property(view(np.matrix_transpose))
    diagonal, swapaxes, transpose = diagonal, view(np.ndarray.swapaxes), view(np.ndarray.transpose)
    sum, all, any, max, min = map(reduction, (np.sum, np.all, np.any, np.max, np.min))

    __add__, __radd__, __iadd__ = binary(np.add)
    __sub__, __rsub__, __isub__ = binary(np.subtract)
    __mul__, __rmul__, __imul__ = binary(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = binary(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = binary(np.floor_divide)
    __mod__, __rmod__, __imod__ = binary(np.remainder)
    __pow__, __rpow__, __ipow__ = binary(np.power)
    __and__, __rand__, __iand__ = binary(np.bitwise_and)
    __or__, __ror__, __ior__ = binary(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = binary(np.bitwise_xor)
    __lt__, __gt__ = binary(np.less)[:2]
    __le__, __ge__ = binary(np.less_equal)[:2]
    __eq__, __ne__ = binary(np.equal)[0], binary(np.not_equal)[0]
    __neg__, __invert__, __abs__ = map(unary, (np.negative, np.invert, np.absolute))
    __matmul__ = matmul

    @property
    def device(self):
        return Device(self._device)

    def __dlpack_device__(self):
        return 2, self._device  # CUDA's code

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def get(self):
        count.note(waits=1)
        return self._host.copy(order="C")

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __repr__(self):
        return repr(self.get())

    def __format__(self, spec):
        return format(self.get(), spec)

    def __reduce__(self):
        return array, (self.get(),)

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    @quiet
    def astype(self, dtype, order="K", copy=True):
        host = self._host.astype(dtype, order, copy=copy)
        return self if host is self._host else launched(host, data(self))

    def copy(self, order="C"):
        return launched(self._host.copy(order), self._host)  # on the current device, wherever this one is

    def reshape(self, *shape, order="C", copy=None):
        try:
            return wrap(self._host.reshape(*shape, order=order, copy=False), self._device)
        except ValueError:
            return launched(self._host.reshape(*shape, order=order), self._host)

    def ravel(self):
        return self.reshape(-1)

    def __getitem__(self, key):
        key, gathers = read_key(key)
        return gathered(data(self)[key]) if gathers else wrap(self._host[key], self._device)

    @quiet
    def __setitem__(self, key, value):
        key, scatters = read_key(key)
        if isinstance(value, np.ndarray) and value.ndim and not scatters:
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        value = data(value) if isinstance(value, ndarray) else value
        data(self)[key] = value
        if count.OPEN:
            launched(self._host[key], value)
