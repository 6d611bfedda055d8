"""Tasks that are groups of examples, such as farms or shops. A target means the same in each."""

import logging
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from metaprox.core import TaskSource
from metaprox.core.groups import Groups
from metaprox.errors import InputError, list_some
from metaprox.evaluation import Evaluation
from metaprox.kinds import Data, DataCard, load_splits
from metaprox.tasks import table_tasks

_SUMMARY = re.compile(r"(?i)(grand )?(totals?|sum|average|mean):?")


def data_of(config: ConfigDict, card: DataCard, splits: Mapping[str, Mapping[str, Any]]) -> Data:
    """Episodes of the tasks of each split, which has the arrays and the `names` of `Groups`."""
    in_order = bool(config.data.get("ordered") or config.data.get("order_column"))
    shots = config.eval.shots or config.data.shots
    whole = {split: Groups(**own, shots=shots, ordered=in_order) for split, own in splits.items()}

    def tasks(split: str, **shape: Any) -> TaskSource:
        rows = whole[split]
        # A method that trains without queries would otherwise never see a task's later rows.
        ordered = in_order and shape["queries"] > 0
        shape |= {"weights": rows.counts if config.data.weigh_by_size else None, "short": True}
        return table_tasks(rows.inputs, rows.targets, rows.counts, ordered=ordered, **shape)

    return Data(card=card, options={"ordered": in_order}, whole=whole, **load_splits(config, tasks))


def task_of(evaluation: Evaluation) -> np.ndarray | None:
    """The task of each episode, unless episodes were drawn from several classes."""
    origin = evaluation.origin
    return origin[:, 0] if origin is not None and origin.shape[1] == 1 else None


def check_sizes(data: Data) -> Data:
    """Refuses tasks that are all too short for their shots, and names any that are."""
    shots, splits = data.whole["test"].shots, data.whole.values()
    counts = np.concatenate([groups.counts for groups in splits])
    if counts.max() <= shots:
        raise InputError(
            f"{shots} shots and a query need {shots + 1} rows of a task, but the largest has "
            f"{counts.max()}. Lower data.shots or eval.shots, or check data.task_column."
        )
    if (short := counts <= shots).any():
        names = np.array([name for groups in splits for name in groups.names])
        if totals := [name for name in names[counts == 1].tolist() if _SUMMARY.fullmatch(name)]:
            raise InputError(f"The task {totals[0]!r} looks like a summary row. Delete it.")
        logging.getLogger(__name__).warning(
            f"{short.sum():,} of {len(counts):,} tasks have no more than {shots} rows, and use "
            f"what they have: {list_some(names[short].tolist())}."
        )
    return data
