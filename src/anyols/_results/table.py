"""Tables in text and in HTML, and that of a summary."""

from __future__ import annotations

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any, NamedTuple

import numpy as np

from anyols._inference.covariances import counted
from anyols._inputs.terms import target_names

MOST_ROWS = 60
LEVELS_SHOWN = 3  # of a term that is folded


class Table(NamedTuple):
    title: str
    rows: Sequence[Sequence[str]]  # the header first
    notes: list[str]


def text(table: Table) -> str:
    title, rows, notes = table
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    lines = []
    for name, *cells in rows:
        padded = (" " * (width - _width(cell)) + cell for cell, width in zip(cells, widths[1:], strict=True))
        lines.append("  ".join([name + " " * (widths[0] - _width(name)), *padded]).rstrip())
    return "\n\n".join(filter(None, [title, "\n".join(lines), "\n".join(notes)]))


def html(table: Table) -> str:
    title, rows, notes = table

    def line(cells: Sequence[str], tag: str) -> str:
        numbers = "".join(f'<{tag} style="text-align:right">{escape(cell)}</{tag}>' for cell in cells[1:])
        return f'<tr><th style="text-align:left">{escape(cells[0])}</th>{numbers}</tr>'

    parts = [f"<p><b>{escape(title)}</b></p>"] * bool(title)
    if rows:
        head, body = line(rows[0], "th"), "".join(line(row, "td") for row in rows[1:])
        style = "font-variant-numeric:tabular-nums;border-spacing:1em 0"
        parts.append(f'<table style="{style}"><thead>{head}</thead><tbody>{body}</tbody></table>')
    parts.append(f"<p>{'<br>'.join(map(escape, notes))}</p>")
    # Else a notebook would take what lies between two dollar signs for mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def of_summary(summary: Any) -> Table:
    shape = summary._shape
    if not summary._backend.readable or math.prod(shape) == 0:
        size = f"{len(summary.names):,} parameters; regressions and targets of shape {shape}"
        return Table(f"Least squares with {summary._layout.cov.title}", [], [size])
    if not shape:
        return _one(summary)
    targets, members = summary._layout.targets, summary._layout.members
    batch, shown = shape if targets is None else shape[:-1], [0] * len(shape)
    noun = "regression" if not members else "window" if members.labels is None else "group"
    if noun == "window":  # the first ones are incomplete
        shown[len(batch) - 1] = batch[-1] - 1
    title, rows, notes = _one(summary[tuple(shown)])
    counts = [counted(math.prod(batch), noun if len(batch) == 1 else "regression")] * bool(batch)
    counts += [] if targets is None else [counted(targets, "target")]
    index, first = ", ".join("ijklmnopqr"[: len(shape)]), ", ".join(map(str, shown))
    notes.append(f"This is summary[{first}] of {' × '.join(counts)}.")
    return Table(title, rows, [*notes, f"See another with summary[{index}], or all with summary.to_frame()."])


def flaws(summary: Any) -> tuple[Any, Any]:
    """Of one regression: which parameters are estimable, and whose standard errors are only rounding."""
    with summary._open() as model:
        to_host = model.backend.to_host
        return to_host(model.estimable_parameters())[:, 0], to_host(model.is_rounding())[:, 0]


def _title(summary: Any) -> str:
    subject = "".join(f" for {name}" for name in target_names(summary._layout))
    subject += f" in {summary._group}" * bool(summary._group)
    return printable(f"Least squares{subject}{',' * bool(subject)} with {summary._layout.cov.title}")


def _one(summary: Any) -> Table:
    """For one regression."""
    to_host, cov, names = summary._backend.to_host, summary._layout.cov, summary.names
    estimate, stderr, t, log_p, lower, upper = (
        to_host(a)
        for a in (summary.estimate, summary.stderr, summary.t, summary.log_pvalue, *summary.conf_int())
    )
    estimable, rounding = flaws(summary)
    with summary._open() as model:
        nobs, df_resid, rank, weighted, dropped = (
            0 if a is None else int(to_host(a).item())
            for a in (model.nobs, model.df_resid, model.found.rank, model.is_weighted(), model.found.dropped)
        )
        df = float(to_host(model.df).item())
        factors = _factors(model) if len(names) > MOST_ROWS else []

    def cells(j: int) -> list[str]:
        if not estimable[j] or rounding[j]:
            return [number(estimate[j]), "rounding" if estimable[j] else "not estimable", *[""] * 4]
        tests = number(t[j], 4), _pvalue(log_p[j])
        return [number(estimate[j]), number(stderr[j]), *tests, number(lower[j]), number(upper[j])]

    rows = [["", "Estimate", "Std. error", "z" if cov.knows_scale else "t", "p", "[2.5%", "97.5%]"]]
    for line in _shown(names, factors):
        name, numbers = (line, [""] * 6) if isinstance(line, str) else (names[line], cells(line))
        rows.append([printable(name), *numbers])

    sigma, r2, r2_adj, f, log_f = (
        float(to_host(a))
        for a in (summary.sigma, summary.r2, summary.r2_adj, summary.f, summary._f_tail(log=True))
    )
    centring = "" if summary._layout.has_constant else " (uncentred)"
    absorbed = [
        f"{factor.name} ({counted(len(factor.levels), 'level')})" for factor in summary._layout.factors
    ]
    within = f", within {float(to_host(summary.r2_within)):.4f}" if absorbed else ""
    notes = [
        f"n = {nobs:,}{', weighted' * weighted}; residual standard error {number(sigma)} "
        f"on {df_resid:,} degrees of freedom",
        f"R² = {r2:.4f}{centring}, adjusted {r2_adj:.4f}{within}".replace("nan", "NaN")
        + (f"; {f_test(f, rank, df, log_f)}" if rank and not rounding.all() else ""),
        *[f"{counted(dropped, 'row')} dropped for missing values"] * (dropped > 0),
        *[f"Absorbed effects: {', '.join(absorbed)}"] * bool(absorbed),
        *cov.notes(df),
    ]
    if not estimable.all():
        notes.append("Columns are dependent. Where a term is not estimable, other values fit equally well.")
    if rounding.any():
        notes.append(
            'Where a standard error says "rounding", it is 0 but for rounding and supports no test. '
            "That happens in an exact fit, and to dummies for the clusters."
        )
    if df_resid and any(row[2] == "NaN" for row in rows):
        cause = (
            "the multiway estimate is negative"
            if cov.may_be_negative
            else "a row of leverage 1 decides the term"
        )
        notes.append(f"A standard error is NaN where {cause if df else 'there is only one cluster'}.")
    elif df_resid and rank and math.isnan(f) and not rounding.all():
        notes.append("F is NaN because the slopes' covariance is singular.")
    return Table(_title(summary), rows, notes)


