"""Reinforcement learning: a shipped environment, or one that a user's function returns."""

import hashlib
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from metaprox import reinforcement
from metaprox.configs.key import Role
from metaprox.configs.presets import keys_with, shipped_keys
from metaprox.configs.user_code import call, find_function, short_name, source_file
from metaprox.errors import InputError
from metaprox.evaluation import FixedEpisodes
from metaprox.kinds import Codec, Data, DataCard, Kind, load_splits
from metaprox.kinds.kind import Scoring
from metaprox.reinforcement import Environment, EnvironmentTasks, check_environment, scoring

_SHIPPED = {name: f"metaprox.reinforcement:{name}" for name in ("navigation", "cart_pole")}


def _load(config: ConfigDict, dataset: None, like: DataCard | None) -> Data:
    _refuse_unusable(config)
    name, file = config.data.name, source_file(config.data.name)
    options = {k: v for k, v in sorted(config.data.items()) if f"data.{k}" not in shipped_keys()}
    environment = call(find_function(name, _SHIPPED), {}, options)
    if not isinstance(environment, Environment):
        raise InputError(f"{name} must return a metaprox.reinforcement.Environment.")
    identity = repr((short_name(name), options)).encode() + (file.read_bytes() if file else b"")
    card = DataCard(
        kind="environments",
        fingerprint=hashlib.sha256(identity).hexdigest()[:16],
        input_shape=list(check_environment(environment)),
        outputs=environment.actions,
        categorical=environment.categorical,
        encoding={"horizon": environment.horizon},
    )
    data = Data(card=card, **load_splits(config, lambda _, **n: EnvironmentTasks(environment, **n)))
    if not np.isfinite(scoring.random_actions(data.episodes(config, "validation")).scores).all():
        raise InputError(
            f"Under random actions, {name} gives a reward or an observation that is not finite."
        )
    return data


def _refuse_unusable(config: ConfigDict) -> None:
    keys = shipped_keys()
    if idle := [x for x in keys_with(Role.ROWS) if config.get(x) not in (keys[x].value, None, 0)]:
        raise InputError(f"{idle[0]} does not apply to reinforcement learning.")


def _codec(card: DataCard) -> Codec:
    raise InputError(
        "Prediction does not apply to reinforcement learning: this run learned a policy, which "
        "adapts by acting. In Python, metaprox.load_run(DIR).policy gives it."
    )


def _without_protocol(function: Any) -> Any:
    return lambda *arguments, protocol, **options: function(*arguments, **options)


def _baselines(data: Data, validation: FixedEpisodes, test: FixedEpisodes) -> dict[str, Any]:
    return {"random_actions": scoring.random_actions(test)}


KIND = Kind(
    load=_load,
    codec=_codec,
    baselines=_baselines,
    scoring=Scoring(
        evaluate=_without_protocol(scoring.evaluate),
        evaluate_steps=_without_protocol(scoring.evaluate_steps),
        trace=_without_protocol(scoring.trace_evaluation),
        calibrate=None,
    ),
    learners=reinforcement.__name__,
    remedy="Either the environment gave a reward or an observation that is not finite, or the "
    "steps are too long: then lower the learning rates, or set train.max_kl.",
)
