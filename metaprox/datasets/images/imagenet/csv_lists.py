"""Ravi and Larochelle's format: a CSV of file names for each split, and the images."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PureWindowsPath

from metaprox.datasets.images.files import File
from metaprox.datasets.images.imagenet.parts import expecting, find_splits
from metaprox.datasets.images.types import RawSplit, SplitReader
from metaprox.errors import InputError, list_some


def find(files: Sequence[File], *, may_list_classes: bool = False) -> SplitReader | None:
    """Reads `{split}.csv`, with the columns `filename` and `label`.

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
    return {split: _read(file, images) for split, file in lists.items()}.__getitem__


def _read(file: File, images: dict[str, list[File]]) -> RawSplit:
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
