"""Split a formula into terms and factors.

A factor is a name or a Python expression, such as `g` or `np.log(x)`, and a term is a product of factors.
formulaic expands the operators between them. It sees each factor as f0, f1 and so on, so no name can
confuse it.
"""

import ast
import functools
import keyword
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from anyols._errors import needs

with needs("formula"):
    import formulaic
    from formulaic.errors import FormulaicError

_QUOTED = r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_WORD = re.compile(r"`[^`]*`|[\w.]+")
_NUMBER_OR_DOT = re.compile(r"[0-9.]+")


class Source(NamedTuple):
    """A factor as it was written."""

    label: str
    code: str | None = None  # None if the factor is just the name in `label`


class Product(NamedTuple):
    """A term as it was written. The intercept has no factors."""

    factors: tuple[Source, ...]
    scale: float = 1  # the 2 of `2:x`


class Code:
    """A Python expression, parsed with an alias for each name in backticks."""

    def __init__(self, text: str) -> None:
        self.quoted: dict[str, str] = {}  # the name behind each alias
        self._prefix = "_quoted"
        while self._prefix in text:
            self._prefix += "_"
        self.tree = ast.parse("(" + re.sub(rf"{_QUOTED}|\w+", self._alias, text) + ")", mode="eval").body

    def text(self, node: ast.AST) -> str:
        """A part of the expression, in one standard spelling."""
        return re.sub(rf"{self._prefix}\d+", lambda alias: _quote(self.quoted[alias[0]]), ast.unparse(node))

    def _alias(self, match: re.Match[str]) -> str:
        word = match[0]
        # Python would respell a name such as µg, and then miss its column.
        if word[0] in "'\"" or (word[0] != "`" and unicodedata.is_normalized("NFKC", word)):
            return word
        alias = f"{self._prefix}{len(self.quoted)}"
        self.quoted[alias] = word.strip("`")
        return f" {alias} "


class Formula:
    def __init__(self, text: str, columns: Collection[str]) -> None:
        self._text, self._aliases = text, dict[Source, str]()
        pieces = list(_pieces(text))
        bar = pieces.index(("|", False)) if ("|", False) in pieces else len(pieces)
        self.absorbed = _absorbed(pieces[bar + 1 :], columns) if pieces[bar:] else ()
        self._plain = "".join(
            f" {self._alias(read_factor(piece, columns))} " if is_factor else piece
            for piece, is_factor in pieces[:bar]
        )
        left, tilde, _ = self._plain.partition("~")
        if tilde and (operator := re.search(r"[-*/:^]|(?<!\w)[\d.]+", left)):
            raise ValueError(
                f"The left side has {operator[0]!r}, which in a formula is not arithmetic. Put it inside "
                "I(), as in I(y - z). Only + may stand between targets."
            )
        self._targets = [source for source, alias in self._aliases.items() if f" {alias} " in left]
        if not tilde or not self._targets:
            raise ValueError(f'The formula must have one part on each side of ~, as in "y ~ x": {text!r}.')

    def left(self) -> list[Product]:
        return [Product((source,)) for source in self._targets]

    def right(self, others: Sequence[str]) -> list[Product]:
        """`others` are the columns that a dot stands for."""
        dot = tuple(self._alias(Source(name)) for name in others) if "." in self._plain else ()
        sources = {alias: source for source, alias in self._aliases.items()}
        try:
            terms = _expand(self._plain, dot)
        except (FormulaicError, SyntaxError) as error:
            message = re.sub(r"\bf\d+\b", lambda a: sources[a[0]].label, str(error).partition("\n")[0])
            raise ValueError(f"The formula cannot be read: {self._text!r}. {message}") from None
        return [Product(tuple(sources[alias] for alias in aliases), scale) for aliases, scale in terms]

    def _alias(self, source: Source) -> str:
        # Spellings that share a label are one factor.
        same = (known for known in self._aliases if known.code and known.label == source.label)
        source = next(same, source) if source.code else source
        return self._aliases.setdefault(source, f"f{len(self._aliases)}")


