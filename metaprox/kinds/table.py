"""Tables: rows of features and targets, grouped into tasks by a column."""

import dataclasses
from typing import Any

from ml_collections import ConfigDict

from metaprox.datasets.tables import Schema, TableDataset, load_table
from metaprox.errors import InputError
from metaprox.evaluation import Evaluation, FixedEpisodes, baselines
from metaprox.evaluation.mixed_model import mixed_model
from metaprox.kinds import Data, DataCard, Kind, by_group
from metaprox.kinds.kind import SPLITS, support_baselines
from metaprox.kinds.row_codec import RowCodec
from metaprox.learners.prior.frames import MAX_OUTPUTS


def _load(config: ConfigDict, dataset: TableDataset | None, like: DataCard | None) -> Data:
    data, schema = config.data, Schema.from_json(like.encoding or {}) if like else None
    if dataset is None and not data.path:
        raise InputError("Set data.path to the CSV, TSV, Parquet or Excel file.")
    dataset = dataset or load_table(
        data.path,
        task_column=data.task_column,
        target_columns=tuple(map(str, data.target_columns or ())),
        feature_columns=tuple(map(str, data.feature_columns or ())),
        categorical_columns=tuple(map(str, data.categorical_columns or ())),
        order_column=data.order_column,
        classify=data.classify,
        decimal=data.decimal,
        split_seed=data.split_seed,
        seasons=data.seasons,
        schema=schema,
    )
    if schema and dataset.schema != schema:
        raise InputError("This table was not encoded as the run's. Give `load_table` its schema.")
    card = DataCard(
        kind="table",
        fingerprint=dataset.fingerprint,
        input_shape=list(dataset.train.inputs.shape[1:]),
        outputs=dataset.train.targets.shape[1],
        categorical=dataset.schema.classes is not None,
        encoding=dataset.schema.to_json(),
    )
    splits = {split: vars(getattr(dataset, split)) for split in SPLITS}
    return by_group.check_sizes(by_group.data_of(config, card, splits))


def _baselines(data: Data, validation: FixedEpisodes, test: FixedEpisodes) -> dict[str, Evaluation]:
    tested: Any = data.test
    # The pooled rows must not depend on the shape that a method trains on.
    shape = {"shots": tested.shots, "queries": tested.queries, "ordered": False}
    source = dataclasses.replace(data.train, **shape)  # type: ignore[type-var]
    train = FixedEpisodes(source, seed=test.seed, split="train")
    found = support_baselines(data, validation, test) | {"pooled": baselines.pooled(train, test)}
    if data.card.outputs <= MAX_OUTPUTS:
        found["mixed_model"] = mixed_model(data.whole["train"], test)
    return found


KIND = Kind(
    load=_load,
    codec=lambda card: RowCodec(Schema.from_json(card.encoding or {})),
    baselines=_baselines,
    groups=by_group.task_of,
    units=lambda card: (card.encoding or {})["target_scale"],
    centres=lambda card: (card.encoding or {})["target_mean"],
    preprocessing=lambda card: RowCodec(Schema.from_json(card.encoding or {})).recipe(),
)
