"""Find the rows that a fit uses, and learn every level and state from those rows alone."""

from collections.abc import Sequence

from anyols.formula._outcome import Outcome, usable
from anyols.formula._side import Side
from anyols.formula._table import Mask, Table


def learn(sides: Sequence[Side], table: Table, weighted: Mask, drop: bool) -> list[Outcome]:
    """`sides` are the right side and then the targets. Each target loses only its own incomplete rows."""
    outcomes = [side.begin(table) for side in sides]
    # A transform may give NaN, as a log does. A second pass then leaves those rows out of every state.
    for _ in range(2):
        rows = _rows_of_each(outcomes, weighted, drop)
        results = [
            side.compute(table, own, outcome, learning=True)
            for side, own, outcome in zip(sides, rows, outcomes, strict=True)
        ]
        with_gaps = [
            factor
            for side, own in zip(sides, results, strict=True)
            for factor, computed in zip(side.factors, own, strict=True)
            if computed.missing.any()
        ]
        if not with_gaps:
            break
    else:  # np.log(center(x)) would lose half of the rows in every pass
        raise ValueError(
            f"The term {with_gaps[0].source.label} has missing values, and has new ones when those rows are "
            "left out. Put it in a column of its own."
        )
    for side, computed, own, outcome in zip(sides, results, rows, outcomes, strict=True):
        side.learn(computed, own, outcome)
    for target in (side.factors[0] for side in sides[1:]):
        if target.source.code is None and target.levels is not None:
            raise TypeError(
                f"The target {target.source.label!r} holds text or categories. Convert it to numbers."
            )
    return outcomes


def _rows_of_each(outcomes: Sequence[Outcome], weighted: Mask, drop: bool) -> list[Mask]:
    if not drop:
        for outcome in outcomes:
            outcome.check_complete(weighted)
    right, *targets = outcomes
    kept = usable(right, [target.complete for target in targets], weighted)
    if not kept.any():
        gaps = [(count, place) for outcome in outcomes for place, count in outcome.gap_counts().items()]
        reason = " The {1} has {0:,} missing values.".format(*max(gaps)) if gaps else ""
        raise ValueError(f"There are no rows to use: none is complete and has a weight above 0.{reason}")
    return [kept & outcome.complete for outcome in outcomes]