def read_factor(text: str, columns: Collection[str]) -> Source:
    # With a dot it is a column such as Sepal.Length, or else Python such as t.dt.year.
    if re.fullmatch(r"`[^`]*`|\w+", text) or (text in columns and re.fullmatch(r"[\w.]+", text)):
        return Source(text.strip("`"))
    text = text[1:-1] if text[0] + text[-1] == "{}" else text
    if text.startswith("as.factor("):
        raise ValueError(
            f"The formula cannot be read: R's {text} is written C{text.removeprefix('as.factor')}."
        )
    try:
        code = Code(text)
    except SyntaxError as error:
        raise ValueError(f"The formula cannot be read: {text!r} is not Python ({error.msg}).") from None
    if any(map(_is_caret_power, ast.walk(code.tree))):
        raise ValueError(f"In Python ^ is not a power, so for {text} write {text.replace('^', '**')}.")
    if isinstance(code.tree, ast.Name):
        return Source(code.quoted.get(code.tree.id, code.tree.id))
    return Source(code.text(code.tree), text)


def _is_caret_power(node: ast.AST) -> bool:
    """Whether this is ^ beside a plain number. On integers, that would flip bits without a word."""
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor)):
        return False
    after = node.right
    while isinstance(after, (ast.BinOp, ast.UnaryOp)):  # in x^2 + z, Python adds first
        after = after.operand if isinstance(after, ast.UnaryOp) else after.left
    return any(isinstance(a, ast.Constant) and type(a.value) in (int, float) for a in (node.left, after))


def _absorbed(pieces: Sequence[tuple[str, bool]], columns: Collection[str]) -> tuple[tuple[str, ...], ...]:
    """The columns of each factor after the bar. As in fixest, ^ combines two as well as : does."""
    pieces = [(piece, is_factor) for piece, is_factor in pieces if not piece.isspace()]
    names = [
        read_factor(re.sub(r"^C\((.*)\)$", r"\1", piece).strip(), columns) for piece, _ in pieces[::2] if _
    ]
    signs = ["+", *(piece for piece, _ in pieces[1::2])]
    if len(names) != len(signs) or not set(signs) <= set("+:^") or any(name.code for name in names):
        raise ValueError(
            'After | come the columns to absorb, as in "y ~ x | firm + state:year". Put any other expression '
            "in a column of its own. There is no third part: anyols has no instruments."
        )
    factors: list[tuple[str, ...]] = []
    for sign, name in zip(signs, names, strict=True):
        factors.append((name.label,) if sign == "+" else (*factors.pop(), name.label))
    return tuple(dict.fromkeys(factors))


def _pieces(formula: str) -> Iterator[tuple[str, bool]]:
    """The formula in order, and whether each piece is a factor."""
    factor, depth = "", 0
    for token in [*re.findall(rf"{_QUOTED}|%in%|[\w.]+|.", formula, re.DOTALL), " "]:
        is_call = token in ("(", "[") and factor and not _NUMBER_OR_DOT.fullmatch(factor)
        if depth or is_call or token == "{" or _WORD.fullmatch(token):
            factor += token
            depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
            continue
        if factor:
            yield factor, not _NUMBER_OR_DOT.fullmatch(factor)
        yield token, False
        factor = ""
    if depth:
        raise ValueError(f"The formula cannot be read: {factor.strip()!r} lacks a closing bracket.")


@functools.lru_cache(maxsize=256)
def _expand(formula: str, dot: tuple[str, ...]) -> list[tuple[list[str], float]]:
    """The factors and the scale of each term on the right."""
    terms = []
    for term in formulaic.Formula(formula, _context={"__formulaic_variables_available__": dot}).rhs:
        names, scale = [], 1
        for factor in term.factors:
            if factor.eval_method.value == "literal":
                scale *= ast.literal_eval(factor.expr)
            else:
                names.append(factor.expr)
        terms.append((names, float(scale)))
    return terms


def _quote(name: str) -> str:
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"
