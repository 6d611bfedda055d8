"""Reads a table's rows by a schema: those of training, of a support set or of queries."""

import contextlib
import dataclasses
import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd

from metaprox.datasets.tables.cells import Table, listing, matches
from metaprox.datasets.tables.labels import (
    missing_classes,
    positions,
    read_labels,
    refuse_lists,
    respell,
)
from metaprox.datasets.tables.measurements import MISSING, Measurements
from metaprox.datasets.tables.reading import ROW_INDEX, FilePath, read_table, table_from_frame
from metaprox.datasets.tables.schema import Schema, encode_inputs, encode_targets, unfamiliar
from metaprox.errors import InputError, list_some

OR_CATEGORICAL = "; or, if these are categories as written, list it in categorical_columns"
OR_CLASSES = "; or, if these are classes as written, set classify to True"
_WANTED = {
    "number": "a finite number, with the decimal mark and the unit of its column",
    "date": "a date that can be read in only one way, such as 2024-01-31",
}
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
        spare_columns: In that case, the filled cells of the other columns that could name tasks.
        unfamiliar: bool [rows, feature columns], as the function of that name gives.
        errors: By position, why a row that is not labelled cannot be read.
    """

    frame: pd.DataFrame
    inputs: np.ndarray
    targets: np.ndarray | None
    labels: np.ndarray | None
    tasks: np.ndarray | None
    spare_columns: dict[str, np.ndarray]
    unfamiliar: np.ndarray
    errors: dict[int, str]


def read_rows(
    source: FilePath | pd.DataFrame, schema: Schema, *, labelled: bool, decimal: str | None = None
) -> Rows:
    """Encodes new rows with a training run's schema.

    Args:
        source: A file or DataFrame with the feature columns, in any order and among any others.
        schema: The schema of the training table.
        labelled: Whether to read the targets. If not, their columns may be absent or blank, and
            a bad cell gives its row an error in place of raising one.
        decimal: The decimal mark, for a file whose numbers are ambiguous.
    """
    expected = (schema.task_column, *schema.feature_columns, *schema.target_columns)
    if isinstance(source, pd.DataFrame):
        table, frame = table_from_frame(source), source.copy()
    else:
        table = read_table(source, expected=expected)
        frame = table.frame()
    targets = labels = tasks = None
    if labelled:
        table, frame = table.where(kept := has_targets(table, schema)), frame[kept]
    numbers = Measurements(table, decimal=decimal, usual=schema.decimal, units=dict(schema.units))
    errors: dict[int, str] = {}
    values = feature_values(table, schema, numbers, errors=None if labelled else errors)
    if labelled:
        targets = encode_targets(schema, target_values(table, schema, numbers))
    if labelled and schema.classes is not None:
        written = read_labels(table, target := schema.target_columns[0])
        refuse_lists(table, target, written, known=schema.classes)
        labels = np.asarray(respell(written, schema.classes))
    if table.has(task := schema.task_column):
        tasks = np.asarray(read_labels(table, task, required=labelled), dtype=object)
        _add_errors(errors, table, task, tasks == "", "the name of a task")
    return Rows(
        frame=frame,
        inputs=encode_inputs(schema, values),
        targets=targets,
        labels=labels,
        tasks=tasks,
        spare_columns=spare_columns(table, expected) if tasks is None else {},
        unfamiliar=unfamiliar(schema, values),
        errors=errors,
    )


def has_targets(table: Table, schema: Schema) -> np.ndarray:
    """Marks the rows that have all their targets, and says how many do not."""
    kept, named = np.ones(len(table.rows), bool), schema.answers or [schema.classes]
    for index, name in enumerate(schema.target_columns):
        if (classes := named[index % len(named)]) is None:
            missing = matches(table.text(name), MISSING)
        else:
            gaps = missing_classes(table, name, known=classes)
            missing = read_labels(table, name, required=False).isin(gaps)
        if missing.any():
            where = table.describe(name, missing)
            notice(f"{table.source}: skipping {missing.sum():,} rows without a target: {where}.")
        kept &= ~missing
    return kept


def feature_values(
    table: Table, schema: Schema, numbers: Measurements, *, errors: dict[int, str] | None = None
) -> np.ndarray:
    """As `encode_inputs` takes them. A bad cell is added to `errors`, or else refused."""
    values, gaps = np.empty((len(table.rows), len(schema.feature_columns)), order="F"), []
    for index, name in enumerate(schema.feature_columns):
        kind, known = schema.feature_kinds[index], schema.feature_categories[index]
        if kind != "text":
            if errors is None:
                values[:, index] = numbers.read(name, kind, gaps=True, way_out=OR_CATEGORICAL)
            else:
                values[:, index] = numbers.parse(name, kind)
            if (empty := np.isnan(values[:, index])).any() and errors is not None:
                is_gap = matches(table.text(name), MISSING)
                _add_errors(errors, table, name, empty & ~is_gap, _WANTED[kind])
                empty &= is_gap
            if count := empty.sum():
                gaps.append(f"{count:,} in {name!r}")
            continue
        labels = read_labels(table, name, required=False)
        values[:, index] = positions(respell(labels, known), known)
        if (new := values[:, index] < 0).any():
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


def _add_errors(
    errors: dict[int, str], table: Table, name: str, marked: np.ndarray, wanted: str
) -> None:
    cells = table.text(name).filter(marked).to_pylist()
    for row, cell in zip(np.flatnonzero(marked).tolist(), cells, strict=True):
        place = f"{table.source}, row {table.rows[row]}, column {table.find(name)!r}"
        errors.setdefault(row, f"{place} holds {cell[:60]!r}, and needs {wanted}.")


def spare_columns(table: Table, expected: Sequence[str]) -> dict[str, np.ndarray]:
    """The columns beyond the `expected` that hold names or whole numbers."""
    used, spare = {ROW_INDEX, *(table.find(name) for name in expected if table.has(name))}, {}
    for name in (name for name in table.columns if name not in used):
        with contextlib.suppress(InputError):  # A column of lists, say, names nothing.
            cells = table.text(name)
            if not matches(cells, r"[-+]?\d*[.,]\d*[1-9]\d*(?:[eE].*)?").any():
                spare[name] = cells.filter(~matches(cells, "")).to_numpy()
    return spare
