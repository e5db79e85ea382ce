"""The warnings and exceptions that anyols defines."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


class RankWarning(UserWarning):
    """Some columns of X depend on others, so the data cannot identify their slopes.

    That includes having more columns than rows. Many sets of slopes then fit equally well, and `coef` is the
    one of least Euclidean norm in X's own units, with the intercept outside the norm. `Fit.estimable` marks
    the slopes that all of them share. A call gives at most one warning, however many regressions it fits,
    and names up to ten of the columns. There is none with `ridge > 0`.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=anyols.RankWarning):
    ...     anyols.fit([[0, 0], [1, 1], [2, 2]], [0, 2, 4]).coef.round(6)
    array([1., 1.])
    """


class InferenceWarning(UserWarning):
    """A variance is NaN, because of a row of leverage 1 or a negative multiway estimate.

    Examples
    --------
    >>> import warnings
    >>> fit = anyols.fit([0, 0, 0, 1], [1, 2, 3, 9], cov="HC3")  # one row decides the slope
    >>> with warnings.catch_warnings(action="ignore", category=anyols.InferenceWarning):
    ...     fit.summary().stderr.round(3)
    array([0.707,   nan])
    """


class TooLargeError(ValueError, MemoryError):
    """The factors of a problem cannot fit in memory."""


class BadValues(Exception):
    """A pass met a value that cannot be fitted. The pipeline catches this and tells the user where it is."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the user's own line, however deep in the package the call is."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "anyols":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Around an integration's imports: say what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"anyols.{extra} needs {error.name}. Install anyols with its extra: anyols[{extra}]"
        raise ModuleNotFoundError(message, name=error.name) from error
