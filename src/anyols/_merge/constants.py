"""Columns that are constant within a window, as a dummy mostly is. The front path fits the others alone.

Sums cannot tell a constant from its rounding, so this compares the values themselves.
"""

from __future__ import annotations

from anyols._backend import Array, Backend
from anyols._data.moments import Moments
from anyols._data.source import Dense
from anyols._solve import bounds
from anyols._solve.cholesky import Factored
from anyols._solve.solution import Solution


def constant_columns(source: Dense, starts: Array) -> Array | None:
    """For the window that ends at each row, (..., n, p), or None if there are none.

    Without an intercept, only zeros count.
    """
    backend, xp, X, lead = source.backend, source.backend.xp, source.X, source.lead
    changes = X[..., 1:, :] != X[..., :-1, :] if lead else backend.widened(X) != 0
    if backend.all(changes):
        return None
    before = backend.running_sum(backend.cast(changes, backend.integer))
    constant = before[..., 1 - lead :, :] == backend.take_rows(before, starts)
    constant = constant & (xp.abs(backend.widened(X)) < 2.0**53)  # so that a shift can hold it
    return constant if backend.any(constant) else None


def set_aside(backend: Backend, moments: Moments, constant: Array) -> Moments:
    """Give each constant column, (..., 1, p), an axis to itself, on which the targets have nothing."""
    varies = _varies(backend, constant, moments.gram.shape[-1])
    gram = backend.add_diagonal(moments.gram * varies * varies.mT, 1 - varies)
    return moments.replace(gram=gram, cross=moments.cross * varies.mT)


def of_lower_rank(factored: Factored, found: Solution, constant: Array, values: Array) -> Solution:
    """The front path's solution once those axes are taken away. `values` has the constants."""
    source, frame, moments, factor, _ = factored
    backend, xp, varies = source.backend, source.backend.xp, _varies(source.backend, constant, source.m)
    x_shift, norms = xp.where(constant, backend.widened(values), frame.x_shift), factor.norms * varies
    noise = bounds.storage_noise(source, x_shift, moments.weight, norms[..., source.lead :])
    slack = bounds.uncertainty(source, x_shift, moments.weight, norms, noise, factor.error)
    return found.replace(
        x_shift=x_shift,
        rank=source.p - xp.sum(backend.cast(constant, backend.integer), axis=-1, keepdims=True),
        estimable=~constant.mT,
        W=factor.W * varies,
        span=backend.join(slack, factor.R.mT * varies, axis=-1),
        escalated=backend.full((1, 1), True, xp.bool),
    )


def _varies(backend: Backend, constant: Array, m: int) -> Array:
    ones = backend.full((1, m - constant.shape[-1]), 1.0)
    return backend.as_stack(backend.join(ones, backend.widened(~constant), axis=-1))
