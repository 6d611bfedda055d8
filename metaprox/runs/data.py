"""From the `data` section of a config to task sources."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
from ml_collections import ConfigDict

from metaprox import datasets
from metaprox.core import TaskSource
from metaprox.errors import InputError
from metaprox.evaluation import FixedEpisodes
from metaprox.tasks import Pool, Sinusoids, class_tasks, table_tasks

if TYPE_CHECKING:
    from metaprox.datasets.tables import TableDataset

Dataset: TypeAlias = "datasets.ImageDataset | TableDataset"

_HOST_DEVICE_BYTES = 2**30


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataCard:
    """What a run keeps about its data, which is enough to predict without it.

    Attributes:
        kind: `sinusoid`, `images` or `table`.
        fingerprint: A hash of the pixels or cells, and of the split.
        input_shape: The shape of one input.
        outputs: The number of classes or targets in a training episode.
        categorical: Whether the targets are classes.
        pooled_classes: For images, the number of training classes.
        encoding: For images their `Preprocessing`, and for a table its `Schema`, as JSON.
    """

    kind: str
    fingerprint: str
    input_shape: list[int]
    outputs: int
    categorical: bool
    pooled_classes: int | None = None
    encoding: dict[str, Any] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Data:
    """A dataset's card and the task sources of its three splits."""

    card: DataCard
    train: TaskSource
    validation: TaskSource
    test: TaskSource

    def episodes(self, config: ConfigDict, split: str, count: int | None = None) -> FixedEpisodes:
        """The fixed episodes of a split."""
        usual = config.eval.episodes if split == "test" else config.train.validation_episodes
        tasks = getattr(self, split)
        return FixedEpisodes(tasks, count=count or usual, seed=config.eval.seed, split=split)


def episode_shape(config: ConfigDict, section: str) -> dict[str, int]:
    """The ways, shots and queries of `train` or `eval`, which inherit those of `data`."""
    own = config[section]
    sizes = {size: own[size] or config.data[size] for size in ("ways", "shots") if size in own}
    return sizes | {"queries": own.queries}


def load_data(config: ConfigDict, dataset: Dataset | None = None) -> Data:
    """Opens the config's dataset, or uses `dataset`, and checks that every episode fits."""
    name = config.data.name
    kind = name if name in ("sinusoid", "table") else "images"
    given = "images" if isinstance(dataset, datasets.ImageDataset) else "table"
    if dataset is not None and given != kind:
        raise InputError(f"This dataset needs the `{given}` preset, not `{name}`.")
    if kind == "sinusoid":
        return _sinusoids(config)
    return (_table if kind == "table" else _images)(config, dataset)


def _sinusoids(config: ConfigDict) -> Data:
    family = config.data.family
    train = Sinusoids(family=family, **episode_shape(config, "train"))  # type: ignore[arg-type]
    test = Sinusoids(family=family, even_queries=True, **episode_shape(config, "eval"))
    card = DataCard(
        kind="sinusoid", fingerprint=family, input_shape=[1], outputs=1, categorical=False
    )
    source = Pool(source=train, size=config.data.pool) if config.data.pool else train
    return Data(card=card, train=source, validation=test, test=test)


def _images(config: ConfigDict, dataset: Any) -> Data:
    data = config.data
    dataset = dataset or datasets.load_images(
        data.name,
        path=data.path,
        split=data.split,
        size=data.image_size,
        channels=data.channels,
        invert=data.invert,
        channel_order=data.channel_order,
        split_seed=data.split_seed,
        min_classes=data.ways,
    )

    def tasks(split: str, **shape: Any) -> TaskSource:
        classes = getattr(dataset, split)
        if split == "train":
            augment = config.augment
            shape |= {"rotated": augment.rotated_classes, "mirrored": augment.mirrored_classes}
            shape |= {"outliers": data.outliers}
        else:
            # Rotated test classes are part of Vinyals's protocol, and of no other.
            shape |= {"rotated": data.split == "vinyals"}
        stream = classes.images.nbytes > _device_bytes() if data.stream is None else data.stream
        return class_tasks(
            classes.images, classes.counts, names=classes.names, stream=stream, **shape
        )

    splits = _splits(config, tasks)
    card = DataCard(
        kind="images",
        fingerprint=dataset.fingerprint,
        input_shape=list(dataset.preprocessing.shape),
        outputs=splits["train"].ways,
        categorical=True,
        pooled_classes=splits["train"].classes,
        encoding=dataclasses.asdict(dataset.preprocessing),
    )
    return Data(card=card, **splits)


def _table(config: ConfigDict, dataset: Any) -> Data:
    from metaprox.datasets import tables  # pandas is slow to import, and only tables need it.

    data = config.data
    if dataset is None and not data.path:
        raise InputError("Set data.path to the CSV, TSV or Parquet file.")
    dataset = dataset or tables.load_table(
        data.path,
        task_column=data.task_column,
        target_columns=tuple(map(str, data.target_columns or ())),
        feature_columns=tuple(map(str, data.feature_columns or ())),
        categorical_columns=tuple(map(str, data.categorical_columns or ())),
        order_column=data.order_column,
        classify=data.classify,
        decimal=data.decimal,
        split_seed=data.split_seed,
        min_rows=data.shots + 1,
    )

    def tasks(split: str, **shape: Any) -> TaskSource:
        rows = getattr(dataset, split)
        # A method that trains without queries would otherwise never see a task's later rows.
        ordered = bool((data.ordered or data.order_column) and shape["queries"])
        return table_tasks(
            rows.inputs, rows.targets, rows.counts, names=rows.names, ordered=ordered, **shape
        )

    card = DataCard(
        kind="table",
        fingerprint=dataset.fingerprint,
        input_shape=list(dataset.train.inputs.shape[1:]),
        outputs=dataset.train.targets.shape[1],
        categorical=dataset.schema.classes is not None,
        encoding=dataset.schema.to_json(),
    )
    return Data(card=card, **_splits(config, tasks))


def for_validation(config: ConfigDict) -> ConfigDict:
    """`config` with the episode shape of validation under `eval`."""
    config = config.copy_and_resolve_references()
    if ways := config.train.get("validation_ways"):
        config.eval.ways = min(ways, episode_shape(config, "eval")["ways"])
    return config


def _splits(config: ConfigDict, tasks: Callable[..., TaskSource]) -> dict[str, Any]:
    sources = {"train": config, "validation": for_validation(config), "test": config}
    splits = {}
    for split, source in sources.items():
        section = "train" if split == "train" else "eval"
        shape = episode_shape(source, section)
        try:
            splits[split] = tasks(split, **shape)
        except InputError as error:
            keys = [f"{section if config[section][size] else 'data'}.{size}" for size in shape]
            keys[-1:] = ["train.queries and eval.queries"]
            raise InputError(f"In the {split} split: {error} Lower {', or '.join(keys)}.") from None
    return splits


@functools.cache
def _device_bytes() -> int:
    """The most that one split may take on the device, leaving room for the others and the model."""
    statistics = jax.local_devices()[0].memory_stats()
    return statistics["bytes_limit"] // 3 if statistics else _HOST_DEVICE_BYTES
