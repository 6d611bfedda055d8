"""Tells numbers, dates and text apart, and reads numbers and dates without guessing."""

import functools
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from metaprox.datasets.tables.cells import Table, matches
from metaprox.errors import InputError

Kind = Literal["number", "date", "text"]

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
MISSING = r"(?i)|[-–—]+|\?|\.|<?na>?|#?n/a|n\.a\.|nan|nat|null|none|missing"
_FAULTY = r"(?i)[-+]?inf(?:inity)?|#[a-z/0]+[!?]?"
_DATE = (
    r"(?:\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d{4}-\d\d|\d{4}[ -]?Q[1-4]|\d\d?[ -]\pL{3,9}\.?[ -]\d{2,4}"
    r"|\pL{3,9}\.? \d\d?, \d{4}|\d{0,2}(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(?:\pL{0,6}[ -]\d{4}|[ -]?\d\d(?:\d\d)?))(?:[ T]\d.*)?|\d\d?:\d\d(?::\d\d)?"
)
_NAMED_MONTHS = ("%d %b %Y", "%d %b %y", "%b %d %Y", "%b %Y")
# 12 kg, $12, 12%, (12) and USD 12.5 are measurements; one-hot coding them would hide the mistake.
_DECORATED = (
    r"[\p{Sc}(<>~≈+−-]* ?\d(?:[\d.,]|[\pZ'’]\d{3})*[\s\pZ]?(?:\D{0,12}|\D{1,8}[23])"
    r"|\D{1,4}\d[\d.,\pZ]*[.,]\d+"
)
_UNIT = r"^(?:\p{Sc}|[A-Z]{3}\pZ)\pZ?|\pZ?[\pL\p{Sc}%°][\pL\p{Sc}%°/²³]*$"
_BRACKET = r"\d+|\d+ ?\+|[<>≤≥]=? ?\d+|\d+ ?[-–] ?\d+"
_FEW = 12
_ADVICE = {
    "number": "This column needs finite numbers, with one decimal mark and one unit throughout.",
    "date": "This column needs dates that can be read in only one way, as they can if written "
    "year first: 2024-01-31 or 2024-01-31 14:30.",
}


def infer_kind(table: Table, name: str) -> Kind:
    """What at least half of a column's filled cells are, so that a stray cell changes nothing."""
    if _is_numeric(table.columns[table.find(name)]):
        return "number"
    if _cast_plain(text := table.text(name)) is not None:
        return "number"
    values, counts = pc.value_counts(text).flatten()
    filled = counts.to_numpy() * ~matches(values, f"{MISSING}|{_FAULTY}")
    numbers, half = matches(values, ANY_NUMBER), max(filled.sum() / 2, 1)
    if len(values) <= _FEW and filled @ ~numbers and not filled @ ~matches(values, _BRACKET):
        return "text"  # 0, 1, 2 and 3+.
    if filled @ numbers < half <= filled @ matches(values, _DATE):
        return "date"
    # However often "not measured" stands among them, so many different numbers are no classes.
    varied = numbers.sum() > max(_FEW, len(values) - 3)
    decorated = matches(values, _DECORATED) & ~numbers
    others = (filled > 0) & ~numbers
    if filled @ decorated and _are_codes(values.filter(others), filled[others]):
        decorated[:] = False
    return "number" if varied or filled @ (numbers | decorated) >= half else "text"


def _are_codes(values: pa.Array, counts: np.ndarray) -> bool:
    """Whether distinct `values` that hold digits are names, as 1Fam and 4WD are, and not amounts.

    Amounts share a unit. Names have other letters each, or are few and recur, by their `counts`.
    """
    units = pc.replace_substring_regex(values, r"[\d.,'’\pZ+−-]", "")
    uses = pd.Series(counts).groupby(units.to_numpy(zero_copy_only=False)).agg(["size", "sum"])
    has_usual_unit = ((uses["size"] > 2) & (uses["sum"] >= 0.9 * counts.sum())).any()
    if len(uses) == 1 or has_usual_unit or not matches(units, r".*\pL.*").any():
        return False
    return len(values) <= min(_FEW, counts.sum() / 2) or len(uses) > 0.7 * len(values)


