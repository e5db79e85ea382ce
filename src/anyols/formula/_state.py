"""A design as plain data, which is what its pickle holds."""

import importlib
import types
from typing import Any

from anyols.formula._factor import Factor
from anyols.formula._fingerprint import Fingerprint
from anyols.formula._kinds import Kind
from anyols.formula._migration import from_model_spec
from anyols.formula._names import Scope
from anyols.formula._parsing import Source
from anyols.formula._side import Side
from anyols.formula._terms import Term

VERSION = 1
_FACTOR = ("states", "levels", "sees_all_rows", "needs_other_rows", "guarded")


def to_plain(design: dict[str, Any]) -> dict[str, Any]:
    return {
        "version": VERSION,
        "formula": design["formula"],
        "right": _side_to_plain(design["right"]),
        "targets": [_side_to_plain(side) for side in design["targets"]],
        "fingerprint": design["fingerprint"] and design["fingerprint"]._asdict(),
        "checks_data": design["checks_data"],
        "absorbed": design["absorbed"],
    }


def from_plain(state: dict[str, Any]) -> dict[str, Any]:
    if "version" not in state:
        return from_model_spec(state)
    if state["version"] > VERSION:
        raise ValueError("A later release of anyols pickled this formula. Upgrade anyols to load it.")
    return {
        "formula": state["formula"],
        "right": _side_from_plain(state["right"]),
        "targets": [_side_from_plain(side) for side in state["targets"]],
        "fingerprint": state["fingerprint"] and Fingerprint(**state["fingerprint"]),
        "checks_data": state["checks_data"],
        "absorbed": state.get("absorbed", ()),
    }


def _side_to_plain(side: Side) -> dict[str, Any]:
    # Modules cannot be pickled, so they are kept by name.
    modules = {name: a.__name__ for name, a in side.variables.items() if isinstance(a, types.ModuleType)}
    return {
        "factors": [
            (tuple(factor.source), {name: getattr(factor, name) for name in _FACTOR})
            for factor in side.factors
        ],
        "terms": [term._asdict() for term in side.terms],
        "intercept": side.intercept,
        "kinds": {name: kind and tuple(kind) for name, kind in side.kinds.items()},
        "modules": modules,
        "variables": {name: value for name, value in side.variables.items() if name not in modules},
    }


def _side_from_plain(state: dict[str, Any]) -> Side:
    kinds = {name: kind and Kind(*kind) for name, kind in state["kinds"].items()}
    variables = state["variables"] | {
        name: importlib.import_module(a) for name, a in state["modules"].items()
    }
    scope = Scope(kinds, variables)
    factors = [Factor.compile(Source(*source), scope, **learned) for source, learned in state["factors"]]
    return Side(factors, [Term(**term) for term in state["terms"]], state["intercept"], kinds, variables)
