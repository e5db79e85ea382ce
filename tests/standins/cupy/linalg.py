"""cuSOLVER does not raise. A matrix that fails gives NaN here, unless `cupyx.errstate` asks for an error."""

import math
from contextvars import ContextVar

import numpy as np
from cupy._core import data, launched, quiet
from numpy.linalg import LinAlgError

from standins import count

__all__ = ["LinAlgError", "cholesky", "eigh", "eigvalsh", "inv", "lstsq", "qr", "svd"]

lstsq = None  # array-api-compat asks for the name
_on_failure = ContextVar("on_failure", default="ignore")


def _matrices(a):
    if a.dtype.name in ("float16", "bfloat16"):
        raise TypeError(f"{a.dtype} is unsupported in linalg")
    return data(a)


def _attempt(function, a):
    try:
        return function(a) if np.isfinite(a).all() else None
    except LinAlgError:
        return None


@quiet
def _factor(function, a, launches=1):
    count.note(waits=_on_failure.get() == "raise")
    if (result := _attempt(function, a)) is None:
        if _on_failure.get() == "raise":
            raise LinAlgError("Error reported by cuSOLVER.")
        good = np.reshape(
            [_attempt(function, a[i]) is not None for i in np.ndindex(a.shape[:-2])], a.shape[:-2]
        )
        result = function(np.where(good[..., None, None], a, np.eye(*a.shape[-2:], dtype=a.dtype)))
        for part in result if isinstance(result, tuple) else [result]:
            part[~good] = np.nan
    if isinstance(result, tuple):
        return launched(result[0], a, launches=launches), *map(launched, result[1:])
    return launched(result, a, launches=launches)


def cholesky(a):
    return _factor(np.linalg.cholesky, _matrices(a), launches=4)


def inv(a):
    if a.ndim == 2 and a.flags.f_contiguous:
        return _factor(np.linalg.inv, _matrices(a), launches=5)
    return _factor(np.linalg.inv, _matrices(a).mT, launches=5).mT  # getrf sees the transpose


def eigh(a, UPLO="L"):
    return _factor(lambda a: np.linalg.eigh(a, UPLO), _matrices(a))


def eigvalsh(a, UPLO="L"):
    return _factor(lambda a: np.linalg.eigvalsh(a, UPLO), _matrices(a))


def svd(a, full_matrices=True, compute_uv=True):
    if max(a.shape[-2:]) > 32:
        count.note(looped=math.prod(a.shape[:-2]))
    return _factor(lambda a: np.linalg.svd(a, full_matrices, compute_uv), _matrices(a))


@quiet
def qr(a, mode="reduced"):
    count.note(looped=math.prod(a.shape[:-2]))
    result = np.linalg.qr(_matrices(a), mode)
    return launched(result, data(a)) if mode == "r" else (launched(result.Q, data(a)), launched(result.R))
