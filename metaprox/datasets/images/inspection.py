"""Describes a folder or zip of images before anything is trained on it."""

import hashlib
import os
import statistics
from collections import defaultdict

from metaprox.datasets.images.decoding import progress, try_decoding
from metaprox.datasets.images.files import existing, images_among, list_files
from metaprox.datasets.images.layout import Layout, read_layout
from metaprox.datasets.images.loading import preprocessing_of
from metaprox.datasets.images.splits import complete_split
from metaprox.datasets.images.types import SPLITS
from metaprox.errors import InputError, list_some


def inspect_images(path: str | os.PathLike[str]) -> str:
    """A report of the counts, unreadable files, duplicates and the largest possible episode."""
    path = existing(path)
    files = list_files(path)
    layout = read_layout(path, files)
    counts, unreadable, duplicates = _examine(layout)
    sizes = counts.values()
    images = {file.parts for file in images_among(files)}
    strays = ["/".join(file.parts) for file in files if file.parts not in images]
    lines = [
        f"{path}: {sum(sizes):,} readable images in {len(counts):,} classes",
        f"Images per class: least {min(sizes):,}, median {statistics.median_low(sizes):,}, "
        f"most {max(sizes):,}",
        *layout.notes,
        *([f"Files that are not images are left out: {list_some(strays)}."] if strays else []),
        *_episode_lines(layout, counts),
        f"Unreadable files: {len(unreadable):,}",
        *(f"  {message}" for message in unreadable),
        f"Groups of duplicates: {len(duplicates):,}",
        *(f"  {group}" for group in duplicates),
    ]
    # A file name need not be valid text, and the report must still print.
    return "\n".join(lines).encode(errors="backslashreplace").decode()


def _examine(layout: Layout) -> tuple[dict[str, int], list[str], list[str]]:
    """Readable images per class, the errors, and images that a network could not tell apart."""
    members = [(name, file) for name, files in layout.classes.items() for file in files]
    results = try_decoding((file.picture() for _, file in members), preprocessing_of("images"))
    counts = dict.fromkeys(layout.classes, 0)
    unreadable = []
    alike = defaultdict(list)
    with progress(members, "Inspecting") as shown:
        for (name, file), result in zip(shown, results, strict=True):
            if isinstance(result, InputError):
                unreadable.append(str(result))
            else:
                counts[name] += 1
                alike[hashlib.sha256(result.tobytes()).digest()].append((name, file))
    duplicates = [
        " = ".join("/".join(file.parts) for _, file in group)
        + (" (in different classes)" if len({name for name, _ in group}) > 1 else "")
        for group in alike.values()
        if len(group) > 1
    ]
    return counts, unreadable, duplicates


def _episode_lines(layout: Layout, counts: dict[str, int]) -> list[str]:
    try:
        lists = complete_split(layout.given, seed=0, min_classes=2, source="This dataset")
    except InputError as error:
        return [f"Largest episode: none. {error}"]
    lines = [
        f"  {split}: {len(names):,} classes, {sum(counts[name] for name in names):,} images"
        for split, names in lists.items()
    ]
    made = len(SPLITS) - len(layout.given)
    how = " (seed 0; more ways hold out more classes)" if made else ""
    lines.insert(0, f"Splits{how}:")
    ways = min(
        len(names) // (1 + made) if split == "train" else len(names)
        for split, names in layout.given.items()
    )
    least = min(counts.values())
    smallest = list_some([name for name, count in counts.items() if count == least])
    if ways < 2:
        return [*lines, "Largest episode: none. Every split needs at least 2 classes."]
    if least < 2:
        return [*lines, f"Largest episode: none. These classes need at least 2 images: {smallest}."]
    episode = f"{ways}-way {least - 1}-shot with 1 query per class"
    return [*lines, f"Largest episode: {episode} (smallest classes: {smallest})"]