def _shown(names: Sequence[str], factors: list[list[int]]) -> list[int | str]:
    """The parameters that get a row, and a line for each run of those that do not.

    In a long table, the terms with the most dummies are folded first, so that they hide no other. Columns
    that only share the start of their names come after all of those.
    """
    terms, alike = defaultdict(list), defaultdict(list)
    for j, name in enumerate(names):
        if "[" in name:  # as formulas write a dummy, g[T.a]
            terms[re.sub(r"\[.*?\](?=:|$)", "", name)].append(j)
    named = {j for places in terms.values() if len(places) > 1 for j in places}
    dummies = [*terms.items()] + [(_stem(names, run), run) for run in factors if named.isdisjoint(run)]
    taken = {j for _, places in dummies for j in places if len(places) > LEVELS_SHOWN + 1}
    for j, name in enumerate(names):
        if j not in taken:
            alike[name.partition("_")[0] + "_" * ("_" in name)].append(j)
    lines: dict[int, int | str] = {j: j for j in range(len(names))}
    for term, places in [*_longest_first(dummies), *_longest_first(alike.items())]:
        if len(lines) > MOST_ROWS and len(places) > LEVELS_SHOWN + 1:
            for j in places[LEVELS_SHOWN + 1 :]:
                del lines[j]
            lines[places[LEVELS_SHOWN]] = f"... {len(places) - LEVELS_SHOWN:,} more of {term}"
    shown = list(lines.values())
    if len(shown) <= MOST_ROWS:
        return shown
    return [*shown[:MOST_ROWS], f"... {len(names) - list(lines)[MOST_ROWS]:,} more: see to_frame()"]


def _longest_first(terms: Iterable[tuple[str, list[int]]]) -> list[tuple[str, list[int]]]:
    return sorted(terms, key=lambda term: -len(term[1]))


def _stem(names: Sequence[str], places: list[int]) -> str:
    """A factor's name, from dummies that pandas or scikit-learn has named, as in g_a."""
    first = names[places[0]]
    stems = (first[: match.end()] for match in re.finditer("_", first))
    shared = [stem for stem in stems if all(names[j].startswith(stem) for j in places)]
    return shared[-1] if shared else "these dummies"


def _factors(model: Any) -> list[list[int]]:
    """The runs of parameters whose columns are dummies, and never 1 in the same row."""
    R, shift = (np.array(model.backend.to_host(a), float) for a in (model.factor(), model.x_shift))
    with np.errstate(all="ignore"):
        if model.lead:
            R[:, 1:] += R[:, :1] * shift
        gram = R.T @ R
        squares = np.diag(gram)
        is_dummy = np.isclose(gram[0], squares, 1e-3, 0) if model.lead else squares > 0
        apart = np.abs(gram) < 1e-4 * np.sqrt(np.outer(squares, squares))
    runs: list[list[int]] = []
    for j in np.flatnonzero(is_dummy).tolist()[model.lead :]:
        if runs and runs[-1][-1] == j - 1 and apart[j, runs[-1]].all():
            runs[-1].append(j)
        else:
            runs.append([j])
    return runs


def f_test(f: float, df_num: float, df_den: float, log_p: float) -> str:
    """The degrees of freedom have no commas for thousands, since a comma parts them."""
    if math.isinf(df_den):
        return f"χ²({df_num:.0f}) = {number(df_num * f)}, p = {_pvalue(log_p)}"
    return f"F({df_num:.0f}, {df_den:.0f}) = {number(f)}, p = {_pvalue(log_p)}"


def printable(name: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in name)


def number(value: float, digits: int = 5) -> str:
    return "NaN" if math.isnan(value) else f"{value:#.{digits}g}".removesuffix(".")


def _pvalue(log_p: float) -> str:
    """From the logarithm, so that it never underflows."""
    if not -math.inf < log_p < -700:
        return number(math.exp(log_p), 3)
    exponent, fraction = divmod(float(log_p) / math.log(10), 1)
    return f"{min(10**fraction, 9.9):.1f}e{exponent:.0f}"


def _width(cell: str) -> int:
    """The columns that a terminal gives it."""
    if cell.isascii():
        return len(cell)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in cell)
