"""Inputs of several parts as NumPy records, which the host indexes and pads like any other rows.

A field is named by its part's path, such as `image` or `about/[0]/.age`: a dictionary's key, a
place in a tuple, and an attribute. So a run rebuilds its inputs without the code that made them.
"""

import collections
import re
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from metaprox.core.inputs import Inputs
from metaprox.errors import InputError
from metaprox.store.card import DataCard

_CLASSES: dict[tuple[str, ...], Any] = {}


def named_parts(inputs: Inputs, *, lists: bool = True) -> dict[str, Any]:
    """The arrays by their fields' names. A lone array has the name ''.

    Without `lists`, a list is an array and no container.
    """

    def step(key: Any) -> str:
        if not isinstance(key, jax.tree_util.DictKey):
            return re.sub(r"<flat index (\d+)>", r"\1", str(key))
        if not (isinstance(key.key, str) and re.fullmatch(r"[^./\[][^/]*", key.key)):
            raise InputError(f"A run cannot store the key {key.key!r} of its inputs. Use a word.")
        return key.key

    found = jax.tree.leaves_with_path(inputs, is_leaf=lambda x: not lists and type(x) is list)
    return {"/".join(map(step, path)): x for path, x in found}


def assembled(parts: Mapping[str, Any]) -> Inputs:
    """The inverse of `named_parts`, with a named tuple for whatever had attributes."""
    if "" in parts:
        return parts[""]
    below: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    for name, part in parts.items():
        first, _, rest = name.partition("/")
        below[first][rest] = part
    children = {name: assembled(own) for name, own in below.items()}
    if (mark := next(iter(children))[0]) == ".":
        fields = tuple(name[1:] for name in children)
        return _CLASSES.setdefault(fields, collections.namedtuple("Inputs", fields))(
            *children.values()
        )
    return tuple(children.values()) if mark == "[" else children


def row_type(card: DataCard) -> np.dtype:
    """That of a run's inputs on the host."""
    fields = [
        (name, kind, tuple(shape)) for name, (shape, kind) in (card.input_parts or {}).items()
    ]
    return np.dtype(fields or card.input_type)


def unpacked(rows: np.ndarray) -> Inputs:
    """Records as the pytree that a model takes. Other arrays stay as they are."""
    return assembled({name: rows[name] for name in rows.dtype.names}) if rows.dtype.names else rows
