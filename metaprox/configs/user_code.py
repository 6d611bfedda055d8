"""Finds the learner or model that a config names."""

import functools
import importlib.util
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from metaprox.errors import InputError, did_you_mean


def find_function(name: str, shipped: dict[str, str]) -> Callable[..., Any]:
    """`FILE.py:FUNCTION`, `package.module:FUNCTION`, or a `shipped` short name for one."""
    name = shipped.get(name, name)
    if ":" not in name:
        raise InputError(
            f"{name!r} is neither one of {', '.join(shipped)} nor FILE.py:FUNCTION."
            + did_you_mean(name, shipped)
        )
    try:
        if file := source_file(name):
            return getattr(_module(file.resolve(), file.read_bytes()), name.rpartition(":")[2])
        return pkgutil.resolve_name(name)
    except (OSError, ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise InputError(f"Cannot load {name}: {error}.") from None


def source_file(name: str) -> Path | None:
    """The file in `FILE.py:FUNCTION`; `None` for any other name."""
    file = name.rpartition(":")[0]
    return Path(file).expanduser() if file.endswith(".py") else None


@functools.cache
def _module(file: Path, contents: bytes) -> ModuleType:
    """The module in `file`. Caching by `contents` too lets a notebook see an edit."""
    spec = importlib.util.spec_from_loader(f"metaprox_user_{abs(hash(file))}", None)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    module.__file__ = str(file)
    exec(compile(contents, file, "exec"), vars(module))
    return module
