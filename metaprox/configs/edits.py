"""A config that knows its preset, and which keys have been set since."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from metaprox.configs.settings import Settings


class Config(ConfigDict):
    """A `ConfigDict` whose sections record each assignment, even of the value that a key had.

    It has no attributes of its own, which could hide a key. The functions below read the record.
    """

    def __setitem__(self, key: str, value: Any) -> None:
        is_plain = isinstance(value, ConfigDict | dict) and not isinstance(value, Config)
        super().__setitem__(key, Config(value) if is_plain else value)
        _edited(self).add(key)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)  # The base class would assign every key again.


def flatten(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """The config's values by dotted key."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            flat |= {f"{key}.{inner}": leaf for inner, leaf in flatten(value).items()}
        else:
            flat[key] = value
    return flat


def put(config: ConfigDict, key: str, value: Any, *, is_edit: bool = True) -> None:
    """Sets a dotted `key`, whether or not `config` has it, and whatever its type was."""
    owner, _, rest = key.partition(".")
    if not rest or owner not in config:
        with config.unlocked(), config.ignore_type():
            config[owner] = Config() if rest else value
        if rest or not is_edit:
            _edited(config).discard(owner)
    if rest:
        put(config[owner], rest, value, is_edit=is_edit)


def edits_of(config: ConfigDict) -> dict[str, Any]:
    """By dotted key, what has been set since `mark_start`. In a plain `ConfigDict`, everything."""
    edits: dict[str, Any] = {}
    for key, value in config.items():
        if not isinstance(config, Config) or key in _edited(config):
            edits |= flatten({key: value})
        elif isinstance(value, ConfigDict):
            edits |= flatten({key: edits_of(value)})
    return edits


def mark_start(config: ConfigDict, preset: Settings | None = None) -> ConfigDict:
    """Locks `config`, which has no edits yet. `preset` has the arguments that made it, if any."""
    for part in (config, *(x for x in config.values() if isinstance(x, ConfigDict))):
        _edited(part).clear()
    vars(config)["_preset"] = preset
    return config.lock()


def preset_of(config: ConfigDict) -> Settings | None:
    """The arguments of the call to `preset` that `config` started from."""
    return vars(config).get("_preset")


def _edited(config: ConfigDict) -> set[str]:
    return vars(config).setdefault("_edited", set())
