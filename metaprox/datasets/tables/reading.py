"""Reads CSV, TSV, Parquet, workbooks and DataFrames into a `Table`."""

import codecs
import collections
import contextlib
import csv
import dataclasses
import functools
import io
import logging
import os
import re
import statistics
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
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
_LINES = r"(?s).*[\r\n].*"
_LINE_END = re.compile(rb"\r\n?|\n")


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
        if suffix in {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}:
            return _read_text(path, _sheet(path, keys), keys, is_typed=False)
        return _read_text(path, path.read_bytes(), keys, is_typed=True)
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
    table = _named("The DataFrame", list(map(str, frame)), columns, np.arange(1, len(frame) + 1))
    return dataclasses.replace(table, index=tuple(map(str, levels)))


def _read_parquet(path: Path) -> Table:
    with pyarrow.parquet.ParquetFile(path) as file:
        check_shape(str(path), file.metadata.num_rows, file.metadata.num_columns)
        # pandas stores an unnamed index under such a name.
        read = file.read([n for n in file.schema_arrow.names if not n.startswith("__index_level_")])
    return _named(str(path), read.column_names, read.columns, np.arange(1, len(read) + 1))


def _sheet(path: Path, keys: set[str]) -> bytes:
    """As CSV, the sheet that names the most of `keys` near its top, or else the first in use."""

    def rank(sheet: pd.DataFrame) -> tuple[int, bool]:
        top = sheet[:_HEADER_SEARCH_LINES].to_numpy().flat
        return len(keys.intersection(header_key(str(cell)) for cell in top)), not sheet.empty

    sheets = pd.read_excel(
        path, None, header=None, dtype=object, keep_default_na=False, engine="calamine"
    )
    ranks = {name: rank(sheet) for name, sheet in sheets.items()}
    best = [name for name in ranks if ranks[name] == max(ranks.values())]
    if len(best) > 1 and ranks[best[0]][0]:
        raise InputError(
            f"{path} has the same columns on the sheets {listing(best)}, and only one is read. "
            "Put all the rows on one sheet, or save the one that you mean as a file of its own."
        )
    return sheets[best[0]].to_csv(header=False, index=False).encode()


def _read_text(path: Path, data: bytes, keys: set[str], *, is_typed: bool) -> Table:
    """Only text that `is_typed`, or written by another program, can have stray quotes."""
    if b"\0" in data[:2]:  # UTF-16 without its byte-order mark is valid UTF-8.
        raise UnicodeError
    lines = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", newline="")
    head = list(islice(lines, _HEADER_SEARCH_LINES))
    if not (ranked := [pair for mark in _SEPARATORS for pair in _headers(head, mark, keys)]):
        raise InputError(f"{path} has no header in its first lines: it looks empty.")
    layout = max(ranked, key=lambda pair: pair[0])[1]
    line_count = max(data.count(b"\n"), data.count(b"\r"))
    check_shape(str(path), line_count - layout.line, len(layout.header))
    data = data.removeprefix(codecs.BOM_UTF8)
    if not data.endswith((b"\n", b"\r")):
        data += b"\n"

    read, rows = _parse(str(path), data, layout)
    if is_typed and b'"' in data and any(cells.matches(x, _LINES).any() for x in read.columns):
        _refuse_stray_quotes(str(path), data, layout, read)
    if len(unused := _without_data(read, rows, data, layout)):
        read, rows = read.take(np.delete(np.arange(len(rows)), unused)), np.delete(rows, unused)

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
    is_in_table, rows = False, {layout.row for layout in filled}
    for layout in filled:
        names, width = list(map(header_key, layout.header)), statistics.mode(widths)
        # A spreadsheet pads a title with separators, so width alone does not tell.
        full = len(names) == width and 2 * sum(map(bool, names)) > width
        agreement, named = widths.count(width) / len(widths), len(keys.intersection(names))
        # Below a full row, one cell such as "text" is data, unless it starts a block of its own.
        starts_block = layout.row - 1 not in rows and layout.row + 1 in rows
        if named > 1 or starts_block or not is_in_table:
            yield (named, full and width > 1, full, agreement), layout
        is_in_table |= full


def _quoted_cells(data: bytes, separator: str) -> Iterator[tuple[int, int, re.Match[bytes]]]:
    """Each cell that opens with a quote: its row, where that starts, and its inside and its end."""
    quoted = rf'(?<![^\r\n{separator}])"((?:[^"]++|"")*+)("?[^\r\n{separator}]*)|\r\n?|\n'
    row, start = 1, 0
    for found in re.finditer(quoted.encode(), data):
        if found[1] is None:
            row, start = row + 1, found.end()
        else:
            yield row, start, found


def _refuse_stray_quotes(source: str, data: bytes, layout: _Layout, read: pa.Table) -> None:
    """Refuses a quote that swallows the rows after it, up to another quote or to the end."""
    mark = layout.separator

    @functools.cache
    def shapes(position: int) -> set[str]:
        return set(map(_shape, read.column(position).unique().to_pylist()))

    def is_row(line: bytes) -> bool:
        """Whether, but for its text, the line has cells of the kinds that the columns hold."""
        found = line.decode().split(mark)
        return (
            len(found) == read.num_columns > 1
            and sum(
                not cell or _shape(cell) not in shapes(position)
                for position, cell in enumerate(found)
            )
            <= 1
        )

    def refusal(row: int, cell: re.Match[bytes]) -> InputError:
        return InputError(
            f"{source}, row {row} opens a quote that is not closed in its cell, and so takes in "
            f"what follows: {cell[0].decode()[:60]!r}. Put the whole cell in quotes, and double "
            "each quote inside it."
        )

    long_cells, like_rows = 0, []
    for row, start, cell in _quoted_cells(data, mark):
        if row > layout.row and _LINE_END.search(cell[1]):
            if cell[2].strip() != b'"':
                raise refusal(row, cell)
            stop = _LINE_END.search(data, cell.end())
            lines = data[start : stop and stop.start()].splitlines()
            long_cells += 1
            like_rows += [(row, cell)] * all(map(is_row, filter(None, lines)))
    # Among many texts of several lines, one may look like rows by chance.
    if 2 * len(like_rows) > long_cells:
        raise refusal(*like_rows[0])
    if read.num_columns == 1 and long_cells:  # Nothing tells a stray quote from a true one.
        logging.getLogger(__name__).warning(
            f"{source}: {long_cells:,} quoted cells have several lines, and each is one row."
        )


def _shape(cell: str) -> str:
    """Takes all numbers as alike, so that the ids 7 and 12 are of a kind."""
    return re.sub(r"\d+", "0", cell.strip(PADDING))


def _without_data(read: pa.Table, rows: np.ndarray, data: bytes, layout: _Layout) -> np.ndarray:
    """The positions of blank rows, and of the headers that joining files leaves among the rows."""
    blank = repeated = np.arange(len(rows))
    for name, column in zip(layout.header, read.columns, strict=True):
        blank = blank[cells.matches(column.take(blank), _BLANK)]
        same = pc.equal(pc.utf8_trim(column.take(repeated), PADDING), name.strip(PADDING))
        repeated = repeated[same.to_numpy(zero_copy_only=False)]
    if read.num_columns > 1:
        return np.union1d(blank, repeated)
    # A lone column's empty cell is written as "", which sets it apart from an empty line.
    quoted = [row for row, *_ in _quoted_cells(data, layout.separator)] if len(blank) else []
    return blank[~np.isin(rows[blank], quoted)]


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
