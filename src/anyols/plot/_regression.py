"""The data, with the fitted curve and its band."""

import textwrap
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

import anyols
from anyols._errors import needs
from anyols._inputs import frames
from anyols.plot._curves import MANY_CURVES, Axis, Curve, Picture, Rows, straight_line
from anyols.plot._drawing import LITERAL, add_legend, draw_rows, shorten
from anyols.plot._formula import linked_columns, terms_of
from anyols.plot._reading import (
    Values,
    check_one_data_set,
    on_host,
    quoted,
    read_data,
    read_feature,
    read_matrix,
    read_per_row,
    read_target,
    read_y,
    target_name,
)

with needs("plot"):
    import matplotlib.pyplot as plt
    from matplotlib import dates
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

_TICKS = 25  # as many levels as the horizontal axis can name
_WIDTH = 0.7  # that one level's points take up


def regression(
    fit: anyols.Fit,
    X: Any,
    y: Any = None,
    *,
    ax: Axes | None = None,
    feature: int | str = 0,
    by: str | None = None,
    level: float = 0.95,
    target: int | None = None,
    weights: Any = None,
    counts: Any = None,
    missing: Literal["raise", "drop"] = "raise",
) -> Axes:
    """Draw the data, the fitted curve and its pointwise confidence band. A ridge fit has no band.

    A formula's fit is drawn against a column of the data, through every term that uses it. The rest of the
    model is held fixed, as a note says, and the points are then partial residuals.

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
        The column on the horizontal axis, by its name or its position in `fit.feature_names`. For a formula's
        fit, also the name of a column of the data; a position stands for the column behind that slope.
    by : str, optional
        For a formula's fit, another column of the data. Each of its levels, or each of a few quantiles, gets
        a curve. By default, a column that interacts with `feature`, if there is one.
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
        If the fit is batched, grouped or rolling or has absorbed effects, if `feature`, `by` or `target`
        picks none, or if the data does not go with the fit.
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
    pick, name = read_target(fit, target), target_name(fit, y, target)
    plain, matrix, y, weights, counts, _ = read_data(fit, X, y, weights, counts, missing)
    column = _choose(fit, X, feature, by)
    scores = plain.evaluate(matrix, y, weights=weights, counts=counts, missing=missing)  # checks the data
    check_one_data_set(plain, scores.mse.ndim)
    residuals = on_host(plain.residuals(matrix, y))[pick]
    precisions, copies = (read_per_row(a, len(residuals)) for a in (weights, counts))
    used = np.isfinite(residuals) & (precisions > 0) & (copies > 0)
    if not used.any():
        raise ValueError(f"Target {target} has no rows to draw.")
    matrix, copies = read_matrix(matrix, plain._layout.features), copies[used]
    matrix = matrix if used.all() else matrix[used]
    rows = Rows(plain, pick, used, matrix, residuals[used], precisions[used] * copies)
    if isinstance(column, str):
        from anyols.plot._following import formula_curves  # it needs pandas, as only formulas do

        picture = formula_curves(fit, X, rows, column, by, level)
    else:
        picture = straight_line(rows, column, level)
    if not picture.adjusted:  # the targets themselves, free of rounding
        targets = read_y(plain, y)[pick][used]
        picture = picture._replace(curves=[a._replace(heights=targets[a.rows]) for a in picture.curves])

    ax = ax or plt.subplots(layout="constrained")[1]
    _draw(ax, picture, copies, level)
    ax.set_ylabel(name or ("y" if target is None else f"y{target}"), **LITERAL)
    return ax


def _choose(fit: anyols.Fit, X: Any, feature: int | str, by: str | None) -> int | str:
    """The name of a column of the data, if the formula can be followed along it. Else a slope's position."""
    is_table = isinstance(X, Mapping) or frames.as_table(X, "X") is not None
    terms = terms_of(fit) if is_table else []
    columns = [name for term in terms for name in term.columns]
    name = feature
    if not isinstance(feature, str):
        slope = fit.feature_names[read_feature(fit, feature, columns)]
        name = next((a for term in terms if slope in term.parameters for a in term.columns), feature)
    if not isinstance(name, str) or name not in columns:
        if by is not None:
            raise ValueError("by needs a formula's fit and its dataframe, and one of its columns as feature.")
        return read_feature(fit, feature, columns)
    if by is not None and by not in (others := [a for a in columns if a != name]):
        raise ValueError(f"by is {by!r}, but the formula's other columns are {quoted(others) or 'none'}.")
    linked = set(linked_columns(terms, [name] if by is None else [name, by]))
    stuck = next((term for term in terms if term.needs_other_rows and linked & set(term.columns)), None)
    if stuck is None:
        return name
    if by is not None or (isinstance(feature, str) and feature not in fit.feature_names):
        raise ValueError(
            f"The term {stuck.label} depends on other rows, so it has no curve against {name!r}. Put it in a "
            f"column of its own, or pass feature={stuck.parameters[0]!r} without by, for a straight line."
        )
    return read_feature(fit, feature, columns)


