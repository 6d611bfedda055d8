"""Reads classes and splits from the way that images are arranged in folders."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from metaprox.datasets.images.files import File, composed, images_among, list_files
from metaprox.datasets.images.splits import ClassSplit, complete_split, split_named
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


def read_classes(path: Path, *, split_seed: int, min_classes: int) -> tuple[Layout, ClassSplit]:
    """The files of each class, and the classes of each split."""
    layout = read_layout(path, list_files(path))
    layout.warn(path)
    lists = complete_split(layout.given, seed=split_seed, min_classes=min_classes, source=path)
    return layout, lists


def read_layout(path: Path, files: list[File], *, with_splits: bool = True) -> Layout:
    """Finds a class in each folder of images, below train, val and test folders if any.

    Without `with_splits`, as for a support set, the images of all such folders are pooled.
    """
    images = images_among(files)
    if not images:
        raise InputError(f"{path} holds no images.")
    placed = _unwrapped([(tuple(map(composed, file.parts[:-1])), file) for file in images])
    if not placed:
        raise InputError(f"{path} has no class folders. Put each class's images in a subfolder.")
    groups = _by_split(path, placed)
    classes: dict[str, list[File]] = defaultdict(list)
    given = {}
    for split, members in groups.items():
        found = _by_class(members)
        given[split] = sorted(found)
        for name in found:
            classes[name] += found[name]
    _refuse_doubtful(path, classes, given)

    notes = []
    used = {file.parts for members in classes.values() for file in members}
    if unused := ["/".join(file.parts) for file in images if file.parts not in used]:
        notes.append(f"Images outside the class folders are left out: {list_some(unused)}.")
    if empty := _without_images(files, images, classes):
        notes.append(f"These folders hold files but no images, so they are no classes: {empty}.")
    if not with_splits or "train" not in given:
        given = {"train": sorted(classes)}
    elif len(given) > 1 and len(given["train"]) == len(classes):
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


def _refuse_doubtful(
    path: Path, classes: dict[str, list[File]], given: dict[str, list[str]]
) -> None:
    """Refuses folders that may split one class in two, or merge several into one."""
    spellings = {name.casefold(): name for name in given.get("train", ())}
    for name in classes.keys() - given.get("train", ()):
        if other := spellings.get(name.casefold()):
            raise InputError(f"{path} has the classes {other!r} and {name!r}. Use one spelling.")
    is_nested = any("/" in name for name in classes)
    for name, members in classes.items():
        own = name.rpartition("/")[2]
        parents = [composed(file.parts[-2]) for file in members]
        below = [parent for parent in parents if parent != own and not split_named(parent)]
        loose = len(parents) - len(below)
        if len(set(below)) > 1 and loose and (loose == 1 or is_nested):
            raise InputError(
                f"{path}: {name} holds images beside the folders {list_some(sorted(set(below)))}. "
                "If those are classes, move the loose images. If not, move their images up."
            )


def _without_images(files: list[File], images: list[File], classes: dict[str, list[File]]) -> str:
    """Lists the folders beside the classes' own that hold only other files."""
    pictured = {file.parts[:end] for file in images for end in range(len(file.parts))}
    parents = {file.parts[:-2] for members in classes.values() for file in members}
    others = {file.parts[:-1] for file in files} - pictured
    return list_some(sorted("/".join(folder) for folder in others if folder[:-1] in parents))


def _unwrapped(placed: list[_Placed]) -> list[_Placed]:
    """Steps into a folder that only wraps the others, as most zips have."""
    placed = [(folders, file) for folders, file in placed if folders]
    is_alone = len({folders[0] for folders, _ in placed}) == 1
    if is_alone and any(len(folders) > 1 for folders, _ in placed):
        return _unwrapped([(folders[1:], file) for folders, file in placed])
    return placed


def _by_split(path: Path, placed: list[_Placed]) -> dict[str, list[_Placed]]:
    """The images below each split's folder: `train/CLASS`, or `CLASS/train`."""
    paths = {folders for folders, _ in placed}
    last = {split_named(folders[-1]) if len(folders) > 1 else None for folders in paths}
    if None not in last and len(last) > 1:
        placed = [((folders[-1], *folders[:-1]), file) for folders, file in placed]
    splits = {name: split_named(name) for name in {folders[0] for folders, _ in placed}}
    groups = defaultdict(list)
    for (top, *folders), file in placed:
        if folders and (split := splits[top]):
            # Unpacking train.zip often gives train/train/CLASS.
            groups[split].append((tuple(folders[len(folders) > 1 and folders[0] == top :]), file))
    # "train" may also be a class, beside "bus" and "car".
    if len(groups) < 2 and ("train" not in groups or len(set(splits.values()) - {None}) < 2):
        return {"train": placed}
    if others := sorted(name for name, split in splits.items() if not split):
        raise InputError(
            f"{path} has images in {list_some(others)}, beside its split folders. Move them into "
            "a split, or out of this folder."
        )
    return groups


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
