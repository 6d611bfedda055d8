import csv
import io

import pandas as pd
import pytest

from metaprox.datasets.tables.writing import csv_bytes

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =A1", "\tx", "\r=A1", "-1e", "-1-1"]
HARMLESS = ["-1", "+2.5", "-1e-3", "-0,5", "-1,234.5", "-5%", "007", "a=b", 'é, "x"', "a\r=b", ""]


def written(frame):
    return list(csv.reader(io.StringIO(csv_bytes(frame).decode(), newline="")))


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_formulas_stay_text_and_numbers_stay_numbers(dtype):
    frame = pd.DataFrame({"=name": pd.Series([*FORMULAS, *HARMLESS, None], dtype=dtype), "n": -1.5})
    before = frame.copy()
    header, *rows = written(frame)
    assert header == ["'=name", "n"]
    assert rows == [[cell, "-1.5"] for cell in [*(f"'{f}" for f in FORMULAS), *HARMLESS, ""]]
    pd.testing.assert_frame_equal(frame, before)


def test_columns_with_one_name_are_both_written():
    frame = pd.DataFrame([["=a", -1]], columns=["x", "x"])
    assert written(frame) == [["x", "x"], ["'=a", "-1"]]
