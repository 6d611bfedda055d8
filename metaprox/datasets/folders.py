"""The user's own images: a folder or zip to train on, and files to predict from."""

import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from metaprox.datasets.cache import CacheEntry
from metaprox.datasets.decoding import decode_all
from metaprox.datasets.files import File, existing, list_files, signature, single_file
from metaprox.datasets.layout import Layout, read_layout
from metaprox.datasets.splits import complete_split
from metaprox.datasets.types import (
    ImageClasses,
    ImageDataset,
    Preprocessing,
    RawSplit,
    SplitReader,
)
from metaprox.errors import InputError

PREPROCESSING = Preprocessing(size=32, channels=3)


def list_images(path: str | os.PathLike[str]) -> list[Path]:
    """The one image that `path` names, or all below a folder, sorted, without hidden files."""
    path = existing(path)
    if not path.is_dir():
        return [path]
    images = [path.joinpath(*file.parts) for file in list_files(path) if file.is_image]
    if not images:
        raise InputError(f"{path} holds no images.")
    return images


def read_images(
    paths: Iterable[str | os.PathLike[str]], preprocessing: Preprocessing
) -> np.ndarray:
    """Image files as uint8 [n, size, size, channels], exactly as training would see them."""
    return _stack([single_file(existing(path)) for path in paths], preprocessing)


def read_class_folder(path: str | os.PathLike[str], preprocessing: Preprocessing) -> ImageClasses:
    """The labelled images of a folder or zip with one subfolder per class. Nothing is cached."""
    classes = _layout(existing(path), with_splits=False).classes
    return ImageClasses(
        images=_stack([file for files in classes.values() for file in files], preprocessing),
        counts=np.array([len(files) for files in classes.values()]),
        names=tuple(classes),
    )


def load(
    path: Path, preprocessing: Preprocessing, *, split_seed: int, min_classes: int
) -> ImageDataset:
    """A folder or zip of class folders as a dataset."""
    layout = _layout(path, with_splits=True)
    lists = complete_split(layout.given, seed=split_seed, min_classes=min_classes, source=path)

    def parse() -> SplitReader:
        pictures = layout.pictures()
        return lambda split: RawSplit.of(pictures, lists[split])

    # Keyed by the lists' sizes: most numbers of ways give the same split and share its cache.
    options = {"split_seed": split_seed, "classes": [len(names) for names in lists.values()]}
    entry = CacheEntry(family="images", preprocessing=preprocessing, options=options)
    used = (file for files in layout.classes.values() for file in files)
    return entry.load(path, signature(used), parse)


def _layout(path: Path, *, with_splits: bool) -> Layout:
    layout = read_layout(path, list_files(path), with_splits=with_splits)
    for note in layout.notes:
        logging.getLogger(__name__).warning("%s: %s", path, note)
    return layout


def _stack(files: Sequence[File], preprocessing: Preprocessing) -> np.ndarray:
    images = decode_all((file.picture() for file in files), preprocessing)
    return np.fromiter(images, np.dtype((np.uint8, preprocessing.shape)), len(files))
