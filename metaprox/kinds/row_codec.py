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
from metaprox.evaluation import Temperature
from metaprox.kinds import Queries, Support
from metaprox.kinds.codec import Answers, Columns, class_columns, host_batch, padded_size

_KINDS = {
    "number": "(value - mean) / scale, or 0 if it is missing",
    "date": "the same, of the days since 1970-01-01 UTC",
    "text": "1 if the cell, without surrounding spaces, `equals` this; else 0",
    "missing": "1 if the cell is missing; else 0",
    "sin": "sin(2 pi days / period), or 0 if the date is missing",
    "cos": "cos(2 pi days / period), or 0 if the date is missing",
}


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
        schema, classes, tasks = self.schema, list(self.schema.classes or ()), {}
        if source is not None:
            known = _read(source, schema, labelled=True, decimal=decimal)
            targets: Any = known.targets
            if classes and known.labels is not None:
                classes += sorted(set(known.labels) - set(classes))
                targets = known.labels[:, None] == np.array(classes, object)
            tasks = {
                task: host_batch(known.inputs[rows], targets[rows], rows=padded_size(len(rows)))
                for task, rows in _by_task(known).items()
            }
        inputs = encode_inputs(schema, np.zeros((0, len(schema.feature_columns))))
        targets = np.zeros((0, len(classes or schema.target_columns)), bool if classes else "f")
        blank = host_batch(inputs, targets, rows=padded_size(0))
        return Support(tasks=tasks, classes=classes, blank=blank)

    def queries(self, source: Any, *, decimal: str | None) -> Queries:
        """The rows of each task, behind their own columns."""
        asked = _read(source, self.schema, labelled=False, decimal=decimal)
        tasks = {task: (rows, asked.inputs[rows]) for task, rows in _by_task(asked).items()}
        return Queries(frame=asked.frame, tasks=tasks, task_column=self.schema.task_column)

    def columns(
        self, answers: Answers, support: Support, calibration: Any, *, level: float
    ) -> Columns:
        """Each target's class, or its mean and interval in its own units."""
        schema, targets = self.schema, self.schema.target_columns
        if support.classes:
            return _prefixed(targets[0], class_columns(answers, support.classes, calibration))
        if schema.answers:
            return self._yes_or_no(answers)
        scale, ends = np.array(schema.target_scale), np.array(self._ranges(), float).T
        mean = answers.outputs * scale + schema.target_mean
        reach = calibration.half_width(answers.spread * scale**2, level=level)
        # Knowing nothing of a task, allow at least for the spread of all the training rows.
        least = np.reshape(answers.blind, (-1, 1)) * scipy.special.ndtri(0.5 + level / 2) * scale
        reach = np.maximum(reach, least)
        parts = {"mean": mean, "lower": mean - reach, "upper": mean + reach}
        return {
            f"{target}_{part}": np.fmax(values[:, index], ends[0, index])
            for index, target in enumerate(targets)
            for part, values in parts.items()
        }

    def recipe(self) -> dict[str, Any]:
        """For an export, what each input is made from, and the targets' names and units."""
        schema, inputs = self.schema, list[dict[str, Any]]()
        for index, name in enumerate(schema.feature_columns):
            kind, categories = schema.feature_kinds[index], schema.feature_categories[index]
            scaling = {"mean": schema.feature_mean[index], "scale": schema.feature_scale[index]}
            options: list[Any] = [{"equals": category} for category in categories] or [scaling]
            inputs += [{"column": name, "kind": kind} | option for option in options]
        inputs += [{"column": name, "kind": "missing"} for name in schema.gaps]
        for name, period in schema.seasons:
            inputs += [{"column": name, "kind": wave, "period": period} for wave in ("sin", "cos")]
        about = {"inputs": inputs, "kinds": _KINDS, "targets": schema.target_columns}
        if schema.classes:
            return about
        units = {"target_mean": schema.target_mean, "target_scale": schema.target_scale}
        return about | units | {"target_range": self._ranges(), "answers": schema.answers}

    def _ranges(self) -> list[list[float | None]]:
        """The least and the greatest that each target is predicted to be, where it has either."""
        schema = self.schema
        high = 1 if schema.answers else None
        return [
            [0 if name in schema.never_negative else None, high] for name in schema.target_columns
        ]

    def _yes_or_no(self, answers: Answers) -> Columns:
        """Several such targets are learned as numbers, whose means are the chances of a 1."""
        columns: Columns = {}
        chances = answers.outputs.clip(1e-4, 1 - 1e-4).T
        named = zip(self.schema.target_columns, self.schema.answers, chances, strict=True)
        for target, names, chance in named:
            own = Answers(outputs=np.log([1 - chance, chance]).T, spread=0 * answers.spread)
            columns |= _prefixed(target, class_columns(own, names, Temperature()))
            del columns[f"{target}_disagreement"]
        return columns


def _prefixed(target: str, columns: Columns) -> Columns:
    return {f"{target}_{name}": values for name, values in columns.items()}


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
    if isinstance(values, pd.DataFrame) and set(columns) <= set(values):
        return values[list(columns)].reset_index(drop=True)
    array = np.asarray(values)
    if not array.ndim or not array.size or (array.shape[1:] or (1,)) != (len(columns),):
        raise InputError(
            f"The {name} must have shape [rows, {len(columns)}], for {list_some(columns)}, "
            f"not {list(array.shape)}."
        )
    return pd.DataFrame(array, columns=list(columns))
