"""The records that image datasets are made of."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from metaprox.errors import InputError

SPLITS = ("train", "validation", "test")
MAX_SIZE = 1024


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """How a picture becomes a network's input.

    Attributes:
        size: The side of the square that every picture is resized to.
        channels: 1 for greyscale, 3 for RGB.
        invert: Whether each value v becomes 255 - v, so that dark ink is bright.
    """

    size: int
    channels: int
    invert: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.size, int) or not 1 <= self.size <= MAX_SIZE:
            raise InputError(f"The image size must be from 1 to {MAX_SIZE}, not {self.size!r}.")
        if self.channels not in (1, 3):
            raise InputError(f"Images have 1 or 3 channels, not {self.channels!r}.")

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of one preprocessed image."""
        return self.size, self.size, self.channels


@dataclass(frozen=True, kw_only=True, eq=False)
class ImageClasses:
    """The images of one split.

    Attributes:
        images: uint8 `[n, size, size, channels]`, one class after another.
        counts: int `[classes]`, the number of images of each class.
        names: The name of each class.
    """

    images: np.ndarray
    counts: np.ndarray
    names: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class ImageDataset:
    """Three splits with no class in common.

    `load_images` gives one that is memory-mapped from the cache. One made from arrays can be
    passed to `metaprox.train` as its `dataset`.

    Attributes:
        train: The classes to meta-train on.
        validation: The classes that choose the checkpoint and fit the calibration.
        test: The classes to score on.
        preprocessing: How the images were made, and so how prediction treats new ones.
        fingerprint: Identifies the pixels and the split. Runs resume and compare only on an
            equal one.
    """

    kind: ClassVar[str] = "images"
    train: ImageClasses
    validation: ImageClasses
    test: ImageClasses
    preprocessing: Preprocessing
    fingerprint: str

    def __post_init__(self) -> None:
        for split in SPLITS:
            classes, shape = getattr(self, split), self.preprocessing.shape
            images = classes.images
            scaled = images.dtype == np.uint8 or 0 <= images.min() <= images.max() <= 1
            if images.shape[1:] != shape or not scaled:
                raise InputError(
                    f"The {split} images are {images.dtype} {list(images.shape)}. Prediction will "
                    f"see pixels, so give uint8, or floats from 0 to 1, of shape {['n', *shape]}. "
                    "For other arrays, return tasks.class_tasks from your own tasks."
                )
            if len(classes.names) != len(classes.counts):
                raise InputError(f"The {split} split needs one name and one count for each class.")


class Picture(NamedTuple):
    """An image not yet decoded. `read` gives a file's bytes or uint8 [height, width, 3]."""

    name: str
    read: Callable[[], bytes | np.ndarray]
    file_size: int = 0


@dataclass(frozen=True, kw_only=True)
class RawSplit:
    """One split as a format's reader hands it to the cache.

    Attributes:
        labels: The class name of each picture.
        pictures: In any order, read once, so that a reader can stream a file from start to end.
        bgr: Whether the stored channels are blue, green, red.
    """

    labels: Sequence[str]
    pictures: Iterable[Picture]
    bgr: bool = False

    @classmethod
    def of(cls, classes: Mapping[str, Sequence[Picture]], names: Iterable[str]) -> "RawSplit":
        """The split made of the named classes."""
        names = sorted(names)
        return cls(
            labels=[name for name in names for _ in classes[name]],
            pictures=[picture for name in names for picture in classes[name]],
        )


# Gives the split of that name. One is asked for at a time, because a pickled one fills the memory.
SplitReader = Callable[[str], RawSplit]
