"""Ren et al.'s tieredImageNet: a pickle of labels, and a pickle of PNGs or an npz of pixels."""

import math
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from metaprox.datasets.images.files import File
from metaprox.datasets.images.imagenet.parts import (
    expecting,
    file_per_split,
    find_splits,
    picture_of,
    require_all,
)
from metaprox.datasets.images.imagenet.unpickling import as_text, load_pickle
from metaprox.datasets.images.types import Picture, RawSplit, SplitReader
from metaprox.errors import InputError

_LABELS, _PNGS, _ARRAYS = "{split}_labels.pkl", "{split}_images_png.pkl", "{split}_images.npz"


def find(files: Sequence[File]) -> SplitReader | None:
    """Reads `{split}_labels.pkl` with `{split}_images_png.pkl`, or else `{split}_images.npz`."""
    # Ren's loader leaves an npz beside each pickle that it has used; the PNGs' colours are certain.
    pngs = file_per_split(files, _PNGS)
    images = file_per_split(files, _ARRAYS) | pngs
    if not images:
        return None
    beside = next(iter(images.values()))
    require_all(images, _PNGS if pngs else _ARRAYS, beside)
    label_files = require_all(find_splits(files, _LABELS), _LABELS, beside)
    wnids = _wnids(files)

    def read(split: str) -> RawSplit:
        labels = _read_labels(label_files[split], split, wnids)
        pictures = (_read_pngs if split in pngs else _read_arrays)(images[split], len(labels))
        return RawSplit(labels=labels, pictures=pictures, bgr=split not in pngs)

    return read


def _wnids(files: Sequence[File]) -> dict[str, str]:
    """The WordNet ID of each English name, where the archive's two lists are at hand."""
    lines = {}
    for file in files:
        if file.name in ("class_names.txt", "synsets.txt"):
            with file.open() as stream:
                lines[file.name] = stream.read().decode("utf-8-sig", "replace").splitlines()
    names = lines.get("class_names.txt", [])
    pairs = zip(names, lines.get("synsets.txt", []), strict=False)
    return {name: wnid for name, wnid in pairs if names.count(name) == 1}


def _read_labels(file: File, split: str, wnids: dict[str, str]) -> list[str]:
    content = load_pickle(file)
    with expecting(file, "label_specific or labels"):
        key = "label_specific" if "label_specific" in content else "labels"
        labels = [int(label) for label in content[key]]
        # Numbers start again in each split, and two classes may share an English name.
        names = {label: f"{split}/{label:03d}" for label in set(labels)}
        if "label_specific_str" in content:
            english = {label: as_text(content["label_specific_str"][label]) for label in names}
            uses = Counter(english.values())
            for label, name in english.items():
                names[label] = wnids.get(name, name) if uses[name] == 1 else f"{name} ({label})"
    return [names[label] for label in labels]


def _check_count(file: File, count: int, labels: int) -> None:
    if count != labels:
        raise InputError(f"{file.location} has {count:,} images, but there are {labels:,} labels.")


def _read_pngs(file: File, labels: int) -> Iterator[Picture]:
    content = load_pickle(file)
    with expecting(file, "a list of PNGs"):
        _check_count(file, len(content), labels)
    return (picture_of(encoded, file, row) for row, encoded in enumerate(content))


def _read_arrays(file: File, labels: int) -> Iterator[Picture]:
    """Streams the rows, because `np.load` would take all 9.5 GB into memory."""
    with (
        file.open() as outer,
        expecting(file, "images as uint8 [n, height, width, 3]"),
        zipfile.ZipFile(outer) as archive,
        archive.open("images.npy") as stream,
    ):
        np.lib.format.read_magic(stream)
        (count, *shape), column_major, dtype = np.lib.format.read_array_header_1_0(stream)
        if dtype != np.uint8 or column_major or len(shape) != 3:
            raise ValueError(f"found {dtype} {[count, *shape]}, fortran_order={column_major}")
        _check_count(file, count, labels)
        for row in range(count):
            image = np.frombuffer(stream.read(math.prod(shape)), np.uint8).reshape(shape)
            yield picture_of(image, file, row)
