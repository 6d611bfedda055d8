"""Episodes and support sets from labelled classes, for the kinds that have them."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from metaprox.core import TaskSource
from metaprox.datasets import ImageClasses
from metaprox.errors import InputError
from metaprox.kinds.codec import Support, host_batch, require_within_limit, support_limit
from metaprox.kinds.examples import Examples
from metaprox.tasks import class_tasks

_HOST_DEVICE_BYTES = 2**30


def tasks_of(classes: ImageClasses, data: ConfigDict, **options: Any) -> TaskSource:
    """`class_tasks`, grouped and streamed as the `data` section says."""
    if data.get("within_alphabet"):
        options["groups"] = [name.rpartition("/")[0] for name in classes.names]
        if not all(options["groups"]):
            raise InputError(
                "data.within_alphabet needs classes in parent folders, as ALPHABET/CHARACTER."
            )
    stream = classes.images.nbytes > _device_bytes() if data.stream is None else data.stream
    return class_tasks(
        classes.images, classes.counts, names=classes.names, stream=stream, **options
    )


def class_support(examples: Examples, encode: Callable[[Sequence[Any]], Iterable[Any]]) -> Support:
    """One task's support set, from labelled `examples` and what will `encode` their items."""
    labels, classes = np.array(examples.labels, object), examples.classes()
    # One example tells the limit, so that too many are refused before the rest are read.
    limit = support_limit(np.array(list(encode(examples.items[:1]))))
    require_within_limit("The support set", len(labels), limit)
    inputs = np.array(list(encode(examples.items)))
    rows = _balanced([np.flatnonzero(labels == c) for c in classes], limit)
    batch = host_batch(inputs[rows], labels[rows, None] == classes, rows=len(rows))
    return Support(tasks={None: batch}, classes=classes)


def _balanced(by_class: list[np.ndarray], limit: int) -> np.ndarray:
    """Repeats the rows of small classes until all are equal, as far as `limit` rows allow.

    Training never saw unequal shots, and most methods would favour the classes with more.
    """
    counts = np.array([len(rows) for rows in by_class])
    shots = min(counts.max(), counts.min() + (limit - counts.sum()) // len(by_class))
    return np.concatenate([np.resize(rows, max(len(rows), shots)) for rows in by_class])


@functools.cache
def _device_bytes() -> int:
    """The most that one split may take on the device, leaving room for the others and the model."""
    statistics = jax.local_devices()[0].memory_stats()
    return statistics["bytes_limit"] // 3 if statistics else _HOST_DEVICE_BYTES
