"""Tables for a terminal, Markdown and LaTeX, where names stay text."""

import dataclasses
import re
from collections.abc import Sequence

# An underscore inside a word marks nothing up.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = str.maketrans(
    {symbol: f"\\{symbol}" for symbol in "&%$#_{}"}
    # At the start of a row, these would be read as options of the line break before it.
    | {symbol: f"{{{symbol}}}" for symbol in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$", "–": "--"}
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Table:
    """Cells of plain text with `notes`. The first `names` columns align left, the others right."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    names: int = 1
    notes: Sequence[str] = ()

    def text(self) -> str:
        """For a terminal."""
        lines = ["  ".join(row).rstrip() for row in self._aligned([self.header, *self.rows])]
        return "\n".join([self.title, "", *lines, "", *self.notes]).rstrip()

    def markdown(self) -> str:
        """With the title as a heading."""
        cells = [list(map(markdown, row)) for row in (self.header, *self.rows)]
        rule = [":--" if index < self.names else "--:" for index in range(len(self.header))]
        lines = [f"| {' | '.join(row)} |" for row in self._aligned([cells[0], rule, *cells[1:]])]
        notes = map(markdown, self.notes)
        return "\n\n".join([f"### {markdown(self.title)}", "\n".join(lines), *notes])

    def latex(self) -> str:
        """A float that needs the `booktabs` package. The notes are part of its caption."""
        header, *rows = (rf"{' & '.join(map(_latex, row))} \\" for row in (self.header, *self.rows))
        columns = ("l" * self.names).ljust(len(self.header), "r")
        lines = [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_latex(' '.join([f'{self.title}.', *self.notes]))}}}",
            rf"\begin{{tabular}}{{{columns}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
        ]
        return "\n".join(lines)

    def _aligned(self, rows: Sequence[Sequence[str]]) -> list[list[str]]:
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        pads = [str.ljust if index < self.names else str.rjust for index in range(len(widths))]
        return [
            [pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)]
            for row in rows
        ]


def markdown(text: str) -> str:
    """`text` on one line, with nothing that Markdown would take for markup."""
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX)
