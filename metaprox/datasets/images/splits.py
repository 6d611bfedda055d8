"""Which classes are for training, validation and testing. No run's seed has a say."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sized
from pathlib import Path

from metaprox.datasets.images.types import SPLITS
from metaprox.errors import InputError, list_some

ClassSplit = dict[str, list[str]]

SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_BESIDE_SPLIT_WORDS = {"set", "data", "dataset", "images", "img", "split", "meta", "seg"}


def split_named(name: str) -> str | None:
    """The split that a name such as `val`, `Training Set` or `test2017` stands for, if any."""
    words = set(re.findall(r"[^\W\d_]+", name.lower())) - _BESIDE_SPLIT_WORDS
    return SPLIT_OF_WORD.get(words.pop()) if len(words) == 1 else None


def published_split(name: str) -> ClassSplit:
    """A benchmark's class lists, as they ship in the package."""
    lists = json.loads((Path(__file__).parent / "class_lists" / f"{name}.json").read_bytes())
    return {SPLIT_OF_WORD[word]: names for word, names in lists.items()}


def shuffled(names: Iterable[str], seed: int) -> list[str]:
    """An order that is the same on every machine and in every version of NumPy and Python."""
    return sorted(names, key=lambda name: hashlib.sha256(ascii((seed, name)).encode()).digest())


def complete_split(
    given: Mapping[str, Collection[str]], *, seed: int, min_classes: int, source: object
) -> ClassSplit:
    """Takes each split that `given` lacks out of its training classes.

    Such a split gets a fifth of them, and at least `min_classes`. Test classes come from one end
    of a fixed order and validation classes from the other, so more ways only add to each.
    """
    missing = [split for split in SPLITS if split not in given]
    pool = shuffled(given["train"], seed)
    needed = (1 + len(missing)) * min_classes
    if len(pool) < needed:
        ways = len(pool) // (1 + len(missing))
        remedy = f", or use at most {ways} ways" if ways >= 2 else ""
        raise InputError(
            f"{source} has too few classes: {len(pool)} for {', '.join(['train', *missing])}. "
            f"{min_classes}-way episodes need {needed}, as no class may be in two splits. "
            f"Add classes{remedy}. To tell just these classes apart, give them to "
            "`metaprox predict` as its support, with --encoder or with a run on another dataset."
        )
    held_out = max(min_classes, len(pool) // 5)
    lists = dict(given)
    if "test" in missing:
        lists["test"], pool = pool[:held_out], pool[held_out:]
    if "validation" in missing:
        lists["validation"], pool = pool[-held_out:], pool[:-held_out]
    lists["train"] = pool
    return {split: sorted(lists[split]) for split in SPLITS}


def check_complete(
    classes: Mapping[str, Sized], split: ClassSplit, *, per_class: int, title: str, source: Path
) -> None:
    """Refuses a copy of a benchmark that lacks a class, or has the wrong number of images."""
    found = {name: len(classes.get(name, ())) for names in split.values() for name in names}
    wrong = [f"{name} has {count}" for name, count in found.items() if count != per_class]
    if wrong:
        raise InputError(
            f"{source} is not a complete copy of {title}, which has {per_class} images in each of "
            f"{len(found):,} classes: {list_some(wrong)}."
        )
