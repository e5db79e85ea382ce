"""Tail probabilities and quantiles, from SciPy on the host. They have no derivatives."""

from collections.abc import Sequence

import numpy as np

from anyols._backend import Array, Backend, Native, Spec, Task

_TAIL, _LOG_TAIL, _QUANTILE = range(3)
_FAR = 1e-290  # a tail that is about to underflow


def tail(backend: Backend, root: Array, df_num: Array, df_den: Array, log: bool = False) -> Array:
    """P(F > root²), or its logarithm. With df_num = 1 that is the two-sided tail of Student's t.

    With an infinite df_den, df_num·F is chi-squared.
    """
    return _call(backend, _LOG_TAIL if log else _TAIL, root, df_num, df_den)


def quantile(backend: Backend, level: float, df: Array) -> Array:
    """The t for which P(|T| < t) is `level`."""
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, as in 0.95, but it is {level!r}.")
    share = backend.full((1, 1), (1 - float(level)) / 2)
    return _call(backend, _QUANTILE, share, backend.clip(backend.widened(df), 1))


def _call(backend: Backend, function: int, *arrays: Array) -> Array:
    axes = max(a.ndim for a in arrays)
    given = [backend.detach(backend.widened(a))[(*[None] * (axes - a.ndim), ...)] for a in arrays]
    return backend.for_inputs(given).call(_EVALUATE, given, [function])[0]


def _run(backend: Backend, arrays: Sequence[Array], options: Sequence[int]) -> list[Array]:
    import scipy.special as special

    values = [backend.to_host(a).astype(float, copy=False) for a in arrays]
    with np.errstate(all="ignore"):
        if options[0] == _QUANTILE:
            distinct, places = np.unique(values[1], return_inverse=True)
            share = values[0].flat[0]
            result = -np.where(np.isinf(distinct), special.ndtri(share), special.stdtrit(distinct, share))[
                places
            ]
        else:
            of_family = _chi_squared_tail if np.isinf(values[2]).all() else _f_tail
            result = of_family(*np.broadcast_arrays(*values), log=options[0] == _LOG_TAIL)
        return [backend.from_host(result)]


def _f_tail(root: Native, df_num: Native, df_den: Native, *, log: bool) -> Native:
    import scipy.special as special

    result = special.fdtrc(df_num, df_den, root * root)
    if log:
        high, far = result > 0.5, (result < _FAR) & np.isfinite(root)
        result = np.log(result)
        result[high] = np.log1p(-special.fdtr(df_num[high], df_den[high], root[high] ** 2))
        if far.any():
            result[far] = _log_far_tail(np.abs(root[far]), df_num[far], df_den[far])
    return result


def _chi_squared_tail(root: Native, df_num: Native, df_den: Native, *, log: bool) -> Native:
    """Q(a, x). Far out, its logarithm comes from Legendre's continued fraction."""
    import scipy.special as special

    a, x = df_num / 2, df_num * root * root / 2
    result = special.gammaincc(a, x)
    if log:
        far = (result < _FAR) & np.isfinite(x)
        result = np.where(result > 0.5, np.log1p(-special.gammainc(a, x)), np.log(result))
        a, x, fraction = a[far], x[far], x[far]
        for j in reversed(range(20)):
            fraction = x + (j + 1 - a) / (1 + (j + 1) / fraction)
        result[far] = a * np.log(x) - x - np.log(fraction) - special.gammaln(a)
    return result


def _log_far_tail(root: Native, df_num: Native, df_den: Native) -> Native:
    """log Iₓ(a, b) by its continued fraction (DLMF 8.17.22), which so far out needs only a few terms."""
    import scipy.special as special

    a, b, log_odds = df_den / 2, df_num / 2, 2 * np.log(root) + np.log(df_num / df_den)
    log_x, log_rest = -np.logaddexp(0, log_odds), -np.logaddexp(0, -log_odds)
    x, fraction = np.exp(log_x), np.ones_like(a)
    for j in reversed(range(20)):
        fraction = 1 + (j + 1) * (b - j - 1) * x / ((a + 2 * j + 1) * (a + 2 * j + 2)) / fraction
        fraction = 1 - (a + j) * (a + b + j) * x / ((a + 2 * j) * (a + 2 * j + 1)) / fraction
    return a * log_x + b * log_rest - np.log(a * fraction) - special.betaln(a, b)


def _specs(backend: Backend, arrays: Sequence[Array], options: Sequence[int]) -> list[Spec]:
    lengths = zip(*(a.shape for a in arrays), strict=True)
    return [(tuple(next((n for n in axis if n != 1), 1) for axis in lengths), backend.wide)]


_EVALUATE = Task("distribution", _run, _specs).registered()
