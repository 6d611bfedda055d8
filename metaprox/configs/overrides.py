"""Setting a config's keys from text."""

import ast
import csv
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from metaprox.configs.methods import METHODS
from metaprox.configs.settings import section
from metaprox.errors import InputError, did_you_mean

_BOOLEANS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", tuple: "a list"}


def flatten(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """The config's values by dotted key."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            flat |= {f"{key}.{inner}": leaf for inner, leaf in flatten(value).items()}
        else:
            flat[key] = value
    return flat


def override(config: ConfigDict, key: str, value: Any) -> None:
    """Sets a dotted `key` that `config` has. Text is read as that key's type, or as `None`."""
    keys = flatten(config)
    if key not in keys:
        owners = [name for name, own in METHODS.items() if key in section("learner", own.keys)]
        if owners:
            method = keys.get("learner.name")
            raise InputError(f"{method} has no key {key!r}. These do: {', '.join(owners)}.")
        raise InputError(f"This config has no key {key!r}.{did_you_mean(key, keys)}")
    owner, _, name = key.rpartition(".")
    fields = config[owner] if owner else config
    kind = fields.get_type(name)
    try:
        fields[name] = _parse(value, kind) if isinstance(value, str) else value
    except (ValueError, TypeError, KeyError, SyntaxError):
        raise InputError(f"{key} must be {_KINDS.get(kind, 'text')}, not {value!r}.") from None


def override_all(config: ConfigDict, overrides: Mapping[str, Any]) -> None:
    """`override` with each key and value, in order."""
    for key, value in overrides.items():
        override(config, key, value)


def _parse(text: str, kind: type) -> Any:
    if text == "None":
        return None
    if kind is bool:
        return _BOOLEANS[text.lower()]
    if kind is tuple:
        return _parse_tuple(text.strip())
    if kind in (int, float, str):
        return kind(text)
    return _literal_or_text(text)


def _parse_tuple(text: str) -> tuple[Any, ...]:
    """Reads `('a', 'b')`, `(a,b)` as a shell leaves it, `a,b` or `a`."""
    if text.startswith(("(", "[")) and text.endswith((")", "]")):
        text = text[1:-1]
    cells = next(
        csv.reader([text], quotechar="'" if text.startswith("'") else '"', skipinitialspace=True),
        [],
    )
    return tuple(int(cell) if cell.isdecimal() else cell for cell in map(str.strip, cells) if cell)


def _literal_or_text(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
