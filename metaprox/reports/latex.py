"""Tables as LaTeX that fits an article's page with `booktabs` alone, where names stay text."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from metaprox.reports.formats import Bold, Table

_SYMBOLS = str.maketrans(
    {symbol: f"\\{symbol}" for symbol in "&%$#_{}"}
    # At the start of a row, these would be read as options of the line break before it.
    | {symbol: f"{{{symbol}}}" for symbol in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$", "–": "--"}
    | {"→": r"$\rightarrow$", "†": r"\dag{}"}
)
# About as many characters as fit across the page in small type, and across a column of names.
_PAGE, _NAME = 88, 36


def latex(table: Table) -> str:
    """A float, with the notes below it."""
    lines = [
        r"\begin{table}",
        rf"\caption{{{_escaped(table.title)}.}}",
        r"\smallskip\footnotesize\setlength{\tabcolsep}{4pt}",
        *(f"{{\\centering\n{_tabular(part)}\\par}}\\medskip" for part in _parts(table)),
        *map(_escaped, table.notes),
        r"\end{table}",
    ]
    return "\n".join(lines)


def _parts(table: Table) -> list[Table]:
    """Grouped columns that are wider than the page, as tables that each repeat the names."""
    widths, names = table.widths([table.header, *table.rows]), list(range(table.names))
    room = _PAGE - sum(min(widths[index], _NAME) + 2 for index in names)
    numbers = np.arange(table.names, len(widths))
    for count in range(1, len(numbers) + 1):
        parts = [part.tolist() for part in np.array_split(numbers, count)]
        if not table.groups or all(sum(widths[i] + 2 for i in part) <= room for part in parts):
            break

    def of(row: Sequence[str], part: list[int]) -> list[str]:
        return [cell for index, cell in enumerate(row) if index in names + part]

    return [
        dataclasses.replace(
            table,
            groups=of(table.groups, part),
            header=of(table.header, part),
            rows=[of(row, part) for row in table.rows],
        )
        for part in parts
    ]


def _tabular(table: Table) -> str:
    widths = table.widths([table.header, *table.rows])
    wrapped = [index for index in range(table.names) if widths[index] > _NAME]
    columns = list(("l" * table.names).ljust(len(widths), "r"))
    for index in wrapped:
        columns[index] = rf"p{{{0.42 if len(wrapped) == 1 else 0.32}\linewidth}}"

    def line(row: Sequence[str]) -> str:
        if len(row) == 1:
            return rf"\addlinespace\multicolumn{{{len(widths)}}}{{@{{}}l}}{{{_escaped(row[0])}}} \\"
        cells = (r"\raggedright " * (i in wrapped) + _escaped(cell) for i, cell in enumerate(row))
        return rf"{' & '.join(cells)} \\"

    heads, rules, end = [], "", 0
    for group, span in table.spans:
        heads.append(rf"\multicolumn{{{span}}}{{c}}{{{_escaped(group)}}}")
        rules += rf"\cmidrule(lr){{{end + 1}-{end + span}}}" * bool(group)
        end += span
    lines = [rf"\begin{{tabular}}{{@{{}}{''.join(columns)}@{{}}}}", r"\toprule"]
    lines += [rf"{' & '.join(heads)} \\", rules] * bool(heads)
    lines += [line(table.header), r"\midrule", *map(line, table.rows), r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}"])


def _escaped(text: str) -> str:
    escaped = re.sub(r"^-(?=\d)", "$-$", " ".join(text.split()).translate(_SYMBOLS))
    return rf"\textbf{{{escaped}}}" if isinstance(text, Bold) else escaped
