"""Support and query images, from files or arrays, through the preprocessing of training."""

from typing import Any

import numpy as np

from metaprox.datasets import Preprocessing
from metaprox.datasets.images.decoding import decode_all
from metaprox.datasets.images.examples import as_labelled, as_pictures
from metaprox.errors import InputError
from metaprox.kinds import DataCard, Queries, Support
from metaprox.kinds.codec import Answers, Columns, class_columns, host_batch, support_limit


class ImageCodec:
    """The `Codec` of images."""

    def __init__(self, card: DataCard) -> None:
        self._preprocessing = Preprocessing(**(card.encoding or {}))

    def support(self, source: Any, **_: Any) -> Support:
        """From a folder of classes, or `(images, labels)`."""
        known = as_labelled(source)
        images = np.array(list(decode_all(known.pictures, self._preprocessing)))
        labels = np.array(known.labels, object)
        if len(classes := sorted(set(labels))) < 2:
            raise InputError(
                f"The support set has only the class {classes[0]!r}. Give examples of at least "
                "two; a folder has one subfolder per class."
            )
        rows = _balanced([np.flatnonzero(labels == c) for c in classes], support_limit(images))
        batch = host_batch(images[rows], labels[rows, None] == classes, rows=len(rows))
        return Support(tasks={None: batch}, classes=classes)

    def queries(self, source: Any, **_: Any) -> Queries:
        """From a file, a folder or a sequence. They are decoded only as they are needed."""
        import pandas as pd  # Slow to import, and training does without it.

        pictures = as_pictures(source, "query")
        # As objects, because a file's name need not be valid text.
        frame = pd.DataFrame({"file": [picture.name for picture in pictures]}, dtype=object)
        inputs = decode_all(pictures, self._preprocessing)
        return Queries(frame=frame, tasks={None: (np.arange(len(frame)), inputs)})

    def columns(self, answers: Answers, support: Support, calibration: Any, **_: Any) -> Columns:
        """The class, and the probability of each."""
        return class_columns(answers, support.classes, calibration)


def _balanced(by_class: list[np.ndarray], limit: int) -> np.ndarray:
    """Repeats the rows of small classes until all are equal, as far as `limit` rows allow.

    Training never saw unequal shots, and most methods would favour the classes with more.
    """
    counts = np.array([len(rows) for rows in by_class])
    shots = min(counts.max(), counts.min() + (limit - counts.sum()) // len(by_class))
    return np.concatenate([np.resize(rows, max(len(rows), shots)) for rows in by_class])
