"""Compile a factor into steps, one for each operator or call, so that evaluation can watch each of them."""

import ast
import dis
from collections import defaultdict
from collections.abc import Iterator, Sized
from types import CodeType
from typing import Any, Literal, NamedTuple

import numpy as np

from anyols._errors import needs
from anyols.formula._kinds import Role
from anyols.formula._names import BUILT_IN, COLUMN, Scope
from anyols.formula._parsing import Code, Source

with needs("formula"):
    import pandas as pd

Action = Literal[
    "sum",  # arithmetic that is exact on integers
    "product",  # arithmetic on which integers would wrap around
    "logic",  # &, |, ^ and ~
    "entries",  # a method that must see integers as such, like astype(str) or map(f)
    "choice",  # np.where and its like, which may pass over a NaN
    "shift",  # moves each value to another row
    "window",  # combines neighbouring rows
    "group",  # groupby, after which the values are out of reach
    "learn",  # a transform that has a state, such as scale
    "mark",  # C() and I(), which change no value
    "other",
]

_OPERATORS: dict[type, Action] = {
    **dict.fromkeys((ast.Add, ast.Sub, ast.USub, ast.UAdd, ast.FloorDiv, ast.Mod), "sum"),
    **dict.fromkeys((ast.Mult, ast.Div, ast.Pow), "product"),
    **dict.fromkeys((ast.BitAnd, ast.BitOr, ast.BitXor, ast.Invert), "logic"),
}
_METHODS: dict[str, Action] = {
    **dict.fromkeys(("add", "sub"), "sum"),
    **dict.fromkeys(("mul", "pow"), "product"),
    **dict.fromkeys(("diff", "pct_change", "rolling"), "window"),
    "shift": "shift",
    "groupby": "group",
}
_NOT_WHOLE = (ast.Div, ast.Pow, ast.MatMult)  # the operators that can make fractions of integers
_CATEGORICAL = [BUILT_IN[name] for name in ("C", "hashed")]
_NUMERICAL = [BUILT_IN[name] for name in ("bs", "cc", "cr", "center", "lag", "poly", "scale", "standardize")]
# What is known to work row by row need not be tried for that, which saves time.
_ROW_BY_ROW = [*_CATEGORICAL, *_NUMERICAL, BUILT_IN["I"], BUILT_IN["exp10"], np.where, np.clip, abs]
_ROW_BY_ROW_PARTS = {"abs", "astype", "between", "clip", "round", "dt", "year", "quarter", "month", "day"}
_WITH_OWN_SCOPE = (ast.Lambda, ast.GeneratorExp, ast.ListComp, ast.SetComp, ast.DictComp, ast.JoinedStr)


class Column(NamedTuple):
    name: str
    role: Role


class Constant(NamedTuple):
    value: Any


class Step(NamedTuple):
    action: Action
    code: CodeType
    operands: dict[str, "Column | Constant | Step"]  # by their names in `code`; a call's function is first
    text: str = ""  # of a call, under which a transform keeps its state
    keeps_whole: bool = False  # whether integers would give integers


Node = Column | Constant | Step


