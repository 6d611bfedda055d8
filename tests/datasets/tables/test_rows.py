import numpy as np
import pandas as pd
import pytest

from metaprox.datasets.tables.rows import read_rows
from metaprox.errors import InputError


def test_new_rows_are_encoded_as_in_training(load, save, text):
    dataset = load(text)
    rows = read_rows(save(text), dataset.schema, labelled=True)
    chosen = rows.tasks == dataset.test.names[0]
    np.testing.assert_array_equal(rows.inputs[chosen], dataset.test.inputs)
    np.testing.assert_array_equal(rows.targets[chosen], dataset.test.targets)
    assert rows.tasks[[0, 3]].tolist() == ["NA", "007"]
    assert rows.labels is None


def test_a_query_keeps_its_text_and_needs_neither_task_nor_target(load, save, text):
    query = save("Dose;note;soil;crop\n0,50;007;SAND;\n\n-1;NA;peat;\n", "query.csv")
    rows = read_rows(query, load(text).schema, labelled=False)
    assert rows.frame.columns.tolist() == ["Dose", "note", "soil", "crop"]
    assert rows.frame.to_numpy().tolist() == [["0,50", "007", "SAND", ""], ["-1", "NA", "peat", ""]]
    assert rows.inputs[:, :3].tolist() == [[0, 0, 1], [0, 0, 0]]
    assert rows.tasks is None
    assert rows.targets is None
    assert read_rows(query, load(text).schema, labelled=True).inputs.shape == (0, 4)


def test_one_cell_alone_reads_as_in_a_dataframe_or_parquet(load, save, text):
    schema = load(text, feature_columns=("dose",)).schema
    frame = pd.DataFrame({"dose": [1.125, 7.0], "mixed": [1, "a"]}, index=[5, 9])
    batch = read_rows(frame, schema, labelled=False)
    pd.testing.assert_frame_equal(batch.frame, frame)
    parquet = save(frame[["dose"]][:1].to_parquet(), "q.parquet")
    for source in (save("dose\n1.125\n", "q.csv"), parquet):
        assert read_rows(source, schema, labelled=False).inputs.tolist() == [[batch.inputs[0, 0]]]


def test_the_training_files_decimal_mark_settles_a_short_file(load, save, text):
    german = load(text.replace(",", ";").replace(".", ","), feature_columns=("dose",)).schema
    query = save("dose\n1,125\n", "q.csv")
    expected = (1.125 - german.feature_mean[0]) / german.feature_scale[0]
    assert read_rows(query, german, labelled=False).inputs[0, 0] == pytest.approx(expected)
    with pytest.raises(InputError, match="could be a decimal mark"):
        read_rows(query, load(text, feature_columns=("dose",)).schema, labelled=False)


def test_support_labels_may_be_new_classes(load, text):
    schema = load(text, target_columns=("soil",), feature_columns=("dose",)).schema
    support = pd.DataFrame({"dose": [1, 2], "soil": ["peat", "Loam"]})
    rows = read_rows(support, schema, labelled=True)
    assert rows.labels.tolist() == ["peat", "loam"]
    assert rows.targets.tolist() == [[False, False, False], [False, True, False]]


def test_a_bad_cell_spoils_one_query_but_a_whole_support_set(load, text):
    frame = pd.DataFrame({"site": ["a", "a", ""], "soil": "clay", "dose": [1, "x", 2], "crop": 1})
    errors = read_rows(frame, schema := load(text).schema, labelled=False).errors
    assert list(errors) == [1, 2] and "row 2, column 'dose' holds 'x'" in errors[1]
    with pytest.raises(InputError, match="row 2, column 'dose' holds 'x'"):
        read_rows(frame, schema, labelled=True)


def test_a_category_of_a_held_out_task_has_its_input(load, text):
    held_out = load(text).test.names[0]
    assert "peat" in load(f"{text}{held_out},peat,1,1\n").schema.feature_categories[0]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"soil": ["clay"]}, "no column 'dose'"),
        ({"soil": [], "dose": []}, "no rows"),
    ],
)
def test_a_bad_dataframe_gets_its_cause(load, text, columns, message):
    with pytest.raises(InputError, match=message):
        read_rows(pd.DataFrame(columns), load(text).schema, labelled=False)
