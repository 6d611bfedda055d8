"""Sinusoids: an endless source, which predicts from tables with the columns `x` and `y`."""

from ml_collections import ConfigDict

from metaprox.core import TaskSource
from metaprox.evaluation import Evaluation, FixedEpisodes, baselines
from metaprox.kinds import Codec, Data, DataCard, Kind, load_splits
from metaprox.kinds.kind import support_baselines
from metaprox.tasks import Pool, Sinusoids


def _load(config: ConfigDict, dataset: None, like: DataCard | None) -> Data:
    family, pool = config.data.family, config.data.pool

    def tasks(split: str, **shape: int) -> TaskSource:
        source = Sinusoids(family=family, even_queries=split != "train", **shape)
        return Pool(source=source, size=pool) if pool and split == "train" else source

    card = DataCard(
        kind="sinusoid", fingerprint=family, input_shape=[1], outputs=1, categorical=False
    )
    return Data(card=card, **load_splits(config, tasks))


def _codec(card: DataCard) -> Codec:
    from metaprox.kinds.row_codec import RowCodec  # Training does without pandas.

    return RowCodec.unscaled(["x"], ["y"])


def _baselines(data: Data, validation: FixedEpisodes, test: FixedEpisodes) -> dict[str, Evaluation]:
    train = FixedEpisodes(data.test, seed=test.seed, split="train")
    return support_baselines(data, validation, test) | {"pooled": baselines.pooled(train, test)}


KIND = Kind(load=_load, codec=_codec, baselines=_baselines, draws_fits=True)
