"""A table's cells before they are interpreted, how messages point at them, and their limits."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from metaprox.errors import InputError, list_some

# Spaces, no-break spaces, zero-width marks and the NULs of fixed-width exports.
PADDING = " \t\r\n\0\xa0\u2009\u202f\u3000\u200b\ufeff"
# The apostrophe by which `csv_bytes` keeps a spreadsheet from running a cell. '-' is only quoted.
_ESCAPED = r"(?s)^'(\s*[-+=@－＋＝＠](?:.*[^'])?)$"
# docs/tables.md states these figures.
LIMITS = {
    "bytes": 2**31,
    "rows": 20_000_000,
    "columns": 20_000,
    "cells": 200_000_000,
    "categories": 2_000,
    "encoded values": 500_000_000,
}


def check_limit(subject: str, count: int, unit: str, advice: str) -> None:
    """Refuses `subject` if its `count` of `unit` is past the limit."""
    if count > LIMITS[unit]:
        raise InputError(f"{subject} has {count:,} {unit}; the limit is {LIMITS[unit]:,}. {advice}")


def check_shape(source: str, rows: int, columns: int) -> None:
    """Refuses a table with too many rows, columns or cells."""
    check_limit(source, columns, "columns", "Keep only the columns that you need.")
    check_limit(source, rows, "rows", "Keep a sample of the tasks.")
    check_limit(source, rows * columns, "cells", "Keep fewer columns, or a sample of the tasks.")


def header_key(name: str) -> str:
    """A column name without its letter case, spaces and underscores."""
    name = re.sub(_ESCAPED, r"\1", name)
    return re.sub(f"[{PADDING}_]", "", unicodedata.normalize("NFKC", name)).casefold()


def listing(names: Collection[str], *, most: int = 12) -> str:
    """The first few names, quoted, for a message."""
    return list_some([repr(name[:60]) for name in names], limit=most)


def matches(text: pa.ChunkedArray, pattern: str) -> np.ndarray:
    """Marks the cells that match `pattern` from start to end."""
    return pc.match_substring_regex(text, f"^(?:{pattern})$").to_numpy(zero_copy_only=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Table:
    """Named columns of raw cells.

    Attributes:
        source: What messages call the table.
        columns: Text as written for CSV and TSV; the stored types otherwise.
        rows: The number of each row as a spreadsheet shows it, [rows].
        separator: The field separator of a text file.
        index: The columns that were a DataFrame's index.
    """

    source: str
    columns: dict[str, pa.ChunkedArray]
    rows: np.ndarray
    separator: str | None = None
    index: tuple[str, ...] = ()

    @functools.cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.columns:
            names.setdefault(header_key(name), []).append(name)
        return names

    def has(self, name: str) -> bool:
        """Whether some column answers to `name`."""
        return header_key(name) in self._names_by_key

    def find(self, name: str) -> str:
        """The table's own spelling of the column `name`."""
        if name in self.columns:
            return name
        found = self._names_by_key.get(header_key(name), [])
        if not found:
            raise InputError(
                f"{self.source} has no column {name!r}. "
                f"Its columns are {listing(self.columns, most=40)}."
            )
        if len(found) > 1:
            raise InputError(
                f"{self.source}: {name!r} could mean any of the columns {listing(found)}. "
                "Give the exact name."
            )
        return found[0]

    def text(self, name: str) -> pa.ChunkedArray:
        """A column as text without padding or an escaping apostrophe; a missing cell is empty."""
        column = self.columns[self.find(name)]
        if pa.types.is_duration(column.type):  # As numbers, they would be in any unit.
            raise InputError(
                f"{self.source}, column {name!r} holds durations. Give them as numbers, of days or "
                "of seconds."
            )
        try:
            text = pc.utf8_trim(column.cast(pa.large_string()).fill_null(""), PADDING)
        except pa.ArrowException:
            raise InputError(
                f"{self.source}, column {name!r} holds {column.type}, not numbers, dates or text. "
                "Leave it out, or give each of its values a column."
            ) from None
        is_escaped = pc.any(pc.starts_with(text, "'")).as_py()
        return pc.replace_substring_regex(text, _ESCAPED, r"\1") if is_escaped else text

    def text_columns(self) -> Iterator[pa.ChunkedArray]:
        """The `text` of each column that is stored as text."""
        strings = (pa.string(), pa.large_string())
        return (self.text(name) for name, cells in self.columns.items() if cells.type in strings)

    def frame(self) -> pd.DataFrame:
        """The cells as written, or as stored."""
        # Arrow's types keep a Parquet column of whole numbers whole where it has gaps.
        types = None if self.separator else pd.ArrowDtype
        return pa.table(self.columns).to_pandas(types_mapper=types)

    def where(self, kept: np.ndarray) -> "Table":
        """The rows that `kept` marks, with the numbers that they had."""
        columns = {name: column.filter(kept) for name, column in self.columns.items()}
        return dataclasses.replace(self, columns=columns, rows=self.rows[kept])

    def describe(self, name: str, marked: np.ndarray) -> str:
        """Points at the first marked cell of a column: its row, its column and its text."""
        first = int(marked.argmax())
        cell = self.text(name)[first].as_py()
        content = f"holds {cell[:60]!r}" if cell else "is empty"
        others = int(marked.sum()) - 1
        more = f" (and {others:,} more in this column)" if others else ""
        return f"row {self.rows[first]}, column {self.find(name)!r} {content}{more}"

    def refuse(self, name: str, marked: np.ndarray, advice: str) -> None:
        """Raises an `InputError` about the marked cells of a column, if there are any."""
        if marked.any():
            raise InputError(f"{self.source}, {self.describe(name, marked)}. {advice}")
