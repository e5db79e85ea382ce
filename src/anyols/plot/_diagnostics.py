"""R's four diagnostic panels."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from scipy.special import ndtri

import anyols
from anyols._errors import needs
from anyols.plot._drawing import GUIDE, LITERAL, MANY, draw_rows, most_extreme, name_points, shorten, to_unit
from anyols.plot._reading import (
    Values,
    check_one_data_set,
    on_host,
    read_data,
    read_per_row,
    read_target,
    target_name,
)

with needs("plot"):
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D


def diagnostics(
    fit: anyols.Fit,
    X: Any,
    y: Any = None,
    *,
    axes: Sequence[Axes] | Values | None = None,
    target: int | None = None,
    weights: Any = None,
    counts: Any = None,
    missing: Literal["raise", "drop"] = "raise",
) -> Figure:
    """Draw the four panels of R's `plot(lm(...))`, each with its three most extreme rows labelled.

    Parameters
    ----------
    fit : Fit
        One regression without ridge, which may have several targets.
    X : array or dataframe
        The rows that were fitted. For a formula's fit, the dataframe.
    y : array or dataframe, optional
        Their targets. For a formula's fit, leave it out to evaluate the left side.
    axes : four Axes, optional
        Where to draw, in any shape. By default, in a new figure.
    target : int, optional
        The position of the target to draw, if there are several.
    weights, counts : array, optional
        Those that the fit had. For a formula's fit they may be column names.
    missing : {"raise", "drop"}, default "raise"
        What the fit had.

    Returns
    -------
    Figure
        The figure that holds the panels.

    Raises
    ------
    ValueError
        If the fit is batched, grouped or rolling or has ridge or absorbed effects, if the data does not
        reproduce it, or if it passes through every row.
    TypeError
        If `fit` is not a `Fit`, or if it has no formula and `y` is left out.

    Examples
    --------
    >>> import anyols.plot
    >>> x, y = [0, 1, 2, 3, 4], [1, 3, 4, 8, 9]
    >>> figure = anyols.plot.diagnostics(anyols.fit(x, y), x, y)
    >>> [ax.get_title() for ax in figure.axes]
    ['Residuals vs fitted', 'Normal Q-Q', 'Scale-location', 'Residuals vs leverage']
    """
    pick = read_target(fit, target)
    if axes is not None and np.size(np.asarray(axes)) != 4:
        raise ValueError(f"axes must hold four Axes, but it has {np.size(np.asarray(axes))}.")
    name = target_name(fit, y, target)
    fit, X, y, weights, counts, row_names = read_data(fit, X, y, weights, counts, missing)
    influence = anyols.influence(fit, X, y, weights=weights, counts=counts, missing=missing)
    check_one_data_set(fit, influence.leverage.ndim - 1)
    residuals, fitted, leverage, cooks, sigma, rank = (
        on_host(a)[pick]
        for a in (
            *(fit.residuals(X, y), fit.predict(X), influence.leverage, influence.cooks_distance),
            *(fit.summary().sigma, fit.rank),
        )
    )
    precisions, copies = (read_per_row(a, len(residuals)) for a in (weights, counts))
    used = np.flatnonzero(np.isfinite(residuals) & (precisions > 0) & (copies > 0))
    known = np.flatnonzero(np.isfinite(cooks))  # the rows used, less those of leverage 1
    if not len(known):
        raise ValueError("The fit passes through every row or has rank 0, so there is nothing to diagnose.")
    leverage, cooks = leverage[known], cooks[known]
    standardized = residuals[known] / sigma * np.sqrt(precisions[known] / (1 - leverage))
    size = np.abs(standardized)
    names = range(len(residuals)) if row_names is None else row_names

    def panel(ax: Axes, rows: Values, x: Values, heights: Values, extremity: Values) -> None:
        extreme = most_extreme(extremity)
        draw_rows(ax, x, heights, copies[rows], extreme)
        name_points(ax, [names[i] for i in rows[extreme]], x[extreme], heights[extreme])
        # In a balanced design the leverages differ only by rounding.
        if np.ptp(x) > (1e-4 * x.max() if x is leverage else 0):
            smooth = Line2D(*_lowess(x, heights, copies[rows]), color="C3", label="_smooth")
            ax.add_artist(smooth)  # which leaves the limits to the data

    if axes is None:
        axes = plt.subplots(2, 2, figsize=(9, 7), layout="constrained")[1]
    first, second, third, fourth = np.ravel(np.asarray(axes))

    panel(first, used, fitted[used], residuals[used], np.abs(residuals[used]))
    first.axhline(0, **GUIDE)
    first.set(title="Residuals vs fitted", ylabel="Residuals")

    extreme = most_extreme(size)
    places = _normal_qq(second, standardized, copies[known], extreme)
    name_points(second, [names[i] for i in known[extreme]], places, standardized[extreme])
    second.set(title="Normal Q-Q", xlabel="Theoretical quantiles", ylabel="Standardized residuals")

    panel(third, known, fitted[known], np.sqrt(size), size)
    third.set(title="Scale-location", ylabel="√|Standardized residuals|")
    third.set_ylim(bottom=0)

    for ax in (first, third):
        ax.set_xlabel(f"Fitted values of {shorten(name)}" if name else "Fitted values", **LITERAL)

    fourth.set_xlim(0, 1.05 * leverage.max() or 1)
    panel(fourth, known, leverage, standardized, cooks)
    fourth.axhline(0, **GUIDE)
    fourth.set(title="Residuals vs leverage", xlabel="Leverage", ylabel="Standardized residuals")
    fourth.ticklabel_format(axis="x", scilimits=(-3, 3))
    _cooks_contours(fourth, float(rank))
    figure: Figure = first.figure.figure  # the whole, if the axes are in a subfigure
    return figure


def _lowess(x: Values, y: Values, copies: Values) -> tuple[Values, Values]:
    """Cleveland's robust smooth, with R's span of 2/3 and three reweightings."""
    ends = np.cumsum(copies)
    total = int(ends[-1])
    draws = np.arange(total) if total <= MANY else np.random.default_rng(0).integers(total, size=MANY)
    rows = np.searchsorted(ends, draws, side="right")
    rows = rows[np.argsort(x[rows])]
    x, y = x[rows], y[rows]
    u = to_unit(x).round(6)  # so that rounding errors break no ties
    # Fit at the first row in each hundredth of the range, and interpolate.
    knots = np.unique(np.floor(100 * u), return_index=True)[1]
    distance = np.abs(u - u[knots, None])
    nearest = max(2 * len(u) // 3, min(2, len(u))) - 1
    radius = np.partition(distance, nearest, axis=1)[:, nearest, None]
    ratio = np.minimum(distance / np.maximum(radius, 1e-9), 1)
    near = 1 - ratio * ratio * ratio
    near *= near * near
    trust = np.ones(len(u))
    for _ in range(4):
        lines = anyols.fit(u, y, weights=near * trust, ridge=1e-10)  # the ridge levels a line through ties
        smooth = lines.predict(u[knots, None, None])[:, 0]
        smooth = np.where(np.isnan(smooth), y[knots], smooth)
        errors = np.abs(y - np.interp(u, u[knots], smooth))
        if (cutoff := 6 * np.median(errors)) <= 1e-7 * np.abs(y).mean():
            break
        trust = (1 - np.minimum(errors / cutoff, 1) ** 2) ** 2
    return x[knots], smooth


def _normal_qq(ax: Axes, values: Values, copies: Values, extreme: Values) -> Values:
    """Draw the quantiles and the line through the quartiles. Returns where the extreme rows lie."""
    order = np.argsort(values)
    ends = np.cumsum(copies[order])
    n = int(ends[-1])
    offset = 3 / 8 if n <= 10 else 1 / 2  # as R's ppoints

    def normal(ranks: Values) -> Values:
        return np.asarray(ndtri((ranks + 1 - offset) / (n + 1 - 2 * offset)))

    def observed(ranks: Values) -> Values:
        return values[order[np.searchsorted(ends, ranks, side="right")]]

    # Ranks in geometric steps from each end keep every row in the tails.
    lower = np.arange(n) if n <= MANY else np.geomspace(1, n / 2, MANY // 2).astype(np.int64) - 1
    last = ends[[np.argmax(order == i) for i in extreme]]
    outermost = np.where(values[extreme] > 0, last - 1, last - copies[extreme])
    ranks = np.unique(np.concatenate([lower, n - 1 - lower, outermost]))
    alpha = 0.8 if n <= 100 else 0.5
    ax.scatter(normal(ranks), observed(ranks), s=18, linewidths=0, color="C0", alpha=alpha, label="Data")

    below, part = np.divmod((n - 1) * np.array([0.25, 0.75]), 1)
    quartiles = (1 - part) * observed(below) + part * observed(np.minimum(below + 1, n - 1))
    ax.axline(*zip(ndtri([0.25, 0.75]), quartiles, strict=True), **GUIDE)
    return normal(outermost)


def _cooks_contours(ax: Axes, rank: float) -> None:
    """Where Cook's distance is 0.5 and 1, if that is in view."""
    bottom, top = ax.set_ylim(ax.get_ylim())
    h = np.linspace(0, min(ax.get_xlim()[1], 1), 201)[1:]
    style: dict[str, Any] = {"color": "0.4", "fontsize": 8, "va": "center", "textcoords": "offset points"}
    named = np.searchsorted(h[:-1], 0.8)  # at the right, but short of leverage 1, where the contours meet
    curves = [(d, sign * np.sqrt(d * rank * (1 - h) / h)) for d in (0.5, 1) for sign in (1, -1)]
    curves = [(d, curve) for d, curve in curves if bottom < curve[-1] < top]
    for distance, curve in curves:
        ax.plot(h, curve, "--", color="0.55", linewidth=1, label=f"_cook {distance}")
        if bottom < curve[named] < top:
            ax.annotate(f"{distance}", (h[named], curve[named]), (2, 0), annotation_clip=False, **style)
    if curves:
        ax.annotate("Cook's distance", (1, 0.5), (20, 0), xycoords="axes fraction", rotation=90, **style)
