"""Support and query rows, of one task or many, from files, DataFrames or arrays."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from metaprox.datasets.tables import Schema
from metaprox.datasets.tables.rows import Rows, read_rows
from metaprox.errors import InputError, did_you_mean, list_some
from metaprox.evaluation import Intervals, Temperature
from metaprox.runs.prediction.adaptation import Adapter, Answers, host_batch
from metaprox.runs.prediction.columns import Columns, class_columns, interval_columns

SINUSOID_SCHEMA = Schema(
    task_column="task",
    feature_columns=("x",),
    feature_kinds=("number",),
    feature_categories=((),),
    feature_mean=(0.0,),
    feature_scale=(1.0,),
    target_columns=("y",),
    classes=None,
    target_mean=(0.0,),
    target_scale=(1.0,),
)
_FEWEST_ROWS = 16


def predict_rows(
    adapter_for: Callable[[int], Adapter],
    schema: Schema,
    calibration: Temperature | Intervals,
    support: Any,
    query: Any,
    *,
    level: float,
    decimal: str | None,
) -> pd.DataFrame:
    """The query's columns, then the predictions. `adapter_for` takes the number of outputs."""
    known = _read(support, schema, labelled=True, decimal=decimal)
    asked = _read(query, schema, labelled=False, decimal=decimal)
    targets, classes = _targets(known, schema)
    pairs = _pair_tasks(known, asked, schema.task_column)
    adapter, parts = adapter_for(targets.shape[1]), []
    for name, (rows, queries) in pairs.items():
        batch = host_batch(known.inputs[rows], targets[rows], rows=_padded_size(len(rows)))
        parts.append(adapter.answer(batch, asked.inputs[queries], name=name))
    by_task = Answers.joined(parts)
    order = np.concatenate([queries for _, queries in pairs.values()]).argsort()
    answers = Answers(outputs=by_task.outputs[order], spread=by_task.spread[order])

    if isinstance(calibration, Intervals):
        return _beside(asked.frame, interval_columns(answers, schema, calibration, level=level))
    columns = class_columns(answers, classes, calibration)
    target = schema.target_columns[0]
    return _beside(asked.frame, {f"{target}_{name}": values for name, values in columns.items()})


def _read(source: Any, schema: Schema, *, labelled: bool, decimal: str | None) -> Rows:
    if isinstance(source, str | os.PathLike | pd.DataFrame):
        return read_rows(source, schema, labelled=labelled, decimal=decimal)
    if not labelled:
        frame = _frame(source, schema.feature_columns, "query inputs")
        rows = read_rows(frame, schema, labelled=False, decimal=decimal)
        return dataclasses.replace(rows, frame=frame[[]])
    if not isinstance(source, tuple) or len(source) != 2:
        raise InputError("Give the support rows as a file, a DataFrame or (inputs, targets).")
    inputs = _frame(source[0], schema.feature_columns, "support inputs")
    targets = _frame(source[1], schema.target_columns, "support targets")
    if len(inputs) != len(targets):
        raise InputError(f"There are {len(inputs)} support inputs but {len(targets)} targets.")
    return read_rows(inputs.join(targets), schema, labelled=True, decimal=decimal)


def _frame(values: Any, columns: Sequence[str], name: str) -> pd.DataFrame:
    array = np.asarray(values)
    if not array.ndim or not array.size or (array.shape[1:] or (1,)) != (len(columns),):
        raise InputError(
            f"The {name} must have shape [rows, {len(columns)}], for {list_some(columns)}, "
            f"not {list(array.shape)}."
        )
    return pd.DataFrame(array, columns=list(columns))


def _targets(known: Rows, schema: Schema) -> tuple[np.ndarray, list[str]]:
    """The support targets, and any classes. Those of training keep their columns of the head."""
    assert known.targets is not None
    if known.labels is None or schema.classes is None:
        return known.targets, []
    classes = [*schema.classes, *sorted(set(known.labels) - set(schema.classes))]
    return pd.Index(classes).get_indexer(known.labels)[:, None] == np.arange(len(classes)), classes


def _pair_tasks(known: Rows, asked: Rows, column: str) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The positions of each task's support and query rows, by what messages call the task."""
    if known.tasks is None or asked.tasks is None:
        for rows, role, other in ((known, "support", "query"), (asked, "query", "support")):
            if rows.tasks is not None and (count := len(set(rows.tasks))) > 1:
                raise InputError(
                    f"The {role} table has {count:,} tasks, but the {other} table has no column "
                    f"{column!r} to match them by. Add it, or drop it from both to make one task."
                )
        return {"The support set": (np.arange(len(known.inputs)), np.arange(len(asked.inputs)))}
    rows, queries = (pd.Series(side.tasks).groupby(side.tasks).indices for side in (known, asked))
    if lacking := [task for task in queries if task not in rows]:
        raise InputError(
            f"The support table has no rows for the query's {column} "
            f"{list_some(list(map(repr, lacking)))}.{did_you_mean(lacking[0], rows)}"
        )
    return {f"The support set of {task!r}": (rows[task], queries[task]) for task in queries}


def _padded_size(rows: int) -> int:
    """16, 64, 256, ...: each size costs a compilation, which outweighs the padding."""
    size = _FEWEST_ROWS
    while size < rows:
        size *= 4
    return size


def _beside(frame: pd.DataFrame, columns: Columns) -> pd.DataFrame:
    """`frame`, then `columns`. One of its own with the name of a new one gains `_query`."""

    def free(name: str) -> str:
        return free(f"{name}_query") if name in columns or name in frame else name

    kept = frame.rename(columns={name: free(name) for name in frame if name in columns})
    return pd.concat([kept, pd.DataFrame(columns, index=frame.index)], axis=1)
