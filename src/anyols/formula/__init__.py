"""Fit a dataframe by an R-style formula. A formula is Python code: run only those you trust.

formulaic supplies the grammar, the transforms and the contrasts. The factors are evaluated here:

1. `_parsing` splits the text into terms and factors, and `_expression` compiles each factor into steps.
2. `_table` and `_kinds` read the columns, and `_evaluation` runs the steps on them, noting every gap.
3. `_learning` finds the rows that the fit uses, and takes all levels and states from those alone.
4. `_terms` multiplies the factors into columns, and `_outcome` puts each row back in its place.

The fit keeps a `Design`, which does steps 2 and 4 again for other data.
"""

from typing import Any, Literal

import anyols
from anyols._inputs.cov import HAC, Cluster
from anyols._results.fit import Fit
from anyols.formula._call import call
from anyols.formula._design import Design as Design  # pickles name it here

__all__ = ["fit", "fit_groups", "fit_rolling"]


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
        up where this function is called. The formula decides whether there is an intercept. Columns after
        a bar are absorbed as fixed effects, as in ``"y ~ x | firm + state:year"``.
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
    options = {"ridge": ridge, "nonnegative": nonnegative, "compute_on": compute_on, "progress": progress}
    return call(
        anyols.fit, formula, data, weights=weights, counts=counts, cov=cov, missing=missing, **options
    )


def fit_groups(
    formula: str,
    data: Any,
    groups: Any,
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
    """Fit a formula to the rows of each group on their own.

    Levels and transforms such as `scale` are learned from all the rows, so every group has the same columns.

    Parameters
    ----------
    formula, data, weights, counts, ridge, nonnegative, cov, missing, compute_on, progress
        As in `anyols.formula.fit`, but the formula cannot absorb effects.
    groups : str, list of str, or labels
        The column that has each row's group, several whose combination does, or as in `anyols.fit_groups`.

    Returns
    -------
    Fit
        As from `anyols.fit_groups`. Its methods take a dataframe in place of X.

    Raises
    ------
    ValueError, TypeError
        As in `anyols.formula.fit`, and for a missing label.

    Examples
    --------
    >>> import anyols.formula
    >>> data = {"x": [0, 1, 0, 1], "g": ["a", "a", "b", "b"], "y": [0, 2, 0, 5]}
    >>> anyols.formula.fit_groups("y ~ x", data, "g").coef[:, 0].round(6)
    array([2., 5.])
    """
    options = {"ridge": ridge, "nonnegative": nonnegative, "compute_on": compute_on, "progress": progress}
    options |= {"groups": groups, "weights": weights, "counts": counts, "cov": cov, "missing": missing}
    return call(anyols.fit_groups, formula, data, **options)


def fit_rolling(
    formula: str,
    data: Any,
    window: Any = None,
    *,
    groups: Any = None,
    times: Any = None,
    halflife: Any = None,
    min_rows: int | None = None,
    weights: Any = None,
    ridge: Any = 0.0,
    missing: Literal["raise", "drop"] = "raise",
) -> Fit:
    """Fit a formula to every window of rows.

    Levels and transforms such as `scale` are learned from all the rows, later ones included.

    Parameters
    ----------
    formula, data, weights, missing
        As in `anyols.formula.fit`, but the formula cannot absorb effects.
    groups, times : str or array, optional
        The names of their columns, or as in `anyols.fit_rolling`. `groups` may be a list of names.
    window, halflife, min_rows, ridge
        As in `anyols.fit_rolling`.

    Returns
    -------
    Fit
        As from `anyols.fit_rolling`. Its methods take a dataframe in place of X.

    Raises
    ------
    ValueError, TypeError
        As in `anyols.formula.fit` and `anyols.fit_rolling`.

    Examples
    --------
    >>> import anyols.formula
    >>> data = {"x": [0, 1, 2, 3, 4], "y": [0, 1, 2, 5, 8]}
    >>> anyols.formula.fit_rolling("y ~ x", data, 3).coef[:, 0].round(6)
    array([nan, nan,  1.,  2.,  3.])
    """
    options = {"window": window, "groups": groups, "times": times, "halflife": halflife, "min_rows": min_rows}
    return call(anyols.fit_rolling, formula, data, weights=weights, ridge=ridge, missing=missing, **options)
