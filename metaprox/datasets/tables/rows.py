"""Reads a table's rows by a schema: those of training, of a support set or of queries."""

import dataclasses
import logging

import numpy as np
import pandas as pd
import pyarrow as pa

from metaprox.datasets.tables.cells import Table, header_key, listing, matches
from metaprox.datasets.tables.labels import positions, read_labels, respell
from metaprox.datasets.tables.measurements import MISSING, Measurements
from metaprox.datasets.tables.reading import FilePath, read_table, table_from_frame
from metaprox.datasets.tables.schema import Schema, encode_inputs, encode_targets
from metaprox.errors import list_some

OR_CATEGORICAL = "; or, if these are categories as written, list it in categorical_columns"
OR_CLASSES = "; or, if these are classes as written, set classify to True"
# "None" and "-" are likelier to name a class than to mark a gap.
NO_CLASS = r"|NA|<NA>|#?N/A|n/a|NaN|nan|NULL|null"
notice = logging.getLogger(__name__).warning


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rows:
    """New rows in their own order, with their encoding. Labelled ones lack those without a target.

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
    """Encodes new rows with a training run's schema.

    Args:
        source: A file or DataFrame with the feature columns, in any order and among any others.
        schema: The schema of the training table.
        labelled: Whether to read the targets. If not, their columns may be absent or blank.
        decimal: The decimal mark, for a file whose numbers are ambiguous.
    """
    expected = (schema.task_column, *schema.feature_columns, *schema.target_columns)
    if isinstance(source, pd.DataFrame):
        table, frame = table_from_frame(source), source.copy()
    else:
        table = read_table(source, expected=expected)
        # Arrow's types keep a Parquet column of whole numbers whole where it has gaps.
        types = None if table.separator else pd.ArrowDtype
        frame = pa.table(table.columns).to_pandas(types_mapper=types)
    targets = labels = tasks = None
    if labelled:
        table, frame = table.where(kept := has_targets(table, schema)), frame[kept]
    numbers = Measurements(table, decimal=decimal, usual=schema.decimal, units=dict(schema.units))
    inputs = encode_inputs(schema, feature_values(table, schema, numbers, warn=True))
    if labelled:
        targets = encode_targets(schema, target_values(table, schema, numbers))
    if labelled and schema.classes is not None:
        labels = np.asarray(respell(read_labels(table, schema.target_columns[0]), schema.classes))
    if table.has(task := schema.task_column):
        tasks = np.asarray(read_labels(table, task), dtype=object)
    elif alike := [
        n for n in table.columns if header_key(task) in header_key(n) and n not in expected
    ]:
        notice(f"{table.source} has {alike[0]!r} but no {task!r}, so its rows are one task.")
    return Rows(frame=frame, inputs=inputs, targets=targets, labels=labels, tasks=tasks)


def has_targets(table: Table, schema: Schema) -> np.ndarray:
    """Marks the rows that have all their targets, and says how many do not."""
    kept, named = np.ones(len(table.rows), bool), schema.answers or [schema.classes]
    for index, name in enumerate(schema.target_columns):
        text, classes = table.text(name), named[index % len(named)]
        missing = matches(text, MISSING if classes is None else NO_CLASS)
        missing[missing] = ~text.filter(missing).to_pandas().isin(classes or ())
        if missing.any():
            where = table.describe(name, missing)
            notice(f"{table.source}: skipping {missing.sum():,} rows without a target: {where}.")
        kept &= ~missing
    return kept


def feature_values(
    table: Table, schema: Schema, numbers: Measurements, *, warn: bool
) -> np.ndarray:
    """As `encode_inputs` takes them. It counts the gaps, and may `warn` of new categories."""
    values, gaps = np.empty((len(table.rows), len(schema.feature_columns)), order="F"), []
    for index, name in enumerate(schema.feature_columns):
        kind, known = schema.feature_kinds[index], schema.feature_categories[index]
        if kind != "text":
            values[:, index] = numbers.read(name, kind, gaps=True, way_out=OR_CATEGORICAL)
            if count := np.isnan(values[:, index]).sum():
                gaps.append(f"{count:,} in {name!r}")
            continue
        labels = read_labels(table, name, required=False)
        values[:, index] = positions(respell(labels, known), known)
        if warn and (new := values[:, index] < 0).any():
            notice(f"{table.source}, {table.describe(name, new)}: training saw no such category.")
    if gaps:
        notice(f"{table.source}: missing values are taken as unknown: {list_some(gaps)}.")
    return values


def target_values(table: Table, schema: Schema, numbers: Measurements) -> np.ndarray:
    """As `encode_targets` takes them. A class that the schema lacks is −1."""
    names, columns = schema.target_columns, []
    if schema.classes is None and not schema.answers:
        return np.stack([numbers.read(name, way_out=OR_CLASSES) for name in names], axis=1)
    for name, known in zip(names, schema.answers or [schema.classes or ()], strict=True):
        columns.append(positions(respell(read_labels(table, name), known), known))
        if schema.answers:
            table.refuse(name, columns[-1] < 0, f"It should be one of {listing(known)}.")
    return np.stack(columns, axis=1)
