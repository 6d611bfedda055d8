"""Tables as they come: gaps, workbooks, units, dates and free text."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from metaprox.datasets.tables import Schema, load_table
from metaprox.datasets.tables.measurements import Measurements, infer_kind
from metaprox.datasets.tables.reading import table_from_frame
from metaprox.datasets.tables.rows import read_rows
from metaprox.errors import InputError


def column(cells):
    table = table_from_frame(pd.DataFrame({"x": cells}))
    kind = infer_kind(table, "x")
    return kind if kind == "text" else Measurements(table).read("x", kind, gaps=True)


def sites(**columns):
    rows = pd.DataFrame({"site": np.arange(400) // 8, "crop": np.arange(400.0)})
    return rows.assign(**columns), {"task_column": "site", "target_columns": "crop"}


@pytest.mark.parametrize("cell", ["", "NA", "n/a", "NaN", "#N/A", "null", "-", "?"])
def test_a_missing_number_is_its_mean_and_a_mark(load, text, cell, caplog):
    dataset = load(
        text.replace(",sand,", f",sand,{cell},")
        .replace("dose", "dose,z", 1)
        .replace(",clay,", ",clay,1,")
        .replace(",loam,", ",loam,3,"),
        feature_columns=("dose",),
    )
    assert dataset.test.inputs.tolist() == [[-1, 0], [0, 1], [1, 0]]
    assert "5 in 'dose'" in caplog.text


def test_rows_without_a_target_are_skipped_and_counted(load, text, caplog):
    assert load(text + "b,peat,oops,\nnew,clay,1,NA\n").fingerprint == load(text).fingerprint
    assert "skipping 2 rows without a target: row 17" in caplog.text
    classes = load(text + "b,NA,1,1\n", target_columns=("soil",)).schema.classes
    assert classes == ("clay", "loam", "sand")


def test_a_workbook_equals_the_csv(load, text):
    rows, book = pd.read_csv(io.StringIO(text), dtype={"site": str}, na_filter=False), io.BytesIO()
    with pd.ExcelWriter(book) as writer:
        pd.DataFrame({"About": ["A trial"]}).to_excel(writer, sheet_name="Notes")
        rows.to_excel(writer, sheet_name="Data", startrow=2, startcol=1, index=False)
    assert load(book.getvalue(), "t.xlsx").fingerprint == load(text).fingerprint
    with pytest.raises(InputError, match="row 4, column 'soil'"):
        load(book.getvalue(), "t.xlsx", order_column="soil")


@pytest.mark.parametrize(
    "cells",
    [["2 790,50 €", "12,00 €", ""], ["$2,790.50", "$12", "NA"], ["EUR 2790.5", "EUR 12.0", "-"]],
)
def test_one_unit_throughout_is_dropped(cells):
    assert_allclose(column(cells), [2790.5, 12, np.nan])


def test_a_second_unit_is_named_in_training_and_later(load, text):
    with pytest.raises(InputError, match="holds '1 kg'"):
        column(["1 kg", "2 lb", "3 kg"])
    schema = load(text.replace(".5\n", ".5 kg\n")).schema
    support = pd.DataFrame({"soil": ["clay"], "dose": [1], "crop": ["3 lb"]})
    with pytest.raises(InputError, match="holds '3 lb'"):
        read_rows(support, schema, labelled=True)


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["10 Mar 2016", "1 September 2016"], "2016-03-10"),
        (["10Mar2016"], "2016-03-10"),
        (["March 10, 2016"], "2016-03-10"),
        (["Mar 2016", "May 2016"], "2016-03-01"),
        (["2016Q2", "2016 Q1"], "2016-04-01"),
        (["01/02/2024", "31/01/2024", ""], "2024-02-01"),
        (["01/02/2024 12:00", "01/31/2024 06:00"], "2024-01-02T12:00"),
    ],
)
def test_dates_with_one_meaning_are_read(cells, first):
    assert column(cells)[0] == (np.datetime64(first) - np.datetime64(0, "D")) / np.timedelta64(
        1, "D"
    )


@pytest.mark.parametrize(
    "cells", [["Mar-16", "Apr-16"], ["01/02/2024"], ["13/01/2024", "01/13/2024"]]
)
def test_dates_with_two_meanings_are_refused(cells):
    with pytest.raises(InputError, match="year first"):
        column(cells)


def test_brackets_and_months_are_categories_but_numbers_among_excuses_are_not():
    assert column(["0", "1", "2", "3+", "1"]) == column(["March", "May"]) == "text"
    with pytest.raises(InputError, match="holds 'not measured'"):
        column([*map(str, range(30)), *["not measured"] * 90])


@pytest.mark.parametrize(
    "cells",
    [
        ["1Fam", "1Fam", "2fmCon", "Duplex"],
        ["1Story", "2Story", "1.5Fin", "SLvl"] * 2,
        ["2WD", "4WD", "4WD", "FWD"] * 2,
        ["1st", "2nd", "3rd"],
        ["< 1 year", "1 year", "2 years", "3 years", "10+ years"] * 2,
    ],
)
def test_names_that_start_with_digits_are_categories(cells):
    assert column(cells) == "text"


def test_a_few_amounts_with_one_stray_are_no_categories():
    with pytest.raises(InputError, match="needs finite numbers"):
        column(["1 kg", "2 kg", "3 kg"] * 10 + ["a lot"])


@pytest.mark.parametrize(
    ("labels", "beside", "outcome"),
    [
        (["NA", "EMEA", "LATAM", "NA"] * 100, "1", ("EMEA", "LATAM", "NA")),
        (["NA", "male", "female", "male"] * 100, "NA", ("female", "male")),
        (["YES", "NO"] * 198 + ["NA", "N/A", "#N/A", "nan"], "1", ("NO", "YES")),
        (["NA", "Europe", "Asia", "Asia"] * 100, "1", "row 1.*a class or a gap"),
        (["pass", "N/A", "fail", "pass"] * 100, "1", "row 2.*a class or a gap"),
        (["EU", "APAC"] * 199 + ["EU", "NA"], "1", "row 400.*a class or a gap"),
        (["a", "b", "a", "b; a"] * 100, "1", "row 4.*lists several classes"),
    ],
)
def test_what_is_a_class(labels, beside, outcome):
    rows, _ = sites(region=labels, dose=[beside, *map(str, range(399))])
    options = {"task_column": "site", "target_columns": "region"}
    if isinstance(outcome, tuple):
        assert load_table(rows, **options).schema.classes == outcome
        return
    with pytest.raises(InputError, match=outcome):
        load_table(rows, **options)
    kept = load_table(rows, categorical_columns="region", **options)
    assert set(kept.schema.classes) == set(labels)


def test_a_workbook_with_rows_on_two_sheets_is_refused(load, text):
    rows, book = pd.read_csv(io.StringIO(text), na_filter=False), io.BytesIO()
    with pd.ExcelWriter(book) as writer:
        for name, part in (("May", rows[:9]), ("June", rows[9:])):
            part.to_excel(writer, sheet_name=name)
    with pytest.raises(InputError, match="sheets 'May', 'June'"):
        load(book.getvalue(), "t.xlsx")


def test_a_date_carries_the_seasons_that_it_can_show():
    months = np.tile(pd.date_range("2020-01-01", periods=8, freq="QS"), 50)
    rows, options = sites(when=months)
    assert load_table(rows, seasons=False, **options).train.inputs.shape[1] == 1
    dataset = load_table(rows, **options)
    assert dataset.schema.seasons == (("when", 365.2425),)
    assert_allclose(dataset.test.inputs[:8, 1:], [[0, 1], [1, 0], [0, -1], [-1, 0]] * 2, atol=0.05)


def test_free_text_is_left_out_unless_it_is_asked_for(caplog):
    rows, options = sites(dose=np.arange(400) % 8, note=[f"seen by {i}" for i in range(400)])
    assert load_table(rows, **options).schema.feature_columns == ("dose",)
    assert "'note' is left out" in caplog.text
    assert load_table(rows, categorical_columns="note", **options).train.inputs.shape[1] == 401
    with pytest.raises(InputError, match="mostly unique"):
        load_table(rows, task_column="site", target_columns="note")


def test_tasks_that_differ_by_case_need_a_decision(load, text):
    with pytest.raises(InputError, match=r"holds 'B'.*have 'b'"):
        load(text + "B,clay,1,1\nB,clay,1,1\n")


def test_an_index_names_tasks_and_what_is_new_gets_a_notice(load, text, caplog):
    schema, rows = load(text).schema, pd.DataFrame({"soil": ["peat"], "dose": [1], "site": ["b"]})
    assert read_rows(rows.set_index("site"), schema, labelled=False).tasks.tolist() == ["b"]
    assert "holds 'peat': training saw no such" in caplog.text


def test_a_schema_of_version_1_opens_without_what_came_later(load, text):
    stored = load(text).schema.to_json() | {"version": 1}
    for name in ("gaps", "seasons", "units", "answers", "never_negative"):
        del stored[name]
    assert Schema.from_json(stored).never_negative == ()


def frame_of(**columns):
    return pd.DataFrame({"task": np.arange(12) // 2, "y": np.arange(12.0), **columns})


def schema_of(frame):
    return load_table(frame, task_column="task", target_columns=["y"]).schema


def test_a_named_index_is_no_feature():
    assert schema_of(frame_of(x=1.0).rename_axis("row_id")).feature_columns == ("x",)


def test_whole_numbers_that_pandas_holds_as_categories_are_categories():
    schema = schema_of(frame_of(postcode=pd.Categorical([60311, 60313] * 6)))
    assert schema.feature_categories == (("60311", "60313"),)


def test_durations_are_refused_since_their_ticks_have_any_length():
    with pytest.raises(InputError, match="'age' holds durations"):
        schema_of(frame_of(age=pd.to_timedelta(range(12), unit="D")))


def test_a_fraction_is_refused_where_training_had_percentages():
    schema = schema_of(frame_of(share=[f"{10 + i}%" for i in range(12)]))
    assert read_rows(pd.DataFrame({"share": [15]}), schema, labelled=False).errors == {}
    with pytest.raises(InputError, match="Training had percentages"):
        read_rows(pd.DataFrame({"share": [0.15]}), schema, labelled=False)
