"""The right side of a formula, or one of its targets: terms that lose their incomplete rows together."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anyols.formula._evaluation import Inputs
from anyols.formula._factor import Computed, Factor, errors_name
from anyols.formula._kinds import Kind, Role, conform, in_unit, learn_kind, unseen_levels
from anyols.formula._names import Scope
from anyols.formula._outcome import Outcome, spread
from anyols.formula._parsing import Product
from anyols.formula._table import Mask, Series, Table
from anyols.formula._terms import Term, columns_of, distinct, full_rank_blocks
from anyols.formula._values import Categories, Columns, Values


@dataclass(eq=False)
class Side:
    factors: list[Factor]
    terms: list[Term]
    intercept: bool
    kinds: dict[str, Kind | None]  # of each column that it uses
    variables: dict[str, Any]  # those of the caller's that it uses

    @staticmethod
    def compile(products: Sequence[Product], table: Table, variables: Mapping[str, Any]) -> "Side":
        """Look up the names. Variables that have a value for each row join the table."""
        sources = list(dict.fromkeys(source for product in products for source in product.factors))
        places = {source: place for place, source in enumerate(sources)}
        terms = [Term(tuple(places[a] for a in factors), scale) for factors, scale in products if factors]
        scope = Scope(table.places, variables, table.length)
        factors = [Factor.compile(source, scope) for source in sources]
        table.arrays.update(scope.arrays)
        columns = dict.fromkeys(name for factor in factors for name in factor.expression.roles)
        return Side(factors, terms, len(terms) < len(products), columns, scope.used)

    @cached_property
    def roles(self) -> dict[str, set[Role]]:
        found: dict[str, set[Role]] = defaultdict(set)
        for factor in self.factors:
            for name, roles in factor.expression.roles.items():
                found[name] |= roles
        return found

    @property
    def names(self) -> list[str]:
        return [name for term in self.terms for name in term.names]

    def is_in(self, table: Table) -> bool:
        return all(name in table for name in self.kinds)

    def begin(self, table: Table) -> Outcome:
        """An outcome that knows the rows where a column is missing. Under lag, those are other rows."""
        if absent := [name for name in self.kinds if name not in table]:
            raise ValueError(f"The data lacks the column {absent[0]!r}, which the formula uses.")
        outcome = Outcome(table.length)
        for factor in self.factors:
            for name in () if factor.sees_all_rows else factor.expression.roles:
                outcome.add_gaps(table.missing(name), "data has", f"column {name!r}")
        return outcome

    def compute(self, table: Table, rows: Mask, outcome: Outcome, learning: bool = False) -> list[Computed]:
        """Each factor on these rows, as if there were no others. Adds the gaps that come up to `outcome`."""

        @cache
        def read(name: str, every_row: bool) -> Series:
            values = table[name] if every_row else table.take(name, rows)
            if learning:
                self.kinds[name] = learn_kind(values, self.roles[name])
            return conform(values, self.kinds[name], self.roles[name])

        results = []
        for factor in self.factors:
            if learning:
                factor.states = {}
            columns = {
                name: in_unit(read(name, factor.sees_all_rows), self.kinds[name], roles)
                for name, roles in factor.expression.roles.items()
            }
            whole = [name for name in columns if (kind := self.kinds[name]) and kind.form == "whole"]
            calls_out = factor.expression.is_opaque
            labels = table.labels(None if factor.sees_all_rows else rows) if calls_out else None
            if factor.sees_all_rows:
                inputs = Inputs(columns, rows, whole, labels, {name: table.missing(name) for name in columns})
            else:
                inputs = Inputs(columns, np.ones(np.count_nonzero(rows), bool), whole, labels)
            results.append(factor.compute(inputs))
            gaps = spread(results[-1].missing, rows)
            outcome.add_gaps(gaps, "The formula gives", f"term {factor.source.label}")
        return results

    def learn(self, results: Sequence[Computed], rows: Mask, outcome: Outcome) -> None:
        """Settle the levels and the columns, from the factors on the fitted rows."""
        for factor, computed in zip(self.factors, results, strict=True):
            factor.learn(computed)
        blocks = full_rank_blocks(self.terms, [a.values.spans_intercept for a in results], self.intercept)
        self.terms = [term._replace(blocks=own) for term, own in zip(self.terms, blocks, strict=True)]
        self._name(self.encode(results, rows, outcome))
        outcome.check_refusals(rows)

    def encode(self, results: Sequence[Computed], rows: Mask, outcome: Outcome) -> list[list[str]]:
        """Add the columns to `outcome`, for the rows that can have them. Returns each term's names."""
        values = [_checked(*pair, rows, outcome) for pair in zip(self.factors, results, strict=True)]
        kept = rows & outcome.complete
        for refused, _ in outcome.refusals:
            kept &= ~refused
        if (kept != rows).any():
            values = [own.take(kept[rows]) for own in values]

        @cache
        def encoded(place: int, reduced: bool) -> Columns:
            with errors_name(self.factors[place].source):
                return values[place].encoded(reduced)

        labels = [factor.source.label for factor in self.factors]
        by_term = [list(columns_of(term, labels, encoded)) for term in self.terms]
        columns: list[NDArray[Any]] = [column for own in by_term for _, column in own]
        outcome.parts.append((kept, columns))
        return [[name for name, _ in own] for own in by_term]

    def _name(self, by_term: list[list[str]]) -> None:
        """A column of the data keeps its backticks if it is named like another parameter, as `a:b` may be."""
        counts = Counter([name for names in by_term for name in names] + ["Intercept"] * self.intercept)
        for term, names in zip(self.terms, by_term, strict=True):
            label, code = self.factors[term.factors[0]].source
            if code is None and names == [label] and counts[label] > 1:
                names[0] = f"`{label}`"
        unique = iter(distinct([name for names in by_term for name in names]))
        self.terms = [
            term._replace(names=tuple(next(unique) for _ in names))
            for term, names in zip(self.terms, by_term, strict=True)
        ]


def _checked(factor: Factor, computed: Computed, rows: Mask, outcome: Outcome) -> Values:
    """A factor's values, by the fitted levels. Refuses the rows with other levels or beyond a spline."""
    label, values = factor.source.label, computed.values
    if computed.outside.any():
        error = ValueError(
            f"The data has values beyond the bounds of {label}, which are the fitted range unless you "
            "give others. Pass extrapolation= to the spline to allow them."
        )
        outcome.refusals.append((spread(computed.outside, rows), error))
    if not isinstance(values, Categories):
        return values
    if factor.levels is None:
        raise TypeError(f"The term {label} gives text or categories, but in the fit it gave numbers.")
    fitted = values.among(factor.levels or values.coding.levels or [])  # 0.2.0 kept none for hashed()
    if (unseen := fitted.gaps() & ~computed.missing).any():
        columns = " and ".join(f"column {name!r}" for name in factor.expression.roles)
        where = f"{label}, from {columns}" if factor.source.code else columns
        outcome.refusals.append((spread(unseen, rows), unseen_levels(values.take(unseen).present(), where)))
    return fitted
