"""Pictures of a fit, drawn with Matplotlib. Nothing here shows or saves a figure."""

from typing import Any, Literal

import numpy as np

import anyols
from anyols._errors import needs
from anyols.plot._diagnostics import diagnostics
from anyols.plot._drawing import GUIDE, LITERAL, add_note, draw_rows, shorten
from anyols.plot._reading import (
    check_one_data_set,
    on_host,
    read_data,
    read_feature,
    read_per_row,
    read_target,
    read_X,
    read_y,
    target_name,
)

with needs("plot"):
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes

__all__ = ["coefficients", "diagnostics", "regression"]


_NAMES = 40  # as many as one axis has room for


def regression(
    fit: anyols.Fit,
    X: Any,
    y: Any = None,
    *,
    ax: Axes | None = None,
    feature: int | str = 0,
    level: float = 0.95,
    target: int | None = None,
    weights: Any = None,
    counts: Any = None,
    missing: Literal["raise", "drop"] = "raise",
) -> Axes:
    """Draw the data, the fitted line and its pointwise confidence band. A ridge fit has no band.

    With several columns, the line holds the others at their means, and the points are partial residuals.

    Parameters
    ----------
    fit : Fit
        One regression, which may have several targets.
    X : array or dataframe
        The rows to draw. For a formula's fit, a dataframe with the original columns.
    y : array or dataframe, optional
        Their targets. For a formula's fit, leave it out to evaluate the left side.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    feature : int or str, default 0
        The position or name of the column on the horizontal axis, among `fit.feature_names`.
    level : float, default 0.95
        The confidence level of the band.
    target : int, optional
        The position of the target to draw, if there are several.
    weights, counts : array, optional
        As in `anyols.fit`, or column names for a formula's fit. Rows where one is 0 are not drawn.
    missing : {"raise", "drop"}, default "raise"
        Whether an incomplete row is an error or is not drawn.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Raises
    ------
    ValueError
        If the fit is batched, grouped or rolling, if `feature` or `target` picks none, or if the data does
        not go with the fit.
    TypeError
        If `fit` is not a `Fit`, or if it has no formula and `y` is left out.

    Examples
    --------
    >>> import anyols.plot
    >>> x, y = [0, 1, 2, 3], [1, 3, 4, 8]
    >>> ax = anyols.plot.regression(anyols.fit(x, y), x, y, level=0.9)
    >>> ax.get_legend_handles_labels()[1]
    ['Data', 'Fit', '90% confidence band']
    """
    pick, column = read_target(fit, target), read_feature(fit, feature)
    fit, X, y, weights, counts, _ = read_data(fit, X, y, weights, counts, missing)
    scores = fit.evaluate(X, y, weights=weights, counts=counts, missing=missing)  # checks the data
    check_one_data_set(fit, scores.mse.ndim)
    residuals = on_host(fit.residuals(X, y))[pick]
    precisions, copies = (read_per_row(a, len(residuals)) for a in (weights, counts))
    used = np.isfinite(residuals) & (precisions > 0) & (copies > 0)
    if not used.any():
        raise ValueError(f"Target {target} has no rows to draw.")
    columns = read_X(fit, X)
    columns = columns if used.all() else columns[used]
    x, shares = columns[:, column], (precisions[used] * copies[used])
    means = shares / shares.sum() @ columns

    grid = np.tile(means, (101, 1))
    grid[:, column] = along = np.linspace(x.min(), x.max(), len(grid))
    line = on_host(fit.predict(grid))[pick]
    alone = len(means) == 1
    heights = (
        read_y(fit, y)[pick][used] if alone else residuals[used] + np.interp(x, along[[0, -1]], line[[0, -1]])
    )
    limits = None if fit._layout.no_inference else fit.summary().predict_interval(grid, level=level)

    ax = ax or plt.subplots(layout="constrained")[1]
    draw_rows(ax, x, heights, copies[used])
    if not on_host(fit.estimable)[pick][column]:
        add_note(ax, ax.plot(along, line, "--", color="C3", label="Slope not estimable"))
    else:
        ax.plot(along, line, color="C3", label="Fit")
        if limits is not None:
            lower, upper = (on_host(a)[pick] for a in limits)
            label = f"{100 * level:g}% confidence band"
            ax.fill_between(along, lower, upper, color="C3", alpha=0.2, linewidth=0, label=label)
    name = target_name(fit, y, target)
    ax.set_xlabel(fit.feature_names[column], **LITERAL)
    ax.set_ylabel(name if alone else f"{name}, with the other columns at their means", **LITERAL)
    return ax


def coefficients(
    fit: anyols.Fit,
    *,
    ax: Axes | None = None,
    level: float = 0.95,
    intercept: bool = False,
    target: int | None = None,
) -> Axes:
    """Draw the slopes with their confidence intervals, in order from the top. A ridge fit has no intervals.

    Of more than 40 terms, all are drawn, and those with the largest absolute t are named, as room allows.

    Parameters
    ----------
    fit : Fit
        One regression, which may have several targets.
    ax : Axes, optional
        Where to draw. By default, in a new figure.
    level : float, default 0.95
        The confidence level of the intervals.
    intercept : bool, default False
        Whether to draw the intercept too, if there is one. It often dwarfs the slopes.
    target : int, optional
        The position of the target to draw, if there are several.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Raises
    ------
    ValueError
        If the fit is batched, grouped or rolling, if `target` picks none, or if there is nothing to draw.
    TypeError
        If `fit` is not a `Fit`.

    Examples
    --------
    >>> import anyols.plot
    >>> fit = anyols.fit([0, 1, 2, 3], [1, 3, 4, 8])
    >>> ax = anyols.plot.coefficients(fit, intercept=True)
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['Intercept', 'x0']
    """
    pick = read_target(fit, target)
    names, estimates, estimable = fit.feature_names, on_host(fit.coef)[pick], on_host(fit.estimable)[pick] > 0
    lead = fit._layout.lead
    if intercept and lead:
        names, estimates = ("Intercept", *names), np.append(on_host(fit.intercept)[pick], estimates)
        estimable = np.append(True, estimable)
    m, strength, limits = len(names), estimates, None
    if not m:
        raise ValueError("The fit has no slopes. To draw its intercept, pass intercept=True.")
    if not fit._layout.no_inference:
        summary = fit.summary()
        strength, *limits = (on_host(a)[pick][-m:] for a in (summary.t, *summary.conf_int(level)))
        if intercept and lead and not estimable.all():  # only its error says whether it is estimable
            estimable[0] = not np.isnan(strength[0])

    height = 1.3 + 0.2 * np.clip(m, 3, _NAMES)
    ax = ax or plt.subplots(figsize=(6.4, height), layout="constrained")[1]
    places, scale = np.arange(m), 1 if m <= _NAMES else 0.5
    ax.axvline(0, **GUIDE)
    if limits is not None:
        ax.hlines(places, *limits, color="C0", linewidth=1.5 * scale, alpha=scale)
    ax.plot(estimates[estimable], places[estimable], "o", color="C0", markersize=5 * scale, label="Estimate")
    if not estimable.all():
        add_note(
            ax, ax.plot(estimates[~estimable], places[~estimable], "x", color="C3", label="Not estimable")
        )

    named: list[int] = []
    room = np.ones(m, bool)
    reach = (m - 1) // _NAMES
    for j in np.argsort(-np.abs(strength), kind="stable"):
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
    ax.set_xlabel("Estimate" if limits is None else f"Estimate and {100 * level:g}% confidence interval")
    return ax
