"""Scores a run's parameters on its fixed episodes, in the targets' own units."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from metaprox.configs.user_code import find_function, is_own, short_name
from metaprox.core import Batch, Meta, TaskSource
from metaprox.errors import RunError
from metaprox.evaluation import Evaluation, FixedEpisodes, Intervals, Metric, Temperature
from metaprox.evaluation.baselines import token_counts
from metaprox.evaluation.episodes import BLOCK
from metaprox.kinds.kind import Data, Kind
from metaprox.kinds.loading import kind_of
from metaprox.reports.scores import as_loss, score_of
from metaprox.runs.layout import mesh_of
from metaprox.runs.tracing import StaticConfig, traced_values
from metaprox.store.folder import Json


class DivergedError(RunError):
    """Training or testing reached numbers that are not finite, or training had no gradient."""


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
        self._metric = self._own_metric() if config.metric.name else None
        learner = self._learners["test"]()
        self._adapts_in_steps = learner.trace is not None
        self._knows_noise = learner.distribution is not None

    def evaluate(self, meta: Meta, split: str, *, protocol: str | None = None) -> Evaluation:
        """The predictions on the `validation` or the `test` episodes."""
        episodes = self.data.episodes(self.config, split)
        learner, options = self._learners[split], self._options(protocol)
        return self._in_own_units(self.kind.scoring.evaluate(learner, meta, episodes, **options))

    def calibrate(self, validation: Evaluation) -> Temperature | Intervals | None:
        """The calibration that suits the learner, if it predicts."""
        calibrate = self.kind.scoring.calibrate
        return calibrate(validation, with_noise=self._knows_noise) if calibrate else None

    def trace(self, meta: Meta) -> None:
        """Finds the faults that a test would, without compiling. `meta` may be only shapes."""
        episodes = self.data.episodes(self.config, "test")
        self.kind.scoring.trace(self._learners["test"], meta, episodes, **self._options())

    def adaptation_steps(self) -> int | None:
        """The steps of adapting to a test task; `None` if there are none, or none to be seen."""
        config = self.config
        if not is_own(config.learner.name):
            own = (config.learner.get(key) for key in ("test_steps", "inner_steps"))
            return next((count for count in (config.eval.steps, *own) if count is not None), None)
        # An own learner need not follow its preset's keys, so its steps are counted.
        if not self._adapts_in_steps:
            return None

        def stages(key: jax.Array, tasks: TaskSource) -> jax.Array:
            learner, support = self._learners["test"](), tasks.sample(key).support
            return learner.trace(learner.init(key, support), key, support, lambda _: jnp.zeros(()))

        return len(jax.eval_shape(stages, jax.random.key(0), self.data.tasks("test"))) - 1

    def steps(self, meta: Meta) -> list[Evaluation]:
        """The test before adaptation and after each step of it, if there are steps."""
        count = min(self.config.eval.curve_episodes, self.config.eval.episodes)
        if not (count and self._adapts_in_steps):
            return []
        episodes, learner = self.data.episodes(self.config, "test", count), self._learners["test"]
        steps = self.kind.scoring.evaluate_steps(learner, meta, episodes, **self._options())
        return list(map(self._in_own_units, steps))

    def units(self, evaluation: Evaluation, split: str) -> Json:
        """Each episode's `tasks` and `classes`, where episodes share a few and so are alike."""
        tasks, classes = self.kind.groups(evaluation), self.data.classes_of(evaluation, split)
        units = {"tasks": None if tasks is None else tasks.tolist()}
        return units if classes is None else units | {"classes": classes.tolist()}

    def loss(self, evaluation: Evaluation) -> float:
        """What chooses among checkpoints and settings. No target counts for more by its unit."""
        if scale := self.kind.units(self.data.card):
            evaluation = evaluation.rescaled(1 / np.array(scale))
        return as_loss(evaluation.score.mean, evaluation.higher_is_better)

    def record_of_validation(self, validation: Evaluation) -> Json:
        """Its score, and with several targets the `standardised` error that ranks settings."""
        record = score_of(validation.scores, self.units(validation, "validation")).to_json()
        if len(self.kind.units(self.data.card) or ()) > 1 and not self._metric:
            record["standardised"] = self.loss(validation)
        return record | {"episodes": len(validation.scores)}

    def baselines(self, units: Json | None = None) -> dict[str, Json]:
        """What simple predictors score on the test episodes, which have these `units`."""
        test, episodes = self.config.eval, self.data.episodes(self.config, "test")
        if (card := self.data.card).positions:
            found = {"token_counts": token_counts(episodes, card.outputs, self._metric)}
        else:
            counts = self.config.train.validation_episodes, test.episodes
            found = _baselines(self.kind, self.data, test.seed, *counts)
            if self._metric:
                found = {name: x.scored_by(self._metric, episodes) for name, x in found.items()}
        scores = {name: self._in_own_units(each).scores for name, each in found.items()}
        return {name: score_of(own, units or {}).to_json() for name, own in scores.items()}

    def _options(self, protocol: str | None = None) -> dict[str, Any]:
        protocol = protocol or self.config.eval.protocol
        train = self.config.train
        mesh = mesh_of(jax.local_devices()[: min(train.devices or BLOCK, BLOCK)])
        options = {"protocol": protocol, "chunk_size": train.task_chunk, "mesh": mesh}
        return options | ({"metric": self._metric} if self._metric else {})

    def _own_metric(self) -> Metric:
        """That of the `metric` keys. It sees a table's targets in their own units."""
        keys, card = self.config.metric.to_dict(), self.data.card
        name, direction = keys.pop("name"), keys.pop("higher_is_better")
        function, scale = find_function(name), np.array(self.kind.units(card) or (), "f")
        centre = np.array(self.kind.centres(card) or 0, "f")

        def score(outputs: jax.Array, batch: Batch) -> Any:
            if scale.size:
                outputs, targets = (x * scale + centre for x in (outputs, batch.targets))
                batch = dataclasses.replace(batch, targets=targets)
            return function(outputs, batch, **keys)

        return Metric(score, higher_is_better=direction, name=short_name(name))

    def _in_own_units(self, evaluation: Evaluation) -> Evaluation:
        scale = self.kind.units(self.data.card)
        return evaluation.rescaled(np.array(scale)) if scale else evaluation


@functools.lru_cache(maxsize=1)  # The members of a sweep share them.
def _baselines(
    kind: Kind, data: Data, seed: int, validations: int, tests: int
) -> dict[str, Evaluation]:
    episodes = (
        FixedEpisodes(data.tasks(split), count=count, seed=seed, split=split)
        for split, count in (("validation", validations), ("test", tests))
    )
    return kind.baselines(data, *episodes)
