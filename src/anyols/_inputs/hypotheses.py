"""Linear hypotheses as text, such as "a = 2 * b, c = 0". The text is never run as code.

A parameter's name may hold any character, so the names are found first and replaced by plain ones. What is
left is numbers and operators, and formulaic's constraint parser does the algebra.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from anyols._backend import Native
from anyols._inputs.layout import listed
from anyols._inputs.optional import library
from anyols._inputs.terms import Term

_END = r"(?=\s*(?:[-+*/=,)]|$))"  # what may follow a name or a number
_ENDS = re.compile(rf"(?<=\S){_END}")
_NUMBER = re.compile(rf"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?{_END}")
_OPERATOR = re.compile(r"==|[-+*/=,()]")
_PLAIN_NAME = re.compile(r"_[0-9]+")


class Names:
    """Finds a parameter or a formula's term by name. The parameters are numbered first, then the terms."""

    def __init__(self, parameters: Sequence[str], terms: Sequence[Term]) -> None:
        self.parameters, taken = parameters, set(parameters)
        self.terms = [term for term in terms if term.name not in taken]
        self.all = [*parameters, *(term.name for term in self.terms)]
        self.exact, self.loose = _unique(self.all), _unique([_squeezed(name) for name in self.all])
        self.longest = max(map(len, self.all), default=0)

    def parameter(self, name: str) -> int:
        number = self.exact.get(name, self.loose.get(_squeezed(name)))
        if number is None:
            raise KeyError(self.unknown(name))
        if number >= len(self.parameters):
            raise KeyError(self.not_one(number))
        return number

    def at(self, text: str, start: int) -> tuple[int, int] | None:
        """The number and the end of the longest name that starts here, exactly spelled if any is."""
        pieces = (text[start : match.end()] for match in _ENDS.finditer(text, start + 1))
        near = list(itertools.takewhile(lambda piece: len(_squeezed(piece)) <= self.longest + 2, pieces))
        for known, spelled in ((self.exact, str), (self.loose, _squeezed)):
            for piece in reversed(near):
                for name in (piece, re.sub("^`([^`]*)`$", r"\1", piece)):
                    if (number := known.get(spelled(name))) is not None:
                        return number, start + len(piece)
        return None

    def unknown(self, name: str) -> str:
        terms = f" The formula also has the terms {listed([a.name for a in self.terms])}." * bool(self.terms)
        return f"No single parameter is named {name!r}. The parameters are {listed(self.parameters)}.{terms}"

    def not_one(self, number: int) -> str:
        term = self.terms[number - len(self.parameters)]
        own = listed([self.parameters[place] for place in term.places])
        return f"{term.name} is a term, with the parameters {own}. Name one, or use test({term.name!r})."


def read_text(names: Names, text: str) -> tuple[Native, Native]:
    """R and q, on the host. Each comma starts a new row, and so does each further "=" of a chain."""
    m, rows = len(names.parameters), []
    for part in "".join(_tokens(names, text)).split(","):
        alone = re.fullmatch(r"_([0-9]+)(?:=0\.0)?", part)
        if alone and int(alone[1]) >= m:
            rows += [np.eye(1, m + 1, place)[0] for place in names.terms[int(alone[1]) - m].places]
        else:
            sides = [_side(names, side, text) for side in part.split("=")]
            rows += [left - right for left, right in itertools.pairwise(sides)] or sides
    if not rows or not all(row[:m].any() for row in rows):
        raise ValueError(f"The hypothesis {text!r} has a part that restricts no parameter. Remove that part.")
    return np.stack(rows)[:, :m], 0 - np.stack(rows)[:, m]


def written(names: Sequence[str], R: Native, q: Native) -> str:
    """The reverse, for people to read. A long one is cut short."""

    def equation(row: Native, value: float) -> str:
        places = np.flatnonzero(row)
        parts = [
            f"{'-' if row[j] < 0 else '+'} {f'{abs(row[j]):.10g} * ' * int(abs(row[j]) != 1)}{names[j]}"
            for j in places[:10]
        ]
        left = " ".join(parts + ["+ ..."] * (len(places) > 10))
        return f"{'-' * left.startswith('-')}{left[2:]} = {value:.10g}"

    return listed([equation(row, value) for row, value in zip(R[:10], q[:10], strict=True)], len(R))


def _tokens(names: Names, text: str) -> Iterator[str]:
    """Operators, numbers without exponents, and `_7` for the name that has the number 7."""
    if text in names.exact:  # alone, even "2020" is a name
        yield f"_{names.exact[text]}"
        return
    start = 0
    while start < len(text):
        if text[start].isspace():
            start += 1
        elif (found := names.at(text, start)) and not _NUMBER.fullmatch(text, start, found[1]):
            yield f"_{found[0]}"
            start = found[1]
        elif match := _NUMBER.match(text, start):
            yield np.format_float_positional(float(match[0]), trim="0")
            start = match.end()
        elif match := _OPERATOR.match(text, start):
            yield match[0][0]
            start = match.end()
        else:
            name = re.split(r"[-+*/=,)](?![^(\[]*[)\]])", text[start:])[0].strip()
            raise ValueError(f"Cannot read the hypothesis {text!r}. {names.unknown(name)}")


def _side(names: Names, side: str, text: str) -> Native:
    """The weight of each parameter, and then the constant."""
    m, used = len(names.parameters), list(dict.fromkeys(_PLAIN_NAME.findall(side)))
    places, row = [int(name[1:]) for name in used], np.zeros(m + 1)
    if terms := [number for number in places if number >= m]:
        raise ValueError(names.not_one(terms[0]))
    if used == [side]:  # a name alone needs no parser
        row[places] = 1
        return row
    parser = library("formulaic.utils.constraints", "A hypothesis with operators").LinearConstraintParser
    try:
        (weights,), (value,) = parser(used).get_matrix(_without_signs(side))
    except Exception as error:  # it raises many types
        raise ValueError(
            f"The hypothesis {text!r} is not linear, or is incomplete. Write sums of parameters times "
            'numbers, as in "a = 2 * b, c = 0".'
        ) from error
    row[places], row[m] = weights, -value
    return row


def _without_signs(side: str) -> str:
    """formulaic takes no sign straight after an operator, so such signs become a factor of 1 or −1."""

    def factor(match: re.Match[str]) -> str:
        return f"{match[1]}({(-1) ** match[2].count('-')}){'/' if match[1] == '/' else '*'}"

    return re.sub(r"([-+*/])([-+]+)", factor, side)


def _squeezed(name: str) -> str:
    return "".join(name.split()).replace('"', "'")


def _unique(names: Sequence[str]) -> dict[str, int]:
    counts = Counter(names)
    return {name: number for number, name in enumerate(names) if counts[name] == 1}
