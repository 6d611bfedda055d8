"""Images under a pretrained encoder: the classes and splits of `images`, as its vectors."""

from typing import Any

import numpy as np
from ml_collections import ConfigDict

from metaprox.datasets import ImageClasses, ImageDataset, load_images
from metaprox.datasets.images.examples import as_pictures
from metaprox.datasets.images.files import existing
from metaprox.datasets.images.folders import read_classes
from metaprox.kinds import Data, DataCard, Kind
from metaprox.kinds.embedded import (
    Classes,
    EmbeddedCodec,
    frozen_baselines,
    load_embedded,
    open_encoder,
)
from metaprox.kinds.kind import SPLITS

# A benchmark's images reach the encoder as they were published, which for the rest is the default.
_AS_PUBLISHED: dict[str, dict[str, Any]] = {
    "omniglot": {"size": 105, "invert": False},
    "tfds": {"size": 256},
}


def _load(config: ConfigDict, dataset: ImageDataset | None, like: DataCard | None) -> Data:
    data, encoder = config.data, open_encoder(config, like, reads="images")
    options = {"split_seed": data.split_seed, "min_classes": data.ways}
    splits: dict[str, Classes]
    if data.name == "images" and data.path and not dataset:
        # One's own files go to the encoder whole, exactly as they do in prediction.
        layout, names = read_classes(existing(data.path), **options)
        pictures = layout.pictures()
        splits = {split: {name: pictures[name] for name in names[split]} for split in SPLITS}
    else:
        options |= {key: data[key] for key in ("path", "split", "channel_order")}
        options |= _AS_PUBLISHED.get(data.name.partition("/")[0], {})
        dataset = dataset or load_images(data.name, **options)
        splits = {split: _by_class(getattr(dataset, split)) for split in SPLITS}
    return load_embedded(config, encoder, splits, like, kind="images", columns={})


def _by_class(classes: ImageClasses) -> Classes:
    parts = np.split(np.asarray(classes.images), np.cumsum(classes.counts)[:-1])
    return {name: as_pictures(own, name) for name, own in zip(classes.names, parts, strict=True)}


KIND = Kind(load=_load, codec=EmbeddedCodec, baselines=frozen_baselines)
