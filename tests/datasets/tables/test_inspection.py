import pandas as pd
import pytest

from metaprox.datasets.tables.inspection import inspect_table
from metaprox.errors import InputError


def test_a_clean_table(save, text):
    report = inspect_table(save(text))
    for fact in (
        "15 rows, 4 columns",
        "dose  number  -1.0 to 2.0",
        "soil  text    3 values",
        "Bad or missing cells: none",
        "Duplicate rows: none",
        "Tasks by 'site':\n  5 tasks: 3 training, 1 validation, 1 test",
        "rows per task: 3 to 3",
        "Tasks by 'soil'",
    ):
        assert fact in report
    assert "Tasks by 'dose'" not in report


def test_every_fault_is_listed_without_stopping(save, text):
    faults = "b,Clay,n/a,1\nb,clay,1,\nNA,sand,0.0,2000.5\nTotal,clay,1,1\n"
    report = inspect_table(save("Trial\n" + text + faults), task_column="SITE")
    for fact in (
        "the data start in row 3",
        "row 18, column 'soil' holds 'Clay'",
        "row 18, column 'dose' holds 'n/a'",
        "row 19, column 'crop' is empty",
        "1; row 20 repeats row 4",
        "rows per task: 1 to 5, median 3",
        "smallest tasks: 'Total'",
    ):
        assert fact in report
    assert "Tasks by 'soil'" not in report


def test_columns_that_cannot_be_read_are_described(save):
    assert "could be a decimal mark" in inspect_table(save("a;b\n1,234;x\n"))
    parquet = save(pd.DataFrame({"a": [[1.0]], "b": [None]}).to_parquet(), "t.parquet")
    report = inspect_table(parquet)
    assert "column 'a' holds list" in report
    assert "No column names 3 or more tasks" in report


def test_an_unknown_task_column_is_refused(save, text):
    with pytest.raises(InputError, match="no column 'plot'"):
        inspect_table(save(text), task_column="plot")
