"""Support and query images, from files or arrays, through the preprocessing of training."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from metaprox.datasets import Preprocessing
from metaprox.datasets.decoding import decode_all
from metaprox.datasets.examples import labelled_pictures, unlabelled_pictures
from metaprox.datasets.files import existing, single_file
from metaprox.datasets.types import Picture, RawSplit
from metaprox.errors import InputError
from metaprox.evaluation import Temperature
from metaprox.runs.prediction.adaptation import Adapter, host_batch, support_limit
from metaprox.runs.prediction.columns import class_columns


def predict_images(
    adapter_for: Callable[[int], Adapter],
    preprocessing: Preprocessing,
    calibration: Temperature,
    support: Any,
    query: Any,
) -> pd.DataFrame:
    """Labels each query image. `adapter_for` takes the number of classes."""
    queries = _pictures(query, "query")
    known = _labelled(support)
    images = np.array(list(decode_all(known.pictures, preprocessing)))
    labels = np.array(known.labels, object)
    classes = sorted(set(labels))
    if len(classes) < 2:
        raise InputError(
            f"The support set has only the class {classes[0]!r}. Give examples of at least two; "
            "a folder has one subfolder per class."
        )
    rows = _balanced([np.flatnonzero(labels == name) for name in classes], support_limit(images))
    batch = host_batch(images[rows], labels[rows, None] == classes, rows=len(rows))
    answers = adapter_for(len(classes)).answer(
        batch, decode_all(queries, preprocessing), name="The support set"
    )
    # As objects, because a file's name need not be valid text.
    files = pd.Series([picture.name for picture in queries], dtype=object)
    columns = {"file": files} | class_columns(answers, classes, calibration)
    return pd.DataFrame(columns)


def _balanced(members: list[np.ndarray], limit: int) -> np.ndarray:
    """Repeats the rows of small classes until all are equal, as far as `limit` rows allow.

    Training never saw unequal shots, and most methods would favour the classes with more.
    """
    counts = np.array([len(rows) for rows in members])
    shots = min(counts.max(), counts.min() + (limit - counts.sum()) // len(members))
    return np.concatenate([np.resize(rows, max(len(rows), shots)) for rows in members])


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
