"""Scores a run's parameters on its fixed episodes, in the targets' own units."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from metaprox.core import Meta, TaskSource
from metaprox.errors import RunError
from metaprox.evaluation import Evaluation, FixedEpisodes, baselines, evaluate, evaluate_steps
from metaprox.runs.blueprint import Blueprint, traced_values
from metaprox.runs.data import Data, for_validation
from metaprox.tasks.tables import TableTasks

Score = dict[str, float]


class DivergedError(RunError):
    """Training, or adaptation in testing, reached numbers that are not finite."""


class Scorer:
    """Evaluates as a config says. The members of a sweep share one compilation."""

    def __init__(self, config: ConfigDict, data: Data) -> None:
        self.config, self.data = config, data
        self._learners = {
            split: jax.tree_util.Partial(
                Blueprint.evaluated_learner, Blueprint.of(shaped, data.card), traced_values(config)
            )
            for split, shaped in (("validation", for_validation(config)), ("test", config))
        }
        self._adapts_in_steps = self._learners["test"]().trace is not None

    def evaluate(self, meta: Meta, split: str, *, protocol: str | None = None) -> Evaluation:
        """The predictions on the `validation` or the `test` episodes."""
        episodes = self.data.episodes(self.config, split)
        evaluation = evaluate(self._learners[split], meta, episodes, **self._options(protocol))
        return _in_own_units(self.data, evaluation)

    def adaptation_curve(self, meta: Meta) -> list[Score]:
        """The test score before adaptation and after each step of it, if there are steps."""
        count = min(self.config.eval.curve_episodes, self.config.eval.episodes)
        if not (count and self._adapts_in_steps):
            return []
        episodes = self.data.episodes(self.config, "test", count)
        steps = evaluate_steps(self._learners["test"], meta, episodes, **self._options())
        return [_score(self.data, step) for step in steps]

    def baselines(self) -> dict[str, Score]:
        """What simple predictors score on the same test episodes."""
        test, validation_count = self.config.eval, self.config.train.validation_episodes
        return _baselines(self.data, test.seed, validation_count, test.episodes)

    def _options(self, protocol: str | None = None) -> dict[str, Any]:
        protocol = protocol or self.config.eval.protocol
        return {"protocol": protocol, "chunk_size": self.config.train.task_chunk}


def _in_own_units(data: Data, evaluation: Evaluation) -> Evaluation:
    scale = (data.card.encoding or {}).get("target_scale")
    return evaluation.rescaled(np.array(scale)) if scale else evaluation


def _score(data: Data, evaluation: Evaluation) -> Score:
    return dataclasses.asdict(_in_own_units(data, evaluation).score)


def _pooled_source(data: Data) -> TaskSource:
    """Training tasks whose rows do not depend on the shape that a method trains on."""
    train, test = data.train, data.test
    if isinstance(train, TableTasks) and isinstance(test, TableTasks):
        return dataclasses.replace(train, shots=test.shots, queries=test.queries, ordered=False)
    return test  # An endless source, whose `train` stream gives other tasks.


@functools.lru_cache(maxsize=1)  # The members of a sweep share them.
def _baselines(data: Data, seed: int, validation_count: int, test_count: int) -> dict[str, Score]:
    validation = FixedEpisodes(
        data.validation, count=validation_count, seed=seed, split="validation"
    )
    test = FixedEpisodes(data.test, count=test_count, seed=seed)
    if data.card.categorical:
        evaluations = {"nearest_centroid": baselines.nearest_centroid(test)}
    else:
        evaluations = {"per_task_ridge": baselines.per_task_ridge(validation, test)}
    if data.card.kind != "images":
        train = FixedEpisodes(_pooled_source(data), seed=seed, split="train")
        evaluations["pooled"] = baselines.pooled(train, test)
    return {name: _score(data, evaluation) for name, evaluation in evaluations.items()}
