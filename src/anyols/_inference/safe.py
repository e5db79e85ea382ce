"""Arithmetic that neither overflows nor puts NaN into a gradient."""

import math

from anyols._backend import Array, Backend


def directions(backend: Backend, z: Array) -> tuple[Array, Array]:
    """The rows of z at unit length, and their lengths."""
    xp = backend.xp
    peak = xp.sum(xp.abs(backend.detach(z)), axis=-1, keepdims=True)
    z = z / xp.where(peak > 0, peak, 1.0)
    length = safe_sqrt(backend, xp.sum(z * z, axis=-1, keepdims=True))
    return z / xp.where(length > 0, length, 1.0), peak * length


def masked(backend: Backend, a: Array, keep: Array, other: float = math.nan) -> Array:
    """`where`, without its copy if there is nothing to replace."""
    return a if backend.readable and backend.all(keep) else backend.xp.where(keep, a, other)


def safe_sqrt(backend: Backend, a: Array) -> Array:
    """0 for what is not positive, with a derivative of 0 there too. NaN stays."""
    xp = backend.xp
    return xp.where(a <= 0, 0.0, xp.sqrt(xp.where(a <= 0, 1.0, a)))
