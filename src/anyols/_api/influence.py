"""The entry point for leverage and leave-one-out diagnostics."""

from typing import Any, Literal, NamedTuple

from anyols._backend import Native, on_its_gpu
from anyols._data.records import with_batch
from anyols._inference.influence import measures
from anyols._inputs.new_rows import read_new_rows
from anyols._inputs.values import check_values
from anyols._results.fit import Fit, check_fit

_OTHER_ROWS = (
    "X and y do not reproduce the fit. Pass the rows that were fitted, with the same weights, "
    "counts and missing. Give weight 0 to rows that were dropped for a null cluster label."
)


class Influence(NamedTuple):
    """What each row does to a fit. `anyols.influence` returns it.

    Attributes
    ----------
    leverage : array, shaped like y
        The diagonal of the hat matrix, as R's `hatvalues`.
    studentized : array, shaped like y
        The residual over its standard error, with σ estimated without the row, as R's `rstudent`.
    cooks_distance : array, shaped like y
        How far the fitted values move without the row, as R's `cooks.distance`.
    loo_residuals : array, shaped like y
        y less its prediction from the other rows: the residual over 1 − leverage.

    Examples
    --------
    >>> x, y = [0, 1, 2, 3], [1, 3, 5, 8]
    >>> anyols.influence(anyols.fit(x, y), x, y).loo_residuals.round(2)
    array([ 0.67, -0.14, -0.57,  1.  ])
    """

    leverage: Native
    studentized: Native
    cooks_distance: Native
    loo_residuals: Native


@on_its_gpu
def influence(
    fit: Fit,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    counts: Any = None,
    missing: Literal["raise", "drop"] = "raise",
) -> Influence:
    """Diagnostics for each of the rows that were fitted.

    Parameters
    ----------
    fit : Fit
        One without ridge, non-negative slopes, groups, windows or absorbed effects.
    X, y, weights, counts, missing
        Those that the fit was given. A formula's fit needs no y.

    Returns
    -------
    Influence
        A row that was not used has leverage 0, and NaN for the rest. With counts, one copy of a row is
        left out.

    Raises
    ------
    ValueError
        If these are not the rows that were fitted, or the fit is of another kind.

    Examples
    --------
    >>> x, y = [0, 1, 2, 3], [1, 3, 5, 8]
    >>> anyols.influence(anyols.fit(x, y), x, y).leverage.round(2)
    array([0.7, 0.3, 0.3, 0.7])
    """
    check_fit(fit)
    fit._layout.check_inference("influence measures")
    fit._layout.check_unabsorbed("influence")
    fit._layout.check_ungrouped("influence", "Use anyols.fit on one group's or window's rows.")
    found = fit._solution.replace(sandwich=None, span=None)
    new = read_new_rows(
        found, fit._layout, X, y, weights=weights, counts=counts, missing=missing, only_values=False
    )
    source, backend = new.laid_out, new.source.backend
    check_values(new.source, new.layout)
    if source.n == 0:
        raise ValueError(_OTHER_ROWS)
    with backend.guard():
        precise = fit._layout.double and fit._backend.has_float64
        rows = measures(
            source, with_batch(backend, new.found, source.batch), backend.wide if precise else backend.single
        )
    if backend.readable and not backend.all(rows.reproduced):
        raise ValueError(_OTHER_ROWS)
    return Influence(
        *map(new.result, (rows.leverage, rows.studentized, rows.cooks_distance, rows.loo_residuals))
    )
