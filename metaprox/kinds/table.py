"""Tables: rows of features and targets, grouped into tasks by a column."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from ml_collections import ConfigDict

from metaprox.core import TaskSource
from metaprox.datasets.tables import Schema, TableDataset, load_table
from metaprox.datasets.tables.rows import Rows, read_rows
from metaprox.errors import InputError, list_some
from metaprox.evaluation import Evaluation, FixedEpisodes, baselines
from metaprox.kinds import Data, DataCard, Kind, Queries, Support, load_splits
from metaprox.kinds.codec import Answers, Columns, class_columns, host_batch
from metaprox.kinds.kind import support_baselines
from metaprox.tasks import table_tasks

_FEWEST_ROWS = 16


def _load(config: ConfigDict, dataset: TableDataset | None, like: DataCard | None) -> Data:
    data, schema = config.data, Schema.from_json(like.encoding or {}) if like else None
    in_order = bool(data.ordered or data.order_column)
    if dataset is None and not data.path:
        raise InputError("Set data.path to the CSV, TSV or Parquet file.")
    dataset = dataset or load_table(
        data.path,
        task_column=data.task_column,
        target_columns=tuple(map(str, data.target_columns or ())),
        feature_columns=tuple(map(str, data.feature_columns or ())),
        categorical_columns=tuple(map(str, data.categorical_columns or ())),
        order_column=data.order_column,
        classify=data.classify,
        decimal=data.decimal,
        split_seed=data.split_seed,
        min_rows=data.shots + 1,
        schema=schema,
    )
    if schema and dataset.schema != schema:
        raise InputError("This table was not encoded as the run's. Give `load_table` its schema.")

    def tasks(split: str, **shape: Any) -> TaskSource:
        rows = getattr(dataset, split)
        # A method that trains without queries would otherwise never see a task's later rows.
        ordered = in_order and shape["queries"] > 0
        return table_tasks(
            rows.inputs, rows.targets, rows.counts, names=rows.names, ordered=ordered, **shape
        )

    card = DataCard(
        kind="table",
        fingerprint=dataset.fingerprint,
        input_shape=list(dataset.train.inputs.shape[1:]),
        outputs=dataset.train.targets.shape[1],
        categorical=dataset.schema.classes is not None,
        encoding=dataset.schema.to_json(),
    )
    return Data(card=card, options={"ordered": in_order}, **load_splits(config, tasks))


def _baselines(data: Data, validation: FixedEpisodes, test: FixedEpisodes) -> dict[str, Evaluation]:
    tested: Any = data.test
    # The pooled rows must not depend on the shape that a method trains on.
    shape = {"shots": tested.shots, "queries": tested.queries, "ordered": False}
    source = dataclasses.replace(data.train, **shape)  # type: ignore[type-var]
    train = FixedEpisodes(source, seed=test.seed, split="train")
    return support_baselines(data, validation, test) | {"pooled": baselines.pooled(train, test)}


@dataclasses.dataclass(frozen=True)
class RowCodec:
    """Reads the rows of one task or many, from files, DataFrames or arrays, by a `schema`."""

    schema: Schema

    @classmethod
    def unscaled(cls, features: Sequence[str], targets: Sequence[str]) -> Self:
        """The codec of columns of numbers that are taken as they are."""
        width, outputs = len(features), len(targets)
        schema = Schema(
            task_column="task",
            feature_columns=tuple(features),
            feature_kinds=tuple("number" for _ in features),
            feature_categories=((),) * width,
            feature_mean=(0.0,) * width,
            feature_scale=(1.0,) * width,
            target_columns=tuple(targets),
            classes=None,
            target_mean=(0.0,) * outputs,
            target_scale=(1.0,) * outputs,
        )
        return cls(schema)

    def support(self, source: Any, *, decimal: str | None) -> Support:
        """A batch for each task. The classes of training keep their columns of the head."""
        known = _read(source, self.schema, labelled=True, decimal=decimal)
        targets: Any = known.targets
        if (classes := list(self.schema.classes or ())) and known.labels is not None:
            classes += sorted(set(known.labels) - set(classes))
            targets = pd.Index(classes).get_indexer(known.labels)[:, None] == range(len(classes))
        tasks = {
            task: host_batch(known.inputs[rows], targets[rows], rows=_padded_size(len(rows)))
            for task, rows in _by_task(known).items()
        }
        return Support(tasks=tasks, classes=classes)

    def queries(self, source: Any, *, decimal: str | None) -> Queries:
        """The rows of each task, behind their own columns."""
        asked = _read(source, self.schema, labelled=False, decimal=decimal)
        tasks = {task: (rows, asked.inputs[rows]) for task, rows in _by_task(asked).items()}
        return Queries(frame=asked.frame, tasks=tasks, task_column=self.schema.task_column)

    def columns(
        self, answers: Answers, support: Support, calibration: Any, *, level: float
    ) -> Columns:
        """Each target's class, or its mean and interval in its own units."""
        targets = self.schema.target_columns
        if support.classes:
            columns = class_columns(answers, support.classes, calibration)
            return {f"{targets[0]}_{name}": values for name, values in columns.items()}
        scale = np.array(self.schema.target_scale)
        mean = answers.outputs * scale + self.schema.target_mean
        half_width = calibration.half_width(answers.spread * scale**2, level=level)
        parts = {"mean": mean, "lower": mean - half_width, "upper": mean + half_width}
        return {
            f"{target}_{part}": values[:, index]
            for index, target in enumerate(targets)
            for part, values in parts.items()
        }


def _by_task(rows: Rows) -> dict[str | None, np.ndarray]:
    if rows.tasks is None:
        return {None: np.arange(len(rows.inputs))}
    return pd.Series(rows.tasks).groupby(rows.tasks).indices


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


def _padded_size(rows: int) -> int:
    """16, 64, 256, ...: each size costs a compilation, which outweighs the padding."""
    size = _FEWEST_ROWS
    while size < rows:
        size *= 4
    return size


KIND = Kind(
    load=_load,
    codec=lambda card: RowCodec(Schema.from_json(card.encoding or {})),
    baselines=_baselines,
    groups=lambda test: None if test.origin is None else test.origin[:, 0],
    units=lambda card: (card.encoding or {})["target_scale"],
)
