import io
import unicodedata

import pandas as pd
import pytest

from metaprox.datasets.tables import cells, load_table
from metaprox.errors import InputError


def german(text):
    return text.replace(",", ";").replace(".", ",")


SAVED_FORMS = {
    "tabs": lambda t: t.replace(",", "\t"),
    "semicolons": lambda t: t.replace(",", ";"),
    "decimal commas": german,
    "bom and crlf": lambda t: "\ufeff" + t.replace("\n", "\r\n"),
    "bom and title": lambda t: "\ufeffTrial\r\n\r\n" + t,
    "cr": lambda t: t.replace("\n", "\r"),
    "no final newline": str.rstrip,
    "blank rows": lambda t: "\n" + t.replace("\nb", "\n\n  \n,,,\n,\nb") + ",,,\n\n",
    "title": lambda t: "Trial, 2024\n\n" + t,
    "padded title": lambda t: german("Trial,,,\nsite,all,,\n" + t),
    "title of two lines": lambda t: '"Trial\n2024",,,\n' + t,
    "sep line": lambda t: "sep=;\n" + german(t),
    "header case": lambda t: t.replace("site,soil,dose,crop", " SITE,Soil ,dose, Crop\xa0"),
    "two files joined": lambda t: t.replace("\nb,clay", "\nsite,soil,dose,crop\nb,clay"),
    "spaces": lambda t: t.replace(",", " , "),
    "quotes": lambda t: '"' + t.rstrip().replace(",", '","').replace("\n", '"\n"') + '"',
    "trailing separator": lambda t: t.replace("\n", ",\n"),
    "row index": lambda t: pd.read_csv(io.StringIO(t), dtype=str, na_filter=False).to_csv(),
    "one decomposed accent": lambda t: t.replace("ü", unicodedata.normalize("NFD", "ü"), 1),
    "typographic minus": lambda t: t.replace("-", "−"),
    "thousands points": lambda t: german(t).replace(";100", ";1.00").replace(";200", ";2.00"),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_as_people_save_it_equals_the_clean_one(load, text, form):
    assert load(SAVED_FORMS[form](text)).fingerprint == load(text).fingerprint


def test_parquet_equals_csv(load, text):
    frame = pd.read_csv(io.StringIO(text), dtype={"site": str, "soil": "category"}, na_filter=False)
    frame.index = frame.index.to_numpy() ** 2
    assert load(frame.to_parquet(), "t.PARQUET").fingerprint == load(text).fingerprint


def test_a_parquet_list_column_is_refused_only_if_used(load, text):
    frame = pd.read_csv(io.StringIO(text), na_filter=False).assign(notes=[[1, 2]] * 15)
    assert load(frame.to_parquet(), "t.parquet", feature_columns=("dose",)).train.inputs.size == 9
    with pytest.raises(InputError, match="'notes' holds list"):
        load(frame.to_parquet(), "t.parquet")


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_rows_are_numbered_as_in_a_spreadsheet(load, text, line_end):
    messy = '"Two\nlines"\n\n' + text.replace("\nNA,sand", "\n\n  \nNA,sand")
    with pytest.raises(InputError, match="row 8, column 'crop' holds 'oops'"):
        load(messy.replace("3000.5", "oops").replace("\n", line_end))
    with pytest.raises(InputError, match=r"row 8 does not have the 4 cells of the header \(row 3"):
        load(messy.replace("3000.5", "3000,5").replace("\n", line_end))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda t: "", "looks empty"),
        (lambda t: t.splitlines()[0], "no rows of data"),
        (lambda t: t.splitlines()[0] + "\n,,,\n", "no rows of data"),
        (lambda t: t.encode("cp1252"), "not UTF-8"),
        (lambda t: t.encode("utf-16"), "not UTF-8"),
        (lambda t: t.replace("ü", "u").encode("utf-16-le"), "not UTF-8"),
        (lambda t: (t + "b,clay,1,2\n" * 2000).encode() + b"\xfc,clay,1,2\n", "not UTF-8"),
        (lambda t: t.replace("soil", "dose"), "several columns named 'dose'"),
        (lambda t: t.replace("crop", "yield"), "no column 'crop'.*'site', 'soil', 'dose', 'yield'"),
        (lambda t: t.replace("dose,crop", "Crop,CROP"), "could mean any of"),
        (lambda t: t.replace("3000.5", '"3000.5'), "row 4 opens a quote"),
        (lambda t: t.replace("NA,sand", 'NA,"sand'), "row 3 .* close any open quote"),
    ],
)
def test_a_damaged_file_gets_its_cause(load, text, damage, message):
    with pytest.raises(InputError, match=message):
        load(damage(text))


@pytest.mark.parametrize(
    ("name", "message"),
    [("t.zip", "as CSV"), ("t.xlsx", "Cannot read"), ("t.parquet", "Cannot read")],
)
def test_another_format_is_named(load, text, name, message):
    with pytest.raises(InputError, match=message):
        load(text, name)


@pytest.mark.parametrize("name", ["absent.csv", ""])
def test_a_missing_file_or_a_folder_is_named(tmp_path, name):
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        load_table(tmp_path / name, task_column="a", target_columns=("b",))


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
@pytest.mark.parametrize("unit", cells.LIMITS)
def test_each_limit_holds_at_its_boundary(load, text, monkeypatch, unit, name):
    frame = pd.read_csv(io.StringIO(text), na_filter=False)
    content = text.encode() if name == "t.csv" else frame.to_parquet()
    sizes = {"rows": 15, "columns": 4, "cells": 60, "categories": 3, "encoded values": 75}
    size = sizes.get(unit, len(content))
    monkeypatch.setitem(cells.LIMITS, unit, size)
    load(content, name)
    monkeypatch.setitem(cells.LIMITS, unit, size - 1)
    with pytest.raises(InputError, match=f"has {size:,} {unit}; the limit is {size - 1:,}"):
        load(content, name)
