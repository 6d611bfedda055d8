"""Torchmeta's HDF5 files: a dataset per class, of pixels (mini) or of encoded PNGs (tiered)."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from metaprox.datasets.images.files import File
from metaprox.datasets.images.imagenet.parts import expecting, find_splits, picture_of
from metaprox.datasets.images.types import Picture, RawSplit, SplitReader
from metaprox.errors import require_extra


def find(files: Sequence[File]) -> SplitReader | None:
    """Reads `{split}_data.hdf5`."""
    found = find_splits(files, "{split}_data.hdf5")
    return (lambda split: _read(found[split])) if found else None


@contextmanager
def _classes(file: File) -> Iterator[Any]:
    require_extra("hdf5", "h5py")
    import h5py

    with file.open() as stream, h5py.File(stream) as root, expecting(file, "datasets/CLASS"):
        yield root["datasets"]


def _read(file: File) -> RawSplit:
    with _classes(file) as classes:
        labels = [name for name, images in classes.items() for _ in range(images.shape[0])]
    return RawSplit(labels=labels, pictures=_pictures(file))


def _pictures(file: File) -> Iterator[Picture]:
    with _classes(file) as classes:
        for name, images in classes.items():
            for row, image in enumerate(images[:]):
                yield picture_of(image, file, f"{row} of class {name}")
