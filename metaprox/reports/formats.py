"""A table, and its form for a terminal and for Markdown, where names stay text."""

import dataclasses
import itertools
import re
from collections.abc import Sequence

# An underscore inside a word marks nothing up.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])")


class Bold(str):
    """A cell that stands out, in the formats that can show it."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Table:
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
        rows = self._aligned(list(filter(None, [self.groups, self.header, *self.rows])))
        lines = ["  ".join(row).rstrip() for row in rows]
        return "\n".join([self.title, "", *lines, "", *self.notes]).rstrip()

    def markdown(self) -> str:
        """With the title as a heading."""
        pairs = itertools.zip_longest(self.groups, self.header)
        header = [", ".join(filter(None, pair)) for pair in pairs]
        cells = [list(map(markdown, row)) for row in (header, *self.rows)]
        rule = [":--" if index < self.names else "--:" for index in range(len(self.header))]
        lines = [f"| {' | '.join(row)} |" for row in self._aligned([cells[0], rule, *cells[1:]])]
        notes = map(markdown, self.notes)
        return "\n\n".join([f"### {markdown(self.title)}", "\n".join(lines), *notes])

    def widths(self, rows: Sequence[Sequence[str]]) -> list[int]:
        """The longest cell of each column, headings aside."""
        whole = [row for row in rows if len(row) == len(self.header)]
        return [max(map(len, column)) for column in zip(*whole, strict=True)]

    def _aligned(self, rows: Sequence[Sequence[str]]) -> list[list[str]]:
        widths = self.widths(rows)
        pads = [str.ljust if index < self.names else str.rjust for index in range(len(widths))]
        filled = ([*row, *[""] * (len(widths) - len(row))] for row in rows)
        return [
            [pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)]
            for row in filled
        ]


def markdown(text: str) -> str:
    """`text` on one line, with nothing that Markdown would take for markup."""
    escaped = _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))
    return f"**{escaped}**" if isinstance(text, Bold) else escaped
