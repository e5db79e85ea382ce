"""Read the designs that anyols 0.2.0 pickled, which held a ModelSpec of formulaic's for the right side.

Their slopes belong to the columns as that release made them, so these are made the same way still.
"""

import ast
import importlib
import operator
from decimal import Decimal
from typing import Any

from anyols._errors import needs
from anyols.formula._factor import Factor
from anyols.formula._kinds import Kind, plain_levels
from anyols.formula._names import Scope
from anyols.formula._parsing import Code, Source
from anyols.formula._side import Side
from anyols.formula._terms import Term, blocks_of

with needs("formula"):
    from formulaic.utils.code import format_expr, sanitize_variable_names


def from_model_spec(state: dict[str, Any]) -> dict[str, Any]:
    spec = state["spec"]
    rows = [row for row in spec.structure if row.term.degree]  # all but the intercept's
    old = {a.expr: a for row in rows for a in row.term.factors if a.eval_method.value != "literal"}
    places = {text: place for place, text in enumerate(old)}
    terms = [
        Term(
            tuple(places[a.expr] for a in row.term.factors if a.expr in places),
            float(row.scoped_terms[0].scale) if row.scoped_terms else 1,
            blocks_of(row, places.__getitem__),
            tuple(row.columns),
        )
        for row in rows
    ]
    kinds = {name: Kind("objects") if name in state["categories"] else None for name in state["columns"]}
    variables = state["context"] | {name: importlib.import_module(a) for name, a in state["modules"].items()}
    if "exp10" in state["uses"]:
        variables.setdefault("exp10", operator.methodcaller("__pow__", 10))
    factors = [_factor(factor, spec, Scope(kinds, variables)) for factor in old.values()]
    right = Side(factors, terms, len(rows) < len(spec.structure), kinds, variables)
    formula = f"~ {spec.formula}"
    return {
        "formula": formula,
        "right": right,
        "targets": [],
        "fingerprint": None,
        "checks_data": False,
        "absorbed": (),
    }


def _factor(old: Any, spec: Any, scope: Scope) -> Factor:
    source = Source(old.expr, old.expr if old.eval_method.value == "python" else None)
    factor = Factor.compile(source, scope, guarded=False)
    factor.sees_all_rows |= factor.expression.is_opaque  # x.mean() took in the incomplete rows too
    kind, encoder = spec.encoder_state.get(old.expr, (None, {}))
    if kind is not None and kind.value == "categorical":
        levels = encoder.get("categories", [])
        factor.levels = plain_levels([float(a) if isinstance(a, Decimal) else a for a in levels])
    if factor.source.code:
        code = Code(old.expr)
        for text in (code.text(node) for node in ast.walk(code.tree) if isinstance(node, ast.Call)):
            if (key := format_expr(sanitize_variable_names(text, {}, {}))) in spec.transform_state:
                factor.states[text] = spec.transform_state[key]
    return factor