class Measurements:
    """Reads the columns of numbers and dates of one table.

    A column's decimal mark is the one given, or else the one that its own cells prove. Cells like
    1.234 prove nothing: they are decimals if the table's other columns, or failing that `usual`,
    have this decimal mark, and are refused otherwise. A unit is dropped if all of a column's cells
    have it; given the `units` of training, only if it is the same.
    """

    def __init__(
        self,
        table: Table,
        *,
        decimal: str | None = None,
        usual: str | None = None,
        units: dict[str, str] | None = None,
    ) -> None:
        if decimal not in (None, *_OTHER):
            raise InputError(f"decimal must be '.' or ',', not {decimal!r}.")
        if table.separator in (",", None):
            usual = "."
        elif table.separator == ";" and usual == ".":
            usual = None  # Semicolons come from the places that write 1.234 for 1234.
        self._table, self._decimal, self._usual, self._known_units = table, decimal, usual, units
        self.units: dict[str, str] = {}
        self.marks_read: set[str] = set()

    def read(
        self, name: str, kind: Kind = "number", *, gaps: bool = False, way_out: str = ""
    ) -> np.ndarray:
        """Like `parse`, but refuses a bad cell, and a missing one unless there may be `gaps`."""
        values = self.parse(name, kind)
        if (bad := np.isnan(values)).any() and gaps:
            bad &= ~matches(self._table.text(name), MISSING)
        advice = _ADVICE.get(kind, _ADVICE["number"])
        self._table.refuse(name, bad, f"{advice} Correct the cell or delete the row{way_out}.")
        return values

    def parse(self, name: str, kind: Kind = "number") -> np.ndarray:
        """Numbers, or dates as days since 1970, as float64 [rows]; NaN where there is none."""
        if kind == "date":
            return _days(self._table.text(name))
        column = self._table.columns[self._table.find(name)]
        column = column if _is_numeric(column) else self._numbers(name)
        values = column.cast(pa.float64(), safe=False).to_numpy()
        if (self._known_units or {}).get(name) == "%" and name not in self.units:
            fractions = (abs(values) < 1) & (values != 0) & ~(abs(values) > 1).any()
            advice = "Training had percentages, and this may be a fraction. Write it with its %."
            self._table.refuse(name, fractions, advice)
        return np.where(np.abs(values) <= np.finfo(np.float32).max, values, np.nan)

    def _numbers(self, name: str) -> pa.ChunkedArray:
        text = self._table.text(name)
        if self._decimal != "," and (plain := _cast_plain(text)) is not None:
            has_point = pc.any(pc.match_substring(text, ".")).as_py()
            if not has_point or _proven_mark(text[:_SAMPLE]) == ".":
                return plain
        text = self._without_unit(name, text)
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

    def _without_unit(self, name: str, text: pa.ChunkedArray) -> pa.ChunkedArray:
        filled = text.filter(~matches(text, MISSING))
        found = pc.struct_field(pc.extract_regex(filled, f"(?P<unit>{_UNIT})"), 0).unique()
        unit = (found[0].as_py() or "").strip() if len(found) == 1 else None
        if not unit or (self._known_units is not None and self._known_units.get(name) != unit):
            return text
        self.units[name] = unit
        return pc.replace_substring_regex(text, _UNIT, "", max_replacements=1)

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
        texts = self._table.text_columns()
        numeric = (text for text in texts if matches(text, ANY_NUMBER).mean() >= 0.5)
        return {_proven_mark(text) for text in numeric} - {None}


def _proven_mark(text: pa.ChunkedArray) -> str | None:
    """The decimal mark under which more cells are numbers, if there is one."""
    counts = {mark: matches(text, pattern).sum() for mark, pattern in _NUMBER.items()}
    return None if counts["."] == counts[","] else max(counts, key=lambda mark: counts[mark])


def _is_numeric(column: pa.ChunkedArray) -> bool:
    kind = column.type
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _cast_plain(text: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """A column of plain numbers with decimal points as float64, or else None.

    Most columns are like this, and a cast is many times faster than matching patterns.
    """
    try:
        text[:_SAMPLE].cast(pa.float64())  # A cast that fails is slow, so let it fail early.
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _days(text: pa.ChunkedArray) -> np.ndarray:
    """Day and month may come in either order, if the column has a day above 12 to prove it."""
    codes, distinct = pd.factorize(text.to_pandas())
    values = pd.Series(distinct, dtype=object)
    values = values.str.replace(r"[ -]?Q([1-4])$", lambda q: f"-{3 * int(q[1]) - 2:02}", regex=True)

    def parsed(values: pd.Series, form: str) -> pd.Series:
        dates = pd.to_datetime(values, format=form, errors="coerce", utc=True).dt.tz_localize(None)
        return (dates - pd.Timestamp(0, unit="s")) / pd.Timedelta(days=1)

    days = parsed(values.where(values.str.match(r"\d{4}[-/.]")), "ISO8601")
    words = values[days.isna()].str.replace(r"([A-Za-z]{3})[A-Za-z]*", r" \1 ", regex=True)
    words = words.str.replace(r"[-/.,\s]+", " ", regex=True).str.strip()
    for time in ("", " %H:%M", " %H:%M:%S"):
        first, second = (parsed(words, form + time) for form in ("%d %m %Y", "%m %d %Y"))
        proven = first.count() != second.count()
        days = days.fillna(
            max(first, second, key=pd.Series.count).where(proven | (first == second))
        )
        for form in _NAMED_MONTHS:
            days = days.fillna(parsed(words, form + time))
    return days.to_numpy(float)[codes]
