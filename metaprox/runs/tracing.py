"""Splits a config into what is compiled into a program and what is passed to it."""

import dataclasses
import json
from collections.abc import Hashable
from typing import Any, Self

import jax
import numpy as np
from ml_collections import ConfigDict

from metaprox.configs.edits import flatten
from metaprox.configs.key import Role
from metaprox.configs.presets import keys_with, shipped_keys
from metaprox.core import Learner, TaskSource
from metaprox.errors import InputError
from metaprox.kinds import DataCard
from metaprox.runs.building import build_learner, build_trainer, named_functions
from metaprox.tasks import Augmented
from metaprox.training import Trainer

Traced = dict[str, Any]


def traced_values(config: ConfigDict) -> Traced:
    """The values that reach a program as arguments: the floats, the seed and the run's length."""
    floats = {
        key: np.float32(value)
        for key, value in flatten(config).items()
        if isinstance(value, float) and not key.startswith(("data.", "metric."))
        # Flax modules branch on their options, as `nn.Dropout` does on its rate.
        if not key.startswith("model.") or key in shipped_keys()
    }
    return floats | {"seed": np.int32(config.seed), "train.steps": np.int32(config.train.steps)}


def group_key(config: ConfigDict) -> Hashable:
    """Equal for the configs that differ only in floats and seed, and so can train together."""
    return _without(config, *traced_values(config)), config.train.steps


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class StaticConfig:
    """Builds a run's objects from its traced values. Equal ones share their compilations."""

    identity: Hashable
    ways: int | None
    config: ConfigDict = dataclasses.field(compare=False)
    card: DataCard = dataclasses.field(compare=False)

    @classmethod
    def of(cls, config: ConfigDict, card: DataCard, *, ways: int | None = None) -> Self:
        """The static part of `config` as it is now, for evaluating on so many `ways`."""
        static = _without(config, *traced_values(config), *keys_with(Role.ON_HOST))
        # Fine-tuning compiles an encoder's weights into the program.
        tuned = config.model.get("tuned_blocks") and json.dumps(card.encoding)
        identity = (static, named_functions(config, card), card.outputs, card.pooled_classes, tuned)
        return cls(identity=identity, ways=ways, config=ConfigDict(config.to_dict()), card=card)

    def trainer(self, values: Traced) -> Trainer:
        """The trainer, on one device."""
        return build_trainer(self._with(values), self.card)

    def augmented(self, values: Traced, tasks: TaskSource) -> TaskSource:
        """The training `tasks`, with the config's augmentation."""
        augment = self._with(values).get("augment")
        if not augment:
            return tasks
        sizes = {key: augment.get(key) for key in ("jitter", "color")}
        if not (augment.shift or augment.flip) and all(size is None for size in sizes.values()):
            return tasks
        if augment.plain_steps:
            sizes["steps"] = values["train.steps"] - augment.plain_steps
        return Augmented(source=tasks, shift=augment.shift, flip=augment.flip, **sizes)

    def evaluated_learner(self, values: Traced) -> Learner:
        """The learner for its `ways`."""
        return build_learner(self._with(values), self.card, outputs=self.ways)

    def _with(self, values: Traced) -> ConfigDict:
        loose = ConfigDict(self.config.to_dict(), type_safe=False)
        with loose.ignore_type():
            loose.update_from_flattened_dict(values)
        return loose


def _without(config: ConfigDict, *keys: str) -> str:
    def refuse(value: Any) -> None:
        raise InputError(f"A config holds numbers, text, booleans and tuples, not {value!r}.")

    return json.dumps(flatten(config) | dict.fromkeys(keys, "..."), sort_keys=True, default=refuse)
