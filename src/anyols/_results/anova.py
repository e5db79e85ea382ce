"""A summary's analysis of variance, as a dataframe."""

from typing import Any

import numpy as np

from anyols._backend import Array
from anyols._inference.anova import type_two
from anyols._inference.distributions import tail
from anyols._inference.safe import masked
from anyols._inference.variances import Variances
from anyols._inputs.optional import library
from anyols._inputs.terms import Term, formula_terms


def of_summary(summary: Any) -> Any:
    pandas, layout = library("pandas", "anova"), summary._layout
    terms = formula_terms(layout)
    with summary._open() as model:
        backend, xp = model.backend, model.backend.xp
        if terms:
            tests = zip(*(_of_term(summary, model, term, terms) for term in terms), strict=True)
            root, count = (backend.concat(xp.broadcast_arrays(*parts), axis=-2) for parts in tests)
        else:  # each column is a term, and its F is t²
            root = model.ratio(model.estimates(), model.of_parameters())
            root = masked(backend, root, ~model.is_rounding())[..., layout.lead :, :]
            count = backend.widened(model.found.estimable)
        count = xp.broadcast_to(count, root.shape)
        columns = {"df": count, "f": root * root, "pvalue": tail(backend, root, count, model.df)}
    shaped = {name: backend.to_host(summary._floats(a, per_row=True)) for name, a in columns.items()}
    data = {name: (a if layout.targets is None else a.mT).ravel() for name, a in shaped.items()}
    names = [term.name for term in terms] or summary.names[layout.lead :]
    return pandas.DataFrame(data, _index(pandas, summary, names)).astype({"df": int})


def _of_term(summary: Any, model: Variances, term: Term, terms: list[Term]) -> tuple[Array, Array]:
    backend = model.backend
    if not term.places:  # earlier terms span it
        return backend.xp.full_like(model.sigma, np.nan), backend.full((1, 1), 0.0)
    above = [place for other in terms if term.factors < other.factors for place in other.places]
    (root, known, doubtful), count = type_two(model, list(term.places), above, summary._layout.dtype(backend))
    summary._warn(doubtful, f"the term {term.name}")
    rounding = model.is_rounding()[..., term.places.start : term.places.stop, :]
    return masked(backend, root, known & ~backend.xp.any(rounding, axis=-2, keepdims=True)), count


def _index(pandas: Any, summary: Any, names: list[str]) -> Any:
    """That of `to_frame`, with terms for parameters."""
    if not summary._shape:
        return pandas.Index(names, name="term")
    outer = summary.to_frame().index[:: len(summary.names)].repeat(len(names))
    labels = [*map(outer.get_level_values, range(outer.nlevels - 1)), np.resize(names, len(outer))]
    codes, levels = zip(*map(pandas.factorize, labels), strict=True)  # in this order, look-ups are fast
    return pandas.MultiIndex(levels, codes, names=[*outer.names[:-1], "term"])
