"""Ravi and Larochelle's mini-ImageNet: a CSV of file names for each split, and the images."""

from collections import defaultdict
from collections.abc import Sequence

from metaprox.datasets.images.files import File
from metaprox.datasets.images.imagenet.parts import expecting, find_splits
from metaprox.datasets.images.types import RawSplit, SplitReader
from metaprox.errors import InputError, list_some


def find(files: Sequence[File]) -> SplitReader | None:
    """Reads `{split}.csv`, with the columns `filename` and `label`."""
    lists = find_splits(files, "{split}.csv")
    if not lists:
        return None
    images = {file.name: file for file in files if file.is_image}
    # All three are checked before anything is decoded.
    return {split: _read(file, images) for split, file in lists.items()}.__getitem__


def _read(file: File, images: dict[str, File]) -> RawSplit:
    import pandas as pd

    with file.open() as stream, expecting(file, "the columns filename and label"):
        table = pd.read_csv(stream, sep=None, engine="python", dtype=str, encoding="utf-8-sig")
        table = table.rename(columns=lambda name: name.strip().lower())
        table = table[["filename", "label"]].fillna("").map(str.strip)
    rows = sorted(set(table.itertuples(index=False, name=None)) - {("", "")})
    if unlabelled := [name for name, label in rows if not label]:
        raise InputError(f"{file.location} has no label for {list_some(unlabelled)}.")
    if missing := [name for name, _ in rows if name not in images]:
        raise InputError(f"{file.location} lists images that are missing: {list_some(missing)}.")
    classes = defaultdict(list)
    for name, label in rows:
        classes[label].append(images[name].picture())
    return RawSplit.of(classes, classes)
