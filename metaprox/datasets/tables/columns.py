"""Tells numbers, dates and text apart, and reads measurements: numbers and dates."""

from typing import Literal

import numpy as np
import pandas as pd

from metaprox.datasets.tables.numerals import ANY_NUMBER, NumberReader, cast_plain, is_numeric
from metaprox.datasets.tables.table import Table, matches

Kind = Literal["number", "date", "text"]

MISSING = r"(?i)|-+|\?|\.|na|n/a|nan|null|none|[-+]?inf(?:inity)?|#[a-z/0]+[!?]?"
_DATE = (
    r"(?:\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d{4}-\d\d|\d\d?[ -]\pL{3,9}\.?[ -]\d{2,4}"
    r"|\pL{3,9}\.? \d\d?, \d{4})(?:[ T]\d.*)?|\d\d?:\d\d(?::\d\d)?"
)
_YEAR_FIRST = r"\d{4}[-/.].*"
# 12 kg, $12, 12%, (12) and USD 12.5 are measurements; one-hot coding them would hide the mistake.
_DECORATED = r"[\p{Sc}(<>~≈+−-]* ?\d[\d.,]*[\s\pZ]?(?:\D{0,12}|\D{1,8}[23])|\D{1,4}\d+[.,]\d+"

_ADVICE: dict[Kind, str] = {
    "number": "This column needs a finite number in every row, with one decimal mark throughout "
    "and no units, brackets or thousands separators.",
    "date": "This column needs a date in every row, written year first: 2024-01-31 or "
    "2024-01-31 14:30.",
}


def infer_kind(table: Table, name: str) -> Kind:
    """What at least half of a column's filled cells are, so that a stray cell changes nothing."""
    if is_numeric(table.columns[table.find(name)]):
        return "number"
    text = table.text(name)
    if cast_plain(text) is not None:
        return "number"
    numbers = matches(text, ANY_NUMBER)
    if numbers.mean() >= 0.5:
        return "number"
    half = max((~matches(text, MISSING)).sum() / 2, 1)
    if matches(text, _DATE).sum() >= half:
        return "date"
    return "number" if (numbers | matches(text, _DECORATED)).sum() >= half else "text"


def parse_measurements(table: Table, name: str, kind: Kind, numbers: NumberReader) -> np.ndarray:
    """Numbers, or dates as days since 1970, as float64 [rows]; NaN marks a bad cell."""
    if kind != "date":
        return numbers.read(name)
    text = table.text(name)
    year_first = text.to_pandas().where(matches(text, _YEAR_FIRST))
    dates = pd.to_datetime(year_first, format="ISO8601", errors="coerce", utc=True)
    return (dates.dt.tz_localize(None).to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "D")


def read_measurements(
    table: Table, name: str, kind: Kind, numbers: NumberReader, *, otherwise: str = ""
) -> np.ndarray:
    """Like `parse_measurements`, but refuses a bad cell; `otherwise` offers another way out."""
    values = parse_measurements(table, name, kind, numbers)
    advice = _ADVICE["date" if kind == "date" else "number"]
    table.refuse(name, np.isnan(values), f"{advice} Correct the cell or delete the row{otherwise}.")
    return values
