"""Support and query images, from files or arrays, through the preprocessing of training."""

import os
from typing import Any

import numpy as np

from metaprox.datasets import Preprocessing
from metaprox.datasets.images.decoding import decode_all
from metaprox.datasets.images.examples import labelled_pictures, unlabelled_pictures
from metaprox.datasets.images.files import existing, single_file
from metaprox.datasets.images.types import Picture, RawSplit
from metaprox.errors import InputError
from metaprox.kinds import DataCard, Queries, Support
from metaprox.kinds.codec import Answers, Columns, class_columns, host_batch, support_limit


class ImageCodec:
    """The `Codec` of images."""

    def __init__(self, card: DataCard) -> None:
        self._preprocessing = Preprocessing(**(card.encoding or {}))

    def support(self, source: Any, **_: Any) -> Support:
        """From a folder of classes, or `(images, labels)`."""
        known = _labelled(source)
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

        pictures = _pictures(source, "query")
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


def _labelled(support: Any) -> RawSplit:
    if isinstance(support, str | os.PathLike):
        return labelled_pictures(support)
    if not isinstance(support, tuple) or len(support) != 2:
        raise InputError("Give the support images as a folder of classes, or as (images, labels).")
    pictures, labels = _pictures(support[0], "support"), np.asarray(support[1])
    if labels.shape != (len(pictures),):
        raise InputError(
            f"There are {len(pictures)} support images, but the labels have shape {labels.shape}."
        )
    return RawSplit(labels=labels.astype(str).tolist(), pictures=pictures)


def _pictures(source: Any, role: str) -> list[Picture]:
    if isinstance(source, str | os.PathLike):
        return unlabelled_pictures(source)
    if not (pictures := [_picture(item, f"{role}[{index}]") for index, item in enumerate(source)]):
        raise InputError(f"There are no {role} images.")
    return pictures


def _picture(item: Any, name: str) -> Picture:
    if isinstance(item, str | os.PathLike):
        return single_file(existing(item)).picture()
    pixels = np.asarray(item)
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,)):
        raise InputError(
            f"{name} is {pixels.dtype} of shape {pixels.shape}. An image is a path, or uint8 of "
            "shape [height, width] or [height, width, 1 or 3]; put a single one in a list."
        )
    return Picture(name, lambda: pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
