"""What the formats share: a file for each split, and images stored as arrays."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from metaprox.datasets.images.files import File
from metaprox.datasets.images.splits import SPLIT_OF_WORD
from metaprox.datasets.images.types import SPLITS, Picture
from metaprox.errors import InputError


def file_per_split(files: Sequence[File], template: str) -> dict[str, File]:
    """Each split's file, where `{split}` in the name is train, val and so on. Empty if none is."""
    before, after = map(re.escape, template.split("{split}"))
    pattern = re.compile(f"{before}({'|'.join(SPLIT_OF_WORD)}){after}", re.IGNORECASE)
    found: dict[str, File] = {}
    for file in files:
        if match := pattern.fullmatch(file.name):
            other = found.setdefault(SPLIT_OF_WORD[match[1].lower()], file)
            if other.parts[:-1] != file.parts[:-1]:
                raise InputError(
                    f"Both {other.location} and {file.location} could be meant. "
                    "Set data.path to the folder of one of them."
                )
    return found


def require_all(found: dict[str, File], template: str, beside: File) -> dict[str, File]:
    """The same files, or a message that names the missing ones."""
    words = [split.replace("validation", "val") for split in SPLITS if split not in found]
    if words:
        missing = ", ".join(template.format(split=word) for word in words)
        raise InputError(f"{beside.root} has {beside.name} but lacks {missing}.")
    return found


def find_splits(files: Sequence[File], template: str) -> dict[str, File]:
    """A file for every split, or nothing if the dataset is not in this format."""
    found = file_per_split(files, template)
    return found and require_all(found, template, next(iter(found.values())))


@contextmanager
def expecting(file: File, content: str) -> Iterator[None]:
    """Turns the errors of a file that holds something else into a message."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, csv.Error) as error:
        raise InputError(f"{file.location} does not hold {content}: {error!r}") from error


def picture_of(stored: Any, file: File, index: object) -> Picture:
    """An image kept as uint8 [height, width, 3], or as an encoded file in bytes or a flat array."""
    return Picture(f"Image {index} of {file.location}", partial(_content, stored))


def _content(stored: Any) -> bytes | np.ndarray:
    if isinstance(stored, bytes):
        return stored
    array = np.asarray(stored)
    if array.dtype == np.uint8 and array.ndim in (1, 2) and array.size == len(array):
        return array.tobytes()
    if array.dtype == np.uint8 and array.ndim == 3 and array.shape[2] == 3:
        return array
    raise ValueError(f"it is {array.dtype} {list(array.shape)}, not uint8 [height, width, 3]")
