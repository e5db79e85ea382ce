"""The choices of covariance, and labels for rows."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

from anyols._backend import Array, Backend, Native, Shape, is_host_data
from anyols._data.source import Dense
from anyols._inference.covariances import Covariance, named
from anyols._inputs import arrays
from anyols._inputs.labels import host_codes

_BY_NAME = {name.lower(): named(name) for name in ("classical", "known", "HC0", "HC1", "HC2", "HC3")}
_MOST_NAMES = 5  # a longer list is more likely labels of the wrong length


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Cluster:
    """Errors that may be correlated among rows with the same label, as R's `vcovCL(type="HC1")`.

    Parameters
    ----------
    groups, *more : array, (..., n)
        A label of any type for each row, in any order; with a formula, also a column's name. Leading axes are
        the fit's batch, and a null label counts as a missing value. Several arguments give multiway
        clustering, which allows for correlation among rows that share a label in any of them.

    Examples
    --------
    >>> cov = anyols.Cluster(["a", "a", "b", "b", "c", "c"])
    >>> anyols.fit([0, 1, 2, 3, 4, 5], [1, 2, 6, 7, 8, 12], cov=cov).summary().stderr.round(3)
    array([0.421, 0.06 ])
    """

    ways: tuple[Any, ...]

    def __init__(self, groups: Any, *more: Any) -> None:
        object.__setattr__(self, "ways", (groups, *more))

    def __repr__(self) -> str:
        return f"Cluster({', '.join(repr(way) if isinstance(way, str) else '...' for way in self.ways)})"


@dataclass(frozen=True)
class HAC:
    """Errors that may be correlated among nearby rows, as R's `NeweyWest(prewhite=FALSE, adjust=FALSE)`.

    Parameters
    ----------
    lags : int
        How many rows apart errors may be correlated. The rows are taken as equally spaced in time, so a row
        that is left out leaves a gap. The fit cannot have `counts`.

    Raises
    ------
    TypeError, ValueError
        If `lags` is not a whole number, or is negative.

    Examples
    --------
    >>> anyols.fit([0, 1, 2, 3, 4, 5], [1, 2, 6, 7, 8, 12], cov=anyols.HAC(1)).summary().stderr.round(3)
    array([0.267, 0.114])
    """

    lags: int

    def __post_init__(self) -> None:
        if isinstance(self.lags, bool) or not isinstance(self.lags, numbers.Integral):
            raise TypeError(f"lags must be a whole number of rows, but it is {self.lags!r}.")
        if self.lags < 0:
            raise ValueError(f"lags must be 0 or more, but it is {self.lags}. HAC(0) is the same as HC0.")


def labels_of(cov: Any) -> dict[str, Any]:
    """The labels of each way of clustering, under the names that messages use."""
    if not isinstance(cov, Cluster):
        return {}
    return {
        f"Cluster's way {i + 1}" if len(cov.ways) > 1 else "Cluster": way for i, way in enumerate(cov.ways)
    }


def read_kind(cov: Any) -> Covariance:
    if isinstance(cov, str) and (kind := _BY_NAME.get(cov.lower())) is not None:
        return kind
    if isinstance(cov, HAC):
        return named("HAC", int(cov.lags))
    if isinstance(cov, Cluster):
        return named("cluster", len(cov.ways))
    raise (ValueError if isinstance(cov, str) else TypeError)(
        'cov must be "classical", "known", "HC0", "HC1", "HC2", "HC3", anyols.Cluster(labels) or '
        f"anyols.HAC(lags), but it is {cov!r:.60}."
    )


def read_cov(cov: Any, source: Dense) -> tuple[Covariance, list[Array], Dense]:
    """The covariance; the codes of each way of clustering, (..., n, 1); and the source, with a weight of 0
    in the rows to drop for a null label."""
    kind, ways, batch = read_kind(cov), [], source.batch
    if isinstance(cov, HAC) and source.repeats:
        raise ValueError("HAC needs each row's place in time, so it cannot take counts. Repeat the rows.")
    for name, labels in labels_of(cov).items():
        check_not_names(labels, source.n)
        codes = _read_codes(source.backend, arrays.unwrapped(labels), name, source.n)
        if not arrays.broadcasts_to(codes.shape[:-2], batch):
            raise ValueError(
                f"{name} has labels of shape {tuple(codes.shape[:-1])}, but the batch shape is {batch}. "
                "For multiway clustering, pass each way as an argument of its own."
            )
        codes, source = without_nulls(arrays.with_axes(codes, len(batch) + 2), name, source)
        ways.append(codes)
    return kind, ways, source


def check_not_names(labels: Any, n: float) -> None:
    """Refuse a column's name, or a short list of them, where the labels of n rows belong."""
    names = [labels] if isinstance(labels, str) else labels
    if not isinstance(names, (list, tuple)) or not 0 < len(names) <= _MOST_NAMES or len(names) == n:
        return
    if all(isinstance(name, str) for name in names) and len(set(names)) == len(names):
        quoted = [f'"{name}"' for name in names]
        raise ValueError(
            f"Cluster needs one label for each row, but was given {labels!r}. With a formula, name each "
            f"column in an argument of its own: Cluster({', '.join(quoted)}). Otherwise pass the columns "
            f"themselves: Cluster({', '.join(f'data[{name}]' for name in quoted)})."
        )


def without_nulls(codes: Array, name: str, source: Dense) -> tuple[Array, Dense]:
    """Deal with the codes that are −1 as with any missing value, and make them 0."""
    home = source.backend.for_inputs([codes, *source.arrays])
    if home.readable and home.all(codes >= 0):
        return codes, source
    xp, null = home.xp, codes < 0
    for factors in (source.weights, source.counts):
        null = null if factors is None else null & (home.widened(factors) != 0)
    if home.readable and not source.drop and home.any(null):
        row = int(xp.min(xp.nonzero(null)[-2]))
        raise ValueError(
            f'{name} has a missing label at row {row}. Pass missing="drop" to leave out such rows.'
        )
    weights = home.full((1, 1), 1.0) if source.weights is None else home.widened(source.weights)
    weights = xp.where(
        null, 0.0 if source.drop else math.nan, xp.where(codes < 0, home.detach(weights), weights)
    )
    return xp.where(codes < 0, 0, codes), source.replace(weights=weights)


def without_null_rows(codes: Native, name: str, source: Dense) -> Dense:
    """The same for codes (n,) on the host."""
    if codes.min(initial=0) >= 0:
        return source
    return without_nulls(
        arrays.with_axes(source.backend.from_host(codes)[:, None], source.X.ndim), name, source
    )[1]


def check_label_count(shape: Shape, name: str, n: int) -> None:
    if not shape or shape[-1] != n:
        ways = ", and each way of clustering as an argument of its own" * (
            len(shape) > 1 and name != "groups"
        )
        raise ValueError(
            f"{name} has labels of shape {shape}, but X has {n} rows. Give one label for each row{ways}."
        )


def _read_codes(home: Backend, labels: Any, name: str, n: int) -> Array:
    """Codes from 0 in each member, and −1 for null labels."""
    on_host = is_host_data(labels)
    given = home.adopt(host_codes(labels)[0] if on_host else labels, name)
    check_label_count(tuple(given.shape), name, n)
    if n == 0 or (on_host and given.ndim == 1):
        return given[..., None]
    home = home.for_inputs([given])
    backend, keys = home.worker([given]), home.detach(given)[..., None]
    keys = keys if backend is home else home.to_host(keys)
    null = keys < 0 if on_host else keys != keys
    return home.reclaim(backend.xp.where(null, -1, backend.codes(keys)))
