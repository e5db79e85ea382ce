"""Estimates with their intervals, by name or along a time axis."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

import anyols
from anyols._errors import needs
from anyols.plot._drawing import GUIDE, LITERAL, add_legend, shorten
from anyols.plot._estimates import Estimates, choose_names, read_estimates, read_fits, read_times
from anyols.plot._reading import Values, target_name

with needs("plot"):
    import matplotlib.pyplot as plt
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.ticker import MaxNLocator

_NAMES = 40  # as many as one axis has room for
_MARKERS = "osD^v<>"  # which tell fits apart without colour


def coefficients(
    fit: anyols.Fit | Sequence[anyols.Fit] | Mapping[str, anyols.Fit],
    terms: str | Sequence[str] | None = None,
    *,
    ax: Axes | None = None,
    level: float = 0.95,
    intercept: bool = False,
    target: int | None = None,
    times: Sequence[float] | Values | Literal["levels"] | None = None,
    reference: float | None = None,
) -> Axes:
    """Draw the slopes with their confidence intervals, in order from the top. A ridge fit has no intervals.

    Of more than 40 slopes, all are drawn, and those with the largest absolute t are named, as room allows.

    Parameters
    ----------
    fit : Fit, or a list or dict of them
        One regression, which may have several targets. Several fits are drawn side by side, and a dict's keys
        name them in the legend.
    terms : str or list of str, optional
        What to draw, in this order: names of parameters, or terms of the formula, such as "C(year)". A term
        may be given by its columns alone, as "year". By default, every slope.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    level : float, default 0.95
        The confidence level of the intervals.
    intercept : bool, default False
        Whether to draw the intercept too, if there is one. It often dwarfs the slopes.
    target : int, optional
        The position of the target to draw, if there are several.
    times : "levels" or list of float, optional
        For an event study, each parameter's place on a horizontal time axis. With "levels", it is the level
        in the parameter's name, such as -2 in "C(lag)[T.-2]".
    reference : float, optional
        With `times`, the period that the others are compared with. It is drawn as a ring at 0.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Raises
    ------
    ValueError
        If a fit is batched, grouped or rolling, if `target` picks none, if no fit has one of the `terms`, if
        there is nothing to draw, or if `times` does not give a number for each parameter.
    TypeError
        If a fit is not a `Fit`, or a term is not text.

    Examples
    --------
    >>> import anyols.plot
    >>> X, y = [[0, 1], [1, 0], [2, 0], [3, 1], [4, 1]], [1, 3, 4, 8, 9]
    >>> fits = {"Classical": anyols.fit(X, y), "Robust": anyols.fit(X, y, cov="HC1")}
    >>> ax = anyols.plot.coefficients(fits, ["x1", "Intercept"])
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['x1', 'Intercept']
    """
    fits = read_fits(fit, target)
    names = choose_names(list(fits.values()), terms, intercept)
    found = {label: read_estimates(one, names, level, target) for label, one in fits.items()}
    if times is None and reference is not None:
        raise ValueError('reference is a place on the time axis. Pass times too, as in times="levels".')
    has_limits = any(one.limits is not None for one in found.values())
    title = f"Estimate and {100 * level:g}% confidence interval" if has_limits else "Estimate"
    targets = {target_name(one, None, target) for one in fits.values()}
    if len(targets) == 1 and (name := targets.pop()):
        title += f"\nfor {shorten(name)}"

    if times is None:
        height = 1.5 + 0.2 * np.clip(len(names) * (1 + len(fits)) / 2, 3, _NAMES)
        ax = ax or plt.subplots(figsize=(6.4, height), layout="constrained")[1]
        ax.axvline(0, **GUIDE)
        entries = _draw(ax, found, np.arange(len(names)), 1, upright=False)
        _name_rows(ax, names, np.fmax.reduce([one.strength for one in found.values()]))
        ax.set_xlabel(title, **LITERAL)
    else:
        places = read_times(times, names)
        if reference in places.tolist():
            raise ValueError(
                f"reference is {reference}, which has an estimate. Pass the period that has none."
            )
        every = np.unique(places if reference is None else np.append(places, reference))
        ax = ax or plt.subplots(figsize=(6.4, 4), layout="constrained")[1]
        ax.axhline(0, **GUIDE)
        entries = _draw(ax, found, places, min(np.diff(every), default=1) * 0.7, upright=True)
        if reference is not None:
            entries.append((ax.plot(reference, 0, "o", color="0.3", mfc="white", ms=5)[0], "Reference"))
        ax.xaxis.set_major_locator(MaxNLocator(12, integer=bool((every % 1 == 0).all()), steps=[1, 2, 5, 10]))
        ax.ticklabel_format(axis="x", useOffset=False)
        ax.set_xlabel("Time")
        ax.set_ylabel(title, **LITERAL)
    if entries:  # above the axes, where it hides no data
        columns = max(1, 60 // (6 + max(len(shorten(label)) for _, label in entries)))
        add_legend(
            ax,
            entries,
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=columns,
            frameon=False,
            borderaxespad=0,
        )
    return ax


def _draw(
    ax: Axes, found: dict[str, Estimates], places: Values, room: float, upright: bool
) -> list[tuple[Artist, str]]:
    """The fits side by side, within the `room` about each place. Returns the legend's entries."""
    scale, step = 1 if len(places) <= _NAMES else 0.5, room * min(0.25, 0.7 / len(found))
    order = slice(None, None, 1 if upright else -1)
    entries: list[tuple[Artist, str]] = []
    crosses: list[Artist] = []
    for i, (label, one) in enumerate(found.items()):
        at, color = places + step * (i - (len(found) - 1) / 2), f"C{i}"
        if one.limits is not None:
            lines = ax.vlines if upright else ax.hlines
            lines(
                at[one.present], *one.limits[:, one.present], color=color, linewidth=1.5 * scale, alpha=scale
            )
        points, marker = np.array([at, one.values])[order], _MARKERS[i % len(_MARKERS)]
        (dots,) = ax.plot(*points[:, one.estimable], marker, color=color, ms=5 * scale, label="Estimate")
        entries += [(dots, label)] if label else []
        if (unknown := one.present & ~one.estimable).any():
            crosses += ax.plot(*points[:, unknown], "x", color=color if label else "C3", label="_cross")
    return entries + [(cross, "Not estimable") for cross in crosses[:1]]


def _name_rows(ax: Axes, names: list[str], strength: Values) -> None:
    """The strongest first, as long as there is room."""
    m, named = len(names), []
    room, reach = np.ones(m, bool), (m - 1) // _NAMES
    for j in np.argsort(-strength, kind="stable"):
        if room[j]:
            named.append(j)
            room[max(0, j - reach) : j + reach + 1] = False
    named.sort()
    ax.set_yticks(named, [shorten(names[j]) for j in named], **LITERAL)
    ax.grid(m > _NAMES, axis="y")
    ax.tick_params(axis="y", grid_color="0.92")
    ax.set_axisbelow(True)
    margin = 0.5 + m / 100
    ax.set_ylim(m - 1 + margin, -margin)
