"""Setting a config's keys from text."""

import ast
import csv
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from metaprox.configs.edits import flatten, put
from metaprox.configs.methods import METHODS
from metaprox.configs.settings import section
from metaprox.configs.user_code import own_sections
from metaprox.errors import InputError, did_you_mean

_BOOLEANS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", tuple: "a list"}


def override(config: ConfigDict, key: str, value: Any) -> None:
    """Sets a dotted `key` that `config` has. Text is read as that key's type, or as `None`.

    A section that names own code takes new keys too, which that code must accept.
    """
    keys, (owner, _, name) = flatten(config), key.rpartition(".")
    if key not in keys and owner in own_sections(config):
        literal = _literal_or_text(value) if isinstance(value, str) else value
        put(config, key, tuple(literal) if isinstance(literal, list) else literal)
        return
    if key not in keys:
        owners = [name for name, own in METHODS.items() if key in section("learner", own.keys)]
        if owners:
            method = keys.get("learner.name")
            raise InputError(f"{method} has no key {key!r}. These do: {', '.join(owners)}.")
        raise InputError(f"This config has no key {key!r}.{did_you_mean(key, keys)}")
    fields = config[owner] if owner else config
    kind = fields.get_type(name)
    try:
        fields[name] = _parse(value, kind) if isinstance(value, str) else value
    except (ValueError, TypeError, KeyError, SyntaxError):
        raise InputError(f"{key} must be {_KINDS.get(kind, 'text')}, not {value!r}.") from None


def override_all(config: ConfigDict, overrides: Mapping[str, Any]) -> None:
    """`override` with each key and value, names first, since those decide which keys exist."""
    for key in sorted(overrides, key=lambda key: not key.endswith(".name")):
        override(config, key, overrides[key])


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
        return {"true": True, "false": False}.get(text, text)
