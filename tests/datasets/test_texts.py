from pathlib import Path

import pandas as pd
import pytest

from metaprox.datasets.tables.labels import match_labels
from metaprox.datasets.tables.texts import read_texts
from metaprox.datasets.tables.writing import csv_bytes
from metaprox.errors import InputError


@pytest.fixture
def read(tmp_path):
    def read(content, label_column=None):
        (tmp_path / "texts.csv").write_bytes(content.encode())
        return read_texts(tmp_path / "texts.csv", "text", label_column)

    return read


def labels_of(labels):
    return read_texts((["a text"] * len(labels), labels), "text", "label").labels


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "content",
    [
        'id,text\n1,"two\nlines"\n2,"open\n3,plain\n4,a 7" disc\n5,last\n',
        'id,text\n1,first\n2,"open\n3,plain\n4,"quoted"\n',
        'id,text\n1,first\n2,"open\n3,plain\n14,it is 7"\n',
        'text,label\nfirst,x\n"open,y\nplain,x\nit is 7",y\n',
        'text\tid\nfirst\t1\n"open\t2\nit is 7" wide\t3\n',
        'text\nfirst\n"open\nplain\n',
    ],
)
def test_a_quote_that_swallows_rows_is_named(read, content, line_end):
    with pytest.raises(InputError, match="row 3 opens a quote"):
        read(content.replace("\n", line_end))


@pytest.mark.parametrize("columns", [["text"], ["id", "text"], ["text", "label"]])
@pytest.mark.parametrize(
    "text",
    ["Hi,\nit broke", "Hi\nthanks, Jo", 'a\n"b"\n\nc', "1," * 30_000, "long " * 40_000 + "."],
    ids=len,
)
def test_any_text_that_is_quoted_is_read(read, columns, text):
    rows = pd.DataFrame({"id": [1, 2], "text": [text, "other"], "label": ["x", "y"]})
    assert read(rows[columns].to_csv(index=False)).texts == [text, "other"]


@pytest.mark.parametrize("content", ["n,via,body\n1,mail,a\n2,Text,b\n3,fax,c", "body\na\ntext\nb"])
def test_a_row_of_data_is_never_the_header(read, content):
    with pytest.raises(InputError, match=r"no column 'text'.*'body'"):
        read(content)


@pytest.mark.parametrize(
    "content",
    ["Inbox\n\ntext\na\ntext", "By,Jo\n\nid,text\n1,a\n2,text", "By,Jo\nlabel,text\nx,a\ny,text"],
)
def test_a_header_is_found_below_notes_as_wide_as_it(read, content):
    assert read(content, "label" if "label" in content else None).texts == ["a", "text"]


def test_an_empty_query_keeps_its_row_and_an_empty_line_is_none(read):
    found = read('\ufeff"text"\n"a\nb"\n""\n\n  \n" "\nc\n""\n\n')
    assert found.texts == ["a\nb", "", "", "c", ""]
    assert found.rows.tolist() == [2, 3, 6, 7, 8]


@pytest.mark.parametrize("gap", ["", "N/A", "#N/A", "NA", "#REF!", "null", None, float("nan")])
def test_a_missing_label_is_no_class(gap, caplog):
    assert labels_of(["rent", gap, "tax", "rent"]) == ["rent", "tax", "rent"]
    assert "skipping 1 rows without a class: row 2" in caplog.text


def test_our_own_output_reads_back_as_it_was(tmp_path):
    rows = pd.DataFrame({"text": ["@jo hi", "- a list", "'tis", "'-'"], "label": ["-ve", "=1"] * 2})
    (tmp_path / "out.csv").write_bytes(csv_bytes(rows))
    found = read_texts(tmp_path / "out.csv", "text", "label")
    assert (found.texts, found.labels) == (list(rows.text), list(rows.label))


@pytest.mark.parametrize(
    "both",
    [
        "rent, tax",
        "Tax;rent",
        "rent | tax",
        "rent/tax",
        "rent and tax",
        ["rent", "tax"],
        "a, b|tax",
    ],
)
def test_a_list_of_labels_is_named(both):
    with pytest.raises(InputError, match=r"row 3, column 'label'.*lists several classes"):
        labels_of(["rent", "tax", both, "a, b"])


def test_separators_in_a_name_of_its_own_are_kept():
    labels = ["Paris", "Paris, Texas", "food, drink", "C", "C++", "North", "East", "North East"]
    assert labels_of(labels) == labels


@pytest.mark.parametrize(
    "text", ["hello", "Where is it?", "in and/or out", "a " * 3000 + "b"], ids=len
)
def test_a_string_is_one_text(text):
    assert read_texts(text, "text").texts == [text]


@pytest.mark.parametrize(
    "path", ["inbx.csv", "my inbox.XLSX", "inbox.cvs", "data/in", Path("hello")]
)
def test_a_mistyped_path_is_no_text(path):
    with pytest.raises(InputError, match="Cannot read"):
        read_texts(path, "text")


@pytest.mark.parametrize("source", [{"text": ["a"]}, (["a", "b"], ["x", "y"]), b"a"])
def test_other_containers_are_not_taken_for_texts(source):
    with pytest.raises(InputError, match="sequence"):
        read_texts(source, "text")


def test_true_labels_are_matched_to_classes():
    cells = [" Lost Card", "'-ve", "NA", "#N/A", None, "new", 7.0]
    expected = ["lost_card", "-ve", "NA", None, None, "new", "7"]
    assert match_labels(cells, ["lost_card", "-ve", "NA", "7"]) == expected
