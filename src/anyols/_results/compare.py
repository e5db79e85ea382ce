"""Several fits side by side, as a paper shows them."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from anyols._backend import on_its_gpu
from anyols._inputs.optional import library
from anyols._inputs.terms import target_names
from anyols._results import table
from anyols._results.fit import Fit
from anyols._results.summary import Summary

STARS = (0.05, 0.01, 0.001)
NOTE = "Standard errors in parentheses. " + ", ".join(f"{'*' * i} p < {p}" for i, p in enumerate(STARS, 1))

# pandas' own escape leaves < > | and quotes to print as other signs, and [ or * to join the \\ before them.
_LATEX = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*-"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}", "'": r"\textquotesingle{}"}
    | {'"': r'\texttt{"}', "²": "$^2$"}
)

Row = tuple[str, ...]


@dataclass(frozen=True, repr=False)
class Comparison:
    """A table with a column for each fit. `anyols.compare` returns it. It prints, and shows in a notebook.

    Examples
    --------
    >>> x, y = [0, 1, 2, 3], [1, 3, 5, 8]
    >>> anyols.compare({"Classical": anyols.fit(x, y), "Robust": anyols.fit(x, y, cov="HC1")}).to_frame()[:4]
              Classical    Robust
    Intercept    0.8000    0.8000
               (0.3240)  (0.2298)
    x0          2.300**   2.300**
               (0.1732)  (0.1637)
    """

    _header: Row
    _estimates: tuple[Row, ...]  # for each parameter, a row of estimates and one of standard errors
    _facts: tuple[Row, ...]

    def to_frame(self) -> Any:
        """The table's cells, for pandas.

        Returns
        -------
        pandas.DataFrame
            Text, as it is printed. `Summary.to_frame` has a fit's unrounded numbers.

        Raises
        ------
        ImportError
            If pandas is not installed.

        Examples
        --------
        >>> anyols.compare([anyols.fit([0, 1, 2, 3], [1, 3, 5, 8])]).to_frame().loc["x0", "(1)"]
        '2.300**'
        """
        return _frame("to_frame", self._rows)

    def to_latex(self) -> str:
        r"""The table for LaTeX.

        Returns
        -------
        str
            A `tabular` environment, which needs the package booktabs.

        Raises
        ------
        ImportError
            If pandas or Jinja2 is not installed.

        Examples
        --------
        >>> print(anyols.compare([anyols.fit([0, 1, 2, 3], [1, 3, 5, 8])]).to_latex().splitlines()[6])
        x0 & 2.300$^{**}$ \\
        """
        library("jinja2", "to_latex")
        frame = _frame("to_latex", [list(map(_latex, row)) for row in self._rows])
        lines = frame.to_latex(escape=False, column_format="l" + "c" * frame.shape[1]).splitlines()
        lines.insert(lines.index(r"\bottomrule") - len(self._facts), r"\midrule")
        lines.insert(
            -1, rf"\multicolumn{{{len(self._header)}}}{{l}}{{\footnotesize {_mathematics(NOTE)}}} \\"
        )
        return "\n".join(lines) + "\n"

    def to_markdown(self) -> str:
        r"""The table for Markdown.

        Returns
        -------
        str
            A table in GitHub's style, and the note on its stars.

        Raises
        ------
        ImportError
            If pandas or tabulate is not installed.

        Examples
        --------
        >>> print(anyols.compare([anyols.fit([0, 1, 2, 3], [1, 3, 5, 8])]).to_markdown().splitlines()[4])
        | x0              | 2.300\*\* |
        """
        library("tabulate", "to_markdown")
        rows = [list(map(_markdown, row)) for row in self._rows]
        sides = ["left", *["right"] * (len(self._header) - 1)]
        text = _frame("to_markdown", rows).to_markdown(disable_numparse=True, colalign=sides)
        return f"{text}\n\n{_markdown(NOTE)}\n"

    def __repr__(self) -> str:
        def aligned(row: Row) -> Row:
            """With room for three stars, so that the last digits line up."""
            return row[0], *(cell + " " * (3 - len(cell) + len(cell.rstrip("*)"))) for cell in row[1:])

        header, *facts = (
            (name, *(f"{a}   " for a in cells)) for name, *cells in (self._header, *self._facts)
        )
        rows = [header, *map(aligned, self._estimates), ("",) * len(header), *facts]
        return table.text(table.Table("", rows, [NOTE]))

    def _repr_html_(self) -> str:
        return table.html(table.Table("", self._rows, [NOTE]))

    @property
    def _rows(self) -> list[Row]:
        return [self._header, *self._estimates, *self._facts]


def compare(fits: Sequence[Fit | Summary] | Mapping[Any, Fit | Summary]) -> Comparison:
    """Put fits side by side, with a row for each parameter that any of them has.

    Parameters
    ----------
    fits : list or dict
        Fits or summaries, each of one regression and one target. A dict's keys head the columns.

    Returns
    -------
    Comparison
        Estimates with their standard errors and stars, then each fit's absorbed factors, size and R².

    Raises
    ------
    TypeError
        If `fits` is not a list or a dict of fits.
    ValueError
        If there are none, or one has several regressions or targets, or has no summary.

    Examples
    --------
    >>> x, y = [0, 1, 2, 3], [1, 3, 5, 8]
    >>> both = anyols.compare([anyols.fit(x, y), anyols.fit(x, y, cov="HC1")])
    >>> both.to_frame().loc["Standard errors"].tolist()
    ['classical', 'HC1']
    """
    if isinstance(fits, str) or not isinstance(fits, (Sequence, Mapping)):
        raise TypeError(f"compare takes a list or a dict of fits, but it was given a {type(fits).__name__}.")
    if not fits:
        raise ValueError("compare needs at least one fit, but it was given none.")
    headed = fits if isinstance(fits, Mapping) else {f"({i})": fit for i, fit in enumerate(fits, 1)}
    columns = [_column(_summary(str(heading), fit)) for heading, fit in headed.items()]
    estimates = []
    for name in dict.fromkeys(name for column in columns for name in column.parameters):
        values, errors = zip(*(column.parameters.get(name, ("", "")) for column in columns), strict=True)
        estimates += [(name, *values), ("", *errors)]
    factors = dict.fromkeys(name for column in columns for name in column.factors)
    facts = [(f"{name} effects", *("Yes" * (name in a.factors) for a in columns)) for name in factors]
    facts += [(name, *(column.facts[name] for column in columns)) for name in columns[0].facts]

    def printable(*rows: Row) -> tuple[Row, ...]:
        return tuple(tuple(map(table.printable, row)) for row in rows)

    (header,) = printable(("", *map(str, headed)))
    return Comparison(header, printable(*estimates), printable(*(row for row in facts if any(row[1:]))))


class _Column(NamedTuple):
    parameters: dict[str, tuple[str, str]]  # each one's estimate and standard error
    factors: list[str]
    facts: dict[str, str]  # empty where one does not apply


def _summary(heading: str, fit: Any) -> Summary:
    if not isinstance(fit, (Fit, Summary)):
        raise TypeError(f"compare takes fits or summaries, but {heading} is a {type(fit).__name__}.")
    fit._layout.check_inference(f"standard errors for compare's column {heading}")
    summary = fit if isinstance(fit, Summary) else fit.summary()
    if math.prod(summary._shape) != 1:
        raise ValueError(
            f"compare shows one regression in each column, but {heading} has several, of shape "
            f"{summary._shape}. Pick them with fit.summary().sel(target=..., group=...) or fit.summary()[i]."
        )
    if len(set(summary.names)) < len(summary.names):
        raise ValueError(f"compare matches parameters by name, but {heading} has a name twice. Rename one.")
    return summary[(0,) * len(summary._shape)]


@on_its_gpu
def _column(summary: Summary) -> _Column:
    to_host, layout = summary._backend.to_host, summary._layout
    estimate, stderr, pvalue = map(to_host, (summary.estimate, summary.stderr, summary.pvalue))
    estimable, rounding = table.flaws(summary)

    def cells(j: int) -> tuple[str, str]:
        if not estimable[j]:
            return "not estimable", ""
        if rounding[j]:
            return _number(estimate[j]), "(rounding)"
        return _number(estimate[j]) + "*" * sum(pvalue[j] < p for p in STARS), f"({_number(stderr[j])})"

    def share(value: Any) -> str:
        return f"{float(to_host(value)):.3f}".replace("nan", "NaN")

    centring = "" if layout.has_constant else " (uncentred)"
    facts = {
        "Target": "".join(target_names(layout)),
        "Rows": summary._group,
        "Standard errors": layout.cov.title.replace(" standard errors", ""),
        "Observations": f"{int(to_host(summary._solution.nobs).item()):,}",
        "R²": share(summary.r2) + centring,
        "Adjusted R²": share(summary.r2_adj),
        "Within R²": share(summary.r2_within) if layout.factors else "",
    }
    parameters = {name: cells(j) for j, name in enumerate(summary.names)}
    return _Column(parameters, [factor.name for factor in layout.factors], facts)


def _number(value: float) -> str:
    """Four digits, or all of those before the point."""
    return f"{value:,.0f}" if 999.95 <= abs(value) < 1e9 else table.number(value, 4)


def _frame(what: str, rows: Sequence[Sequence[str]]) -> Any:
    header, *body = rows
    return library("pandas", what).DataFrame([row[1:] for row in body], [row[0] for row in body], header[1:])


def _latex(cell: str) -> str:
    is_number = re.fullmatch(r"-?[0-9][0-9.,]*(e[-+][0-9]+)?\**", cell)
    return _mathematics(cell) if is_number else cell.translate(_LATEX)


def _mathematics(cell: str) -> str:
    """With raised stars, and true signs for minus and less."""
    return re.sub(r"\*+", r"$^{\g<0>}$", re.sub("[-<]", r"$\g<0>$", cell))


def _markdown(cell: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~^]", r"\\\g<0>", cell)
