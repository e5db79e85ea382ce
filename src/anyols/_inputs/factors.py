"""The factors to absorb: their labels in a fit, and the effects of new rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anyols._backend import Array, Backend, Native, backend_of, is_dask, is_host_data
from anyols._data.source import Dense
from anyols._effects.demean import Labels
from anyols._inputs import frames
from anyols._inputs.arrays import unwrapped
from anyols._inputs.cov import without_null_rows
from anyols._inputs.labels import host_codes, is_list_of_columns, places_among
from anyols._inputs.layout import Factor, listed


def named_factors(absorb: Any) -> dict[str, Any]:
    """Each factor's labels, by its name."""
    if absorb is None or isinstance(absorb, Mapping):
        return {str(name): labels for name, labels in (absorb or {}).items()}
    if isinstance(absorb, str):
        raise TypeError(
            f"absorb must hold a label for each row, as in absorb=data[{absorb!r}]. To name a column, use "
            f'anyols.formula.fit("y ~ x | {absorb}", data).'
        )
    if is_list_of_columns(absorb):
        columns = list(absorb)
    elif hasattr(table := frames.as_table(absorb, "absorb"), "columns"):
        return {str(column.name): column.to_native() for column in table.iter_columns()}
    else:
        columns = (
            [absorb[:, j] for j in range(absorb.shape[1])] if getattr(absorb, "ndim", 1) == 2 else [absorb]
        )
    names = [_own_name(column) for column in columns]
    unique = {name for name, count in Counter(names).items() if name and count == 1}
    return {
        name if name in unique else f"factor{j}": column
        for j, (name, column) in enumerate(zip(names, columns, strict=True))
    }


def for_messages(factors: Mapping[str, Any]) -> dict[str, Any]:
    return {f"absorb's factor {name!r}": labels for name, labels in factors.items()}


def read_factors(given: Mapping[str, Any], source: Dense) -> tuple[tuple[Factor, ...], Labels, Dense]:
    """Also the source, with a weight of 0 in the rows to drop for a null label."""
    factors, codes = [], []
    for name, (subject, labels) in zip(given, for_messages(given).items(), strict=True):
        own, levels = _coded(labels, subject, source.n)
        if (kept := without_null_rows(own, subject, source)) is not source:
            own, source = np.maximum(own, 0), kept
        factors.append(Factor(name, levels))
        codes.append(own)
    return tuple(factors), Labels(codes, [max(1, len(factor.levels)) for factor in factors]), source


def read_places(
    factors: Sequence[Factor], absorb: Any, source: Dense, excused: Native = False
) -> tuple[list[Native], Dense]:
    """Where each new row's level is among all the factors' levels, or −1; and the source without those rows.

    An unseen level is an error, except in rows that are `excused` or have no other use.
    """
    given, names, start, found = named_factors(absorb), [factor.name for factor in factors], 0, []
    by_name = isinstance(absorb, Mapping) or hasattr(absorb, "columns")
    if set(names) <= set(given):
        given = {name: given[name] for name in names}
    elif len(given) != len(names) or (by_name and not all(name.startswith("factor") for name in names)):
        raise ValueError(
            f"This fit absorbed {listed(names)}, so pass absorb= with each row's labels for those."
        )
    for factor, (subject, labels) in zip(factors, for_messages(given).items(), strict=True):
        codes, distinct = _coded(labels, subject, source.n)
        places = np.append(places_among(factor.levels, distinct), -1)[codes]
        unseen = (places < 0) & (codes >= 0) & ~np.asarray(excused)
        if unseen.any() and (unseen := unseen & _in_use(source)).any():
            raise ValueError(
                f"absorb has levels of {factor.name!r} that the fit has no effect for: "
                f"{listed([repr(label) for label in distinct[np.unique(codes[unseen])].tolist()])}."
            )
        if source.k:
            source = without_null_rows(places, subject, source)
        found.append(np.where(places < 0, -1, places + start))
        start += len(factor.levels)
    return found, source


def row_effects(backend: Backend, effects: Array, places: Sequence[Native]) -> Array:
    """The sum of each row's effects, and NaN if it lacks one."""
    table = backend.join(backend.full((1, effects.shape[-1]), np.nan), effects, axis=-2)
    first, *others = (backend.take_rows(table, backend.from_host(own + 1)) for own in places)
    return sum(others, first)


def _own_name(column: Any) -> str:
    return str(column.name) if hasattr(type(column), "name") and column.name is not None else ""


def _coded(labels: Any, subject: str, n: int) -> tuple[Native, Native]:
    if is_dask(labels := unwrapped(labels)):
        raise TypeError(f"{subject} is from Dask, but absorb needs all its labels in memory. Use .compute().")
    codes, levels = host_codes(labels if is_host_data(labels) else backend_of(labels).to_host(labels))
    if codes.shape != (n,):
        raise ValueError(
            f"{subject} has labels of shape {codes.shape}, but X has {n} rows. Give one label for each row, "
            "and several factors as a list of such columns."
        )
    return codes, levels


def _in_use(source: Dense) -> Native:
    """The rows that have a weight, all of X, and some target if there is any, in some member."""
    backend, xp = source.backend, source.backend.xp
    used: Any = source.replace(y=source.y[..., :0], drop=True).block().used
    if source.k:
        used = ~xp.all(xp.isnan(backend.widened(source.y)), axis=-1, keepdims=True) & used
    return backend.to_host(used).reshape(-1, source.n).any(axis=0)
