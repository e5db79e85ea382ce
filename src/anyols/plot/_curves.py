"""The numbers in a plot of the data and the fit, and how a straight line gets them."""

from typing import Any, NamedTuple

import numpy as np

import anyols
from anyols.plot._reading import Values, dense, on_host

STEPS = 101  # along a curve
MANY_CURVES = 10  # beyond which the colours repeat, and bands would hide the data


class Rows(NamedTuple):
    """Those that are drawn, with the fit that takes X as it is here."""

    fit: anyols.Fit
    pick: tuple[Any, ...]  # the index of the target
    used: Values  # which rows of the data these are
    X: Any  # dense or sparse, with a column for each slope
    residuals: Values
    shares: Values  # weights times counts

    def means(self) -> Values:
        return np.asarray(self.shares / self.shares.sum() @ self.X)

    def of_target(self, result: Any) -> Values:
        return np.asarray(on_host(result)[self.pick])

    def predict(self, grid: Values, level: float | None) -> tuple[Values, Values | None]:
        """The mean at new rows, and its limits if there are a level and inference."""
        middle = self.of_target(self.fit.predict(grid))
        if level is None or self.fit._layout.no_inference:
            return middle, None
        limits = self.fit.summary().predict_interval(grid, level=level)
        return middle, np.array([self.of_target(a) for a in limits])


class Axis(NamedTuple):
    label: str
    levels: list[str] | None = None  # of a category, which lie at 0, 1, 2 and so on
    has_dates: bool = False


class Curve(NamedTuple):
    along: Values
    middle: Values
    limits: Values | None  # lower and upper
    estimable: bool
    rows: Values  # the places of its points, among the rows drawn
    x: Values
    heights: Values  # the curve at x, plus the residuals
    label: str = "Fit"


class Picture(NamedTuple):
    axis: Axis
    curves: list[Curve]
    adjusted: bool  # whether the points are partial residuals, and not the targets themselves
    held: list[str]  # the values of what does not vary, in words
    by: str | None = None  # the column that sets the curves apart


def straight_line(rows: Rows, column: int, level: float) -> Picture:
    """Against a column of X, with the others at their means."""
    x, grid = dense(rows.X[:, [column]])[:, 0], np.tile(rows.means(), (STEPS, 1))
    grid[:, column] = along = np.linspace(x.min(), x.max(), STEPS)
    line, limits = rows.predict(grid, level)
    heights = rows.residuals + np.interp(x, along[[0, -1]], line[[0, -1]])
    estimable, others = bool(rows.of_target(rows.fit.estimable)[column]), grid.shape[1] > 1
    curve = Curve(along, line, limits if estimable else None, estimable, np.arange(len(x)), x, heights)
    return Picture(
        Axis(rows.fit.feature_names[column]), [curve], others, ["other columns at their means"] * others
    )
