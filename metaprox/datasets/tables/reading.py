"""Reads CSV, TSV, Parquet, workbooks and DataFrames into a `Table`."""

import collections
import contextlib
import csv
import io
import os
import statistics
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from python_calamine import CalamineError

from metaprox.datasets.tables import cells
from metaprox.datasets.tables.cells import PADDING, Table, check_shape, header_key, listing
from metaprox.errors import InputError

FilePath = str | os.PathLike[str]
# What an unnamed first column is called: the row index that pandas and R write.
ROW_INDEX = "(column 1)"
_FORMAT_ADVICE = "Save it as CSV UTF-8, TSV, Parquet or an Excel workbook."
_HEADER_SEARCH_LINES = 50
# In order of preference: a file of semicolons and decimal commas can split evenly at both.
_SEPARATORS = "\t;,"
_BLANK = r"[\s\pZ]*"


class _Layout(NamedTuple):
    """A header's cells, its row in a spreadsheet, and its last line, both counted from 1."""

    separator: str
    header: list[str]
    row: int
    line: int


def read_table(path: FilePath, *, expected: Collection[str] = ()) -> Table:
    """Reads a file. The `expected` column names help to find its sheet and its header."""
    path, keys = Path(path).expanduser(), {header_key(name) for name in expected}
    suffix = path.suffix.lower()
    try:
        cells.check_limit(str(path), path.stat().st_size, "bytes", "Keep fewer columns or tasks.")
        if suffix in {".numbers", ".gz", ".zip"}:
            raise InputError(f"{path}: {suffix} files are not read as tables. {_FORMAT_ADVICE}")
        if suffix in {".parquet", ".pq"}:
            return _read_parquet(path)
        is_workbook = suffix in {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
        return _read_text(path, _sheet(path, keys) if is_workbook else path.read_bytes(), keys)
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. {_FORMAT_ADVICE}") from None
    except (OSError, pa.ArrowException, CalamineError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path} as a table: {cause}.") from None


def table_from_frame(frame: pd.DataFrame) -> Table:
    """Wraps a DataFrame, with the named levels of its index. Messages count its rows from 1."""
    check_shape("The DataFrame", *frame.shape)
    if levels := [name for name in frame.index.names if name and name not in frame]:
        frame = frame.reset_index(levels)
    # A column of Python objects may mix numbers with text.
    typed = (x.astype("string") if x.dtype == object else x for _, x in frame.items())
    columns = [pa.table({"cells": column})["cells"] for column in typed]
    return _named("The DataFrame", list(map(str, frame)), columns, np.arange(1, len(frame) + 1))


def _read_parquet(path: Path) -> Table:
    with pyarrow.parquet.ParquetFile(path) as file:
        check_shape(str(path), file.metadata.num_rows, file.metadata.num_columns)
        # pandas stores an unnamed index under such a name.
        read = file.read([n for n in file.schema_arrow.names if not n.startswith("__index_level_")])
    return _named(str(path), read.column_names, read.columns, np.arange(1, len(read) + 1))


def _sheet(path: Path, keys: set[str]) -> bytes:
    """As CSV, the first of a workbook's sheets that names the most of `keys` near its top."""

    def rank(sheet: pd.DataFrame) -> tuple[int, bool]:
        top = sheet[:_HEADER_SEARCH_LINES].to_numpy().flat
        return len(keys.intersection(header_key(str(cell)) for cell in top)), not sheet.empty

    sheets = pd.read_excel(
        path, None, header=None, dtype=object, keep_default_na=False, engine="calamine"
    )
    return max(sheets.values(), key=rank).to_csv(header=False, index=False).encode()


def _read_text(path: Path, data: bytes, keys: set[str]) -> Table:
    if b"\0" in data[:2]:  # UTF-16 without its byte-order mark is valid UTF-8.
        raise UnicodeError
    lines = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", newline="")
    head = list(islice(lines, _HEADER_SEARCH_LINES))
    check_shape(str(path), 0, 1 + max((s.count(c) for s in head for c in _SEPARATORS), default=0))
    if not (ranked := [pair for mark in _SEPARATORS for pair in _headers(head, mark, keys)]):
        raise InputError(f"{path} has no header in its first lines: it looks empty.")
    layout = max(ranked, key=lambda pair: pair[0])[1]
    line_count = max(data.count(b"\n"), data.count(b"\r"))
    check_shape(str(path), line_count - layout.line, len(layout.header))
    if not data.endswith((b"\n", b"\r")):
        data += b"\n"

    read, rows = _parse(str(path), data, layout)
    # The parser lets an open quote in the last column swallow the rest of the file.
    last_cell = read.columns[-1][-1].as_py() if len(rows) else ""
    if last_cell.endswith(("\n", "\r")) and not data.rstrip().endswith(b'"'):
        raise InputError(f"{path}, row {rows[-1]} opens a quote that is never closed.")
    blank = np.arange(len(rows))
    for column in read.columns:
        blank = blank[cells.matches(column.take(blank), _BLANK)]
    if len(blank):
        read, rows = read.take(np.delete(np.arange(len(rows)), blank)), np.delete(rows, blank)

    names, columns = [], []
    for position, (name, column) in enumerate(zip(layout.header, read.columns, strict=True), 1):
        if name.strip(PADDING) or not cells.matches(column, _BLANK).all():
            names.append(name.strip(PADDING) or f"(column {position})")
            columns.append(column)
    return _named(str(path), names, columns, rows, layout.separator)


def _headers(lines: list[str], separator: str, keys: set[str]) -> Iterator[tuple[tuple, _Layout]]:
    """Each filled row, ranked by how many of `keys` it names, and then by how full it is."""
    reader, filled = csv.reader(lines, delimiter=separator, skipinitialspace=True), []
    # A wide row is one oversized cell under the wrong separator.
    with contextlib.suppress(csv.Error):
        for row, header in enumerate(reader, start=1):
            if any(cell.strip(PADDING + _SEPARATORS) for cell in header):
                filled.append(_Layout(separator, header, row, reader.line_num))
    widths = [len(layout.header) for layout in filled]
    for layout in filled:
        names, width = list(map(header_key, layout.header)), statistics.mode(widths)
        # A spreadsheet pads a title with separators, so width alone does not tell.
        full = len(names) == width and 2 * sum(map(bool, names)) > width
        agreement = widths.count(width) / len(widths)
        yield (len(keys.intersection(names)), full and width > 1, full, agreement), layout


def _parse(source: str, data: bytes, layout: _Layout) -> tuple[pa.Table, np.ndarray]:
    """The cells below the header, as text, and the spreadsheet row of each record."""
    skipped: list[int] = []
    ragged: list[str] = []

    def on_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
        number = row.number - layout.line + layout.row
        if not row.text.strip(PADDING + layout.separator):
            skipped.append(number)
            return "skip"
        ragged.append(
            f"{source}, row {number} does not have the {row.expected_columns} cells of the header "
            f"(row {layout.row}) but {row.actual_columns}: {row.text[:80]!r}. Delete it if it is "
            f"not data, close any open quote, and quote cells that hold {layout.separator!r}."
        )
        return "error"

    names = [str(position) for position in range(len(layout.header))]
    try:
        read = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            # Row numbers are known only to the single-threaded reader.
            pyarrow.csv.ReadOptions(
                column_names=names, skip_rows=layout.line, use_threads=False, block_size=2**26
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        data.decode()  # Names the encoding, if that is the cause.
        if ragged:
            raise InputError(ragged[0]) from None
        raise
    first = layout.row + 1
    rows = np.arange(first, first + len(read) + len(skipped))
    return read, np.delete(rows, np.array(skipped, int) - first)


def _named(
    source: str,
    names: Sequence[str],
    columns: Sequence[pa.ChunkedArray],
    rows: np.ndarray,
    separator: str | None = None,
) -> Table:
    if repeated := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise InputError(f"{source} has several columns named {listing(repeated)}. Rename them.")
    if not len(rows):
        raise InputError(f"{source} has no rows of data, only the header {listing(names)}.")
    by_name = dict(zip(names, columns, strict=True))
    return Table(source=source, columns=by_name, rows=rows, separator=separator)
