import csv

import pandas as pd
import pytest

from metaprox.datasets.tables.writing import write_csv
from metaprox.errors import InputError

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =A1", "\tx", "\r=A1", "-1e", "-1-1"]
HARMLESS = ["-1", "+2.5", "-1e-3", "-0,5", "-1,234.5", "-5%", "007", "a=b", 'é, "x"', "a\r=b", ""]


def written(frame, path):
    write_csv(frame, path)
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path, dtype):
    frame = pd.DataFrame({"=name": pd.Series([*FORMULAS, *HARMLESS, None], dtype=dtype), "n": -1.5})
    before = frame.copy()
    header, *rows = written(frame, tmp_path / "new" / "out.csv")
    assert header == ["'=name", "n"]
    assert rows == [[cell, "-1.5"] for cell in [*(f"'{f}" for f in FORMULAS), *HARMLESS, ""]]
    pd.testing.assert_frame_equal(frame, before)


def test_columns_with_one_name_are_both_written(tmp_path):
    frame = pd.DataFrame([["=a", -1]], columns=["x", "x"])
    assert written(frame, tmp_path / "out.csv") == [["x", "x"], ["'=a", "-1"]]


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def fill_the_disk(self, path, **options):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    path = tmp_path / "out.csv"
    path.write_text("old")
    monkeypatch.setattr(pd.DataFrame, "to_csv", fill_the_disk)
    with pytest.raises(InputError, match=r"out\.csv: No space left"):
        write_csv(pd.DataFrame({"a": [1]}), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
