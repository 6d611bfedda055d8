"""A table of text, set for a terminal, in Markdown and in LaTeX. Names stay text in each."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Sequence

import numpy as np

# An underscore inside a word marks nothing up.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = str.maketrans(
    {symbol: f"\\{symbol}" for symbol in "&%$#_{}"}
    # At the start of a row, these would be read as options of the line break before it.
    | {symbol: f"{{{symbol}}}" for symbol in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$", "–": "--"}
    | {"→": r"$\rightarrow$", "†": r"\dag{}"}
)
# About as many characters as fit across the page in small type, and across a column of names.
_PAGE, _NAME = 88, 36


class Bold(str):
    """A cell that stands out, in the formats that can show it."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextTable:
    """Cells of plain text with `notes`. The first `names` columns align left, the others right.

    `groups` has a heading above each of `header`, which equal neighbours share. A row of one cell
    is a heading for the rows below it.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    names: int = 1
    notes: Sequence[str] = ()
    groups: Sequence[str] = ()

    @property
    def spans(self) -> list[tuple[str, int]]:
        """Each group, and its number of columns."""
        return [(group, len(list(equal))) for group, equal in itertools.groupby(self.groups)]

    def text(self) -> str:
        """For a terminal."""
        rows = _aligned(list(filter(None, [self.groups, self.header, *self.rows])), self.names)
        lines = ["  ".join(row).rstrip() for row in rows]
        return "\n".join([self.title, "", *lines, "", *self.notes]).rstrip()

    def markdown(self) -> str:
        """With the title as a heading."""
        pairs = itertools.zip_longest(self.groups, self.header)
        header = [", ".join(filter(None, pair)) for pair in pairs]
        table = markdown_table(header, self.rows, names=self.names)
        return "\n\n".join([f"### {markdown(self.title)}", table, *map(markdown, self.notes)])

    def latex(self) -> str:
        """A float with the notes below it, which fits an article's page with `booktabs` alone."""
        lines = [
            r"\begin{table}",
            rf"\caption{{{_latex(self.title)}.}}",
            r"\smallskip\footnotesize\setlength{\tabcolsep}{4pt}",
            *(f"{{\\centering\n{_tabular(part)}\\par}}\\medskip" for part in _parts(self)),
            *map(_latex, self.notes),
            r"\end{table}",
        ]
        return "\n".join(lines)


def markdown_table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    names: int | None = None,
    markup: bool = False,
) -> str:
    """A table in Markdown.

    Args:
        header: The columns' headings.
        rows: The cells, which are shown as `str` gives them.
        names: If given, this many columns align left and the others right, in the source too.
        markup: The cells are Markdown already. Otherwise they are escaped, and stay text.
    """
    head, *body = (list(map(str if markup else markdown, row)) for row in (header, *rows))
    lines = [head, ["---"] * len(head), *body]
    if names is not None:
        rule = [":--" if index < names else "--:" for index in range(len(head))]
        lines = _aligned([head, rule, *body], names)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def markdown(text: object) -> str:
    """`text` on one line, with nothing that Markdown would take for markup."""
    escaped = _MARKDOWN.sub(r"\\\g<0>", " ".join(str(text).split()))
    return f"**{escaped}**" if isinstance(text, Bold) else escaped


def _widths(rows: Sequence[Sequence[str]]) -> list[int]:
    """The longest cell of each column, rows of one heading aside."""
    whole = [row for row in rows if len(row) == len(rows[0])]
    return [max(map(len, column)) for column in zip(*whole, strict=True)]


def _aligned(rows: Sequence[Sequence[str]], names: int) -> list[list[str]]:
    widths = _widths(rows)
    styles = [f"{'<' if index < names else '>'}{width}" for index, width in enumerate(widths)]
    return [list(map(format, itertools.chain(row, itertools.repeat("")), styles)) for row in rows]


def _parts(table: TextTable) -> list[TextTable]:
    """Grouped columns that are wider than the page, as tables that each repeat the names."""
    widths, names = _widths([table.header, *table.rows]), list(range(table.names))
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


def _tabular(table: TextTable) -> str:
    widths = _widths([table.header, *table.rows])
    wrapped = [index for index in range(table.names) if widths[index] > _NAME]
    columns = list(("l" * table.names).ljust(len(widths), "r"))
    for index in wrapped:
        columns[index] = rf"p{{{0.42 if len(wrapped) == 1 else 0.32}\linewidth}}"

    def line(row: Sequence[str]) -> str:
        if len(row) == 1:
            return rf"\addlinespace\multicolumn{{{len(widths)}}}{{@{{}}l}}{{{_latex(row[0])}}} \\"
        cells = (r"\raggedright " * (i in wrapped) + _latex(cell) for i, cell in enumerate(row))
        return rf"{' & '.join(cells)} \\"

    heads, rules, end = [], "", 0
    for group, span in table.spans:
        heads.append(rf"\multicolumn{{{span}}}{{c}}{{{_latex(group)}}}")
        rules += rf"\cmidrule(lr){{{end + 1}-{end + span}}}" * bool(group)
        end += span
    lines = [rf"\begin{{tabular}}{{@{{}}{''.join(columns)}@{{}}}}", r"\toprule"]
    lines += [rf"{' & '.join(heads)} \\", rules] * bool(heads)
    lines += [line(table.header), r"\midrule", *map(line, table.rows), r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}"])


def _latex(text: str) -> str:
    escaped = re.sub(r"^-(?=\d)", "$-$", " ".join(text.split()).translate(_LATEX))
    return rf"\textbf{{{escaped}}}" if isinstance(text, Bold) else escaped
