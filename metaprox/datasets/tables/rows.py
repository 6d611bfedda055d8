"""Encodes new rows, a support or a query table, as training did."""

import dataclasses

import numpy as np
import pandas as pd
import pyarrow as pa

from metaprox.datasets.tables.columns import read_measurements
from metaprox.datasets.tables.encoding import encode_inputs, encode_targets
from metaprox.datasets.tables.labels import positions, read_labels, respell
from metaprox.datasets.tables.numerals import NumberReader
from metaprox.datasets.tables.reading import FilePath, read_table, table_from_frame
from metaprox.datasets.tables.schema import Schema
from metaprox.datasets.tables.table import Table


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rows:
    """New rows in their own order, with their encoding.

    Attributes:
        frame: The source's columns: text as written for CSV and TSV, the stored values otherwise.
        inputs: float32 [rows, features].
        targets: Standardised float32 [rows, d]; or bool [rows, classes] over the schema's classes,
            all False for a class that the schema lacks. None if not labelled.
        labels: The class names, str [rows]. None for regression or if not labelled.
        tasks: The task names, str [rows]. None where the source has no task column.
    """

    frame: pd.DataFrame
    inputs: np.ndarray
    targets: np.ndarray | None
    labels: np.ndarray | None
    tasks: np.ndarray | None


def read_rows(
    source: FilePath | pd.DataFrame, schema: Schema, *, labelled: bool, decimal: str | None = None
) -> Rows:
    """Reads a file or a DataFrame and encodes it with a training run's schema.

    Args:
        source: Needs the schema's feature columns, in any order and among any others.
        schema: The schema of the training table.
        labelled: Whether to read the targets. If not, their columns may be absent or blank.
        decimal: The decimal mark, for a file whose numbers are ambiguous.
    """
    if isinstance(source, pd.DataFrame):
        table, frame = table_from_frame(source), source.copy()
    else:
        expected = (schema.task_column, *schema.feature_columns, *schema.target_columns)
        table = read_table(source, expected=expected)
        # Arrow's types keep a Parquet column of whole numbers whole where it has gaps.
        types = None if table.separator else pd.ArrowDtype
        frame = pa.table(table.columns).to_pandas(types_mapper=types)
    numbers = NumberReader(table, decimal=decimal, usual=schema.decimal)
    return dataclasses.replace(encode_table(table, schema, numbers, labelled=labelled), frame=frame)


def encode_table(table: Table, schema: Schema, numbers: NumberReader, *, labelled: bool) -> Rows:
    """A table's rows as `schema` encodes them, with an empty `frame`."""
    values = np.empty((len(table.rows), len(schema.feature_columns)), order="F")
    for index, name in enumerate(schema.feature_columns):
        kind, known = schema.feature_kinds[index], schema.feature_categories[index]
        if kind == "text":
            categories = respell(read_labels(table, name, required=False), known)
            values[:, index] = positions(categories, known)
        else:
            values[:, index] = read_measurements(table, name, kind, numbers)

    targets = labels = tasks = None
    if labelled and schema.classes is not None:
        classes = respell(read_labels(table, schema.target_columns[0]), schema.classes)
        targets = encode_targets(schema, positions(classes, schema.classes))
        labels = np.asarray(classes, dtype=object)
    elif labelled:
        columns = [read_measurements(table, n, "number", numbers) for n in schema.target_columns]
        targets = encode_targets(schema, np.stack(columns, axis=1))
    if table.has(schema.task_column):
        tasks = np.asarray(read_labels(table, schema.task_column), dtype=object)
    inputs = encode_inputs(schema, values)
    return Rows(frame=pd.DataFrame(), inputs=inputs, targets=targets, labels=labels, tasks=tasks)
