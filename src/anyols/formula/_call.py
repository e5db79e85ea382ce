"""Turn a formula and a table into the arguments of one of the entry points for arrays."""

import sys
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import anyols
from anyols._inputs import frames
from anyols._inputs.arrays import drops_missing
from anyols._inputs.cov import Cluster, labels_of
from anyols._inputs.grouping import group_labels
from anyols._results.fit import Fit
from anyols.formula._arguments import (
    by_position,
    columns,
    factor_labels,
    labels,
    unlabelled_rows,
    weighted_rows,
)
from anyols.formula._design import Design
from anyols.formula._parsing import Formula, Product
from anyols.formula._side import Side
from anyols.formula._table import Table


def call(entry: Callable[..., Fit], text: str, data: Any, **options: Any) -> Fit:
    """Names that are not columns are looked up two frames above, where the user called."""
    if not isinstance(text, str):
        raise TypeError(f'formula must be text such as "y ~ x", but it is a {type(text).__name__}.')
    table, caller, drop = Table(data), sys._getframe(2), drops_missing(options["missing"])
    formula, cov = Formula(text, table.places), options.get("cov")
    if formula.absorbed and entry is not anyols.fit:
        raise ValueError(f"{entry.__name__} cannot absorb effects. Write them as dummies, as in C(firm).")
    by_row: dict[str, Any] = {
        name: options[name] for name in ("weights", "counts", "groups", "times") if name in options
    }
    given = {
        name: columns(value, table) if name == "groups" else by_position(value, table)
        for name, value in by_row.items()
    }
    taken = [name for names in formula.absorbed for name in names]
    for name in ("groups", "times"):
        taken.extend(
            [own] if isinstance(own := by_row.get(name), str) else getattr(given.get(name), "columns", [])
        )
    sides = _sides(formula, table, taken, ChainMap(caller.f_locals, caller.f_globals))
    frames.check_indexes(
        {"data": data, **by_row, **group_labels(by_row.get("groups")), **labels_of(cov), **table.arrays}
    )

    ways = [given.get("groups"), given.get("times")]
    if isinstance(cov, Cluster):
        given["cov"] = Cluster(*(labels(way, table) for way in cov.ways))
        ways += given["cov"].ways
    if formula.absorbed:
        given["absorb"] = factor_labels(formula.absorbed, table)
        ways += given["absorb"].values()
    weighted = weighted_rows(given["weights"], given.get("counts"), table.length, drop)
    design, X, y = Design.learn(
        text, sides, table, weighted, unlabelled_rows(ways if drop else (), table.length), drop
    )
    design.absorbed = formula.absorbed
    if entry is anyols.fit_rolling and (index := table.labels(None)) is not None:  # it names the windows
        X, y, *rest = (
            a.set_axis(index) if frames.is_pandas(a) and len(a) == len(index) else a
            for a in (X, y, *given.values())
        )
        given = dict(zip(given, rest, strict=True))
    result = entry(X, y, intercept=design.right.intercept, **(options | given))
    return replace(result, _layout=result._layout._replace(design=design))


def _sides(formula: Formula, table: Table, taken: list[str], variables: Mapping[str, Any]) -> list[Side]:
    """The right side, and then each target. A dot leaves out the targets and the columns that are `taken`."""
    targets = [Side.compile([product], table, variables) for product in formula.left()]
    used = {*taken, *(name for side in targets for name in side.kinds)}
    products = formula.right([name for name in table.places if name not in used])
    if formula.absorbed:  # the effects span a constant, so the dummies must leave one out
        products = [Product(()), *(product for product in products if product.factors)]
    return [Side.compile(products, table, variables), *targets]
