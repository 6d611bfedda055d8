"""A table as a dataset: its tasks dealt into three splits, and encoded."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa

from metaprox.datasets.tables import inference, rows
from metaprox.datasets.tables.cells import listing
from metaprox.datasets.tables.labels import read_labels, refuse_respellings
from metaprox.datasets.tables.measurements import Measurements, infer_kind
from metaprox.datasets.tables.reading import FilePath, read_table, table_from_frame
from metaprox.datasets.tables.schema import Schema, encode_inputs, encode_targets
from metaprox.errors import InputError

MIN_TASKS = 3
_OR_UNORDERED = "; or choose an order_column of numbers or dates"


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class TaskRows:
    """The encoded rows of one split, grouped by task.

    Attributes:
        inputs: float32 `[rows, features]`.
        targets: Standardised float32 `[rows, targets]`, or one-hot bool `[rows, classes]`.
        counts: The rows of each task, int `[tasks]`.
        names: The tasks' names, sorted.
    """

    inputs: np.ndarray
    targets: np.ndarray
    counts: np.ndarray
    names: tuple[str, ...]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class TableDataset:
    """Three splits with no task in common. `metaprox.train` takes one as its `dataset`.

    Attributes:
        train: The tasks to meta-train on.
        validation: The tasks that choose the checkpoint and fit the calibration.
        test: The tasks to score on.
        schema: The columns, their categories, and the scales of the training tasks.
        fingerprint: A hash of the encoded splits and their units. Runs resume and compare only
            on an equal one.
    """

    kind: ClassVar[str] = "table"
    train: TaskRows
    validation: TaskRows
    test: TaskRows
    schema: Schema
    fingerprint: str


def load_table(
    path: FilePath | pd.DataFrame,
    *,
    task_column: str,
    target_columns: Sequence[str],
    feature_columns: Sequence[str] = (),
    categorical_columns: Sequence[str] = (),
    order_column: str | None = None,
    classify: bool | None = None,
    decimal: str | None = None,
    split_seed: int = 0,
    min_rows: int = 1,
    seasons: bool = True,
    schema: Schema | None = None,
) -> TableDataset:
    """Reads a table, splits it 60/20/20 by task and encodes it.

    Args:
        path: A CSV, TSV, Parquet or Excel file, or a DataFrame.
        task_column: The column that names each row's task.
        target_columns: The columns to predict; one class, or any that are numbers or yes/no.
        feature_columns: The inputs. By default, all but the task and the targets.
        categorical_columns: Columns to take as categories, exactly as they are written.
        order_column: Numbers or dates by which to sort each task's rows. By default, file order.
        classify: Whether the target is a class. By default, exactly when it is text.
        decimal: The decimal mark, "." or ",". By default, the one that the file proves.
        split_seed: Decides the split, together with the task names.
        min_rows: A task with fewer rows is refused.
        seasons: Also encode where in the year, the week and the day each date falls.
        schema: Encode with a trained run's columns, categories, classes and scales, and fit none.

    Raises:
        InputError: Names the row and column of a bad cell, or whatever else is wrong.
    """
    targets, features = _names(target_columns), _names(feature_columns)
    if schema:
        targets, features = schema.target_columns, schema.feature_columns
    if isinstance(path, pd.DataFrame):
        table = table_from_frame(path)
    else:
        table = read_table(path, expected=(task_column, *targets, *features))
    as_written = {table.find(name) for name in _names(categorical_columns)}
    as_written |= {name for name, cells in table.columns.items() if _are_codes(cells.type)}
    fitted = schema or inference.outline(
        table, task_column, targets, features, classify=classify, as_written=as_written
    )
    if not (kept := rows.has_targets(table, fitted)).all():
        table = table.where(kept)
    hints = {"usual": schema.decimal, "units": dict(schema.units)} if schema else {}
    numbers = Measurements(table, decimal=decimal, **hints)  # type: ignore[arg-type]
    outputs = rows.target_values(table, fitted, numbers)
    if fitted.classes:
        table.refuse(targets[0], outputs[:, 0] < 0, f"The run knows {listing(fitted.classes)}.")

    tasks = read_labels(table, task_column)
    if not schema and table.find(task_column) not in as_written:
        refuse_respellings(table, task_column, tasks, rows.OR_CATEGORICAL)
    keys = [tasks.codes]
    if order_column:
        kind = infer_kind(table, order_column)
        keys.insert(0, numbers.read(order_column, kind, way_out=_OR_UNORDERED))
    names, counts = np.asarray(tasks.categories, dtype=object), np.bincount(tasks.codes)
    chosen = _deal(f"{table.source}, column {task_column!r}", names, counts, split_seed, min_rows)
    order = np.lexsort(keys)
    parts = [order[marks[tasks.codes[order]]] for marks in chosen]

    fitted = schema or inference.with_kinds(table, fitted, parts[0], as_written)
    values = rows.feature_values(table, fitted, numbers)
    fitted = schema or inference.with_scales(
        fitted, values, outputs, tasks.codes, parts[0], numbers, seasons=seasons
    )
    inputs, outputs = encode_inputs(fitted, values), encode_targets(fitted, outputs)
    splits = {
        split: TaskRows(
            inputs=inputs[part], targets=outputs[part], counts=counts[marks], names=(*names[marks],)
        )
        for split, part, marks in zip(("train", "validation", "test"), parts, chosen, strict=True)
    }
    return TableDataset(
        **splits, schema=fitted, fingerprint=_fingerprint(fitted, [*splits.values()])
    )


def from_arrays(
    inputs: npt.ArrayLike,
    targets: npt.ArrayLike,
    tasks: npt.ArrayLike,
    *,
    classify: bool | None = None,
    split_seed: int = 0,
    min_rows: int = 1,
) -> TableDataset:
    """Splits arrays 60/20/20 by task and encodes them, as `load_table` does a file.

    The schema calls the columns `task`, `x0`, `x1`, ... and `y` (or `y0`, `y1`, ...).

    Args:
        inputs: Numbers, `[rows, features]` or `[rows]`; embeddings, for example.
        targets: Numbers, `[rows, targets]` or `[rows]`; or class labels, `[rows]`.
        tasks: Each row's task, as text or numbers, `[rows]`.
        classify: Whether the target is a class. By default, exactly when it is text or bool.
        split_seed: Decides the split, together with the task names.
        min_rows: A task with fewer rows is refused.
    """
    x, y, groups = _matrix("inputs", inputs), _matrix("targets", targets), _matrix("tasks", tasks)
    if not len(x) == len(y) == len(groups):
        raise InputError(f"inputs, targets and tasks have {len(x)}, {len(y)}, {len(groups)} rows.")
    if groups.shape[1] != 1:
        raise InputError(f"tasks must hold one label a row, not {groups.shape[1]}.")
    try:
        x = x.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"inputs must hold numbers: {error}.") from None
    if classify is None:
        classify = pd.api.types.infer_dtype(y[0]) in ("string", "bytes", "boolean")
    y = y.add_prefix("y") if y.shape[1] > 1 else y.set_axis(["y"], axis=1)
    frame = pd.concat([groups[0].rename("task"), x.add_prefix("x"), y], axis=1)
    return load_table(
        frame,
        task_column="task",
        target_columns=list(y),
        categorical_columns=["task", *(y if classify else ())],
        classify=classify,
        split_seed=split_seed,
        min_rows=min_rows,
    )


def held_out_tasks(tasks: int) -> int:
    """The number of tasks in the validation split, and again in the test split."""
    return max(1, round(tasks / 5))


def deal_examples(source: str, column: str, tasks: np.ndarray | None, seed: int) -> list[list[str]]:
    """The names of the tasks of training, validation and test, from each example's task."""
    if tasks is None:
        raise InputError(f"{source} has no column {column!r} to name the tasks.")
    names, counts = np.unique(tasks, return_counts=True)
    chosen = _deal(f"{source}, column {column!r}", names, counts, seed, 1)
    return [names[marks].tolist() for marks in chosen]


