"""Tables: rows of features and targets, grouped into tasks by a column."""

import dataclasses
import logging
import re
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from metaprox.core import TaskSource
from metaprox.core.groups import Groups
from metaprox.datasets.tables import Schema, TableDataset, load_table
from metaprox.errors import InputError, list_some
from metaprox.evaluation import Evaluation, FixedEpisodes, baselines
from metaprox.evaluation.mixed_model import mixed_model
from metaprox.kinds import Data, DataCard, Kind, load_splits
from metaprox.kinds.kind import SPLITS, support_baselines
from metaprox.kinds.row_codec import RowCodec
from metaprox.learners.prior.frames import MAX_OUTPUTS
from metaprox.tasks import table_tasks

_SUMMARY = re.compile(r"(?i)(grand )?(totals?|sum|average|mean):?")


def _load(config: ConfigDict, dataset: TableDataset | None, like: DataCard | None) -> Data:
    data, schema = config.data, Schema.from_json(like.encoding or {}) if like else None
    in_order = bool(data.ordered or data.order_column)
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
        min_rows=1,
        seasons=data.seasons,
        schema=schema,
    )
    if schema and dataset.schema != schema:
        raise InputError("This table was not encoded as the run's. Give `load_table` its schema.")
    _say_how_short(dataset, shots := config.eval.shots or data.shots)
    whole = {s: Groups(**vars(getattr(dataset, s)), shots=shots, ordered=in_order) for s in SPLITS}

    def tasks(split: str, **shape: Any) -> TaskSource:
        rows = getattr(dataset, split)
        # A method that trains without queries would otherwise never see a task's later rows.
        ordered = in_order and shape["queries"] > 0
        return table_tasks(
            rows.inputs, rows.targets, rows.counts, ordered=ordered, short=True, **shape
        )

    card = DataCard(
        kind="table",
        fingerprint=dataset.fingerprint,
        input_shape=list(dataset.train.inputs.shape[1:]),
        outputs=dataset.train.targets.shape[1],
        categorical=dataset.schema.classes is not None,
        encoding=dataset.schema.to_json(),
    )
    return Data(card=card, options={"ordered": in_order}, whole=whole, **load_splits(config, tasks))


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


def _say_how_short(dataset: TableDataset, shots: int) -> None:
    counts = np.concatenate([getattr(dataset, split).counts for split in SPLITS])
    if counts.max() <= shots:
        raise InputError(
            f"{shots} shots and a query need {shots + 1} rows of a task, but the largest has "
            f"{counts.max()}. Lower data.shots or eval.shots, or check data.task_column."
        )
    if (short := counts <= shots).any():
        names = np.array([name for split in SPLITS for name in getattr(dataset, split).names])
        if totals := [name for name in names[counts == 1].tolist() if _SUMMARY.fullmatch(name)]:
            raise InputError(f"The task {totals[0]!r} looks like a summary row. Delete it.")
        logging.getLogger(__name__).warning(
            f"{short.sum():,} of {len(counts):,} tasks have no more than {shots} rows, and use "
            f"what they have: {list_some(names[short].tolist())}."
        )


KIND = Kind(
    load=_load,
    codec=lambda card: RowCodec(Schema.from_json(card.encoding or {})),
    baselines=_baselines,
    groups=lambda test: None if test.origin is None else test.origin[:, 0],
    units=lambda card: (card.encoding or {})["target_scale"],
    preprocessing=lambda card: RowCodec(Schema.from_json(card.encoding or {})).recipe(),
)
