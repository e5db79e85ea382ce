"""Compute one side of a fitted formula for a table, which is the fitted one or holds new rows."""

from anyols.formula._factor import Factor
from anyols.formula._outcome import Outcome
from anyols.formula._side import Side
from anyols.formula._table import Mask, Table


def on_new_data(side: Side, table: Table, wanted: Mask, checks_rows: bool) -> Outcome:
    """With `checks_rows`, a term whose value for a row depends on the other rows is refused."""
    if checks_rows and (factor := next((a for a in side.factors if a.needs_other_rows), None)):
        raise _refusal(factor)
    outcome = side.begin(table)
    _add_rows(side, table, wanted & outcome.complete, outcome, checks_rows)
    return outcome


def on_fitted_data(side: Side, table: Table, wanted: Mask, used: Mask, complete: Mask) -> Outcome:
    """The rows that the fit `used` get the values that they had then. The others may hold anything."""
    outcome = side.begin(table)
    outcome.add_gaps(~complete, "The formula gives", "as it did in the fit")
    _add_rows(side, table, used, outcome, checks_rows=False)
    others = wanted & outcome.complete & ~used
    if factor := next((a for a in side.factors if a.needs_other_rows and not a.sees_all_rows), None):
        outcome.refusals.append((others, _refusal(factor)))
        return outcome
    try:
        _add_rows(side, table, others, outcome, checks_rows=False)
    except (TypeError, ValueError) as error:  # raised later, if one of these rows turns out to be needed
        outcome.refusals.append((others, error))
    return outcome


def _add_rows(side: Side, table: Table, rows: Mask, outcome: Outcome, checks_rows: bool) -> None:
    if not rows.any():
        return
    results = side.compute(table, rows, outcome)
    for factor, computed in zip(side.factors, results, strict=True):
        # Again, because the fitted rows may not have shown it: a function that trims outliers, say.
        if checks_rows and factor.looks_at_other_rows(computed):
            raise _refusal(factor)
    for term, names in zip(side.terms, side.encode(results, rows, outcome), strict=True):
        if len(names) != len(term.names):
            raise _refusal(side.factors[term.factors[0]])


def _refusal(factor: Factor) -> ValueError:
    return ValueError(
        f"The term {factor.source.label} depends on other rows, so it can be computed only for the rows that "
        "were fitted. Put it in a column of its own, or use center() or scale(), which remember the fit."
    )
