"""Reads texts and their labels from a file, a DataFrame or sequences."""

import dataclasses
import os
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from metaprox.datasets.tables.labels import read_labels, refuse_respellings
from metaprox.datasets.tables.reading import read_table, table_from_frame
from metaprox.errors import InputError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Texts:
    """A table of texts.

    Attributes:
        frame: All its columns, as written.
        rows: The number of each row as a spreadsheet shows it.
        texts: Without padding. Only an unlabelled one may be empty.
        labels: The class of each, if they were asked for.
    """

    frame: pd.DataFrame
    rows: np.ndarray
    texts: list[str]
    labels: list[str]


def read_texts(source: Any, text_column: str, label_column: str | None = None) -> Texts:
    """From a file or a DataFrame; or from `(texts, labels)`, or without a `label_column`, texts."""
    columns = [text_column, *filter(None, [label_column])]
    if isinstance(source, str | os.PathLike):
        table = read_table(source, expected=columns)
        # Arrow's types keep a Parquet column of whole numbers whole where it has gaps.
        types = None if table.separator else pd.ArrowDtype
        frame = pa.table(table.columns).to_pandas(types_mapper=types)
    else:
        frame = source if isinstance(source, pd.DataFrame) else _as_frame(source, columns)
        table = table_from_frame(frame)
    texts, labels = table.text(text_column).to_pylist(), []
    if label_column:
        if table.find(label_column) == table.find(text_column):
            raise InputError(f"The column {text_column!r} cannot hold both texts and labels.")
        empty = np.array([not text for text in texts])
        table.refuse(
            text_column, empty, "Every labelled row needs a text: fill it in or delete it."
        )
        classes = read_labels(table, label_column)
        refuse_respellings(table, label_column, classes, "")
        labels = list(classes)
    return Texts(frame=frame, rows=table.rows, texts=texts, labels=labels)


def _as_frame(source: Any, columns: list[str]) -> pd.DataFrame:
    if len(columns) == 1:
        return pd.DataFrame({columns[0]: list(source)})
    is_pair = isinstance(source, tuple) and len(source) == 2
    if not is_pair or isinstance(source[0], str) or len(source[0]) != len(source[1]):
        raise InputError("Give labelled texts as a table, or as (texts, labels) of equal length.")
    return pd.DataFrame({name: list(cells) for name, cells in zip(columns, source, strict=True)})
