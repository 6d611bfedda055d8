"""The images to predict from: support and query files, listed but not yet decoded."""

import os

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
    """The one image that `path` names, or all the visible ones in a folder or zip, sorted."""
    path = existing(path)
    if not is_folder_or_zip(path):
        return [single_file(path).picture()]
    if pictures := [file.picture() for file in list_files(path) if file.is_image]:
        return pictures
    raise InputError(f"{path} holds no images.")