def _draw(ax: Axes, picture: Picture, copies: Values, level: float) -> None:
    curves, count, is_category = picture.curves, len(picture.curves), picture.axis.levels is not None
    x, heights, groups = np.empty(len(copies)), np.empty(len(copies)), np.empty(len(copies), np.intp)
    for i, curve in enumerate(curves):
        x[curve.rows], heights[curve.rows], groups[curve.rows] = curve.x, curve.heights, i
    offsets = _WIDTH * ((np.arange(count) + 0.5) / count - 0.5) * is_category
    if is_category:  # side by side, and scattered so that the rows can be told apart
        x += offsets[groups] + np.random.default_rng(0).uniform(-0.3, 0.3, len(x)) * _WIDTH / count
    known = np.isfinite(heights)
    draw_rows(ax, x[known], heights[known], copies[known], groups=groups[known] if picture.by else None)

    draw, entries = _draw_means if is_category else _draw_curve, []
    for i, curve in enumerate(curves):
        line = draw(
            ax, curve._replace(along=curve.along + offsets[i]), f"C{i}" if picture.by else "C3", level
        )
        if picture.by:
            entries.append((line, curve.label + ", not estimable" * (not curve.estimable)))
        elif not curve.estimable:
            entries.append((line, "Slope not estimable"))
    if 0 < len(entries) <= MANY_CURVES:
        add_legend(ax, entries, loc="best", fontsize="small")
    if ax.get_xscale() == "linear" and not picture.axis.has_dates and (x % 1 == 0).all():  # such as years
        ax.locator_params(axis="x", integer=True)
    _label_axis(ax, picture.axis)
    _explain(ax, picture, int((~known).sum()))


def _explain(ax: Axes, picture: Picture, hidden: int) -> None:
    """Above the axes, say what is held fixed, and what there is no room for in a legend."""
    notes = []
    if picture.held:
        notes.append(f"Partial residuals, with {', '.join(picture.held)}.")
    elif picture.adjusted:
        notes.append(f"Partial residuals, each about the curve of the nearest {picture.by}.")
    if len(picture.curves) > MANY_CURVES:
        notes.append(f"Fitted for each of the {len(picture.curves):,} levels of {picture.by}.")
    if hidden:  # as np.log(a - b) may have none, with b held fixed
        notes.append(f"The curve has no value at {hidden:,} of the rows.")
    if notes:
        width = int(ax.bbox.width / ax.figure.dpi * 16)  # small letters to the inch
        note = textwrap.fill(" ".join(notes), max(width, 20), max_lines=3, placeholder=" …")
        ax.set_title(note, loc="left", fontsize="small", color="0.3", **LITERAL)


def _draw_curve(ax: Axes, curve: Curve, color: str, level: float) -> Line2D:
    style = "-" if curve.estimable else "--"
    (line,) = ax.plot(curve.along, curve.middle, style, color=color, label="Fit")
    if curve.limits is not None:
        label = f"{100 * level:g}% confidence band" if curve.label == "Fit" else "_band"
        ax.fill_between(curve.along, *curve.limits, color=color, alpha=0.2, linewidth=0, label=label)
    return line


def _draw_means(ax: Axes, curve: Curve, color: str, level: float) -> Line2D:
    style = "o" if curve.estimable else "X"
    (line,) = ax.plot(curve.along, curve.middle, style, color=color, mec="black", ms=5, zorder=3, label="Fit")
    if curve.limits is not None:
        label = f"{100 * level:g}% confidence interval" if curve.label == "Fit" else "_interval"
        ax.vlines(curve.along, *curve.limits, color="black", linewidth=1.5, label=label)
    return line


def _label_axis(ax: Axes, axis: Axis) -> None:
    ax.set_xlabel(axis.label, **LITERAL)
    if axis.has_dates:
        ax.xaxis_date()
        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator())
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    if axis.levels is not None:
        places = range(0, len(axis.levels), 1 + (len(axis.levels) - 1) // _TICKS)
        names = [shorten(axis.levels[i]) for i in places]
        crowded = len(names) * (1 + max(map(len, names))) > 10 * ax.bbox.width / ax.figure.dpi
        slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
        ax.set_xticks(places, names, **slant, **LITERAL)
        ax.set_xlim(-0.5, len(axis.levels) - 0.5)
