"""A formula's columns, made by formulaic, with every row kept in its place."""

import importlib
import types
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from anyols._backend import frames
from anyols._errors import needs
from anyols.formula._columns import Table
from anyols.formula._parsing import has_intercept, roles

with needs("formula"):
    import formulaic
    import pandas as pd
    from formulaic.errors import DataMismatchWarning, FormulaicError


class Design:
    """The right side of a formula, with the levels and other state that it took from the fitted rows."""

    def __init__(self, spec: Any, data: Any, context: dict[str, Any]) -> None:
        self.spec, self.uses, self.columns = spec, roles(spec.formula), list(data)
        self.categories = [name for name in data if data[name].dtype.kind == "O"]
        used = {name: value for name, value in context.items() if name in self.uses}
        # Modules cannot be pickled, so they are kept by name.
        self.modules = {name: a.__name__ for name, a in used.items() if isinstance(a, types.ModuleType)}
        self.context = {name: a for name, a in used.items() if name not in self.modules}

    @staticmethod
    def learn(
        terms: Any, table: Table, context: dict[str, Any], unused: Any, drop: bool
    ) -> tuple["Design", Any]:
        """Also returns the columns for `table`, with NaN in the rows that are incomplete or `unused`."""
        data = table.prepared(roles(terms))
        if {"Intercept", "1"} & set(data):
            raise ValueError("A formula cannot use a column named Intercept or 1. Rename it.")
        nulls = data.isna()
        incomplete = nulls.any(axis=1).to_numpy() & ~unused
        if not drop and incomplete.any():
            row = int(incomplete.argmax())
            raise _missing(f"data has a missing value at row {row}, column {nulls.iloc[row].idxmax()!r}")
        if (left_out := unused | incomplete).all():
            empty = "".join(f" The column {name!r} is empty." for name in data if nulls[name].all())
            raise ValueError(f"There are no rows to use: none is complete and has a weight above 0.{empty}")
        kept = data[~left_out] if left_out.any() else data
        for name in kept.select_dtypes("category"):
            kept = kept.assign(**{name: kept[name].cat.remove_unused_categories()})
        matrix, skipped = _evaluate(formulaic.ModelSpec(terms), kept.reset_index(drop=True), context, set())
        design = Design(matrix.model_spec, data, context)
        if left_out.any():  # again with all the rows in place, for transforms such as lag
            data = data.astype(dict.fromkeys(design.categories, object))
            matrix, skipped = _evaluate(design.spec, data, context, set(np.flatnonzero(unused).tolist()))
        if not drop and (failed := [row for row in skipped if not unused[row]]):
            raise _missing(f"The formula gives a missing value at row {min(failed)}")
        return design, _in_place(matrix, table.rows)

    def predictors(self, data: Any, weights: Any) -> tuple[Any, Any]:
        return self(data), weights

    def rows(self, data: Any, y: Any, weights: Any, counts: Any, missing: Any) -> tuple[Any, Any, Any, Any]:
        return self(data), y, weights, counts

    def __call__(self, data: Any) -> Any:
        """The columns for new data. Arrays are taken to be those already."""
        if not isinstance(data, Mapping) and frames.as_table(data, "X") is None:
            return data
        table = Table(data)
        if absent := [name for name in self.columns if name not in table]:
            raise ValueError(f"The data lacks the column {absent[0]!r}, which the formula uses.")
        prepared = table.prepared({name: self.uses[name] for name in self.columns}, self.categories)
        for name in set(self.columns) - set(self.categories):
            if prepared[name].dtype.kind == "O" and self.uses[name] != {"category"}:
                raise TypeError(
                    f"The column {name!r} holds text or categories, but the fit had numbers or dates."
                )
        modules = {name: importlib.import_module(module) for name, module in self.modules.items()}
        return _in_place(_evaluate(self.spec, prepared, self.context | modules, set())[0], table.rows)


def targets(terms: Any, table: Table, context: dict[str, Any]) -> Any:
    uses = roles(terms)
    data = table.prepared(uses)
    plain = [name for name in data if "term" in uses[name]]
    if text := [name for name in plain if data[name].dtype.kind == "O"]:
        raise TypeError(f"The target {text[0]!r} holds text or categories. Convert it to numbers.")
    if len(plain) == len(terms):
        return data[plain]
    spec = formulaic.ModelSpec(terms, na_action="ignore")
    return _in_place(_evaluate(spec, data, context, set())[0], table.rows)


def _evaluate(spec: Any, data: Any, context: dict[str, Any], skipped: set[int]) -> tuple[Any, set[int]]:
    """The model matrix without the rows to be skipped or with nulls, and all those rows."""
    try:
        with warnings.catch_warnings(action="error", category=DataMismatchWarning):
            matrix = spec.get_model_matrix(data, context=context, drop_rows=skipped)
    except DataMismatchWarning as warning:
        levels = str(warning).partition("dataset): ")[2].rpartition(". They")[0]
        raise ValueError(f"The data has levels that the fit has not seen: {levels:.200}.") from None
    except FormulaicError as error:
        raise ValueError(f"The formula cannot be evaluated: {error}") from error
    return matrix, skipped


def _in_place(matrix: Any, n: int) -> Any:
    """The columns but for the intercept's, with NaN in the rows that were skipped."""
    constant = ["Intercept"] * has_intercept(matrix.model_spec.formula)
    columns = pd.DataFrame(matrix.__wrapped__).drop(columns=constant)
    return columns if len(columns) == n else columns.reindex(range(n))


def _missing(problem: str) -> ValueError:
    return ValueError(f'{problem}. Pass missing="drop" to leave out incomplete rows.')
