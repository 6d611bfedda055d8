"""What a kind of data tells the rest of metaprox."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from metaprox.core import TaskSource
from metaprox.core.groups import Groups
from metaprox.datasets.images.types import SPLITS
from metaprox.errors import InputError
from metaprox.evaluation import (
    Evaluation,
    FixedEpisodes,
    baselines,
    calibrate,
    evaluate,
    evaluate_steps,
)
from metaprox.evaluation.scoring import trace_evaluation
from metaprox.kinds.codec import Codec
from metaprox.store.card import DataCard


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Data:
    """A dataset, as task sources.

    Attributes:
        card: What a run keeps of it.
        train: The source to meta-train on.
        validation: The one that chooses the checkpoint and fits the calibration.
        test: The one to score on.
        shapes: By split, its ways, shots and queries; by default those that the config asks for.
        options: What else sets these episodes apart. Results are compared only on equal ones.
        held_out: The names of the validation and the test classes, by split, where they have any.
        whole: By split, all the rows of its tasks, where there are finitely many.
        frozen: Under an encoder, the same episodes as its untouched vectors, if they are not those.
        source: The `data.name` and absolute `data.path` that it was read from, unless given whole.
        reshape: Gives a source the config's variable ways and shots, and its unlabelled rows.
    """

    card: DataCard
    train: TaskSource
    validation: TaskSource
    test: TaskSource
    shapes: Mapping[str, Mapping[str, int]] = dataclasses.field(default_factory=dict)
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    held_out: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    whole: Mapping[str, Groups] = dataclasses.field(default_factory=dict)
    frozen: Data | None = None
    source: tuple[str, object] | None = None
    reshape: Callable[[TaskSource], TaskSource] = lambda source: source

    def tasks(self, split: str) -> TaskSource:
        """The source that a run draws a split's episodes from."""
        return self.reshape(getattr(self, split))

    def episodes(self, config: ConfigDict, split: str, count: int | None = None) -> FixedEpisodes:
        """The fixed episodes of a split."""
        usual = config.eval.episodes if split == "test" else config.train.validation_episodes
        tasks = self.tasks(split)
        return FixedEpisodes(tasks, count=count or usual, seed=config.eval.seed, split=split)

    def classes_of(self, evaluation: Evaluation, split: str) -> np.ndarray | None:
        """`[episodes, ways]`, if the split's classes are known. An alphabet counts as one class."""
        names = self.held_out.get(split)
        if not names or evaluation.origin is None:
            return None
        if self.options.get("within_alphabet"):
            names = [name.rpartition("/")[0] for name in names]
        return np.unique(names, return_inverse=True)[1][evaluation.origin % len(names)]


def support_baselines(
    data: Data, validation: FixedEpisodes, test: FixedEpisodes
) -> dict[str, Evaluation]:
    """The simple predictor that learns from each support set alone."""
    if data.card.categorical:
        return {"nearest_centroid": baselines.nearest_centroid(test)}
    return {"per_task_ridge": baselines.per_task_ridge(validation, test)}


class Scoring(NamedTuple):
    """How a kind's learners are tested, by functions like those of `metaprox.evaluation`.

    What they give has a `metric`, `scores` and a `score`. `calibrate` is `None` where nothing is
    predicted.
    """

    evaluate: Callable[..., Any] = evaluate
    evaluate_steps: Callable[..., list[Any]] = evaluate_steps
    trace: Callable[..., None] = trace_evaluation
    calibrate: Callable[..., Any] | None = calibrate


@dataclasses.dataclass(frozen=True, kw_only=True)
class Kind:
    """A kind of data, as functions.

    Attributes:
        load: `(config, dataset, like) -> Data`. `dataset` is what a caller gave in memory, and
            `like` the card of a run of this kind whose encoding to use; either may be `None`.
        codec: From a run's card, what encodes new examples and decodes their predictions.
        baselines: `(data, validation episodes, test episodes) ->` simple predictors, by name.
        groups: From an evaluation, the task of each episode, where episodes share a few tasks.
        units: From a run's card, what to multiply each target by to give it its own units.
        centres: Likewise, what to add after that.
        preprocessing: From a run's card, as JSON, how to make an exported predictor's inputs.
        draws_fits: Whether inputs are single numbers, in order, to draw a fit against.
        scoring: How its learners are tested.
        learners: The module that has its form of each shipped method, with `{}` for the name.
        remedy: What to tell the user of a run that diverges.
    """

    load: Callable[[ConfigDict, Any, DataCard | None], Data]
    codec: Callable[[DataCard], Codec]
    baselines: Callable[[Data, FixedEpisodes, FixedEpisodes], dict[str, Any]] = support_baselines
    groups: Callable[[Evaluation], np.ndarray | None] = lambda _: None
    units: Callable[[DataCard], list[float] | None] = lambda _: None
    centres: Callable[[DataCard], list[float] | None] = lambda _: None
    preprocessing: Callable[[DataCard], dict[str, Any]] = lambda card: card.encoding or {}
    draws_fits: bool = False
    scoring: Scoring = dataclasses.field(default_factory=Scoring)
    learners: str = "metaprox.learners.{}"
    remedy: str = "Lower the learning rates, or set train.clip_norm."


def episode_shape(config: ConfigDict, split: str) -> dict[str, int]:
    """The ways, shots and queries of a split. `train` and `eval` inherit those of `data`."""
    own = config.train if split == "train" else config.eval
    sizes = ("shots",) if config.data.get("task_column") else ("ways", "shots")
    shape = {size: own.get(size) or config.data[size] for size in sizes if size in config.data}
    if split == "validation" and "ways" in shape and (most := config.train.get("validation_ways")):
        shape["ways"] = min(shape["ways"], most)
    return shape | {"queries": own.queries}


def load_splits(config: ConfigDict, tasks: Callable[..., TaskSource]) -> dict[str, Any]:
    """By split, `tasks(split, **shape)`. Where that refuses, it adds which keys to lower."""
    splits = {}
    for split in SPLITS:
        shape, section = episode_shape(config, split), "train" if split == "train" else "eval"
        try:
            splits[split] = tasks(split, **shape)
        except InputError as error:
            keys = [f"{section if config[section].get(size) else 'data'}.{size}" for size in shape]
            keys[-1:] = ["train.queries and eval.queries"]
            raise InputError(f"In the {split} split: {error} Lower {', or '.join(keys)}.") from None
    return splits
