"""Reads classes and splits from the way that images are arranged in folders."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from metaprox.datasets.images.files import File, composed
from metaprox.datasets.images.splits import SPLIT_OF_WORD
from metaprox.datasets.images.types import Picture
from metaprox.errors import InputError, list_some

# An image, and the folders above it that have not been accounted for yet.
_Placed = tuple[tuple[str, ...], File]


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The classes of a folder or zip.

    Attributes:
        classes: The images of each class.
        given: The classes of each split that has a folder. With none, all are under `train`.
        notes: What the user should know about how the folders were read.
    """

    classes: dict[str, list[File]]
    given: dict[str, list[str]]
    notes: list[str]

    def pictures(self) -> dict[str, list[Picture]]:
        """The images of each class, ready to decode."""
        return {name: [file.picture() for file in files] for name, files in self.classes.items()}

    def warn(self, path: Path) -> None:
        """Logs the notes about `path`."""
        for note in self.notes:
            logging.getLogger(__name__).warning("%s: %s", path, note)


def read_layout(path: Path, files: list[File], *, with_splits: bool = True) -> Layout:
    """Finds a class in each folder of images, below train, val and test folders if any."""
    images = [file for file in files if file.is_image]
    if not images:
        raise InputError(f"{path} holds no images.")
    placed = _unwrapped([(tuple(map(composed, file.parts[:-1])), file) for file in images])
    if not placed:
        raise InputError(f"{path} has no class folders. Put each class's images in a subfolder.")
    groups = _by_split(placed) if with_splits else {"train": placed}
    classes: dict[str, list[File]] = defaultdict(list)
    given = {}
    for split, members in groups.items():
        found = _by_class(members)
        given[split] = sorted(found)
        for name in found:
            classes[name] += found[name]

    notes = []
    used = {file.parts for members in classes.values() for file in members}
    if unused := ["/".join(file.parts) for file in images if file.parts not in used]:
        notes.append(f"Images outside the class folders are left out: {list_some(unused)}.")
    notes += _doubts(files, classes)
    if len(given) > 1 and len(given["train"]) == len(classes):
        notes.append(
            "The split folders hold the same classes, so they are pooled and split by class."
        )
        given = {"train": given["train"]}
    elif sum(map(len, given.values())) > len(classes):
        shared = [name for name in classes if sum(name in names for names in given.values()) > 1]
        raise InputError(
            f"{path} has classes in more than one split: {list_some(sorted(shared))}. "
            "Keep each class in one split, or put all the class folders side by side."
        )
    return Layout(classes=dict(sorted(classes.items())), given=given, notes=notes)


def _doubts(files: list[File], classes: dict[str, list[File]]) -> Iterator[str]:
    """Folders that may have been meant as classes, and are none."""
    folders = {name: {file.parts[:-1] for file in members} for name, members in classes.items()}
    if pooled := [name for name, own in folders.items() if len(set(map(len, own))) > 1]:
        yield (
            "Each of these holds images itself, so it is one class with all its subfolders: "
            f"{list_some(sorted(pooled))}. To make those classes, move the loose images."
        )
    pictured = {
        file.parts[:end] for file in files if file.is_image for end in range(len(file.parts))
    }
    parents = {folder[:-1] for own in folders.values() for folder in own}
    others = {file.parts[:-1] for file in files} - pictured
    if empty := sorted("/".join(folder) for folder in others if folder[:-1] in parents):
        yield f"These folders hold files but no images, so they are no classes: {list_some(empty)}."


def _unwrapped(placed: list[_Placed]) -> list[_Placed]:
    """Steps into a folder that only wraps the others, as most zips have."""
    placed = [(folders, file) for folders, file in placed if folders]
    is_alone = len({folders[0] for folders, _ in placed}) == 1
    if is_alone and any(len(folders) > 1 for folders, _ in placed):
        return _unwrapped([(folders[1:], file) for folders, file in placed])
    return placed


def _by_split(placed: list[_Placed]) -> dict[str, list[_Placed]]:
    groups = defaultdict(list)
    for folders, file in placed:
        if len(folders) > 1 and (split := SPLIT_OF_WORD.get(folders[0].lower())):
            groups[split].append((folders[1:], file))
    # "train" may also be a class, beside "bus" and "car".
    named = {SPLIT_OF_WORD.get(folders[0].lower()) for folders, _ in placed} - {None}
    return groups if "train" in groups and len(named) > 1 else {"train": placed}


def _by_class(placed: list[_Placed]) -> dict[str, list[File]]:
    """A class is the first folder on the way down that holds images itself."""
    holders = {folders for folders, _ in placed}
    names = {
        folders: "/".join(min(holders & {folders[: i + 1] for i in range(len(folders))}))
        for folders in holders
    }
    classes = defaultdict(list)
    for folders, file in placed:
        classes[names[folders]].append(file)
    return classes
