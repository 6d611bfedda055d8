"""Splits rows by task and encodes each split."""

import dataclasses
import hashlib
import json

import numpy as np
import pandas as pd

from metaprox.datasets.tables.schema import Schema, moments
from metaprox.datasets.tables.table import listing
from metaprox.errors import InputError

MIN_TASKS = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskRows:
    """The encoded rows of one split, grouped by task.

    Attributes:
        inputs: float32 [rows, features].
        targets: Standardised float32 [rows, d], or one-hot bool [rows, classes].
        counts: The rows of each task, int [tasks].
        names: The tasks' names, sorted.
    """

    inputs: np.ndarray
    targets: np.ndarray
    counts: np.ndarray
    names: tuple[str, ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableDataset:
    """A table split by task. `fingerprint` is a digest of the encoded splits and their units."""

    train: TaskRows
    validation: TaskRows
    test: TaskRows
    schema: Schema
    fingerprint: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Split:
    """Which of a table's rows make one split, in the order of `TaskRows`."""

    rows: np.ndarray
    counts: np.ndarray
    names: tuple[str, ...]


def held_out_tasks(tasks: int) -> int:
    """The number of tasks in the validation split, and again in the test split."""
    return max(1, round(tasks / 5))


def split_tasks(
    tasks: pd.Categorical, *, subject: str, order: np.ndarray | None, seed: int, min_rows: int
) -> list[Split]:
    """Deals tasks 60/20/20 into training, validation and test by a hash of seed and name."""
    names = np.asarray(tasks.categories, dtype=object)
    counts = np.bincount(tasks.codes, minlength=len(names))
    if len(names) < MIN_TASKS:
        raise InputError(
            f"{subject} names only {listing(names)}. Training, validation and test need a task "
            f"each, so at least {MIN_TASKS}: add tasks, or group the rows more finely."
        )
    if (small := counts < min_rows).any():
        raise InputError(
            f"{subject}: an episode needs {min_rows} rows of a task, and {small.sum():,} of "
            f"{len(names):,} tasks have fewer (as few as {counts.min()}): {listing(names[small])}. "
            "Correct misspelt names, delete these tasks or add rows, or ask for a smaller episode."
        )

    digests = [hashlib.sha256(f"{seed}:{name}".encode()).digest() for name in names]
    shuffled = sorted(range(len(names)), key=digests.__getitem__)
    held_out = held_out_tasks(len(names))
    part = np.zeros(len(names), int)
    part[shuffled[:held_out]] = 2
    part[shuffled[held_out : 2 * held_out]] = 1

    rows = np.lexsort((tasks.codes,) if order is None else (order, tasks.codes))
    return [
        Split(rows=rows[chosen[tasks.codes[rows]]], counts=counts[chosen], names=(*names[chosen],))
        for chosen in (part == 0, part == 1, part == 2)
    ]


def encode_splits(
    schema: Schema, features: np.ndarray, targets: np.ndarray, splits: list[Split]
) -> TableDataset:
    """Fits the schema's scales on the training split, and encodes all three splits.

    Args:
        schema: Complete but for its means and scales.
        features: As `Schema.encode_inputs` takes them.
        targets: As `Schema.encode_targets` takes them.
        splits: Training, validation and test.
    """
    schema.check_size(len(features))
    mean, scale = moments(features[splits[0].rows])
    schema = dataclasses.replace(schema, feature_mean=mean, feature_scale=scale)
    if schema.classes is None:
        mean, scale = moments(targets[splits[0].rows])
        schema = dataclasses.replace(schema, target_mean=mean, target_scale=scale)
    elif len(schema.classes) < 2:
        raise InputError(
            f"The target {schema.target_columns[0]!r} is always {listing(schema.classes)}. "
            "Classification needs at least two classes."
        )

    train, validation, test = encoded = [
        TaskRows(
            inputs=schema.encode_inputs(features[split.rows]),
            targets=schema.encode_targets(targets[split.rows]),
            counts=split.counts,
            names=split.names,
        )
        for split in splits
    ]
    return TableDataset(
        train=train,
        validation=validation,
        test=test,
        schema=schema,
        fingerprint=_fingerprint(schema, encoded),
    )


def _fingerprint(schema: Schema, splits: list[TaskRows]) -> str:
    # Single precision, as in the arrays: the last bits of a float64 sum vary between machines.
    units = np.array(schema.target_mean + schema.target_scale, np.float32)
    digest = hashlib.sha256(units.tobytes())
    for split in splits:
        digest.update(json.dumps([schema.classes, split.names, split.counts.tolist()]).encode())
        digest.update(np.ascontiguousarray(split.inputs).data)
        digest.update(np.ascontiguousarray(split.targets).data)
    return digest.hexdigest()[:16]
