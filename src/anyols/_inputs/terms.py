"""The names that a formula gives to its targets and to groups of its parameters."""

from typing import Any, NamedTuple

from anyols._inputs.layout import Layout


class Term(NamedTuple):
    name: str
    places: range  # among the parameters
    factors: frozenset[int]


def formula_terms(layout: Layout) -> list[Term]:
    """All but the intercept. There are none without a formula."""
    design: Any = layout.design
    terms, start = [], layout.lead
    for term in design.right.terms if design else ():
        name = ":".join(design.right.factors[place].source.label for place in term.factors)
        terms.append(Term(name, range(start, start + len(term.names)), frozenset(term.factors)))
        start += len(term.names)
    return terms


def target_names(layout: Layout) -> tuple[str, ...]:
    """Empty if they have none."""
    design: Any = layout.design
    if layout.target_names or not design:
        return layout.target_names or ()
    return tuple(name for side in design.targets for name in side.names)
