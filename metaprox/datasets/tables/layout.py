"""Finds the separator and the header of a CSV or TSV file from its first lines."""

import csv
import dataclasses
import statistics
from collections.abc import Collection, Iterator, Sequence

from metaprox.datasets.tables.table import PADDING, header_key

HEADER_SEARCH_LINES = 50
# In order of preference: a file of semicolons and decimal commas can split evenly at both.
SEPARATORS = "\t;,"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    """Where a text file's table starts.

    Attributes:
        separator: The character between cells.
        header: The header's cells.
        row: The header's row in a spreadsheet, from 1.
        line: The header's last line; more than `row` where cells hold line breaks.
    """

    separator: str
    header: list[str]
    row: int
    line: int


def find_layout(lines: Sequence[str], expected: Collection[str]) -> Layout | None:
    """Picks the row that names most of the `expected` columns, or else the first full row.

    Returns:
        None if every line is blank.
    """
    keys = {header_key(name) for name in expected}
    ranked = []
    for separator in SEPARATORS:
        candidates = list(_filled_rows(lines, separator))
        widths = [len(candidate.header) for candidate in candidates]
        width = statistics.mode(widths or [0])
        agreement = widths.count(width) / max(len(widths), 1)
        for candidate in candidates:
            cells = [header_key(cell) for cell in candidate.header]
            # A spreadsheet pads a title with separators, so width alone does not tell.
            full = len(cells) == width and 2 * sum(map(bool, cells)) > width
            rank = (len(keys.intersection(cells)), full and width > 1, full, agreement)
            ranked.append((rank, candidate))
    return max(ranked, key=lambda pair: pair[0])[1] if ranked else None


def _filled_rows(lines: Sequence[str], separator: str) -> Iterator[Layout]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row, cells in enumerate(reader, start=1):
            if any(cell.strip(PADDING + SEPARATORS) for cell in cells):
                yield Layout(separator=separator, header=cells, row=row, line=reader.line_num)
    except csv.Error:
        # A wide row is one oversized cell under the wrong separator.
        return
