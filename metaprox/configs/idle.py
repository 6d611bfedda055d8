"""Refuses an edit that would have no effect. A preset's own values may lie idle."""

import inspect
from collections.abc import Collection, Iterator, Mapping

from ml_collections import ConfigDict

from metaprox.configs.edits import edits_of, put
from metaprox.configs.key import Keys, Role, Rule
from metaprox.configs.methods import SOLVER, method_of
from metaprox.configs.presets import declared_keys, shipped_keys
from metaprox.configs.user_code import find_function, is_own, short_name
from metaprox.errors import InputError

# The name of an idle key, the key that makes it so, and the message.
Idle = tuple[str, str, str]


def check_idle(
    config: ConfigDict, overridden: Collection[str] = (), swept: Collection[str] = ()
) -> None:
    """Refuses idle edits, except those that were meant for other runs, which stop being edits.

    Args:
        config: With all its edits.
        overridden: The keys that were set last. They may switch off what an earlier edit tuned.
        swept: The keys that a sweep varies. An edit may suit only some of their values.
    """
    keys = shipped_keys()
    edits = {
        name: value
        for name, value in edits_of(config).items()
        if name.startswith("learner.") or (name in keys and value != keys[name].value)
    }
    for name, cause, message in (*_of_learner(config, edits), *_of_network(config, edits)):
        # Nothing tells whether an own network was meant to take the key.
        is_displaced = cause in overridden and not (cause == "model.name" and is_own(config[cause]))
        if cause not in swept and (name in overridden or not is_displaced):
            raise InputError(message)
        put(config, name, edits[name], is_edit=False)


def parameters_of(name: str) -> Mapping[str, inspect.Parameter]:
    """Those of a user's own function."""
    if not callable(function := find_function(name)):
        raise InputError(f"{name} is not a function.")
    return inspect.signature(function).parameters


def _of_network(config: ConfigDict, edits: Collection[str]) -> Iterator[Idle]:
    network, method = config.model.name, config.learner.name
    taken = parameters_of(network) if is_own(network) else ()
    # Two methods may give one name to different keys.
    keys = shipped_keys() | declared_keys(config.data.name, method)
    for name in edits:
        key, option = keys.get(name), name.removeprefix("model.")
        if key is None or option in taken:
            continue
        if option not in (name, "encoder") and not method_of(method).has_network:
            advice = "For a network, name a method such as prox_head."
            yield name, "learner.name", f"{method} has no use for {name}. {advice}"
        elif is_own(network) and Role.NETWORK in key.role:
            problem = f"{name} is set, but {short_name(network)} has no use for it"
            yield name, "model.name", f"{problem}: its function must take `{option}`."
        elif config.get(name) != key.value:
            for cause, rule in _conditions(name, keys):
                if not rule.holds(config.get(cause)):
                    yield name, cause, f"{name} has no effect unless {cause} is {rule.wanted}."


def _conditions(name: str, keys: Keys) -> Iterator[tuple[str, Rule]]:
    """What a key needs, and what those keys need in turn."""
    for cause, rule in keys[name].needs if name in keys else ():
        yield cause, rule
        yield from _conditions(cause, keys)


def _of_learner(config: ConfigDict, edits: Collection[str]) -> Iterator[Idle]:
    if not is_own(config.learner.name):
        return
    parameters = parameters_of(config.learner.name)
    taken = {"name", "running_statistics", *parameters}
    taken |= {"norm_p", "norm_q"} if "regularizer" in taken else set()
    for key in SOLVER:
        if "test_solver" in taken or ("solver" in taken and not key.startswith("test_")):
            taken.add(key)
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    for name in edits:
        owner, _, option = name.partition(".")
        is_its = name in ("eval.samples", "learner.samples") or (
            owner == "learner" and not takes_any
        )
        if is_its and option not in taken:
            learner = short_name(config.learner.name)
            problem = f"The config does not fit {learner}: it takes no {option!r}."
            yield name, "learner.name", problem
