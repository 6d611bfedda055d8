"""Images, in classes: a benchmark, or a folder for each class."""

import contextlib
import dataclasses
import itertools
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from metaprox.core import TaskSource
from metaprox.datasets import ImageClasses, ImageDataset, Preprocessing, load_images
from metaprox.errors import InputError, list_some
from metaprox.kinds import Data, DataCard, Kind, load_splits
from metaprox.kinds.classes import tasks_of
from metaprox.kinds.copies import count_dropped, find_originals, keeping
from metaprox.kinds.image_codec import ImageCodec
from metaprox.kinds.kind import SPLITS, episode_shape
from metaprox.tasks import Mixture


def _load(config: ConfigDict, dataset: ImageDataset | None, like: DataCard | None) -> Data:
    data = config.data
    given = {"size": data.image_size, "channels": data.channels, "invert": data.invert}
    encoding = (like and like.encoding) or {}
    options = encoding | {key: value for key, value in given.items() if value is not None}
    options |= {key: data[key] for key in ("path", "split", "channel_order", "split_seed")}
    dataset = dataset or load_images(data.name, min_classes=data.ways, **options)
    originals = find_originals(config, {split: getattr(dataset, split) for split in SPLITS})
    own = {split: keeping(getattr(dataset, split), mask) for split, mask in originals.items()}
    held_out = {split: own[split].names for split in ("validation", "test")}
    others = [_further(str(entry), config, dataset.preprocessing) for entry in data.mix]
    trained = [own["train"], *(_without(other.train, held_out) for other in others)]
    weights = _mix_weights(data)

    def tasks(split: str, **shape: Any) -> TaskSource:
        if split != "train":
            # Rotated test classes are part of Vinyals's protocol, and of no other.
            rotated = data.split == "vinyals"
            return tasks_of(own[split], data, rotated=rotated, **shape)
        augment = config.augment
        shape |= {"rotated": augment.rotated_classes, "mirrored": augment.mirrored_classes}
        sources = [tasks_of(each, data, outliers=data.outliers, **shape) for each in trained]
        return Mixture(sources=sources, weights=weights) if others else sources[0]

    splits = load_splits(config, tasks)
    card = DataCard(
        kind="images",
        fingerprint=dataset.fingerprint,
        input_shape=list(dataset.preprocessing.shape),
        outputs=episode_shape(config, "train")["ways"],
        categorical=True,
        pooled_classes=splits["train"].classes,
        encoding=dataclasses.asdict(dataset.preprocessing),
        training_classes=[name for classes in trained for name in classes.names],
        mixed_fingerprints=[other.fingerprint for other in others],
    )
    unusual = {"within_alphabet": data.within_alphabet, **count_dropped(originals)}
    return Data(card=card, options=unusual, held_out=held_out, **splits)


def _further(entry: str, config: ConfigDict, preprocessing: Preprocessing) -> ImageDataset:
    """One dataset of `data.mix`, preprocessed as the main one is."""
    name, _, path = entry.partition("=")
    options = dataclasses.asdict(preprocessing) | {"split_seed": config.data.split_seed}
    try:
        return load_images(name, path=path or None, min_classes=config.data.ways, **options)
    except InputError as error:
        raise InputError(f"In data.mix, whose entries are NAME or NAME=PATH: {error}") from None


def _without(classes: ImageClasses, held_out: Mapping[str, Sequence[str]]) -> ImageClasses:
    """Benchmarks that are cut from one source, as CIFAR-FS and FC100 are, share classes."""
    kept = ~np.isin(classes.names, [name for names in held_out.values() for name in names])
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


def _mix_weights(data: ConfigDict) -> list[float]:
    count = 1 + len(data.mix)
    with contextlib.suppress(ValueError):
        weights = [float(weight) for weight in data.mix_weights] or [1.0] * count
        if len(weights) == count and all(0 < weight < math.inf for weight in weights):
            return weights
    raise InputError(
        f"data.mix_weights must be {count} positive numbers, one for data.name and one for each "
        f"of data.mix, not {data.mix_weights}."
    )


_PIXELS = (
    "uint8 from 0 to 255, [size, size, channels]: upright, grey or RGB, resized whole to the "
    "square by Lanczos, and then 255 - value if `invert`"
)
KIND = Kind(
    load=_load,
    codec=ImageCodec,
    preprocessing=lambda card: {**(card.encoding or {}), "pixels": _PIXELS},
    with_encoder="embedded_images",
)
