"""Refuses a config that cannot work, before anything is loaded, compiled or written."""

import copy
import math
import re
from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict

from metaprox.configs.base import base_config
from metaprox.configs.encoders import check_encoder
from metaprox.configs.methods import METHODS, method_of
from metaprox.configs.overrides import flatten, put
from metaprox.configs.presets import default_config, family_of, shipped_keys
from metaprox.configs.user_code import is_own
from metaprox.errors import InputError, did_you_mean, require_choice

OPTIMIZERS = ("sgd", "adam", "adamw", "rms", "momentum")
_CHOICES = {
    "model.activation": ("relu", "tanh", "leaky_relu", "gelu", "silu", "lwta", "stochastic_lwta"),
    "model.weights": ("point", "gaussian"),
    "model.kl": ("none", "closed_form", "sampled"),
    "model.dtype": ("float32", "bfloat16"),
    "learner.inner_optimizer": OPTIMIZERS,
    "learner.regularizer": ("squared_l2", "l21", "log_l21", "lp_norm"),
    "train.optimizer": (*OPTIMIZERS, "muon"),
    "train.schedule": ("cosine", "linear", "constant"),
    "eval.protocol": ("support", "single_query", "transductive"),
    "eval.checkpoint": ("best", "last"),
}
# A config may lack these, like any key whose default is empty or zero.
_OPTIONAL = ("model.tuned_rate",)
# A number is positive unless its key is here.
_RANGES: list[tuple[str, str, Callable[[float], bool]]] = [
    (r"(.*[._])?seed|train.steps", "from 0 to 2³¹ − 1", lambda x: 0 <= x < 2**31),
    (
        r".*ways|eval.episodes|train.validation_episodes|model.block_size",
        "at least 2",
        lambda x: x >= 2,
    ),
    (r"eval.curve_episodes", "0, or at least 2", lambda x: x == 0 or x >= 2),
    (
        r"data.outliers|augment.(jitter|color)|learner.initial_spread|policy.(discount|memory)",
        "from 0 to 1",
        lambda x: 0 <= x <= 1,
    ),
    (
        r".*(_weight|_decay)|train.queries|data.unlabelled|eval.steps|(augment|eval).shift"
        r"|model.tuned_blocks"
        r"|learner.(prox_strength|refinements|test_steps|inner_tolerance|damping|multi_step_until|initial_step)",
        "0 or more",
        lambda x: x >= 0,
    ),
    (r".*", "more than 0", lambda x: x > 0),
]


def check(config: ConfigDict) -> None:
    """Raises `InputError` for a missing key, a value out of range or a senseless combination."""
    flat, method = flatten(config), config.get("learner", {}).get("name")
    if method not in METHODS and ":" not in str(method):
        raise InputError(
            f"learner.name must be a method or FILE.py:FUNCTION, not {method!r}."
            + did_you_mean(str(method), METHODS)
        )
    defaults = flatten(default_config(str(flat.get("data.name")), method))
    lacking = [key for key in defaults if key not in flat and key not in _OPTIONAL]
    if lacking := [key for key in lacking if defaults[key] not in (None, 0, ())]:
        raise InputError(f"The config lacks {lacking[0]}. Start yours from `metaprox.preset(...)`.")
    for key, default in defaults.items():
        if key not in flat:  # A config that was written by hand may be older than an option.
            put(config, key, flat.setdefault(key, default))
        if flat[key] is None and default not in (None, ()):
            raise InputError(f"{key} needs a value.")
    for key, value in flat.items():
        # The options of a user's own code mean what that user says.
        if key in defaults or (key in shipped_keys() and not key.startswith("learner.")):
            _check_value(key, value)
    _check_combination(config, method)
    check_encoder(config, family_of(config.data.name))


def with_queries(config: ConfigDict) -> ConfigDict:
    """`config`, or a copy in which an own learner gets the queries that its preset does without."""
    if config.train.queries or not is_own(config.learner.name):
        return config
    config = copy.deepcopy(config)
    config.train.queries = min(config.eval.queries, base_config().train.queries)
    return config


def _check_value(key: str, value: Any) -> None:
    if key in _CHOICES:
        require_choice(key, value, _CHOICES[key])
    elif key == "model.widths":
        if not all(isinstance(width, int) and width > 0 for width in value):
            raise InputError(f"model.widths must be positive whole numbers, not {value}.")
    elif key == "model.depths":
        if not all(isinstance(depth, int) and depth >= 0 for depth in value):
            raise InputError(f"model.depths must be whole numbers from 0, not {value}.")
    elif key.endswith(".frozen") and value:
        try:
            re.compile(value)
        except re.error as error:
            raise InputError(f"{key} is not a regular expression: {error}.") from None
    elif isinstance(value, int | float) and not isinstance(value, bool):
        wanted, allows = next(rule[1:] for rule in _RANGES if re.fullmatch(rule[0], key))
        if not (math.isfinite(value) and allows(value)):
            raise InputError(f"{key} must be {wanted}, not {value}.")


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
    if record.needs_queries and not config.train.queries:
        raise InputError(f"{method} learns from queries, so train.queries must be at least 1.")
    if objection := record.objection(config.learner):
        raise InputError(f"{method} {objection}.")
    for size in ("ways", "shots"):
        fewest, most = config.data[f"min_{size}"], config.data.get(size)
        if fewest and most and fewest > most:
            raise InputError(f"data.min_{size} is {fewest}, above data.{size}, which is {most}.")
