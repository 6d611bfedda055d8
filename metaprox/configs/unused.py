"""Keys that were set on purpose and would have no effect."""

import contextlib
import inspect
import itertools
import logging
from collections.abc import Callable, Collection, Mapping

from ml_collections import ConfigDict

from metaprox.configs.base import base_config
from metaprox.configs.methods import METHODS, method_of, solver_keys
from metaprox.configs.presets import FAMILIES, preset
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
# These reach a network only through its function, by their own name or inside `activation`.
_OF_ACTIVATION = ("activation", "block_size", "temperature", "winner_kl_weight")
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
    config: ConfigDict,
    given: Collection[str] = (),
    *,
    swept: Collection[str] = (),
    warns_of_depths: bool = True,
) -> None:
    """Refuses idle keys: those `given` by name, or set to what no preset has.

    Where keys are `swept`, one that this member ignores may be meant for others.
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
    model = config.model
    if has_stray_depths(model):
        unfit = f"model.depths {model.depths} needs one entry for each of the widths {model.widths}"
        if _is_meant(config, "model.depths", given):
            raise InputError(f"{unfit}.")
        if warns_of_depths:
            warn(f"The preset's {unfit}, so the network has no residual layers.")
    if "model.name" in swept:
        return
    taken = _parameters(model.name) if is_own(model.name) else ()
    _check_network(config, given, taken)
    for key, (needs, is_used) in _CONDITIONS.items():
        if f"model.{key}" in given and not is_used(model) and key not in taken:
            problem = f"model.{key} has no effect without {needs}."
            if not swept:
                raise InputError(problem)
            warn(problem)


def has_stray_depths(model: ConfigDict) -> bool:
    """Whether a `model` section's `depths` are for another number of blocks than its `widths`."""
    return model.name == "conv4" and len(model.depths) not in (0, len(model.widths))


def _parameters(name: str) -> Mapping[str, inspect.Parameter]:
    if not callable(function := find_function(name)):
        raise InputError(f"{name} is not a function.")
    return inspect.signature(function).parameters


def _check_network(config: ConfigDict, given: Collection[str], taken: Collection[str]) -> None:
    """Refuses keys that the network ignores. Those `taken` are the ones that an own one names."""
    model, defaults = config.model, base_config().model
    idle = [
        key
        for key, networks in _NETWORKS.items()
        if model.name not in networks and key not in taken and model[key] != defaults[key]
        if _is_meant(config, f"model.{key}", given)
    ]
    if is_own(model.name):
        # A config that was made for a shipped network has these, and may then name another.
        shaping = ("widths", *(() if "activation" in taken else _OF_ACTIVATION))
        idle += [key for key in shaping if f"model.{key}" in given and key not in taken]
    if idle:
        key = idle[0]
        remedy = f"it is for {' and '.join(_NETWORKS.get(key, ()))}"
        remedy = f"its function must take `{key}`" if is_own(model.name) else remedy
        raise InputError(
            f"model.{key} is set, but {short_name(model.name)} has no use for it: {remedy}."
        )


def _is_meant(config: ConfigDict, key: str, given: Collection[str]) -> bool:
    """Whether the key was set on purpose, and is not left over from the config's preset."""
    if key in given:
        return True
    datasets = FAMILIES if is_own(config.data.name) else [config.data.name]
    methods = [config.learner.name] if config.learner.name in METHODS else METHODS
    choices = ("", *methods, *(f"{m},{kind}" for m in methods for kind in ("paper", "record")))
    for options, dataset in itertools.product(choices, datasets):
        with contextlib.suppress(InputError):  # Not every combination is a preset.
            if preset(f"{dataset}:{options}")[key] == config[key]:
                return False
    return True


def _check_own_learner(config: ConfigDict, given: Collection[str]) -> None:
    """An own learner may ignore its preset's keys, but not one that was set on purpose."""
    if not is_own(config.learner.name):
        return
    taken, name = _parameters(config.learner.name), short_name(config.learner.name)
    if "samples" not in taken and (config.eval.samples or "learner.samples" in given):
        raise InputError(f"The config does not fit {name}: it takes no 'samples'.")
    keys = {key.removeprefix("learner.") for key in given if key.startswith("learner.")}
    keys -= {"name", "running_statistics", *taken}
    for key in solver_keys():
        if "test_solver" in taken or ("solver" in taken and not key.startswith("test_")):
            keys.discard(key)
    keys -= {"norm_p", "norm_q"} if "regularizer" in taken else set()
    if keys and not any(each.kind is each.VAR_KEYWORD for each in taken.values()):
        raise InputError(f"The config does not fit {name}: it takes no {min(keys)!r}.")
