"""The user's own images as a dataset: a folder or zip with a subfolder per class."""

from pathlib import Path

from metaprox.datasets.images.cache import CacheEntry
from metaprox.datasets.images.decoding import REVISION
from metaprox.datasets.images.files import list_files, signature
from metaprox.datasets.images.layout import Layout, read_layout
from metaprox.datasets.images.splits import ClassSplit, complete_split
from metaprox.datasets.images.types import ImageDataset, Preprocessing, RawSplit, SplitReader

PREPROCESSING = Preprocessing(size=32, channels=3)


def read_classes(path: Path, *, split_seed: int, min_classes: int) -> tuple[Layout, ClassSplit]:
    """The files of each class, and the classes of each split."""
    layout = read_layout(path, list_files(path))
    layout.warn(path)
    lists = complete_split(layout.given, seed=split_seed, min_classes=min_classes, source=path)
    return layout, lists


def load(
    path: Path, preprocessing: Preprocessing, *, split_seed: int, min_classes: int
) -> ImageDataset:
    """A folder or zip of class folders as a dataset."""
    layout, lists = read_classes(path, split_seed=split_seed, min_classes=min_classes)

    def parse() -> SplitReader:
        pictures = layout.pictures()
        return lambda split: RawSplit.of(pictures, lists[split])

    # Keyed by the lists' sizes: most numbers of ways give the same split and share its cache.
    options = {"split_seed": split_seed, "classes": [len(names) for names in lists.values()]}
    entry = CacheEntry(family="images", preprocessing=preprocessing, options=options)
    used = (file for files in layout.classes.values() for file in files)
    return entry.load(path, f"{signature(used)}-{REVISION}", parse)
