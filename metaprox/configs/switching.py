"""A user's config with another method, or on another dataset."""

import contextlib
import inspect
import itertools
from collections.abc import Iterator
from typing import Any

from ml_collections import ConfigDict

from metaprox.configs.methods import METHODS
from metaprox.configs.overrides import flatten, put
from metaprox.configs.presets import FAMILIES, default_config, family_of, preset, shipped_keys
from metaprox.configs.user_code import find_function, is_own, short_name
from metaprox.errors import InputError

_EPISODE_KEYS = ("ways", "shots", "min_ways", "min_shots", "unlabelled")


def with_method(config: ConfigDict, method: str | None) -> ConfigDict:
    """`config`, which it may change, with the keys and settings that `method` needs.

    For a shipped method that is its preset, with the changes that `config` made to its own: the
    preset that it differs from least. Own code keeps all but the own keys that it does not take.
    """
    if method is None or "learner" not in config or method == config.learner.get("name"):
        return config
    if method not in METHODS:
        own = [key for key in config.learner if f"learner.{key}" not in shipped_keys()]
        for key in own if is_own(method) else ():
            if key not in inspect.signature(find_function(method)).parameters:
                with config.unlocked():
                    del config.learner[key]
        return config
    origins = sorted(_possible_origins(config), key=lambda origin: len(origin[1]))
    if not origins:
        raise InputError("To change its method, start the config from `metaprox.preset(...)`.")
    (name, changes), encoder = origins[0], config.model.get("encoder")
    switched = preset(name, method=method, encoder=encoder, **_shape(config, name))
    for key, value in changes.items():
        owner, _, option = key.partition(".")
        if owner != "learner" or option in METHODS[method].keys:
            put(switched, key, value)
    return switched


def on_dataset(config: ConfigDict, dataset: str) -> ConfigDict:
    """A run's `config` for testing on `dataset`, in episodes of the same shape."""
    other = default_config(dataset, config.learner.name)
    other.data.name = dataset
    settings = {k: v for k, v in family_of(dataset).common.items() if k.startswith("data.")}
    for key, value in flatten(config).items():
        owner, _, option = key.partition(".")
        shapes = option in _EPISODE_KEYS and (option in other.data or is_own(dataset))
        if owner != "data" or shapes or short_name(dataset) == short_name(config.data.name):
            settings[key] = value
    # Nothing is trained, so the dataset need not have room for the episodes of training.
    untrained = {"train.ways": None, "train.shots": None, "train.queries": config.eval.queries}
    untrained |= {
        "train.steps": 0,
        "data.mix": (),
        "data.mix_weights": (),
        "train.validation_ways": 2,
        "data.name": dataset,
    }
    for key, value in settings.items():
        put(other, key, untrained.get(key, value))
    return other.lock()


def _possible_origins(config: ConfigDict) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each preset that `config` may have started from, with what it would have changed."""
    flat, dataset, method = flatten(config), config.data.name, config.learner.name
    datasets = FAMILIES if is_own(dataset) else [dataset]
    methods = METHODS if method not in METHODS else [method]
    options = itertools.product(datasets, ["", *methods], ("", "paper"), (True, False))
    for dataset, method, schedule, shaped in options:
        name = f"{dataset}:{method},{schedule}"
        with contextlib.suppress(InputError):  # Not every combination is a preset.
            shape = _shape(config, name) if shaped else {}
            origin = flatten(preset(name, encoder=config.model.get("encoder"), **shape))
            origin |= {f"data.{size}": n for size, n in _shape(config, name).items()}
            if all(key in flat for key in origin if not key.startswith("learner.")):
                yield name, {k: v for k, v in flat.items() if k not in origin or origin[k] != v}


def _shape(config: ConfigDict, name: str) -> dict[str, Any]:
    sizes = default_config(name.partition(":")[0], "").data
    return {size: config.data.get(size) for size in ("ways", "shots") if size in sizes}
