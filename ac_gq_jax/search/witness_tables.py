"""A witness's arrays as tables: for a terminal, a notebook or a review."""

import re
from html import escape
from itertools import product

from numpy.typing import NDArray

from ac_gq_jax.store.ownership import MARKDOWN_MARK, TEX_MARK
from ac_gq_jax.store.tex import escaped

Rows = list[list[str]]


def table(name: str, cells: NDArray, pairs: tuple[int, ...]) -> Rows:
    """Return an array's cells, with its last axis across. Axes that fit `pairs`, which is (S, A), are named so."""
    if not cells.ndim or not cells.size:
        return [[name, str(cells[()])]]
    axes = ["s", "a", "s′"]
    fits = [size == expected for size, expected in zip(cells.shape, (*pairs, pairs[0]), strict=False)]
    letters = axes[: [*fits[: 2 if name == "features" else 3], False].index(False)] + [""] * cells.ndim
    *down, across = ([f"{letter}{i}" for i in range(size)] for letter, size in zip(letters, cells.shape, strict=False))
    labels, rows = map(" ".join, product(*down)), cells.reshape(-1, len(across)).tolist()
    return [[name, *across], *([f"  {label}", *row] for label, row in zip(labels, rows, strict=True))]


def as_html(rows: Rows) -> str:
    def line(row: list[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell.strip())}</{tag}>' for cell in row)}</tr>"

    return f"<table>{line(rows[0], 'th')}{''.join(line(row, 'td') for row in rows[1:])}</table>"


def as_text(rows: Rows) -> str:
    first, width = max(len(row[0]) for row in rows), max(len(cell) for row in rows for cell in row[1:])
    return "\n".join(row[0].ljust(first) + "".join(cell.rjust(width + 2) for cell in row[1:]) for row in rows)


def _literal(text: str) -> str:
    """Return text that Markdown shows as typed."""
    return re.sub(r"[][\\`*_<>|&#~$]", r"\\\g<0>", " ".join(text.split()))


def markdown_page(title: str, paragraphs: list[str], tables: list[Rows]) -> str:
    def as_markdown(rows: Rows) -> str:
        first, *others = (f"| {' | '.join(map(_literal, row))} |" for row in rows)
        return "\n".join([first, "|---" + "|--:" * (len(rows[0]) - 1) + "|", *others])

    blocks = [MARKDOWN_MARK, f"**{_literal(title)}**", *map(_literal, paragraphs), *map(as_markdown, tables)]
    return "\n\n".join(blocks) + "\n"


def latex_page(title: str, paragraphs: list[str], tables: list[Rows]) -> str:
    """Return a fragment for `\\input`, which needs no package."""

    def as_latex(rows: Rows) -> str:
        first, *others = (" & ".join(map(escaped, row)) + r" \\" for row in rows)
        columns = "l" + "r" * (len(rows[0]) - 1)
        return "\n".join([rf"\medskip\begin{{tabular}}{{{columns}}}", first + r" \hline", *others, r"\end{tabular}"])

    blocks = [TEX_MARK, rf"\textbf{{{escaped(title)}}}", *map(escaped, paragraphs), *map(as_latex, tables)]
    return "\n\n".join(blocks) + "\n"


PAGES = {".md": markdown_page, ".tex": latex_page}
