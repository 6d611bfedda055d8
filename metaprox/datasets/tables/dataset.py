"""A table as a dataset: its three splits, encoded."""

import dataclasses
import hashlib
import json
from typing import ClassVar

import numpy as np

from metaprox.datasets.tables.encoding import (
    check_encoded_size,
    encode_inputs,
    encode_targets,
    moments,
)
from metaprox.datasets.tables.schema import Schema
from metaprox.datasets.tables.splits import Split
from metaprox.datasets.tables.table import listing
from metaprox.errors import InputError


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
        schema: The columns, and the scales and categories of the training tasks.
        fingerprint: A hash of the encoded splits and their units. Runs resume and compare only
            on an equal one.
    """

    kind: ClassVar[str] = "table"
    train: TaskRows
    validation: TaskRows
    test: TaskRows
    schema: Schema
    fingerprint: str


def encode_splits(
    schema: Schema, features: np.ndarray, targets: np.ndarray, splits: list[Split]
) -> TableDataset:
    """Fits the schema's scales on the training split, and encodes all three splits.

    Args:
        schema: Complete but for its means and scales.
        features: As `encode_inputs` takes them.
        targets: As `encode_targets` takes them.
        splits: Training, validation and test.
    """
    check_encoded_size(schema, len(features))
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

    inputs = encode_inputs(schema, features)
    return dataset_of(schema, inputs, encode_targets(schema, targets), splits)


def dataset_of(
    schema: Schema, inputs: np.ndarray, targets: np.ndarray, splits: list[Split]
) -> TableDataset:
    """Deals encoded rows into the training, validation and test `splits`."""
    train, validation, test = encoded = [
        TaskRows(
            inputs=inputs[split.rows],
            targets=targets[split.rows],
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
