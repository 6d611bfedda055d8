"""The images to predict from: support and query files, listed but not yet decoded."""

import os
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from metaprox.datasets.images.decoding import pixels_of
from metaprox.datasets.images.files import existing, is_folder_or_zip, list_files, single_file
from metaprox.datasets.images.layout import read_layout
from metaprox.datasets.images.types import Picture, RawSplit
from metaprox.errors import InputError


def labelled_pictures(path: str | os.PathLike[str]) -> RawSplit:
    """The images of a folder or zip with one subfolder per class."""
    path = existing(path)
    layout = read_layout(path, list_files(path), with_splits=False)
    layout.warn(path)
    return RawSplit.of(layout.pictures(), layout.classes)


def unlabelled_pictures(path: str | os.PathLike[str]) -> list[Picture]:
    """The one image that `path` names, or the files of a folder or zip, sorted.

    Only hidden files and notes are left out, so that any other gets an answer or its error.
    """
    path = existing(path)
    if not is_folder_or_zip(path):
        return [single_file(path).picture()]
    if pictures := [file.picture() for file in list_files(path) if not file.is_note]:
        return pictures
    raise InputError(f"{path} holds no images.")


def as_labelled(support: Any) -> RawSplit:
    """From a folder or zip of classes, or from `(images, labels)`."""
    if isinstance(support, str | os.PathLike):
        return labelled_pictures(support)
    if not isinstance(support, tuple) or len(support) != 2:
        raise InputError("Give the support images as a folder of classes, or as (images, labels).")
    pictures, labels = as_pictures(support[0], "support"), np.asarray(support[1])
    if labels.shape != (len(pictures),):
        raise InputError(
            f"There are {len(pictures)} support images, but the labels have shape {labels.shape}."
        )
    import pandas as pd  # Slow to import, and folders do without it.

    from metaprox.datasets.tables.labels import read_classes
    from metaprox.datasets.tables.reading import table_from_frame

    cells = pd.DataFrame({"label": np.where(pd.isna(labels), "", labels.astype(str))})
    classes = read_classes(table_from_frame(cells), "label")
    kept = np.flatnonzero(classes.notna())
    return RawSplit(labels=list(classes[kept]), pictures=[pictures[row] for row in kept])


def as_pictures(source: Any, role: str) -> list[Picture]:
    """From a file, a folder or zip, or paths, arrays or Pillow images, which `role` names."""
    if isinstance(source, str | os.PathLike):
        return unlabelled_pictures(source)
    shape: tuple[int, ...] = getattr(source, "shape", ())
    if isinstance(source, Image.Image) or (
        len(shape) == 3 and shape[2] in (1, 3, 4) and shape[1] > 4
    ):
        source = [source]  # Its rows would otherwise pass for narrow grey images.
    if not (pictures := [_picture(item, f"{role}[{index}]") for index, item in enumerate(source)]):
        raise InputError(f"There are no {role} images.")
    return pictures


def _picture(item: Any, name: str) -> Picture:
    if isinstance(item, str | os.PathLike):
        return single_file(existing(item)).picture()
    if isinstance(item, Image.Image):
        return Picture(name, partial(pixels_of, item, name))
    pixels = np.asarray(item)
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,)):
        raise InputError(
            f"{name} is {pixels.dtype} of shape {pixels.shape}. An image is a path, or uint8 of "
            "shape [height, width] or [height, width, 1 or 3]; put a single one in a list."
        )
    return Picture(name, lambda: pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
