"""mini-ImageNet and tieredImageNet: tells their form by its file names, and checks what is read."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path, PureWindowsPath

from metaprox.datasets.images.cache import CacheEntry
from metaprox.datasets.images.files import File, files_on_disk, list_files, signature
from metaprox.datasets.images.imagenet_files import expecting, find_packed, find_splits
from metaprox.datasets.images.splits import SPLIT_OF_WORD, ClassSplit, published_split
from metaprox.datasets.images.types import (
    SPLITS,
    ImageDataset,
    Preprocessing,
    RawSplit,
    SplitReader,
)
from metaprox.errors import InputError, list_some

_PUBLISHED_IMAGES = {
    "mini_imagenet": (38_400, 9_600, 12_000),
    "tiered_imagenet": (448_695, 124_261, 206_209),
}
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
    if read := find_packed([file for file in files if not file.is_image]):
        return read
    if read := _find_csv_lists(files, may_list_classes=name == "tiered_imagenet"):
        return read
    if read := _find_class_folders(files, published_split(name)):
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


def _find_csv_lists(files: Sequence[File], *, may_list_classes: bool) -> SplitReader | None:
    """Ravi and Larochelle's form: `{split}.csv`, with the columns `filename` and `label`.

    tieredImageNet is also shared with CSVs of those names that `may_list_classes`, with no header.
    """
    lists = find_splits(files, "{split}.csv")
    if not lists:
        return None
    if may_list_classes:
        with lists["train"].open() as stream:
            if b"filename" not in stream.readline().lower():
                return None
    images = defaultdict(list)
    for file in files:
        if file.is_image:
            images[file.name].append(file)
    # All three are checked before anything is decoded.
    return {split: _read_csv_list(file, images) for split, file in lists.items()}.__getitem__


def _read_csv_list(file: File, images: dict[str, list[File]]) -> RawSplit:
    import pandas as pd

    with file.open() as stream, expecting(file, "the columns filename and label"):
        table = pd.read_csv(stream, sep=None, engine="python", dtype=str, encoding="utf-8-sig")
        table = table.rename(columns=lambda name: name.strip().lower())
        table = table[["filename", "label"]].fillna("").map(str.strip)
    rows = sorted(set(table.itertuples(index=False, name=None)) - {("", "")})
    if unlabelled := [name for name, label in rows if not label]:
        raise InputError(f"{file.location} has no label for {list_some(unlabelled)}.")
    found = {(name, label): _meant(name, label, images) for name, label in rows}
    if missing := [name for (name, _), own in found.items() if not own]:
        raise InputError(f"{file.location} lists images that are missing: {list_some(missing)}.")
    if unclear := [name for (name, _), own in found.items() if len({f.size for f in own}) > 1]:
        raise InputError(f"In {file.location}, these fit several images: {list_some(unclear)}.")
    classes = defaultdict(list)
    for (_, label), own in found.items():
        classes[label].append(own[-1].picture())
    return RawSplit.of(classes, classes)


def _meant(name: str, label: str, images: dict[str, list[File]]) -> list[File]:
    """The files of that name whose folders best match those in `name`, and then the label."""
    parts = PureWindowsPath(name).parts  # It takes either slash.

    def match(file: File) -> tuple[int, bool]:
        depths = (n for n in range(1, len(parts) + 1) if file.parts[-n:] == parts[-n:])
        return max(depths), label in file.parts

    named = images.get(parts[-1], []) if parts else []
    best = max(map(match, named), default=None)
    return [file for file in named if match(file) == best]


def _find_class_folders(files: Sequence[File], published: ClassSplit) -> SplitReader | None:
    """A folder of images for each WordNet ID, with or without train, val and test above.

    It splits by those if all three are there and disjoint, and else by the published lists.
    """
    classes = defaultdict(list)
    given = defaultdict(set)
    for file in files:
        if file.is_image and len(file.parts) > 1:
            classes[file.parts[-2]].append(file.picture())
            if split := SPLIT_OF_WORD.get("".join(file.parts[-3:-2]).lower()):
                given[split].add(file.parts[-2])
    lists = {split: classes.keys() & published[split] for split in SPLITS}
    if len(given) == len(SPLITS) and not given["train"] >= given["validation"] | given["test"]:
        lists = given
    return (lambda split: RawSplit.of(classes, lists[split])) if any(lists.values()) else None
