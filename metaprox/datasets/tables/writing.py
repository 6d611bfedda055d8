"""Writes CSV files that are safe to open in a spreadsheet."""

import re

import pandas as pd

from metaprox.datasets.tables.measurements import ANY_NUMBER

FORMULA = re.compile(r"[\t\r]|\s*[-+=@－＋＝＠]")
NUMBER = re.compile(rf"\s*(?:{ANY_NUMBER})%?\s*")


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """`frame`, without its index, as a UTF-8 CSV file.

    Text that a spreadsheet would run as a formula, in a cell or a header, gets a leading
    apostrophe. Numbers are left alone, also negative ones held as text.
    """
    safe = frame.copy()
    for position, (_, column) in enumerate(frame.items()):
        if not pd.api.types.is_numeric_dtype(column):
            safe.isetitem(position, column.astype(object).map(_as_text, na_action="ignore"))
    header = [_as_text(name) for name in frame.columns]
    # With CRLF as the line end, a cell that holds either character is quoted.
    text = safe.to_csv(header=header, index=False, lineterminator="\r\n")
    return text.encode(errors="backslashreplace")


def _as_text(cell: object) -> str:
    text = str(cell)
    return f"'{text}" if FORMULA.match(text) and not NUMBER.fullmatch(text) else text
