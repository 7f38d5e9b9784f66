"""Tables as CSV, Markdown and LaTeX. In each, users' text stays text."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

from knuckleflow.report.grids import Table

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}"}
_LATEX |= {">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", '"': r"\textquotedbl{}"}
_LATEX |= {mark: f"\\{mark}" for mark in "&%$#_{}"}


def markdown_text(text: str) -> str:
    """Text that makes no markup, link or picture."""
    return re.sub(r"[\\`*_\[\]<>|~&$#!@]|:(?=//)|(?<=www)\.", r"\\\g<0>", " ".join(text.split()))


def latex_text(text: str) -> str:
    """Text that runs no command."""
    return " ".join(text.split()).translate(str.maketrans(_LATEX))


def csv_text(rows: Iterable[Sequence[str]]) -> str:
    """A cell that a spreadsheet would take for a formula gets an apostrophe before it."""
    formula = re.compile(r"(?![+-]\d+(\.\d+)?\Z)\s*[=+\-@]")
    csv.writer(file := io.StringIO()).writerows(
        [f"'{cell}" if formula.match(cell) else cell for cell in row] for row in rows
    )
    return f"\ufeff{file.getvalue()}"  # Without the mark, Excel misreads UTF-8.


def _csv(table: Table, _caption: str) -> str:
    ranged, rows = sorted({number for _, number in table.intervals}), []
    for name, cells in table.rows.items():
        ends = [end for number in ranged for end in table.intervals.get((name, number), ("", ""))]
        rows.append([name, *("" if cell == "-" else cell for cell in cells), *ends])
    extra = [f"{table.columns[number]} {end}" for number in ranged for end in ("low", "high")]
    return csv_text([[table.heading, *table.columns, *extra], *rows])


def _cells(table: Table, name: str, text: Callable[[str], str], bold: str, interval: str) -> list[str]:
    cells = [text(name)]
    for number, cell in enumerate(table.rows[name]):
        ends = table.intervals.get((name, number))
        cells.append(
            (bold % text(cell) if (name, number) in table.best else text(cell)) + (interval % ends if ends else "")
        )
    return cells


def _markdown(table: Table, caption: str) -> str:
    rows = [[markdown_text(name) for name in (table.heading, *table.columns)], [":--", *["--:"] * len(table.columns)]]
    rows += [_cells(table, name, markdown_text, "**%s**", " (%s to %s)") for name in table.rows]
    return "\n".join([markdown_text(caption), "", *(f"| {' | '.join(row)} |" for row in rows), ""])


def _latex(table: Table, caption: str) -> str:
    widths = [len(names) for names in table.groups.values()]
    groups = [rf"\multicolumn{{{len(names)}}}{{c}}{{{latex_text(group)}}}" for group, names in table.groups.items()]
    rules = [
        rf"\cmidrule(lr){{{end - width + 2}-{end + 1}}}" for width, end in zip(widths, accumulate(widths), strict=True)
    ]
    header = [latex_text(name) for names in ([table.heading], *table.groups.values()) for name in names]
    rows = [_cells(table, name, latex_text, r"\textbf{%s}", r" {\scriptsize(%s--%s)}") for name in table.rows]
    lines = [r"% Needs \usepackage{booktabs}.", r"\begin{table}", r"\centering", rf"\caption{{{latex_text(caption)}}}"]
    lines += [
        rf"\begin{{tabular}}{{l{'r' * sum(widths)}}}",
        r"\toprule",
        rf" & {' & '.join(groups)} \\",
        " ".join(rules),
    ]
    lines += [rf"{' & '.join(header)} \\", r"\midrule", *(rf"{' & '.join(row)} \\" for row in rows)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])


# By format: its suffix, and what writes a table under a caption.
WRITERS = {"csv": ("csv", _csv), "markdown": ("md", _markdown), "latex": ("tex", _latex)}
