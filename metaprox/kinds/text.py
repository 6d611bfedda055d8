"""Texts in a table, as a pretrained encoder's vectors."""

from ml_collections import ConfigDict

from metaprox.kinds import Data, DataCard, Kind, by_group
from metaprox.kinds.item_codec import ItemCodec
from metaprox.kinds.items import item_baselines, load_table_of
from metaprox.kinds.vectors import Vectors


def _load(config: ConfigDict, dataset: None, like: DataCard | None) -> Data:
    return load_table_of(config, Vectors.of_config(config, like, reads="text"), like)


KIND = Kind(
    load=_load,
    codec=lambda card: ItemCodec.of_run(Vectors.of_run(card), card),
    baselines=item_baselines,
    groups=by_group.task_of,
)
