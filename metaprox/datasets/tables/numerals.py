"""Turns text into numbers, with either decimal mark and without guessing."""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metaprox.datasets.tables.table import Table, matches
from metaprox.errors import InputError

_SAMPLE = 32
_OTHER = {".": ",", ",": "."}
_SIGN = "[-+−]?"
_SPACE = " \xa0\u2009\u202f'’"
_PLAIN = {mark: rf"{_SIGN}(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?" for mark in _OTHER}
_GROUPED = {
    mark: rf"{_SIGN}[1-9]\d{{0,2}}(?:[{other}{_SPACE}]\d{{3}})+(?:[{mark}]\d*)?"
    for mark, other in _OTHER.items()
}
# 1.234 is about one to some readers and over a thousand to others.
_AMBIGUOUS = {mark: rf"{_SIGN}[1-9]\d{{0,2}}[{mark}]\d{{3}}" for mark in _OTHER}
_NUMBER = {mark: f"{_PLAIN[mark]}|{_GROUPED[mark]}" for mark in _OTHER}
ANY_NUMBER = "|".join(_NUMBER.values())


def is_numeric(column: pa.ChunkedArray) -> bool:
    """Whether a column is stored as numbers."""
    kind = column.type
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def cast_plain(text: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """A column of plain numbers with decimal points as float64, or else None.

    Most columns are like this, and a cast is many times faster than matching patterns.
    """
    try:
        text[:_SAMPLE].cast(pa.float64())  # A cast that fails is slow, so let it fail early.
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


class NumberReader:
    """Reads the numeric columns of one table.

    A column's decimal mark is the one given, or else the one that its own cells prove. Cells like
    1.234 prove nothing: they are decimals if the table's other columns, or failing that `usual`,
    have this decimal mark, and are refused otherwise.
    """

    def __init__(
        self, table: Table, *, decimal: str | None = None, usual: str | None = None
    ) -> None:
        if decimal not in (None, *_OTHER):
            raise InputError(f"decimal must be '.' or ',', not {decimal!r}.")
        self._table = table
        self._decimal = decimal
        if table.separator in (",", None):
            usual = "."
        elif table.separator == ";" and usual == ".":
            usual = None  # Semicolons come from the places that write 1.234 for 1234.
        self._usual = usual
        self.marks_read: set[str] = set()

    def read(self, name: str) -> np.ndarray:
        """A column as float64 [rows], with NaN for each cell that is not a usable number."""
        column = self._table.columns[self._table.find(name)]
        if not is_numeric(column):
            column = self._parse(name)
        values = column.cast(pa.float64(), safe=False).to_numpy()
        return np.where(np.abs(values) <= np.finfo(np.float32).max, values, np.nan)

    def _parse(self, name: str) -> pa.ChunkedArray:
        text = self._table.text(name)
        if self._decimal != "," and (plain := cast_plain(text)) is not None:
            has_point = pc.any(pc.match_substring(text, ".")).as_py()
            if not has_point or _proven_mark(text[:_SAMPLE]) == ".":
                return plain
        mark = self._decimal or _proven_mark(text) or self._unproven_mark(name, text)
        self.marks_read.add(mark)
        valid = matches(text, _PLAIN[mark])
        if not valid.all():
            grouped = matches(text, _GROUPED[mark])
            # A lone 28,801 among decimal points is more likely a slip than a thousands mark.
            if self._decimal or (grouped & ~matches(text, _AMBIGUOUS[_OTHER[mark]])).any():
                valid = valid | grouped
            text = pc.replace_substring_regex(text, f"[{_OTHER[mark]}{_SPACE}]", "")
            text = pc.if_else(valid, text, None)
        text = pc.replace_substring(pc.replace_substring(text, "−", "-"), ",", ".")
        return text.cast(pa.float64())

    def _unproven_mark(self, name: str, text: pa.ChunkedArray) -> str:
        ambiguous = {mark: matches(text, pattern) for mark, pattern in _AMBIGUOUS.items()}
        mark = max(ambiguous, key=lambda mark: ambiguous[mark].sum())
        if ambiguous[mark].any() and (self._table_marks or {self._usual}) != {mark}:
            self._table.refuse(
                name,
                ambiguous[mark],
                f"Its {mark!r} could be a decimal mark or separate thousands. Set decimal to '.' "
                "or ',', or write the cell with a fourth decimal or without the thousands mark.",
            )
        return mark

    @functools.cached_property
    def _table_marks(self) -> set[str | None]:
        columns, strings = self._table.columns, (pa.string(), pa.large_string())
        texts = (self._table.text(name) for name in columns if columns[name].type in strings)
        numeric = (text for text in texts if matches(text, ANY_NUMBER).mean() >= 0.5)
        return {_proven_mark(text) for text in numeric} - {None}


def _proven_mark(text: pa.ChunkedArray) -> str | None:
    """The decimal mark under which more cells are numbers, if there is one."""
    counts = {mark: matches(text, pattern).sum() for mark, pattern in _NUMBER.items()}
    return None if counts["."] == counts[","] else max(counts, key=lambda mark: counts[mark])
