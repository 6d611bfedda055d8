"""What all the processes of a table are told about its columns."""

from typing import NamedTuple

import numpy as np

from metaprox.core.groups import Groups
from metaprox.core.types import Batch
from metaprox.learners.prior.backends import Array
from metaprox.learners.prior.process import Setting

MAX_OUTPUTS = 200
_MOST_INPUTS = 64


class Frame(NamedTuple):
    """A process sees `(inputs − centre) @ projection`. The rest is the `Setting` of each column."""

    centre: Array
    projection: Array
    input_range: Array
    target_range: Array
    binary: Array

    @classmethod
    def assumed(cls, rows: Batch) -> "Frame":
        """For standardised data of these shapes, of which no more is known."""
        features, count = rows.inputs.shape[1], columns(rows).shape[1]
        width = min(features, _MOST_INPUTS)
        return cls(
            centre=np.zeros(features),
            projection=np.eye(features, width),
            input_range=np.tile([[-5.0], [5.0]], width),
            target_range=np.tile([0.0, 1.0] if rows.categorical else [-5.0, 5.0], (count, 1)),
            binary=np.full(count, float(rows.categorical)),
        )

    @classmethod
    def of(cls, groups: Groups) -> "Frame":
        """Measured. Many inputs are projected on their leading principal components."""
        inputs, targets = groups.inputs, columns(groups).astype(np.float32)
        centre = inputs.mean(0, dtype=float).astype(np.float32)
        projection = np.eye(len(centre), min(len(centre), _MOST_INPUTS), dtype=np.float32)
        if len(centre) > _MOST_INPUTS:
            sample = inputs[:: 1 + len(inputs) // 2000] - centre
            axes = np.linalg.svd(sample, full_matrices=False)[2][:_MOST_INPUTS]
            projection[:] = 0
            projection[:, : len(axes)] = axes.T / ((sample @ axes.T).std() or 1)
        x, low, high = (inputs - centre) @ projection, targets.min(0), targets.max(0)
        if groups.targets.dtype == bool:
            low[:], high[:] = 0, 1
        binary = ((targets == low) | (targets == high)).all(0) & (low < high)
        # A warp passes through 0, so its range must.
        ends = np.where(binary, [low, high], [np.minimum(low, 0), np.maximum(high, 0)])
        return cls(centre, projection, np.stack([x.min(0), x.max(0)]), ends.T, binary.astype("f"))

    def project(self, inputs: Array) -> Array:
        """What a process sees of `inputs` `[..., features]`."""
        return (inputs - self.centre) @ self.projection

    def setting(self, column: int) -> Setting:
        """That of one of `columns`, in double precision."""
        ranges = self.input_range.astype(float), self.target_range[column].astype(float)
        return Setting(*ranges, binary=self.binary[column] > 0.5)


def columns(rows: Batch | Groups) -> Array:
    """The targets that get a process: all of them, but only the second of two classes."""
    two_classes = rows.targets.dtype == bool and rows.targets.shape[-1] == 2
    return rows.targets[..., 1:] if two_classes else rows.targets


def as_outputs(means: np.ndarray, *, categorical: bool) -> np.ndarray:
    """From the predicted `columns` `[..., c]` to values or log-probabilities."""
    if not categorical:
        return means
    chances = np.concatenate([1 - means, means], axis=-1) if means.shape[-1] == 1 else means
    return np.log(chances / chances.sum(-1, keepdims=True))
