"""Reads CSV, TSV, Parquet and DataFrames into a `Table`."""

import collections
import io
import os
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from metaprox.datasets.tables.layout import HEADER_SEARCH_LINES, SEPARATORS, Layout, find_layout
from metaprox.datasets.tables.limits import check_limit, check_shape
from metaprox.datasets.tables.table import PADDING, Table, listing, matches
from metaprox.errors import InputError

_FORMAT_ADVICE = "Save it as CSV UTF-8, TSV or Parquet."
FilePath = str | os.PathLike[str]


def unnamed_column(position: int) -> str:
    """The name given to a column whose header cell is empty; `position` counts from 1."""
    return f"(column {position})"


def read_table(path: FilePath, *, expected: Collection[str] = ()) -> Table:
    """Reads a file. The `expected` column names help to find a header below a title."""
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    try:
        check_limit(str(path), path.stat().st_size, "bytes", "Keep fewer columns or tasks.")
        if suffix in {".xlsx", ".xlsm", ".xls", ".ods", ".numbers", ".gz", ".zip"}:
            raise InputError(f"{path}: {suffix} files are not read as tables. {_FORMAT_ADVICE}")
        if suffix in {".parquet", ".pq"}:
            return _read_parquet(path)
        return _read_text(path, expected)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. {_FORMAT_ADVICE}") from None
    except (OSError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path} as a table: {cause}.") from None


def table_from_frame(frame: pd.DataFrame) -> Table:
    """Wraps a DataFrame. Messages count its rows from 1."""
    check_shape("The DataFrame", *frame.shape)
    columns = []
    for _, column in frame.items():
        # A column of Python objects may mix numbers with text.
        cells = column.astype("string") if column.dtype == object else column
        columns.append(pa.chunked_array(pa.table({"cells": cells})["cells"]))
    names = [str(name) for name in frame.columns]
    return _named("The DataFrame", names, columns, np.arange(1, len(frame) + 1))


def _read_parquet(path: Path) -> Table:
    with pyarrow.parquet.ParquetFile(path) as file:
        check_shape(str(path), file.metadata.num_rows, file.metadata.num_columns)
        cells = file.read()
    # pandas stores an unnamed index under such a name.
    cells = cells.drop_columns([n for n in cells.column_names if n.startswith("__index_level_")])
    return _named(str(path), cells.column_names, cells.columns, np.arange(1, len(cells) + 1))


def _read_text(path: Path, expected: Collection[str]) -> Table:
    data = path.read_bytes()
    lines = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", newline="")
    head = list(islice(lines, HEADER_SEARCH_LINES))
    check_shape(str(path), 0, 1 + max((s.count(c) for s in head for c in SEPARATORS), default=0))
    layout = find_layout(head, expected)
    if layout is None:
        raise InputError(f"{path} has no header in its first lines: it looks empty.")
    line_count = max(data.count(b"\n"), data.count(b"\r"))
    check_shape(str(path), line_count - layout.line, len(layout.header))
    if not data.endswith((b"\n", b"\r")):
        data += b"\n"

    cells, rows = _parse(str(path), data, layout)
    # The parser lets an open quote in the last column swallow the rest of the file.
    last_cell = cells.columns[-1][-1].as_py() if len(rows) else ""
    if last_cell.endswith(("\n", "\r")) and not data.rstrip().endswith(b'"'):
        raise InputError(f"{path}, row {rows[-1]} opens a quote that is never closed.")

    blank = np.arange(len(rows))
    for column in cells.columns:
        if len(blank):
            blank = blank[_is_blank(column.take(blank))]
    if len(blank):
        cells, rows = cells.take(np.delete(np.arange(len(rows)), blank)), np.delete(rows, blank)

    names, columns = [], []
    for position, (name, column) in enumerate(zip(layout.header, cells.columns, strict=True), 1):
        if name.strip(PADDING) or not _is_blank(column).all():
            names.append(name.strip(PADDING) or unnamed_column(position))
            columns.append(column)
    return _named(str(path), names, columns, rows, layout.separator)


def _parse(source: str, data: bytes, layout: Layout) -> tuple[pa.Table, np.ndarray]:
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
        cells = pyarrow.csv.read_csv(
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
    rows = np.arange(first, first + len(cells) + len(skipped))
    return cells, np.delete(rows, np.array(skipped, int) - first)


def _is_blank(column: pa.ChunkedArray) -> np.ndarray:
    return matches(column, r"[\s\pZ]*")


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
