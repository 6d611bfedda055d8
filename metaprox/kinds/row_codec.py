"""Support and query rows, from files, DataFrames or arrays, and the columns that answer them."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.special

from metaprox.datasets.tables import Schema
from metaprox.datasets.tables.rows import Rows, read_rows
from metaprox.datasets.tables.schema import encode_inputs
from metaprox.errors import InputError, list_some
from metaprox.evaluation import Intervals, Temperature
from metaprox.kinds import Queries, Support
from metaprox.kinds.codec import (
    Answers,
    Columns,
    calibrated_columns,
    host_batch,
    padded_size,
    rows_by_task,
)

_KINDS = {
    "number": "as it is in the table, less any unit; NaN if it is missing",
    "date": "the days since 1970-01-01 UTC; NaN if it is missing",
    "text": "the position of the cell among `categories`, from 0; -1 if it is none of them",
}
# A target that is never negative and whose mean is within so many deviations of 0 piles up there.
_NEAR_ZERO = 1.5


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
        schema, classes = self.schema, list(self.schema.classes or ())
        known = None if source is None else _read(source, schema, labelled=True, decimal=decimal)
        if known and known.labels is not None:
            classes += sorted(set(known.labels) - set(classes))
        inputs = encode_inputs(schema, np.zeros((0, len(schema.feature_columns))))
        targets: Any = np.zeros(
            (0, len(classes or schema.target_columns)), bool if classes else "f"
        )
        blank = host_batch(inputs, targets, rows=padded_size(0))
        if not known:
            return Support(tasks={}, classes=classes, blank=blank)
        if not len(known.inputs):
            raise InputError(f"No support row has its {list_some(schema.target_columns)}.")
        targets = known.targets
        if known.labels is not None:
            targets = known.labels[:, None] == np.array(classes, object)
        kept = np.ones(len(targets), bool)
        if not schema.replicates:
            cells = pd.DataFrame(np.hstack([known.inputs, targets])).assign(task=known.tasks)
            kept = ~cells.duplicated().to_numpy()
        tasks = rows_by_task(known.tasks, np.flatnonzero(kept))
        is_new = known.unfamiliar & (np.array(schema.feature_kinds) == "text")
        return Support(
            tasks={
                task: host_batch(known.inputs[rows], targets[rows], rows=padded_size(len(rows)))
                for task, rows in tasks.items()
            },
            classes=classes,
            blank=blank,
            spare_columns=known.spare_columns,
            new_categories={task: is_new[rows].any(0) for task, rows in tasks.items()},
        )

    def queries(self, source: Any, *, decimal: str | None) -> Queries:
        """The rows of each task, behind their own columns."""
        asked = _read(source, self.schema, labelled=False, decimal=decimal)
        tasks = rows_by_task(
            asked.tasks, np.delete(np.arange(len(asked.inputs)), list(asked.errors))
        )
        return Queries(
            frame=asked.frame,
            tasks={task: (rows, asked.inputs[rows]) for task, rows in tasks.items()},
            task_column=self.schema.task_column,
            spare_columns=asked.spare_columns,
            unfamiliar=asked.unfamiliar,
            errors=asked.errors,
        )

    def columns(
        self, answers: Answers, support: Support, calibration: Any, *, level: float
    ) -> Columns:
        """Each target's class, or its mean and interval in its own units."""
        schema, targets = self.schema, self.schema.target_columns
        if support.classes:
            columns = calibrated_columns(answers, support.classes, calibration, level=level)
            return _prefixed(targets[0], columns)
        if schema.answers:
            return self._yes_or_no(answers, level)
        parts = self.numbers(answers, calibration, level=level)
        return {
            f"{target}_{part}": values[:, index]
            for index, target in enumerate(targets)
            for part, values in parts.items()
        }

    def numbers(self, answers: Answers, calibration: Intervals, *, level: float) -> Columns:
        """The `mean`, `lower` and `upper` `[n, d]` in the targets' units, in NumPy or in JAX.

        They stop at 0 only where training piled up against it and the support set is not below it.
        """
        schema, xp = self.schema, answers.outputs.__array_namespace__()
        scale, centre = np.array(schema.target_scale), np.array(schema.target_mean)
        outputs = answers.outputs * scale
        reach = calibration.half_width(answers.spread * scale**2, outputs, level=level)
        # Knowing too little, allow at least for the spread of all the training rows.
        widest = scipy.special.ndtri(0.5 + level / 2) * scale
        reach = xp.maximum(reach, answers.blind[:, None] * widest)
        has_floor = np.isin(schema.target_columns, schema.never_negative)
        has_floor = (
            has_floor & (centre < _NEAR_ZERO * scale) & (answers.least + centre / scale > -1e-5)
        )
        ends = (0, 1) if schema.answers else (xp.where(has_floor, 0, -np.inf), np.inf)
        mean = (outputs + centre).clip(*ends)
        parts = {"mean": mean, "lower": mean - reach, "upper": mean + reach}
        return {name: values.clip(*ends) for name, values in parts.items()}

    def recipe(self) -> dict[str, Any]:
        """For an export, what each column of its input holds, and the targets' names."""
        schema = self.schema
        features = schema.feature_columns, schema.feature_kinds, schema.feature_categories
        inputs = [
            {"column": name, "kind": kind} | ({"categories": categories} if categories else {})
            for name, kind, categories in zip(*features, strict=True)
        ]
        about = {"inputs": inputs, "kinds": _KINDS, "targets": schema.target_columns}
        return about | ({"answers": schema.answers} if schema.answers else {})

    def _yes_or_no(self, answers: Answers, level: float) -> Columns:
        """Several such targets are learned as numbers, whose means are the chances of a 1."""
        columns: Columns = {}
        chances = answers.outputs.clip(1e-4, 1 - 1e-4).T
        named = zip(self.schema.target_columns, self.schema.answers, chances, strict=True)
        for target, names, chance in named:
            own = dataclasses.replace(answers, outputs=np.log([1 - chance, chance]).T)
            columns |= _prefixed(target, calibrated_columns(own, names, Temperature(), level=level))
            del columns[f"{target}_disagreement"]
        return columns


def _prefixed(target: str, columns: Columns) -> Columns:
    return {f"{target}_{name}": values for name, values in columns.items()}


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
    if isinstance(source[0], pd.DataFrame) and set(schema.feature_columns) <= set(source[0]):
        # Its other columns, or its index, may name tasks.
        inputs = source[0].drop(columns=list(schema.target_columns), errors="ignore")
    targets = _frame(source[1], schema.target_columns, "support targets")
    if len(inputs) != len(targets):
        raise InputError(f"There are {len(inputs)} support inputs but {len(targets)} targets.")
    rows = inputs.assign(**{name: column.array for name, column in targets.items()})
    return read_rows(rows, schema, labelled=True, decimal=decimal)


def _frame(values: Any, columns: Sequence[str], name: str) -> pd.DataFrame:
    if isinstance(values, pd.DataFrame) and set(columns) <= set(values):
        return values[list(columns)].reset_index(drop=True)
    array = np.asarray(values)
    if not array.ndim or not array.size or (array.shape[1:] or (1,)) != (len(columns),):
        raise InputError(
            f"The {name} must have shape [rows, {len(columns)}], for {list_some(columns)}, "
            f"not {list(array.shape)}."
        )
    return pd.DataFrame(array, columns=list(columns))