def _deal(
    subject: str, names: np.ndarray, counts: np.ndarray, seed: int, min_rows: int
) -> list[np.ndarray]:
    """Marks the tasks of training, validation and test: 60/20/20, by a hash of seed and name."""
    if len(names) < MIN_TASKS:
        raise InputError(
            f"{subject} names only {listing(names) or 'rows without a target'}. Training, "
            f"validation and test need at least {MIN_TASKS} tasks: group the rows more finely."
        )
    if (small := counts < min_rows).any():
        raise InputError(
            f"{subject}: min_rows needs {min_rows} rows of a task, and {small.sum():,} of "
            f"{len(names):,} tasks have fewer (as few as {counts.min()}): {listing(names[small])}. "
            "Correct misspelt names, or lower min_rows to use what they have."
        )
    digests = [hashlib.sha256(f"{seed}:{name}".encode()).digest() for name in names]
    places = np.argsort(sorted(range(len(names)), key=digests.__getitem__))
    part = places // held_out_tasks(len(names))
    return [part >= 2, part == 1, part == 0]


def _fingerprint(schema: Schema, splits: list[TaskRows]) -> str:
    # Single precision, as in the arrays: the last bits of a float64 sum vary between machines.
    units = np.array(schema.target_mean + schema.target_scale, np.float32)
    digest = hashlib.sha256(units.tobytes())
    for split in splits:
        digest.update(json.dumps([schema.classes, split.names, split.counts.tolist()]).encode())
        digest.update(np.ascontiguousarray(split.inputs).data)
        digest.update(np.ascontiguousarray(split.targets).data)
    return digest.hexdigest()[:16]


def _are_codes(cells: pa.DataType) -> bool:
    """Whether they are whole numbers that pandas or Parquet holds as categories."""
    return pa.types.is_dictionary(cells) and pa.types.is_integer(cells.value_type)


def _names(columns: Sequence[str]) -> tuple[str, ...]:
    # ("year") without its comma is a string, which would otherwise be read letter by letter.
    return tuple(filter(None, [columns] if isinstance(columns, str) else columns))


def _matrix(name: str, values: npt.ArrayLike) -> pd.DataFrame:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"The rows of {name} differ in length.") from None
    if array.ndim not in (1, 2) or not array.size:
        raise InputError(f"{name} must be [rows] or [rows, columns], not of shape {array.shape}.")
    return pd.DataFrame(
        array.reshape(len(array), -1), dtype=object if array.dtype.kind == "S" else None
    )