class Expression:
    """A factor with its names looked up. Whatever needs no column has been computed."""

    def __init__(self, source: Source, scope: Scope) -> None:
        self.roles: dict[str, set[Role]] = defaultdict(set)  # of each column that it uses
        self.uses_neighbours = False
        self.is_opaque = False  # whether it runs code that might look at other rows
        self._scope = scope
        if source.code is None:
            self.root = self._leaf(source.label, scope.data(source.label), "factor")
        else:
            self._code = Code(source.code)
            self.root = self._compile(self._code.tree, "factor")
        self.is_opaque |= _is_sequence(self.root)
        del self._scope  # it holds all of the caller's variables

    def _leaf(self, name: str, found: Any, role: Role) -> Node:
        if found is not COLUMN:
            return Constant(found)
        self.roles[name].add(role)
        return Column(name, role)

    def _compile(self, node: ast.expr, role: Role, lookup: Any = None) -> Node:
        """`lookup` finds `node` in the scope, if it is a name."""
        match node:
            case ast.Name(alias) if alias in self._code.quoted:
                return self._leaf(name := self._code.quoted[alias], self._scope.data(name), role)
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
                return self._leaf(name, self._scope.data(name), role)
            case ast.Name(name):
                return self._leaf(name, (lookup or self._scope.value)(name), role)
            case ast.Call():
                return self._call(node)
            case ast.Attribute(value, attribute):
                owner = self._compile(value, "attribute", lambda name: self._scope.owner(name, attribute))
                _hollow(node)
                opaque = attribute not in _ROW_BY_ROW_PARTS
                return self._step(_METHODS.get(attribute, "other"), node, [owner], opaque)
        if isinstance(node, _WITH_OWN_SCOPE):
            names = _free_names(_code_of(node))
            operands = {name: self._compile(ast.Name(name), "argument") for name in names}
            return self._step("other", node, operands, opaque=True)
        role = "attribute" if _is_test_of_text(node) else "operand"
        parts = [self._compile(part, role) for part in _hollow(node)]
        action = _OPERATORS.get(type(getattr(node, "op", None)), "other")
        row_by_row = action != "other" or isinstance(node, ast.Compare)
        return self._step(action, node, parts, opaque=not row_by_row or any(map(_is_sequence, parts)))

    def _call(self, node: ast.Call) -> Node:
        text, method = self._code.text(node), getattr(node.func, "attr", None)
        callee, *arguments = _hollow(node)
        first = self._compile(callee, "argument", self._scope.function)
        function = first.value if isinstance(first, Constant) else None
        is_ufunc = isinstance(function, np.ufunc) and function.signature is None
        if _among(function, _CATEGORICAL + _NUMERICAL):
            role: Role = "category" if _among(function, _CATEGORICAL) else "transform"
            data = [self._compile(part, role) for part in arguments[:1]]
            options = [self._compile(part, "argument", self._scope.option) for part in arguments[1:]]
        else:
            role = "operand" if is_ufunc or function is BUILT_IN["I"] else "argument"
            role = "attribute" if function is pd.to_numeric else role
            data, options = [self._compile(part, role) for part in arguments], []

        has_ufunc = any(isinstance(part, Constant) and isinstance(part.value, np.ufunc) for part in data)
        if isinstance(first, Step) and method in ("astype", "map", "apply") and not has_ufunc:
            first = first._replace(action="entries")

        is_known_method = isinstance(first, Step) and method in _ROW_BY_ROW_PARTS
        opaque = (
            not (is_ufunc or is_known_method or _among(function, _ROW_BY_ROW))
            or any(map(_is_sequence, data))
            or not all(isinstance(option, Constant) for option in options)
        )
        return self._step(_action_of(function, method), node, [first, *data, *options], opaque, text)

    def _step(
        self,
        action: Action,
        node: ast.expr,
        parts: list[Node] | dict[str, Node],
        opaque: bool,
        text: str = "",
    ) -> Node:
        operands = parts if isinstance(parts, dict) else {f"_{i}": part for i, part in enumerate(parts)}
        constants = {name: part.value for name, part in operands.items() if isinstance(part, Constant)}
        if len(constants) == len(operands) and action != "learn":
            return Constant(eval(_code_of(node), constants))
        self.is_opaque |= opaque
        self.uses_neighbours |= action in ("shift", "window")
        keeps_whole = isinstance(node, (ast.BinOp, ast.UnaryOp)) and not isinstance(node.op, _NOT_WHOLE)
        return Step(action, _code_of(node), operands, text, keeps_whole)


def _action_of(function: Any, method: str | None) -> Action:
    """For a call. `function` is None if it is not known before the rows are, as a column's method is not."""
    if getattr(function, "__is_stateful_transform__", False):
        return "learn"
    if function is BUILT_IN["lag"]:
        return "shift"
    if _among(function, [BUILT_IN["C"], BUILT_IN["I"]]):
        return "mark"
    if isinstance(function, np.ufunc):  # those that take no float64 work on bits
        return "product" if any("d" in types for types in function.types) else "logic"
    is_choice = method in ("where", "mask") or _among(function, [np.where, np.select])
    return "choice" if is_choice else "other"


def _is_test_of_text(node: ast.expr) -> bool:
    """As code == "007" is, which takes numbers in text for the labels that they are."""
    match node:
        case ast.Compare(_, [ast.Eq() | ast.NotEq()], [ast.Constant(str())]):
            return True
    return False


def _hollow(node: ast.expr) -> list[ast.expr]:
    """Take the operands out of `node`, and leave the names _0, _1 and so on in their places."""
    operands: list[ast.expr] = []

    class Hollower(ast.NodeTransformer):
        def visit(self, child: ast.AST) -> ast.AST:
            if not isinstance(child, ast.expr) or isinstance(child, ast.Starred):
                return self.generic_visit(child)
            operands.append(child)
            return ast.copy_location(ast.Name(f"_{len(operands) - 1}", ast.Load()), child)

    Hollower().generic_visit(node)
    return operands


def _code_of(node: ast.expr) -> CodeType:
    return compile(ast.Expression(node), "<formula>", "eval")


def _free_names(code: CodeType) -> Iterator[str]:
    """The names that the code looks up, unlike a lambda's own arguments."""
    yield from (op.argval for op in dis.get_instructions(code) if op.opname in ("LOAD_NAME", "LOAD_GLOBAL"))
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _free_names(inner)


def _is_sequence(node: Node) -> bool:
    """A constant such as np.arange(8) goes with the rows by their positions."""
    return isinstance(node, Constant) and isinstance(node.value, Sized) and not isinstance(node.value, str)


def _among(function: Any, functions: list[Any]) -> bool:
    return any(function is other for other in functions)
