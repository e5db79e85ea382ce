"""The parameters of one or several fits, and which of them to draw."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import anyols
from anyols.plot._formula import parameters_of, terms_of
from anyols.plot._reading import Values, on_host, quoted, read_target

# A numeric level in a parameter's name, as in C(year)[T.-2]:treated.
_LEVEL = re.compile(r"\[(?:T\.)?(-?\d+(?:\.\d+)?)\](?=:|$)")


class Estimates(NamedTuple):
    """One fit's, with an entry for each name that is drawn."""

    present: Values  # whether the fit has that parameter
    values: Values
    estimable: Values
    strength: Values  # |t|, or the estimate's size if there is no inference
    limits: Values | None  # lower and upper


def read_fits(fits: Any, target: int | None) -> dict[str, anyols.Fit]:
    """By their labels in the legend. A single fit's is empty."""
    if isinstance(fits, Mapping):
        found = {str(label): fit for label, fit in fits.items()}
    elif isinstance(fits, (list, tuple)):
        found = {f"Fit {i}": fit for i, fit in enumerate(fits, 1)}
    else:
        found = {"": fits}
    if not found:
        raise ValueError("fit is empty. Pass a fit, or a list or a dict of fits.")
    for fit in found.values():
        read_target(fit, target)
    return found


def choose_names(fits: Sequence[anyols.Fit], terms: str | Sequence[str] | None, intercept: bool) -> list[str]:
    names = ["Intercept"] * (intercept and any(fit._layout.lead for fit in fits))
    if terms is None:
        names += [name for fit in fits for name in fit.feature_names]
        if not names:
            raise ValueError("The fit has no slopes. To draw its intercept, pass intercept=True.")
        return list(dict.fromkeys(names))
    for term in [terms] if isinstance(terms, str) else terms:
        if not isinstance(term, str):
            raise TypeError(f"terms must be names, as in fit.feature_names, but one is {term!r}.")
        found = [a for fit in fits for a in ([term] if term in _names(fit) else parameters_of(fit, term))]
        if not found:
            known = [a for fit in fits for a in [b.label for b in terms_of(fit)] or fit.feature_names]
            raise ValueError(
                f"terms has {term!r}, which is no parameter or term. Choose from {quoted(known)}."
            )
        names += found
    if not names:
        raise ValueError("terms is empty. Leave it out to draw every slope.")
    return list(dict.fromkeys(names))


def read_estimates(fit: anyols.Fit, names: list[str], level: float, target: int | None) -> Estimates:
    pick, lead = read_target(fit, target), fit._layout.lead
    values, estimable = on_host(fit.coef)[pick], on_host(fit.estimable)[pick] > 0
    if lead:
        values, estimable = np.append(on_host(fit.intercept)[pick], values), np.append(True, estimable)
    strength, limits = values, None
    if not fit._layout.no_inference:
        summary = fit.summary()
        strength, *ends = (on_host(a)[pick] for a in (summary.t, *summary.conf_int(level)))
        limits = np.array(ends)
        if lead and not estimable.all():  # only its error says whether the intercept is estimable
            estimable[0] = not np.isnan(strength[0])
    places = {name: place for place, name in enumerate(_names(fit))}
    chosen = [places.get(name, -1) for name in names]

    def arranged(array: Values) -> Values:
        """With NaN for a parameter that the fit lacks."""
        return np.insert(array.astype(float), array.shape[-1], np.nan, axis=-1)[..., chosen]

    limits = None if limits is None else arranged(limits)
    return Estimates(
        np.array(chosen) >= 0, arranged(values), arranged(estimable) > 0, abs(arranged(strength)), limits
    )


def read_times(times: Any, names: list[str]) -> Values:
    """A number for each parameter."""
    if not (isinstance(times, str) and times == "levels"):
        found = np.asarray(times)
        if found.shape != (len(names),) or found.dtype.kind not in "iuf" or not np.isfinite(found).all():
            raise ValueError(f'times must be "levels", or a number for each of {quoted(names)}.')
        return found.astype(float)
    levels = [_LEVEL.findall(name) for name in names]
    if len(set(map(len, levels))) == 1:
        for found in np.array(levels, float).T:  # of several categories, the one that tells the names apart
            if len(set(found)) == len(names):
                return np.asarray(found)
    raise ValueError(
        f'times="levels" needs a different numeric level in each name, but they are {quoted(names)}. '
        "Choose one categorical term with terms=, or pass a number for each parameter as times."
    )


def _names(fit: anyols.Fit) -> tuple[str, ...]:
    return ("Intercept",) * fit._layout.lead + fit.feature_names
