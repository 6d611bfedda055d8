"""Recognises the format of an ImageNet subset by its file names, and checks what was read."""

import logging
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from metaprox.datasets.images.cache import CacheEntry
from metaprox.datasets.images.files import File, files_on_disk, list_files, signature
from metaprox.datasets.images.imagenet import class_folders, csv_lists, hdf5, mini_pickles, tiered
from metaprox.datasets.images.splits import published_split
from metaprox.datasets.images.types import SPLITS, ImageDataset, Preprocessing, SplitReader
from metaprox.errors import InputError, list_some

_PUBLISHED_IMAGES = {
    "mini_imagenet": (38_400, 9_600, 12_000),
    "tiered_imagenet": (448_695, 124_261, 206_209),
}
_FORMATS = (mini_pickles.find_caches, mini_pickles.find_category_splits, hdf5.find, tiered.find)
_SUFFIXES = (".pkl", ".pickle", ".hdf5", ".npz", ".csv", ".txt")


def load(
    name: str, path: Path, preprocessing: Preprocessing, *, channel_order: str | None
) -> ImageDataset:
    """`mini_imagenet` or `tiered_imagenet` from a folder or zip."""

    def parse() -> SplitReader:
        read = _find_format(name, path, list_files(path))
        if channel_order:
            return lambda split: replace(read(split), bgr=channel_order == "bgr")
        return read

    files = [file for file in files_on_disk(path) if path.is_file() or _may_be_data(file)]
    entry = CacheEntry(family=name, preprocessing=preprocessing, options={"order": channel_order})
    dataset = entry.load(path, signature(files), parse)
    _check(name, path, dataset)
    return dataset


def _may_be_data(file: File) -> bool:
    return file.is_image or file.name.lower().endswith(_SUFFIXES)


def _find_format(name: str, path: Path, files: list[File]) -> SplitReader:
    tables = [file for file in files if not file.is_image]
    for find in _FORMATS:
        if read := find(tables):
            return read
    if read := csv_lists.find(files, may_list_classes=name == "tiered_imagenet"):
        return read
    if read := class_folders.find(files, published_split(name)):
        return read
    raise InputError(
        f"{path} holds {name} in no known form: class folders named by WordNet ID, train.csv "
        "with its images, mini-imagenet-cache-train.pkl, miniImageNet_category_split_*.pickle, "
        "train_data.hdf5, or train_labels.pkl with train_images_png.pkl or train_images.npz."
    )


def _check(name: str, path: Path, dataset: ImageDataset) -> None:
    """A leak between splits is an error. A partial or differently split copy loads, and says so."""
    names = {split: set(getattr(dataset, split).names) for split in SPLITS}
    for first, second in combinations(SPLITS, 2):
        if shared := names[first] & names[second]:
            raise InputError(
                f"{path} has classes in both {first} and {second}: {list_some(sorted(shared))}."
            )
    published = published_split(name)
    differences = []
    for split, expected in zip(SPLITS, _PUBLISHED_IMAGES[name], strict=True):
        images = len(getattr(dataset, split).images)
        if (len(names[split]), images) != (len(published[split]), expected):
            differences.append(
                f"{split} has {len(names[split])} classes and {images:,} images, "
                f"not {len(published[split])} and {expected:,}"
            )
        wnids = {label for label in names[split] if label[:1] == "n" and label[1:].isdigit()}
        if foreign := wnids - set(published[split]):
            differences.append(f"{split} holds other classes: {list_some(sorted(foreign))}")
    if differences:
        logging.getLogger(__name__).warning(
            "%s differs from the published %s, so scores are not comparable: %s.",
            *(path, name, "; ".join(differences)),
        )
