"""Refuses a config that cannot work, before anything is loaded, compiled or written."""

import copy
import math
import re
from typing import Any

from ml_collections import ConfigDict

from metaprox.configs.edits import flatten, preset_of, put
from metaprox.configs.key import POSITIVE, Key, Role
from metaprox.configs.keys import EVERY_RUN
from metaprox.configs.methods import METHODS, method_of
from metaprox.configs.presets import declared_keys, family_of, keys_with, shipped_keys
from metaprox.configs.user_code import is_own
from metaprox.errors import InputError, did_you_mean


def check(config: ConfigDict) -> None:
    """Raises `InputError` for a value out of range or a senseless combination.

    A key that the config lacks gets its default.
    """
    method = config.get("learner", {}).get("name")
    if method not in METHODS and ":" not in str(method):
        raise InputError(
            f"learner.name must be a method or FILE.py:FUNCTION, not {method!r}."
            + did_you_mean(str(method), METHODS)
        )
    flat = flatten(config)
    declared = declared_keys(str(flat.get("data.name")), method)
    for name, key in declared.items():
        if name not in flat:
            put(config, name, flat.setdefault(name, key.value), is_edit=False)
        if flat[name] is None and key.value not in (None, ()):
            raise InputError(f"{name} needs a value.")
    # Own tasks keep their preset's keys. An own learner's mean what its author says.
    kept = {name: key for name, key in shipped_keys().items() if not name.startswith("learner.")}
    for name, key in (kept | declared).items():
        if flat.get(name) is not None:
            _check_value(name, key, flat[name])
    _check_combination(config, method)
    _check_encoder(config)


def with_queries(config: ConfigDict) -> ConfigDict:
    """`config`, or a copy in which an own learner gets the queries that its preset does without."""
    if config.train.queries or not is_own(config.learner.name):
        return config
    config, usual = copy.deepcopy(config), EVERY_RUN["train.queries"].default
    put(config, "train.queries", min(config.eval.queries, usual), is_edit=False)
    return config


def _check_value(name: str, key: Key, value: Any) -> None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    rule = key.allows or (POSITIVE if is_number else None)
    if rule and ((is_number and not math.isfinite(value)) or not rule.holds(value)):
        raise InputError(f"{name} must be {rule.wanted}, not {value!r}.")
    if Role.PATTERN in key.role:
        try:
            re.compile(value)
        except re.error as error:
            raise InputError(f"{name} is not a regular expression: {error}.") from None


def _check_combination(config: ConfigDict, method: str) -> None:
    model, record = config.model, method_of(method)
    if record.keeps_posterior and model.weights == "gaussian":
        raise InputError(
            f"{method} already keeps a posterior over the weights, so Gaussian weights would put "
            "a second one on top. Use model.weights=point."
        )
    if "lwta" in model.activation and any(width % model.block_size for width in model.widths):
        raise InputError(
            f"model.widths {model.widths} must be multiples of model.block_size {model.block_size}."
        )
    if model.name == "conv4" and len(model.depths or ()) not in (0, len(model.widths)):
        raise InputError(
            f"model.depths {model.depths} needs one entry for each of the widths {model.widths}. "
            "For no further layers, set model.depths=()."
        )
    started = preset_of(config)
    is_grouped = config.data.get("task_column") and family_of(config.data.name).grouped
    if is_grouped and started and not started["task_column"]:
        raise InputError("Tasks by group need other settings. Use `preset(NAME, task_column=...)`.")
    if record.needs_queries and not config.train.queries:
        raise InputError(f"{method} learns from queries, so train.queries must be at least 1.")
    if config.data.get("weigh_by_size") and config.train.tasks == 1:
        raise InputError("data.weigh_by_size has no effect unless train.tasks is above 1.")
    if config.data.get("sampler") == "meta_dataset":
        for key in filter(config.data.get, ("min_shots", "unlabelled")):
            raise InputError(f"data.sampler=meta_dataset draws the shots, so unset data.{key}.")
    if config.metric.name and not is_own(config.metric.name):
        raise InputError(f"metric.name must be FILE.py:FUNCTION, not {config.metric.name!r}.")
    if config.metric.name and config.metric.higher_is_better is None:
        raise InputError(
            "Say which way the metric goes: set metric.higher_is_better, true or false."
        )
    if config.metric.name and "policy" in config:
        raise InputError("A policy is scored by its return, so unset metric.name.")
    for size in ("ways", "shots"):
        fewest, most = config.data[f"min_{size}"], config.data.get(size)
        if fewest and most and fewest > most:
            raise InputError(f"data.min_{size} is {fewest}, above data.{size}, which is {most}.")


def _check_encoder(config: ConfigDict) -> None:
    family = family_of(config.data.name)
    if not config.model.encoder:
        if config.model.tuned_blocks or "model.encoder" in family.common:
            raise InputError("This config needs model.encoder: name a pretrained model.")
        return
    if not family.encoded:
        raise InputError(f"model.encoder is for images and text, not for {config.data.name}.")
    if config.model.name in ("conv4", "resnet12"):
        raise InputError(
            f"{config.model.name} needs pixels, and model.encoder gives vectors. Start from "
            "`metaprox.preset(NAME, encoder=...)`, or give --config.model.encoder with a preset."
        )
    if used := [name for name in keys_with(Role.PIXELS) if config.get(name)]:
        raise InputError(f"{used[0]} acts on pixels, so it cannot be set with model.encoder.")
