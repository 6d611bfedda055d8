"""Keys that were set on purpose and would have no effect."""

import contextlib
import inspect
import logging
from collections.abc import Callable, Collection

from ml_collections import ConfigDict

from metaprox.configs.base import base_config
from metaprox.configs.methods import METHODS, method_of, solver_keys
from metaprox.configs.presets import preset
from metaprox.configs.user_code import find_function, is_own, short_name
from metaprox.errors import InputError, list_some

# The shipped networks that take each of these keys of `model`.
_NETWORKS = {
    "depths": ("conv4",),
    "downsample": ("conv4",),
    "average_pool": ("conv4",),
    "input_scaling": ("mlp",),
    "dtype": ("mlp", "conv4", "resnet12"),
}
# Keys of `model` that wait on another. A sweep over that one may leave them idle in some members.
_CONDITIONS: dict[str, tuple[str, Callable[[ConfigDict], bool]]] = {
    "block_size": ("an LWTA activation", lambda model: "lwta" in model.activation),
    "temperature": ("stochastic_lwta", lambda model: model.activation == "stochastic_lwta"),
    "initial_std": ("model.weights=gaussian", lambda model: model.weights == "gaussian"),
    "winner_kl_weight": ("model.kl", lambda model: model.kl != "none"),
    "weight_kl_weight": ("model.kl", lambda model: model.kl != "none"),
    "tuned_rate": ("model.tuned_blocks", lambda model: model.tuned_blocks > 0),
}


def check_unused(
    config: ConfigDict, given: Collection[str] = (), *, other_networks: bool = False
) -> None:
    """Refuses, or warns of, idle keys: those `given` by name, or set to what no preset has.

    In a sweep with `other_networks`, a key that this network ignores may be meant for those.
    """
    warn = logging.getLogger(__name__).warning
    _check_own_learner(config, given)
    decays = config.train.optimizer in ("adamw", "muon")
    if config.train.weight_decay and not decays and _is_meant(config, "train.weight_decay", given):
        raise InputError("train.weight_decay needs train.optimizer=adamw or muon.")
    if idle := tuple(f"learner.{key}" for key in method_of(config.learner.name).idle_keys):
        if unused := [key for key in given if key.startswith(("model.", *idle))]:
            warn(
                f"{config.learner.name} has no use for {list_some(unused)}. For a network, name a "
                "method such as prox_head."
            )
        return
    model, defaults = config.model, base_config().model
    if has_stray_depths(model):
        unfit = f"model.depths {model.depths} needs one entry for each of the widths {model.widths}"
        if _is_meant(config, "model.depths", given):
            raise InputError(f"{unfit}.")
        warn(f"The preset's {unfit}, so the network has no residual layers.")
    if is_own(model.name) or other_networks:
        return
    for key, networks in _NETWORKS.items():
        idle_here = model.name not in networks and model[key] != defaults[key]
        if idle_here and _is_meant(config, f"model.{key}", given):
            raise InputError(
                f"model.{key} is set, but {model.name} has no use for it: it is for "
                f"{' and '.join(networks)}."
            )
    for key, (needs, is_used) in _CONDITIONS.items():
        if f"model.{key}" in given and not is_used(model):
            warn(f"model.{key} has no effect without {needs}.")


def has_stray_depths(model: ConfigDict) -> bool:
    """Whether a `model` section's `depths` are for another number of blocks than its `widths`."""
    return model.name == "conv4" and len(model.depths) not in (0, len(model.widths))


def _is_meant(config: ConfigDict, key: str, given: Collection[str]) -> bool:
    """Whether the key was set on purpose, and is not left over from the config's preset."""
    if key in given or is_own(config.data.name):
        return key in given
    methods = [config.learner.name] if config.learner.name in METHODS else METHODS
    for options in ("", *methods, *(f"{method},paper" for method in methods)):
        with contextlib.suppress(InputError):  # Not every combination is a preset.
            if preset(f"{config.data.name}:{options}")[key] == config[key]:
                return False
    return True


def _check_own_learner(config: ConfigDict, given: Collection[str]) -> None:
    """An own learner may ignore its preset's keys, but not one that was set on purpose."""
    keys = {key.removeprefix("learner.") for key in given if key.startswith("learner.")}
    if not is_own(config.learner.name) or not keys - {"name"}:
        return
    taken = inspect.signature(find_function(config.learner.name)).parameters
    keys -= {"name", "samples", *taken}
    keys -= set(solver_keys()) if {"solver", "test_solver"} & set(taken) else set()
    keys -= {"norm_p", "norm_q"} if "regularizer" in taken else set()
    if keys and not any(each.kind is each.VAR_KEYWORD for each in taken.values()):
        name = short_name(config.learner.name)
        raise InputError(f"The config does not fit {name}: it takes no {min(keys)!r}.")
