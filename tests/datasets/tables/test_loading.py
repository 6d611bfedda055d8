import json
import os
from pathlib import Path

import numpy as np
import pytest

from metaprox.datasets.tables import Schema, load_table
from metaprox.errors import InputError


def splits(dataset):
    return dataset.train, dataset.validation, dataset.test


def original_targets(dataset, split):
    return split.targets * dataset.schema.target_scale + dataset.schema.target_mean


def test_rows_keep_their_task_and_their_units(load, text):
    dataset = load(text)
    sites = ["NA", "007", "Zürich", "b", "c"]
    assert [len(split.names) for split in splits(dataset)] == [3, 1, 1]
    assert sorted(name for split in splits(dataset) for name in split.names) == sorted(sites)
    for split in splits(dataset):
        crops = [1000 * k + sites.index(name) + 0.5 for name in split.names for k in (1, 2, 3)]
        np.testing.assert_allclose(original_targets(dataset, split)[:, 0], crops, rtol=1e-6)
        assert split.counts.tolist() == [3] * len(split.names)
        assert split.inputs.dtype == split.targets.dtype == np.float32
        # The rows go clay, sand, loam; the categories are sorted.
        assert split.inputs[:3, :3].tolist() == [[1, 0, 0], [0, 0, 1], [0, 1, 0]]


def test_the_scales_are_fitted_on_training_tasks_alone(load, text):
    clean = load(text)
    changed = load(text + f"{clean.test.names[0]},sand,1e6,1e6\n")
    assert changed.schema == clean.schema
    assert changed.fingerprint != clean.fingerprint
    assert changed.test.inputs[-1, :3].tolist() == [0, 0, 1]
    for column in (clean.train.inputs[:, 3], clean.train.targets):
        np.testing.assert_allclose([column.mean(), column.std()], [0, 1], atol=1e-6)


def test_the_split_follows_the_seed_and_not_the_row_order(load):
    rows = [f"t{task},{k},{task * k}" for task in range(50) for k in range(2 + task % 3)]
    shuffled = np.random.default_rng(0).permutation(rows)
    first, second = ("\n".join(["site,day,crop", *lines]) for lines in (rows, shuffled))
    assert [len(split.names) for split in splits(load(first))] == [30, 10, 10]
    assert load(second).test.names == load(first).test.names
    assert load(second).fingerprint != load(first).fingerprint
    assert load(second, order_column="day").fingerprint == load(first).fingerprint
    assert load(first, split_seed=1).test.names != load(first).test.names


def test_dates_order_rows_and_count_days(load):
    days = {"2024-03-01": 60, "2024-01-01": 0, "2024-01-02T13:00+01:00": 1.5}
    content = "site,when,crop\n" + "".join(f"{s},{d},{days[d]}\n" for s in "abc" for d in days)
    dataset = load(content, order_column="when")
    crops = original_targets(dataset, dataset.test)[:, 0]
    np.testing.assert_allclose(crops, [0, 1.5, 60], atol=1e-5)
    np.testing.assert_allclose(dataset.test.inputs, dataset.test.targets, atol=1e-6)
    with pytest.raises(InputError, match=r"row 2, column 'when' holds '01/03/2024'.*year first"):
        load(content.replace("2024-03-01", "01/03/2024"))


def test_constant_and_large_features_keep_their_meaning(load):
    rows = "".join(f"{s},0.1,{10**12 + k},{k}\n" for s in "abc" for k in range(3))
    inputs = load("site,flat,stamp,crop\n" + rows).train.inputs
    np.testing.assert_allclose(inputs, [[0, -(1.5**0.5)], [0, 0], [0, 1.5**0.5]], atol=1e-6)


def test_a_text_target_is_classified_and_held_out_classes_are_kept(load, text):
    held_out = load(text).test.names[0]
    dataset = load(text + f"{held_out},peat,1,1\n", target_columns=("soil",))
    assert dataset.schema.classes == ("clay", "loam", "peat", "sand")
    assert dataset.test.targets.dtype == bool
    assert dataset.test.targets.argmax(1).tolist() == [0, 3, 1, 2]


def test_numbers_are_classes_or_categories_on_request(load, text):
    assert len(load(text, classify=True).schema.classes) == 15
    assert load(text, categorical_columns=("DOSE",)).schema.feature_kinds == ("text", "text")
    assert load(text, target_columns=("crop", "dose")).train.targets.shape == (9, 2)
    assert load(text, target_columns="crop", feature_columns="dose").train.inputs.shape == (9, 1)


