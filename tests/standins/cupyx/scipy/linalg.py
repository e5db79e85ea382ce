import numpy as np
from cupy._core import data, launched, quiet


@quiet
def solve_triangular(a, b, trans=0, lower=False):
    a, b = data(a), data(b)
    if a.shape[:-2] != b.shape[: a.ndim - 2]:
        raise ValueError("incompatible batch count")
    if trans not in (0, "N"):
        a, lower = a.mT, not lower
    x = np.array(b, a.dtype)  # b takes a's type, even a narrower one
    size = a.shape[-1]
    for i in range(size) if lower else reversed(range(size)):
        row, known = slice(i, i + 1), slice(i) if lower else slice(i + 1, size)
        x[..., row, :] = (x[..., row, :] - a[..., row, known] @ x[..., known, :]) / a[..., row, row]
    return launched(np.ascontiguousarray(x.mT).mT, a, b, launches=5)  # column-major, as trsm leaves it
