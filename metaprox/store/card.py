"""The description of its data that a run stores."""

import dataclasses
from collections.abc import Sequence
from typing import Any


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataCard:
    """What a run keeps about its data, which is enough to predict without it.

    Attributes:
        kind: The name of its `Kind`.
        fingerprint: A hash of the pixels or cells, and of the split.
        input_shape: The shape of one input.
        input_type: Its dtype.
        input_parts: If an input is a pytree, each part's shape and dtype by its path instead.
        outputs: The number of classes or targets in a training episode, or the vocabulary's size.
        positions: If the targets are sequences, their length.
        categorical: Whether the targets are classes.
        pooled_classes: For images, the number of training classes.
        encoding: As JSON, what its kind needs to read new examples, such as a table's `Schema`.
        training_classes: Their names, where they have any, to warn of testing on them later.
        mixed_fingerprints: Those of any further datasets that training draws from.
    """

    kind: str
    fingerprint: str
    input_shape: list[int]
    input_type: str = "float32"
    input_parts: dict[str, list[Any]] | None = None
    outputs: int
    positions: int | None = None
    categorical: bool
    pooled_classes: int | None = None
    encoding: dict[str, Any] | None = None
    training_classes: Sequence[str] = ()
    mixed_fingerprints: Sequence[str] = ()