def test_categories_that_differ_by_case_need_a_decision(load, text):
    mixed = text.replace("sand", "Clay", 4)
    with pytest.raises(InputError, match=r"row 3, column 'soil' holds 'Clay'.*have 'clay'"):
        load(mixed)
    assert "Clay" in load(mixed, categorical_columns=("soil",)).schema.feature_categories[0]


@pytest.mark.parametrize("cell", ["inf", "#DIV/0!", "about 3", "3 kg"])
@pytest.mark.parametrize(("column", "clean"), [("dose", "1.25"), ("crop", "3001.5")])
def test_a_stray_cell_is_named_and_never_makes_a_category(load, text, cell, column, clean):
    with pytest.raises(InputError, match=f"row 7, column '{column}' holds '{cell}'"):
        load(text.replace(clean, cell))


@pytest.mark.parametrize(
    ("extra", "options", "message"),
    [
        ("Total,clay,1,1\n", {"min_rows": 2}, "1 of 6 tasks have fewer .*'Total'"),
        ("", {"min_rows": 4}, "needs 4 rows.*'007', 'NA'"),
        (",clay,1,1\n", {}, "row 17, column 'site' is empty"),
        ("", {"feature_columns": ("dose", "Crop")}, "'crop' only once"),
        ("", {"target_columns": ()}, "Set task_column and target_columns.*'dose'"),
        ("", {"target_columns": ("crop", "dose", "soil")}, "no feature column"),
        ("", {"target_columns": ("crop", "dose"), "classify": True}, "numbers or yes/no"),
        ("", {"target_columns": ("soil",), "classify": False}, "row 2, column 'soil'"),
        ("", {"categorical_columns": ("sol",)}, "no column 'sol'"),
        ("", {"order_column": "soil"}, "order_column of numbers or dates"),
    ],
)
def test_a_mistake_gets_its_cause(load, text, extra, options, message):
    with pytest.raises(InputError, match=message):
        load(text + extra, **options)


@pytest.mark.parametrize(
    ("row", "sites", "message"),
    [("1,2", "ab", "at least 3"), ("1,x", "abc", "two classes"), (",2", "abc", "'dose' is empty")],
)
def test_a_table_with_too_little_in_it_is_refused(load, row, sites, message):
    with pytest.raises(InputError, match=message):
        load("site,dose,crop\n" + "".join(f"{site},{row}\n" * 2 for site in sites))


def test_the_schema_survives_json_and_checks_its_version(load, text):
    schema = load(text).schema
    stored = json.loads(json.dumps(schema.to_json()))
    assert Schema.from_json(stored) == schema
    with pytest.raises(InputError, match="version 3"):
        Schema.from_json(stored | {"version": 4})
    with pytest.raises(InputError, match="lacks 'task_column'"):
        Schema.from_json({"version": 1})


@pytest.mark.skipif("METAPROX_TEST_DATA" not in os.environ, reason="METAPROX_TEST_DATA is unset")
def test_gapminder():
    path = Path(os.environ["METAPROX_TEST_DATA"]) / "gapminder.tsv"
    dataset = load_table(
        path, task_column="country", target_columns=("lifeExp",), feature_columns=("year",)
    )
    assert [len(split.names) for split in splits(dataset)] == [86, 28, 28]
    assert dataset.schema.feature_mean == (1979.5,)
    (split,) = (split for split in splits(dataset) if "Afghanistan" in split.names)
    np.testing.assert_allclose(original_targets(dataset, split)[:2, 0], [28.801, 30.332], rtol=1e-6)


def test_a_given_schema_encodes_another_file_and_is_not_refitted(load, text):
    first = load(text)
    assert load(text, schema=first.schema).fingerprint == first.fingerprint
    other = load(text.replace("clay", "peat").replace(",100", ",900"), schema=first.schema)
    assert other.schema == first.schema
    assert other.test.inputs[0, :3].tolist() == [0, 0, 0]
    assert original_targets(other, other.test)[0, 0] == pytest.approx(9002, abs=3)
    classes = load(text, target_columns=("soil",)).schema
    with pytest.raises(InputError, match="row 2, column 'soil' holds 'peat'"):
        load(text.replace("clay", "peat"), schema=classes)
