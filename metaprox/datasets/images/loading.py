"""Any image dataset by name."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from metaprox.datasets.images import cifar, imagenet, omniglot, tfds
from metaprox.datasets.images.cache import CacheEntry
from metaprox.datasets.images.decoding import REVISION
from metaprox.datasets.images.files import existing, signature
from metaprox.datasets.images.layout import read_classes
from metaprox.datasets.images.types import ImageDataset, Preprocessing, RawSplit, SplitReader
from metaprox.errors import InputError

_DEFAULTS = {
    "omniglot": Preprocessing(size=28, channels=1, invert=True),
    "cifar_fs": Preprocessing(size=32, channels=3),
    "fc100": Preprocessing(size=32, channels=3),
    "mini_imagenet": Preprocessing(size=84, channels=3),
    "tiered_imagenet": Preprocessing(size=84, channels=3),
    "images": Preprocessing(size=32, channels=3),
    "tfds/NAME": Preprocessing(size=32, channels=3),
}
_IMAGENET_SUBSETS = ("mini_imagenet", "tiered_imagenet")


def load_images(
    name: str,
    *,
    path: str | os.PathLike[str] | None = None,
    split: str | None = None,
    size: int | None = None,
    channels: int | None = None,
    invert: bool | None = None,
    channel_order: str | None = None,
    split_seed: int = 0,
    min_classes: int = 2,
) -> ImageDataset:
    """Opens an image dataset, split by class. The first call decodes it into the cache.

    An option left at None takes the dataset's default.

    Args:
        name: `omniglot`, `cifar_fs`, `fc100`, `mini_imagenet`, `tiered_imagenet`, `images` for
            one's own, or `tfds/NAME` for a dataset of tensorflow-datasets.
        path: The dataset's folder or archive; for `tfds/NAME`, the `data_dir`. Without it,
            Omniglot and CIFAR come from the cache, or else from their publishers.
        split: For Omniglot, `vinyals` or `lake`.
        size: The side of the square images.
        channels: 1 or 3.
        invert: Whether each value v becomes 255 - v.
        channel_order: For the ImageNet subsets, `rgb` or `bgr`: how the files store colour.
        split_seed: Picks the held-out classes where neither a paper nor the folders do.
        min_classes: The number of ways. A split made here has at least that many classes.

    Returns:
        The three splits, whose images are uint8 `[n, size, size, channels]`.

    Raises:
        InputError: An option is wrong, or the data is missing, incomplete or unreadable.
    """
    kind = "tfds/NAME" if name.startswith("tfds/") else name
    if kind not in _DEFAULTS:
        raise InputError(f"Unknown image dataset {name!r}. Choose from {', '.join(_DEFAULTS)}.")
    _check_choice(name, "split", split, ("vinyals", "lake") if name == "omniglot" else ())
    orders = ("rgb", "bgr") if name in _IMAGENET_SUBSETS else ()
    _check_choice(name, "channel_order", channel_order, orders)
    preprocessing = preprocessing_of(kind, size=size, channels=channels, invert=invert)

    if kind == "tfds/NAME":
        name = name.removeprefix("tfds/")
        return tfds.load(name, path, preprocessing, split_seed=split_seed, min_classes=min_classes)
    source = existing(path) if path else None
    if name == "omniglot" and split == "lake":
        dataset = _load_published(
            omniglot, source, preprocessing, split=split, split_seed=split_seed
        )
        if (held_out := len(dataset.validation.names)) < min_classes:
            raise InputError(
                f"Lake's split holds out {held_out} characters for validation, too few for "
                f"{min_classes} ways. Use fewer ways, or the vinyals split."
            )
        return dataset
    if name == "omniglot":
        return _load_published(omniglot, source, preprocessing, split="vinyals")
    if name in ("cifar_fs", "fc100"):
        return _load_published(cifar, source, preprocessing, split=name)
    if source is None:
        raise InputError(f"Set data.path to the folder or zip that holds the {name} dataset.")
    if name in _IMAGENET_SUBSETS:
        return imagenet.load(name, source, preprocessing, channel_order=channel_order)
    return _load_folders(source, preprocessing, split_seed=split_seed, min_classes=min_classes)


def preprocessing_of(name: str, **chosen: Any) -> Preprocessing:
    """A dataset's usual preprocessing, with those of the `chosen` fields that are not `None`."""
    return replace(_DEFAULTS[name], **{k: v for k, v in chosen.items() if v is not None})


def _check_choice(name: str, option: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value and value not in choices:
        allowed = f"Choose {' or '.join(choices)}" if choices else "Leave it unset"
        raise InputError(f"{name} has no {option} {value!r}. {allowed}.")


def _load_published(
    benchmark: ModuleType, path: Path | None, preprocessing: Preprocessing, **options: object
) -> ImageDataset:
    """Loads a benchmark that can be downloaded, which is the last resort."""
    publisher = benchmark.PUBLISHER
    entry = CacheEntry(family=publisher.family, preprocessing=preprocessing, options=options)
    if path is None:
        if dataset := entry.from_any_source():
            return dataset
        path = entry.known_source()
        # Earlier downloads go through their checksums again.
        if path is None or path == publisher.folder.resolve():
            path = publisher.download()
    files = benchmark.find_files(path)
    return entry.load(path, signature(files), partial(benchmark.parse, path, files, **options))


def _load_folders(
    path: Path, preprocessing: Preprocessing, *, split_seed: int, min_classes: int
) -> ImageDataset:
    """The user's own images: a folder or zip with a subfolder per class."""
    layout, lists = read_classes(path, split_seed=split_seed, min_classes=min_classes)

    def parse() -> SplitReader:
        pictures = layout.pictures()
        return lambda split: RawSplit.of(pictures, lists[split])

    # Keyed by the lists' sizes: most numbers of ways give the same split and share its cache.
    options = {"split_seed": split_seed, "classes": [len(names) for names in lists.values()]}
    entry = CacheEntry(family="images", preprocessing=preprocessing, options=options)
    used = (file for files in layout.classes.values() for file in files)
    return entry.load(path, f"{signature(used)}-{REVISION}", parse)
