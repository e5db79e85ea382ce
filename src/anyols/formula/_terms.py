"""Multiply the factors of each term into its columns."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anyols._errors import needs
from anyols.formula._sparse import SparseColumn
from anyols.formula._values import Columns

with needs("formula"):
    import formulaic
    import pandas as pd
    from formulaic.parser.types import Factor
    from formulaic.parser.types import Term as FormulaicTerm

# Some of a term's columns: each factor's place, and whether it leaves out a column that others already span.
Block = tuple[tuple[int, bool], ...]


class Term(NamedTuple):
    factors: tuple[int, ...]  # by their places among the factors of its side
    scale: float = 1
    blocks: tuple[Block, ...] = ()
    names: tuple[str, ...] = ()  # of its columns


def full_rank_blocks(
    terms: Sequence[Term], spanning: Sequence[bool], intercept: bool
) -> list[tuple[Block, ...]]:
    """For each term, the blocks that add what those before it lack.

    `spanning` says of each factor whether its columns sum to one, as dummies do.
    """
    found = []
    # Only terms with such a factor can overlap.
    linked = [term.factors for term in terms if any(spanning[place] for place in term.factors)]
    numeric = {frozenset(a for a in factors if not spanning[a]) for factors in linked}
    rivals = tuple(a.factors for a in terms if a.factors in linked or frozenset(a.factors) in numeric)
    if linked:
        found = _ask_formulaic(((),) * intercept + rivals, tuple(spanning))[intercept:]
    blocks = dict(zip(rivals, found, strict=True))
    return [blocks.get(term.factors, (tuple((place, False) for place in term.factors),)) for term in terms]


@functools.lru_cache(maxsize=256)
def _ask_formulaic(terms: tuple[tuple[int, ...], ...], spanning: tuple[bool, ...]) -> list[tuple[Block, ...]]:
    """The blocks do not depend on the data, so two made-up rows stand in for it."""
    places = {place for term in terms for place in term}
    data = pd.DataFrame({f"f{a}": pd.Categorical([0, 1]) if spanning[a] else [0.0, 1.0] for a in places})
    one = [Factor("1", eval_method="literal")]
    formula = [FormulaicTerm([Factor(f"f{a}", eval_method="lookup") for a in term] or one) for term in terms]
    spec = formulaic.ModelSpec(formula, output="numpy", na_action="ignore").get_model_matrix(data).model_spec
    return [blocks_of(term, lambda name: int(name[1:])) for term in spec.structure]


def blocks_of(structure: Any, place_of: Callable[[str], int]) -> tuple[Block, ...]:
    """From formulaic's account of one term."""
    return tuple(
        tuple((place_of(part.factor.factor.expr), part.reduced) for part in block.factors)
        for block in structure.scoped_terms
    )


def columns_of(
    term: Term, labels: Sequence[str], encoded: Callable[[int, bool], Columns]
) -> Iterator[tuple[str, NDArray[Any]]]:
    """The name and values of each column. As in R, the first factor varies fastest."""
    for block in term.blocks:
        choices = [
            [(labels[at] + end, values) for end, values in encoded(at, reduced)] for at, reduced in block
        ]
        for choice in itertools.product(*reversed(choices)):
            names, parts = zip(*reversed(choice), strict=True)
            column = functools.reduce(_times, parts)
            yield ":".join(names), column if term.scale == 1 else np.asarray(column) * term.scale


def distinct(names: Sequence[str]) -> list[str]:
    """The same names, with a number after each repeat. The levels 1 and "1" would be named alike."""
    seen, result = Counter[str](), []
    for name in names:
        while seen[name]:
            seen[name] += 1
            name = f"{name} ({seen[name]})"
        seen[name] += 1
        result.append(name)
    return result


def _times(left: Any, right: Any) -> Any:
    if isinstance(right, SparseColumn) and not isinstance(left, SparseColumn):
        left, right = right, left
    if isinstance(left, SparseColumn):
        left, values = left.shared_with(right)
        return replace(left, values=_times(left.values, values))
    wraps = left.dtype.kind in "iu" or right.dtype.kind in "iu"
    with np.errstate(over="ignore", invalid="ignore"):  # the fit reports infinity, with its row
        return np.asarray(np.multiply(left, right, dtype=np.float64 if wraps else None))
