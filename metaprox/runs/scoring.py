"""Scores a run's parameters on its fixed episodes, in the targets' own units."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from metaprox.core import Meta
from metaprox.errors import RunError
from metaprox.evaluation import (
    Evaluation,
    FixedEpisodes,
    Intervals,
    Temperature,
    calibrate,
    evaluate,
    evaluate_steps,
)
from metaprox.evaluation.scoring import trace_evaluation
from metaprox.kinds.kind import Data, Kind
from metaprox.kinds.loading import kind_of
from metaprox.runs.tracing import StaticConfig, traced_values
from metaprox.store.folder import Json


class DivergedError(RunError):
    """Training, or adaptation in testing, reached numbers that are not finite."""


class Scorer:
    """Evaluates as a config says. The members of a sweep share one compilation."""

    def __init__(self, config: ConfigDict, data: Data) -> None:
        self.config, self.data, self.kind = config, data, kind_of(config, data.card)
        self._learners = {
            split: jax.tree_util.Partial(
                StaticConfig.evaluated_learner,
                StaticConfig.of(config, data.card, ways=data.shapes[split].get("ways")),
                traced_values(config),
            )
            for split in ("validation", "test")
        }
        learner = self._learners["test"]()
        self._adapts_in_steps = learner.trace is not None
        self._knows_noise = learner.distribution is not None

    def evaluate(self, meta: Meta, split: str, *, protocol: str | None = None) -> Evaluation:
        """The predictions on the `validation` or the `test` episodes."""
        episodes = self.data.episodes(self.config, split)
        evaluation = evaluate(self._learners[split], meta, episodes, **self._options(protocol))
        return self._in_own_units(evaluation)

    def calibrate(self, validation: Evaluation) -> Temperature | Intervals:
        """The calibration that suits the learner."""
        return calibrate(validation, with_noise=self._knows_noise)

    def trace(self, meta: Meta) -> None:
        """Finds the faults that a test would, without compiling. `meta` may be only shapes."""
        episodes = self.data.episodes(self.config, "test")
        trace_evaluation(self._learners["test"], meta, episodes, **self._options())

    def adaptation_curve(self, meta: Meta) -> list[Json]:
        """The test score before adaptation and after each step of it, if there are steps."""
        count = min(self.config.eval.curve_episodes, self.config.eval.episodes)
        if not (count and self._adapts_in_steps):
            return []
        episodes = self.data.episodes(self.config, "test", count)
        steps = evaluate_steps(self._learners["test"], meta, episodes, **self._options())
        return list(map(self._score, steps))

    def baselines(self) -> dict[str, Json]:
        """What simple predictors score on the same test episodes."""
        test, validation_count = self.config.eval, self.config.train.validation_episodes
        found = _baselines(self.kind, self.data, test.seed, validation_count, test.episodes)
        return {name: self._score(evaluation) for name, evaluation in found.items()}

    def _options(self, protocol: str | None = None) -> dict[str, Any]:
        protocol = protocol or self.config.eval.protocol
        return {"protocol": protocol, "chunk_size": self.config.train.task_chunk}

    def _in_own_units(self, evaluation: Evaluation) -> Evaluation:
        scale = self.kind.units(self.data.card)
        return evaluation.rescaled(np.array(scale)) if scale else evaluation

    def _score(self, evaluation: Evaluation) -> Json:
        return dataclasses.asdict(self._in_own_units(evaluation).score)


@functools.lru_cache(maxsize=1)  # The members of a sweep share them.
def _baselines(
    kind: Kind, data: Data, seed: int, validations: int, tests: int
) -> dict[str, Evaluation]:
    episodes = (
        FixedEpisodes(data.tasks(split), count=count, seed=seed, split=split)
        for split, count in (("validation", validations), ("test", tests))
    )
    return kind.baselines(data, *episodes)
