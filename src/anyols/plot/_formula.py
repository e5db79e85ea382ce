"""What the plots need to know of a fit's formula. No other file here looks inside its design."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

import anyols


class Term(NamedTuple):
    label: str
    parameters: tuple[str, ...]
    columns: tuple[str, ...]  # of the data
    needs_other_rows: bool  # as lag does, so that it has no value at a made-up row


def terms_of(fit: anyols.Fit) -> list[Term]:
    """Those of the right side. A fit without a formula has none."""
    design: Any = fit._layout.design
    found = []
    for term in design.right.terms if design else ():
        factors = [design.right.factors[place] for place in term.factors]
        label = ":".join(factor.source.label for factor in factors)
        columns = tuple(dict.fromkeys(name for factor in factors for name in factor.expression.roles))
        found.append(Term(label, term.names, columns, any(a.needs_other_rows for a in factors)))
    return found


def left_side(fit: anyols.Fit) -> list[str]:
    """The targets as the formula writes them."""
    design: Any = fit._layout.design
    return [name for side in design.targets for name in side.names] if design else []


def parameters_of(fit: anyols.Fit, text: str) -> list[str]:
    """Those of the term written so, or else of the terms that have just these columns, as in "a:b"."""

    def parts(text: str) -> list[str]:
        return sorted(re.sub(r"[\s`]", "", text).replace("'", '"').split(":"))

    terms = terms_of(fit)
    found = [term for term in terms if parts(term.label) == parts(text)]
    found = found or [term for term in terms if parts(":".join(term.columns)) == parts(text)]
    return [name for term in found for name in term.parameters]


def linked_columns(terms: list[Term], start: list[str]) -> list[str]:
    """These columns, those that share a term with one of them, and so on."""
    columns = list(start)
    for name in columns:  # the list grows
        columns += dict.fromkeys(a for b in terms if name in b.columns for a in b.columns if a not in columns)
    return columns


def design_of(fit: anyols.Fit, columns: list[str]) -> Any:
    """The design of only the terms that use these linked columns."""
    design: Any = fit._layout.design
    side = design.right
    kept = [a for a, b in zip(side.terms, terms_of(fit), strict=True) if set(b.columns) & set(columns)]
    places = {old: new for new, old in enumerate(sorted({a for term in kept for a in term.factors}))}
    terms = [
        term._replace(
            factors=tuple(places[a] for a in term.factors),
            blocks=tuple(tuple((places[a], reduced) for a, reduced in block) for block in term.blocks),
        )
        for term in kept
    ]
    factors, kinds = [side.factors[a] for a in places], {name: side.kinds[name] for name in columns}
    return replace(design, right=replace(side, factors=factors, terms=terms, kinds=kinds), fingerprint=None)


def own_array(fit: anyols.Fit, column: str) -> Any:
    """The caller's variable that the formula took for a column."""
    design: Any = fit._layout.design
    return design.arrays[column]


def kind_of(fit: anyols.Fit, column: str) -> tuple[str | None, list[list[Any]]]:
    """What the fit took a column for, if it recorded that, and the levels of each factor that uses it."""
    design: Any = fit._layout.design
    side = design.right
    kind = "categories" if "category" in side.roles[column] else getattr(side.kinds[column], "name", None)
    return kind, [a.levels for a in side.factors if a.levels and column in a.expression.roles]
