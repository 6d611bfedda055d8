"""Reads texts and their labels from a file, a DataFrame or sequences."""

import dataclasses
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from metaprox.datasets.tables.cells import matches
from metaprox.datasets.tables.label_sets import LabelSet, read_label_sets
from metaprox.datasets.tables.labels import read_labels, refuse_respellings
from metaprox.datasets.tables.reading import read_table, table_from_frame
from metaprox.datasets.tables.rows import spare_columns
from metaprox.errors import InputError

# One word with a slash or an extension, or anything that starts or ends as a table's path does.
_PATH = re.compile(
    r"\S*[/\\]\S*|\S+\.\w{1,8}|(?:[.~]*[/\\]|\w:\\).*|.*\.(?:[ct]sv|txt|parquet|pq|xls.?|ods|jsonl?)",
    re.IGNORECASE,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Texts:
    """A table of texts.

    Attributes:
        frame: All its columns, as written. A labelled one lacks the rows that have no class.
        rows: The number of each row as a spreadsheet shows it.
        texts: Without padding. Only an unlabelled one may be empty.
        labels: The class of each, if they were asked for.
        label_sets: In their place, if some row has several labels or none.
        label_columns: If each label has a column, their names.
        tasks: The task of each, if they were asked for and the table has their column.
        spare_columns: If it lacks that column, the cells of those that could name tasks.
    """

    frame: pd.DataFrame
    rows: np.ndarray
    texts: list[str]
    labels: list[str]
    label_sets: list[LabelSet]
    label_columns: list[str]
    tasks: np.ndarray | None
    spare_columns: dict[str, np.ndarray]


def read_texts(
    source: Any,
    text_column: str,
    label_column: str | None = None,
    *,
    task_column: str = "",
    several_labels: bool = False,
) -> Texts:
    """From a file or a DataFrame; or from `(texts, labels)`, or without a `label_column`, texts.

    Without a `label_column`, a string that is no path and does not look like one is a single text.
    A row may have `several_labels` only if that is allowed.
    """
    columns = [text_column, *filter(None, [label_column])]
    if isinstance(source, str) and not label_column and not _is_path(source):
        source = [source]
    if isinstance(source, str | os.PathLike):
        table = read_table(source, expected=[*columns, *filter(None, [task_column])])
        frame = table.frame()
    else:
        frame = source if isinstance(source, pd.DataFrame) else _as_frame(source, columns)
        table = table_from_frame(frame)
    text_column, sets, each = table.find(text_column), list[LabelSet](), list[str]()
    if label_column:
        found, each = read_label_sets(table, label_column, text_column, several=several_labels)
        kept = np.array([own is not None for own in found])
        table, frame, sets = table.where(kept), frame[kept], [x for x in found if x is not None]
        advice = "Every labelled row needs one: fill it in or delete the row."
        table.refuse(text_column, matches(table.text(text_column), ""), advice)
    texts = table.text(text_column).to_pylist()
    tasks, spare = None, {}
    if task_column and table.has(task_column):
        names = read_labels(table, task_column, required=bool(label_column))
        if label_column:
            refuse_respellings(table, task_column, names, "")
        tasks = np.asarray(names, object)
    elif task_column:
        spare = spare_columns(table, columns)
    is_single = all(len(own) == 1 for own in sets)
    return Texts(
        frame=frame,
        rows=table.rows,
        texts=texts,
        labels=[own[0] for own in sets] if is_single else [],
        label_sets=[] if is_single else sets,
        label_columns=each,
        tasks=tasks,
        spare_columns=spare,
    )


def _is_path(text: str) -> bool:
    # `Path.exists` raises for a text that is too long to be a file's name.
    return os.path.exists(text) or bool(_PATH.fullmatch(text))  # noqa: PTH110


def _as_frame(source: Any, columns: list[str]) -> pd.DataFrame:
    if isinstance(source, Mapping | bytes):
        raise InputError(f"Give texts as a table or a sequence, not as {type(source).__name__}.")
    if len(columns) == 1:
        if not all(map(pd.api.types.is_scalar, texts := list(source))):
            raise InputError("Give the queries as a table, or as a flat sequence of texts.")
        return pd.DataFrame({columns[0]: texts})
    is_pair = isinstance(source, tuple) and len(source) == 2
    if not is_pair or isinstance(source[0], str) or len(source[0]) != len(source[1]):
        raise InputError("Give labelled texts as a table, or as (texts, labels) of equal length.")
    return pd.DataFrame({name: list(cells) for name, cells in zip(columns, source, strict=True)})
