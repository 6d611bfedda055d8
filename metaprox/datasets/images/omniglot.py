"""Omniglot (Lake, Salakhutdinov and Tenenbaum): 1,623 characters with 20 drawings each."""

import re
from collections import defaultdict
from pathlib import Path

from metaprox.datasets.images.download import Publisher
from metaprox.datasets.images.files import File, files_on_disk, list_files
from metaprox.datasets.images.splits import ClassSplit, check_complete, published_split, shuffled
from metaprox.datasets.images.types import RawSplit, SplitReader
from metaprox.errors import InputError

PUBLISHER = Publisher(
    family="omniglot",
    url="https://github.com/brendenlake/omniglot/raw/master/python/",
    checksums={
        "images_background.zip": "ad41ab679c8b5d90b271ef46be6987cc81211774a695c29dcc5367b2b26ee640",
        "images_evaluation.zip": "1f61a8f3366785b057fc117d9228e78a16e3d976c8953b2a10fcc74cf0609cee",
    },
)
_DRAWINGS = 20
_VALIDATION_ALPHABETS = 5
# A drawing is named after its character's number, and the background set has the first 964.
_DRAWING_NAME = re.compile(r"\d{4}_\d\d\.png", re.IGNORECASE)
_LAST_BACKGROUND_CHARACTER = 964


def find_files(path: Path) -> list[File]:
    """The publisher's zips and loose drawings in a folder, or the one zip that `path` names."""
    return [
        file
        for file in files_on_disk(path)
        if path.is_file() or file.name in PUBLISHER.checksums or _DRAWING_NAME.fullmatch(file.name)
    ]


def parse(path: Path, files: list[File], *, split: str, split_seed: int = 0) -> SplitReader:
    """Sorts the drawings into characters, named `Alphabet/characterNN`, and splits those."""
    # Keyed by name, as people keep the zips beside their contents, and the small sets overlap.
    drawings: dict[str, dict[str, File]] = defaultdict(dict)
    for found in files:
        is_zip = not _DRAWING_NAME.fullmatch(found.name)
        for file in list_files(Path(found.location)) if is_zip else [found]:
            if _DRAWING_NAME.fullmatch(file.name):
                drawings["/".join(file.parts[-3:-1])][file.name.lower()] = file
    if not drawings:
        raise InputError(
            f"{path} holds neither {' and '.join(PUBLISHER.checksums)} nor their contents."
        )
    lists = published_split("omniglot_vinyals")
    check_complete(drawings, lists, per_class=_DRAWINGS, title="Omniglot", source=path)
    classes = {
        name: [drawings[name][drawing].picture() for drawing in sorted(drawings[name])]
        for names in lists.values()
        for name in names
    }
    if split == "lake":
        lists = _lake_split({name: int(min(drawings[name])[:4]) for name in classes}, split_seed)
    return lambda part: RawSplit.of(classes, lists[part])


def _lake_split(numbers: dict[str, int], seed: int) -> ClassSplit:
    """Tests on the evaluation set, and validates on whole alphabets of the background set."""
    alphabets = {
        name: name.split("/")[0]
        for name, number in numbers.items()
        if number <= _LAST_BACKGROUND_CHARACTER
    }
    held_out = shuffled(set(alphabets.values()), seed)[:_VALIDATION_ALPHABETS]
    return {
        "train": [name for name in alphabets if alphabets[name] not in held_out],
        "validation": [name for name in alphabets if alphabets[name] in held_out],
        "test": [name for name in numbers if name not in alphabets],
    }
