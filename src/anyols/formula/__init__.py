"""Fit a dataframe by an R-style formula. A formula is Python code: run only those you trust.

formulaic supplies the grammar, the transforms and the contrasts. The factors are evaluated here:

1. `_parsing` splits the text into terms and factors, and `_expression` compiles each factor into steps.
2. `_table` and `_kinds` read the columns, and `_evaluation` runs the steps on them, noting every gap.
3. `_learning` finds the rows that the fit uses, and takes all levels and states from those alone.
4. `_terms` multiplies the factors into columns, and `_outcome` puts each row back in its place.

The fit keeps a `Design`, which does steps 2 and 4 again for other data.
"""

import sys
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from anyols._api import fit as _fit
from anyols._inputs import frames
from anyols._inputs.arrays import drops_missing
from anyols._inputs.cov import HAC, Cluster, labels_of
from anyols._results.fit import Fit
from anyols.formula._arguments import by_position, labels, unlabelled_rows, weighted_rows
from anyols.formula._design import Design
from anyols.formula._parsing import Formula
from anyols.formula._side import Side
from anyols.formula._table import Table

__all__ = ["fit"]


def fit(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    counts: Any = None,
    ridge: Any = 0.0,
    nonnegative: bool = False,
    cov: str | Cluster | HAC = "classical",
    missing: Literal["raise", "drop"] = "raise",
    compute_on: str | None = None,
    progress: bool = False,
) -> Fit:
    """Fit a formula such as "y ~ x + C(g)" by least squares.

    Rows that are left out, for a missing value or a weight of 0, have no part in the levels of a category
    or in transforms such as `scale`, `poly` and `bs`.

    Parameters
    ----------
    formula : str
        The targets, then ``~``, then the terms. It runs as Python code. A name that is not a column is looked
        up where this function is called. The formula decides whether there is an intercept.
    data : dataframe or dict
        A pandas or Polars dataframe, an Arrow table, or a dict of columns.
    weights : str or array, optional
        Precision weights, or the name of their column. Booleans are a mask.
    counts : str or array, optional
        How many times each row occurs, or the name of that column.
    ridge : float, or one for each target, default 0
        Adds ``ridge * sum(coef**2)`` to the sum of squares.
    nonnegative : bool, default False
        Whether to hold the slopes to at least 0.
    cov : str, Cluster or HAC, default "classical"
        The covariance for `Fit.summary`, as in `anyols.fit`. A `Cluster` also takes column names.
    missing : {"raise", "drop"}, default "raise"
        Whether an incomplete row is an error or is left out. A row is incomplete if a column that the formula
        uses is missing there, or if a transform gives NaN.
    compute_on : str, optional
        A GPU to send the data through, as in `anyols.fit`.
    progress : bool, default False
        Whether to show a bar over the rows.

    Returns
    -------
    Fit
        Its methods take a dataframe with the original columns in place of X, and then need no y.

    Raises
    ------
    ValueError
        If the formula cannot be read or evaluated, if a row is incomplete and `missing` is "raise", or if no
        row is left.
    TypeError
        If a column holds numbers or dates as text, or a target holds text.

    Examples
    --------
    >>> import anyols.formula
    >>> data = {"x": [0, 1, 2, 3], "g": ["a", "b", "a", "b"], "y": [1, 13, 5, 17]}
    >>> fit = anyols.formula.fit("y ~ x + g", data)
    >>> fit.feature_names, fit.coef.round(6).tolist()
    (('x', 'g[T.b]'), [2.0, 10.0])
    >>> fit.predict({"x": [10], "g": ["b"]}).round(6).tolist()
    [31.0]
    """
    if not isinstance(formula, str):
        raise TypeError(f'formula must be text such as "y ~ x", but it is a {type(formula).__name__}.')
    table, caller, drop = Table(data), sys._getframe(1), drops_missing(missing)
    sides = _sides(formula, table, ChainMap(caller.f_locals, caller.f_globals))
    frames.check_indexes(
        {"data": data, "weights": weights, "counts": counts, **labels_of(cov), **table.arrays}
    )
    weights, counts = by_position(weights, table), by_position(counts, table)
    unlabelled = np.zeros(table.length, bool)
    if isinstance(cov, Cluster):
        cov = Cluster(*(labels(way, table) for way in cov.ways))
        unlabelled = unlabelled_rows(cov.ways if drop else (), table.length)
    weighted = weighted_rows(weights, counts, table.length, drop)
    design, X, y = Design.learn(formula, sides, table, weighted, unlabelled, drop)
    result = _fit.fit(
        X,
        y,
        intercept=design.right.intercept,
        weights=weights,
        counts=counts,
        ridge=ridge,
        nonnegative=nonnegative,
        cov=cov,
        missing=missing,
        compute_on=compute_on,
        progress=progress,
    )
    return replace(result, _layout=result._layout._replace(design=design))


def _sides(text: str, table: Table, variables: Mapping[str, Any]) -> list[Side]:
    """The right side, and then each target."""
    formula = Formula(text, table.places)
    targets = [Side.compile([product], table, variables) for product in formula.left()]
    used = {name for side in targets for name in side.kinds}
    right = Side.compile(formula.right([name for name in table.places if name not in used]), table, variables)
    return [right, *targets]
