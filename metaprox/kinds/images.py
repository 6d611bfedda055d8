"""Images, as pixels or as an encoder's vectors: a benchmark, class folders, or a table of files."""

import dataclasses
import itertools
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from metaprox.datasets import ImageClasses, ImageDataset, Preprocessing, load_images
from metaprox.datasets.images.examples import as_pictures
from metaprox.datasets.images.files import existing
from metaprox.datasets.images.layout import read_classes
from metaprox.datasets.images.loading import preprocessing_of
from metaprox.errors import InputError, list_some
from metaprox.kinds import Data, DataCard, Kind, by_class, by_group
from metaprox.kinds.examples import lists_photos
from metaprox.kinds.item_codec import ItemCodec
from metaprox.kinds.items import item_baselines, load_classes, load_table_of
from metaprox.kinds.kind import SPLITS
from metaprox.kinds.pixels import Pixels
from metaprox.kinds.vectors import Vectors

# A benchmark's images reach the encoder as they were published, which for the rest is the default.
_AS_PUBLISHED: dict[str, dict[str, Any]] = {
    "omniglot": {"size": 105, "invert": False},
    "tfds": {"size": 256},
}
_PIXELS = (
    "uint8 from 0 to 255, [size, size, channels]: upright, grey or RGB, resized whole to the "
    "square by Lanczos, and then 255 - value if `invert`"
)


def _load(config: ConfigDict, dataset: ImageDataset | None, like: DataCard | None) -> Data:
    data = config.data
    vectors = config.model.encoder and Vectors.of_config(config, like, reads="images")
    given = {"size": data.image_size, "channels": data.channels, "invert": data.invert}
    shaping = _shaping(like) | {key: value for key, value in given.items() if value is not None}
    if data.name == "images" and not dataset and lists_photos(data.path):
        if data.mix:
            raise InputError("data.mix needs a dataset of class folders, and not a table.")
        return load_table_of(config, vectors or Pixels(preprocessing_of("images", **shaping)), like)
    if data.get("task_column"):
        raise InputError("With data.task_column, data.path must be a table with a column `file`.")
    if vectors:
        return load_classes(config, vectors, _pictures(data, dataset), columns={})
    return _load_pixels(config, dataset or _open(data, shaping))


def _open(data: ConfigDict, shaping: Mapping[str, Any]) -> ImageDataset:
    options = {key: data[key] for key in ("path", "split", "channel_order", "split_seed")}
    return load_images(data.name, min_classes=data.ways, **options, **shaping)


def _shaping(card: DataCard | None) -> dict[str, Any]:
    """The fields of a run's `Preprocessing`, if it is one on pixels."""
    about = (card and card.encoding) or {}
    return {key: about[key] for key in ("size", "channels", "invert") if key in about}


def _pictures(data: ConfigDict, dataset: ImageDataset | None) -> dict[str, dict[str, Any]]:
    """By split and class, the images for an encoder."""
    if data.name == "images" and data.path and not dataset:
        # One's own files go to the encoder whole, exactly as they do in prediction.
        options = {"split_seed": data.split_seed, "min_classes": data.ways}
        layout, names = read_classes(existing(data.path), **options)
        pictures = layout.pictures()
        return {split: {name: pictures[name] for name in names[split]} for split in SPLITS}

    def by_name(classes: ImageClasses) -> dict[str, Any]:
        parts = np.split(np.asarray(classes.images), np.cumsum(classes.counts)[:-1])
        return {name: as_pictures(x, name) for name, x in zip(classes.names, parts, strict=True)}

    dataset = dataset or _open(data, _AS_PUBLISHED.get(data.name.partition("/")[0], {}))
    return {split: by_name(getattr(dataset, split)) for split in SPLITS}


def _load_pixels(config: ConfigDict, dataset: ImageDataset) -> Data:
    others = [_further(str(entry), config, dataset.preprocessing) for entry in config.data.mix]
    card = DataCard(
        kind="images",
        fingerprint=dataset.fingerprint,
        input_shape=list(dataset.preprocessing.shape),
        outputs=0,
        categorical=True,
        encoding=dataclasses.asdict(dataset.preprocessing),
        mixed_fingerprints=[other.fingerprint for other in others],
    )
    mixed = [_without(x.train, [*dataset.validation.names, *dataset.test.names]) for x in others]
    return by_class.data_of(config, card, {s: getattr(dataset, s) for s in SPLITS}, mixed=mixed)


def _further(entry: str, config: ConfigDict, preprocessing: Preprocessing) -> ImageDataset:
    """One dataset of `data.mix`, preprocessed as the main one is."""
    name, _, path = entry.partition("=")
    options = dataclasses.asdict(preprocessing) | {"split_seed": config.data.split_seed}
    try:
        return load_images(name, path=path or None, min_classes=config.data.ways, **options)
    except InputError as error:
        raise InputError(f"In data.mix, whose entries are NAME or NAME=PATH: {error}") from None


def _without(classes: ImageClasses, held_out: list[str]) -> ImageClasses:
    """Benchmarks that are cut from one source, as CIFAR-FS and FC100 are, share classes."""
    kept = ~np.isin(classes.names, held_out)
    if kept.all():
        return classes
    logging.getLogger(__name__).warning(
        "Leaving %d classes of data.mix out of training, as the main dataset holds them out: %s.",
        np.sum(~kept),
        list_some(list(itertools.compress(classes.names, ~kept))),
    )
    return ImageClasses(
        images=classes.images[np.repeat(kept, classes.counts)],
        counts=classes.counts[kept],
        names=tuple(itertools.compress(classes.names, kept)),
    )


def _codec(card: DataCard) -> ItemCodec:
    shaping = _shaping(card)
    return ItemCodec.of_run(
        Pixels(Preprocessing(**shaping)) if shaping else Vectors.of_run(card), card
    )


KIND = Kind(
    load=_load,
    codec=_codec,
    baselines=item_baselines,
    groups=by_group.task_of,
    preprocessing=lambda card: (
        (card.encoding or {}) | ({"pixels": _PIXELS} if _shaping(card) else {})
    ),
)
