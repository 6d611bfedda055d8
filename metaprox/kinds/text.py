"""Texts in classes: a table with a column of each, under a pretrained encoder."""

import collections
import logging

from ml_collections import ConfigDict

from metaprox.datasets.images.splits import complete_split
from metaprox.datasets.text.reading import read_texts
from metaprox.errors import InputError
from metaprox.kinds import Data, DataCard, Kind
from metaprox.kinds.embedded import EmbeddedCodec, frozen_baselines, load_embedded, open_encoder


def _load(config: ConfigDict, dataset: None, like: DataCard | None) -> Data:
    data = config.data
    if not data.path:
        raise InputError("Set data.path to a table with a column of texts and one of labels.")
    columns = {key: data[key] for key in ("text_column", "label_column")}
    table = read_texts(data.path, **columns)
    # A repeated text counts once, or it could be both a support row and a query.
    texts: dict[str, dict[str, None]] = collections.defaultdict(dict)
    for label, text in zip(table.labels, table.texts, strict=True):
        texts[label][text] = None
    if repeats := len(table.texts) - sum(map(len, texts.values())):
        logging.getLogger(__name__).warning(f"Leaving out {repeats:,} repeats of a class's texts.")
    names = complete_split(
        {"train": list(texts)}, seed=data.split_seed, min_classes=data.ways, source=data.path
    )
    splits = {split: {name: list(texts[name]) for name in own} for split, own in names.items()}
    encoder = open_encoder(config, like, reads="text")
    return load_embedded(config, encoder, splits, like, kind="text", columns=columns)


KIND = Kind(load=_load, codec=EmbeddedCodec, baselines=frozen_baselines)
