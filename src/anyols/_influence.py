"""The entry point for leverage and leave-one-out diagnostics."""

from typing import Any, Literal, NamedTuple

from anyols import _new_data
from anyols._backend import Array
from anyols._kernel.rows import with_batch
from anyols._kernel.solution import Solution
from anyols._layout import one_member_per_target
from anyols._result import Fit, check_fit
from anyols._statistics.influence import measures
from anyols._values import check_detached


class Influence(NamedTuple):
    """What each row does to a fit. Each is shaped like y."""

    leverage: Array
    studentized: Array  # with σ estimated without the row, as R's rstudent
    cooks_distance: Array
    loo_residuals: Array


def influence(
    fit: Fit,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    counts: Any = None,
    missing: Literal["raise", "drop"] = "raise",
) -> Influence:
    """Diagnostics for each of the rows that were fitted. Pass the data and the options that `fit` had.

    A row that was not used has leverage 0, and NaN for the rest. With counts, one copy of a row is left out.
    """
    check_fit(fit)
    fit._layout.check_inference("influence measures")
    fit._layout.check_ungrouped("influence", "Use anyols.fit on one member's rows.")
    data = _new_data.prepare(
        fit._solution, fit._layout, X, y, weights=weights, counts=counts, missing=missing, keep=list
    )
    rows, backend, layout = data.rows, data.rows.backend, data.layout
    with backend.guard():
        check_detached(rows, layout.targets is not None)
        rows = one_member_per_target(rows) if layout.separate else rows
        found = Solution(*with_batch(backend, data.kept, rows.batch))
        *by_target, same, leverage = measures(rows, found) if rows.n else [backend.full((1, 1), 0.0) > 0] * 2
        if backend.readable and not backend.all(same):
            raise ValueError(
                "X and y do not reproduce the fit. Pass the rows that were fitted, with the same weights, "
                "counts and missing. Give weight 0 to rows that were dropped for a null cluster label."
            )
    return Influence(*(layout.shape(data.home, data.home.reclaim(a), True) for a in (leverage, *by_target)))
