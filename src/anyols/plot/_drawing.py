"""Points, names and notes, for any number of rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anyols._errors import needs
from anyols.plot._reading import Values

with needs("plot"):
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.colors import to_rgb


MANY = 3000  # rows, beyond which points are thinned and smooths use a sample
_CELLS = 200  # along each axis when thinning, so that a marker covers its cell
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # for text that comes from the data
GUIDE: dict[str, Any] = {"color": "0.45", "linestyle": ":", "linewidth": 1}


def shorten(name: str) -> str:
    """A long name would squeeze the axes to nothing."""
    return name if len(name) <= 40 else f"{name[:20]}…{name[-19:]}"


def add_legend(ax: Axes, entries: Sequence[tuple[Artist, str]], **style: Any) -> None:
    """Its labels are text, even if one has dollar signs or starts with an underscore."""
    legend = ax.legend([artist for artist, _ in entries], ["label"] * len(entries), **style)
    for text, (artist, label) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=shorten(label), **LITERAL)
        artist.set_label(label.replace("$", r"\$"))  # for a legend that the caller makes later


def draw_rows(
    ax: Axes, x: Values, y: Values, copies: Values, keep: Any = (), groups: Values | None = None
) -> None:
    """Draw the rows. Of many, draw the extremes and one for each cell of a grid, darker for a fuller cell.

    The rows of group i get colour i of the cycle, and are faint so that curves of that colour stand out.
    """
    palette = np.array([to_rgb(f"C{i}") for i in range(1 if groups is None else groups.max(initial=0) + 1)])
    if len(x) <= MANY:
        alpha = (0.8 if len(x) <= 100 else 0.5) * (1 if groups is None else 0.7)
        style: dict[str, Any] = {"color": "C0" if groups is None else palette[groups], "alpha": alpha}
    else:
        across, up = ((to_unit(a) * (_CELLS - 1)).astype(np.intp) for a in (x, y))
        cells = across * _CELLS + up
        totals, chosen = np.bincount(cells, copies), np.zeros(_CELLS**2, np.intp)
        chosen[cells] = np.arange(len(x))
        ends = np.array([x.argmin(), x.argmax(), y.argmin(), y.argmax(), *keep])
        rows = np.union1d(chosen[np.flatnonzero(totals)], ends)
        rows = rows[np.argsort(totals[cells[rows]])]  # the fullest on top
        depth = np.log(totals[cells[rows]]) / np.log(max(totals.max(), 10))
        own = palette[0 if groups is None else groups[rows]]
        pale, dark = (0.45 + 0.55 * own, 0.35 * own) if groups is None else (0.8 + 0.2 * own, 0.5 + 0.5 * own)
        x, y, style = x[rows], y[rows], {"color": pale + depth[:, None] * (dark - pale)}
    ax.scatter(x, y, s=18, linewidths=0, label="Data", **style)


def to_unit(values: Values) -> Values:
    """Mapped onto 0 to 1."""
    low, high = values.min(), values.max()
    return np.asarray((values - low) / (high - low or 1))


def most_extreme(values: Values) -> Values:
    """The places of the three largest."""
    return np.argpartition(values, -min(3, len(values)))[-3:]


def name_points(ax: Axes, names: Sequence[Any], x: Values, y: Values) -> None:
    """Ring some points, and name each on the side that faces the middle, clear of the other names."""
    ax.scatter(x, y, s=22, facecolors="none", edgecolors="black", linewidths=0.7, zorder=3)
    ax.margins(y=0.08)
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    across, up = (x - left) / (right - left), (y - bottom) / (top - bottom)
    points = ax.bbox.height * 72 / ax.figure.dpi
    taken: list[tuple[float, float]] = []
    for i in np.argsort(-np.abs(up - 0.5)):  # the outermost first, so that the others move inward
        place, step = up[i] * points, -3 if up[i] > 0.5 else 3
        width = 0.02 * (2 + len(str(names[i])))
        while any(abs(across[i] - a) < width and abs(place - b) < 9 for a, b in taken):
            place += step
        taken.append((across[i], place))
        side, align = (-4, "right") if across[i] > 0.5 else (4, "left")
        style = {"ha": align, "va": "center", "fontsize": 8, "textcoords": "offset points", **LITERAL}
        ax.annotate(str(names[i]), (x[i], y[i]), (side, place - up[i] * points), **style)
