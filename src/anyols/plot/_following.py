"""Curves that follow a formula, against one column of its data.

Columns are linked if they share a term. The terms of the chosen column, and of all that are linked to it, are
computed again at made-up rows. The other terms only add a constant, so they stay at their means.
"""

from typing import Any

import numpy as np

import anyols
from anyols.plot._columns import Column, Series, table_of
from anyols.plot._curves import MANY_CURVES, Curve, Picture, Rows
from anyols.plot._formula import design_of, linked_columns, terms_of
from anyols.plot._reading import Values, dense, read_matrix


def formula_curves(
    fit: anyols.Fit, data: Any, rows: Rows, name: str, by: str | None, level: float
) -> Picture:
    """One for each value of `by`, which by default is a column that interacts with the one named."""
    terms = terms_of(fit)
    linked = linked_columns(terms, [name] if by is None else [name, by])
    columns = {a: Column(fit, data, a, rows.used) for a in linked}
    if by is None:
        partners = [a for term in terms if name in term.columns for a in term.columns if a != name]
        by = min(partners, key=lambda a: columns[a].levels is None, default=None)  # a category first
    held = {column: column.typical(rows.shares) for a, column in columns.items() if a not in (name, by)}
    moving = [a for term in terms if set(term.columns) & set(linked) for a in term.parameters]
    tracer = _Tracer(rows, design_of(fit, linked), moving, columns[name])

    words = [column.describe(row) for column, row in held.items()]
    words += ["other terms at their means"] * (len(moving) < len(fit.feature_names))
    if by is None:
        curve = tracer.curve(np.arange(len(rows.shares)), held, level)
        return Picture(columns[name].axis, [curve], bool(words), words)
    split = columns[by]
    marks, groups = split.groups(rows.shares)
    band = level if len(marks) <= MANY_CURVES else None
    curves = [
        tracer.curve(np.flatnonzero(groups == i), {**held, split: row}, band)._replace(
            label=split.describe(row)
        )
        for i, row in enumerate(marks)
    ]
    moved = bool((split.places[marks][groups] != split.places).any())
    return Picture(columns[name].axis, curves, moved or bool(words), words, by)


class _Tracer:
    """Moves one column, while `design` makes the columns of X that depend on it."""

    def __init__(self, rows: Rows, design: Any, parameters: list[str], along: Column) -> None:
        self.rows, self.design, self.along, self.means = rows, design, along, rows.means()
        self.places = np.flatnonzero(np.isin(rows.fit.feature_names, parameters))
        self.slopes = rows.of_target(rows.fit.coef)[self.places]
        self.estimable = bool(rows.of_target(rows.fit.estimable)[self.places].all())

    def curve(self, own: Values, held: dict[Column, int], level: float | None) -> Curve:
        """Across the range of its `own` rows, since the data says little of the fit beyond that."""

        def encode(values: Series) -> Values:
            return dense(read_matrix(self.design.predictors(table_of(along, values, held), None)[0]))

        along, x = self.along, self.along.places[own]
        places, first, back = np.unique(x, return_index=True, return_inverse=True)
        part = observed = encode(along.values.iloc[own[first]])
        if along.levels is None:
            some, values = along.spread(own[first])
            try:
                part = encode(values)
            except ValueError:  # between the data's values, C(x // 10) may have a level that the fit lacks
                part = encode(values := some)
            places = along.places_of(values)
        grid = np.tile(self.means, (len(part), 1))
        grid[:, self.places] = part
        middle, limits = self.rows.predict(grid, level)
        # From a point of the curve, so that a large offset costs no digits.
        start = np.isfinite(middle).argmax()
        heights = (middle[start] + (observed - part[start]) @ self.slopes)[back] + self.rows.residuals[own]
        # A curve may be estimable though its slopes are not, and then it has limits.
        estimable = self.estimable or (limits is not None and bool(np.isfinite(limits).all()))
        return Curve(places, middle, limits, estimable, own, x, heights)
