"""Finds and calls the functions that a config names: for its data, model, learner and metric."""

import contextlib
import inspect
import pkgutil
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from metaprox.configs.own_modules import load_module
from metaprox.configs.own_sources import source_file
from metaprox.errors import InputError, RunError, did_you_mean


def is_own(name: str) -> bool:
    """Whether a name is `FILE.py:FUNCTION` or `package.module:FUNCTION`."""
    return ":" in name and not name.startswith("tfds/")


def short_name(name: str) -> str:
    """What results call it: for own code, the function's name."""
    return name.rpartition(":")[2] if is_own(name) else name


def own_sections(config: ConfigDict) -> list[str]:
    """The sections whose `name` is own code."""
    sections = ("data", "model", "learner", "metric")
    return [name for name in sections if is_own(str(config.get(name, {}).get("name")))]


def own_files(config: ConfigDict) -> dict[str, Path]:
    """By section, the files among those."""
    files = {section: source_file(config[section].name) for section in own_sections(config)}
    return {section: file for section, file in files.items() if file}


def own_code(config: ConfigDict) -> list[Path]:
    """What `blaming` takes: the files, and the names of any installed functions."""
    names = (config[section].name for section in own_sections(config))
    return [source_file(name) or Path(name) for name in names]


def own_names(config: ConfigDict) -> dict[str, str]:
    """By dotted key, all the own code that a config names: that of its sections, and a callback."""
    names = {f"{section}.name": config[section].name for section in own_sections(config)}
    callback = config.train.get("callback") or ""
    return names | ({"train.callback": callback} if is_own(callback) else {})


def withheld(name: str, reason: str) -> str:
    """What stands in a config for code that must not run. Any use of it raises the `reason`."""
    return f"<{reason}>:{short_name(name)}"


def refuse_withheld(name: str) -> None:
    """Raises that reason, if `name` is such a stand-in."""
    if name.startswith("<"):
        raise InputError(name.rpartition(":")[0].strip("<>"))


def find_function(name: str, shipped: Mapping[str, str] | None = None) -> Any:
    """`FILE.py:FUNCTION`, `package.module:FUNCTION`, or a `shipped` short name for one."""
    shipped = shipped or {}
    name = shipped.get(name, name)
    if not is_own(name):
        known = f"neither one of {', '.join(shipped)} nor" if shipped else "not"
        raise InputError(f"{name!r} is {known} FILE.py:FUNCTION.{did_you_mean(name, shipped)}")
    refuse_withheld(name)
    file = source_file(name)
    with blaming(*filter(None, [file])):
        try:
            if file:
                return getattr(load_module(file), short_name(name))
            return pkgutil.resolve_name(name)
        except (OSError, ImportError, AttributeError, SyntaxError, ValueError) as error:
            raise InputError(f"Cannot load {name}: {error}.") from None


def call(
    function: Callable[..., Any], offered: Mapping[str, Any], required: Mapping[str, Any]
) -> Any:
    """Calls `function` with those of `offered` that it names, and with all of `required`."""
    try:
        signature = inspect.signature(function)
        named = {key: value for key, value in offered.items() if key in signature.parameters}
        bound = signature.bind(**named | dict(required))
    except TypeError as error:
        name = getattr(function, "__name__", function)
        raise InputError(f"The config does not fit {name}: {error}.") from None
    return function(*bound.args, **bound.kwargs)


@contextlib.contextmanager
def blaming(*files: Path) -> Iterator[None]:
    """Takes whatever is raised for a mistake in a user's `files`, if there are any."""
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        paths = {file.resolve() for file in files}
        lines = [f"{f.filename}, line {f.lineno}" for f in frames if Path(f.filename) in paths]
        if not files or (isinstance(error, InputError | RunError) and not lines):
            raise
        place = lines[-1] if lines else " or ".join(map(str, dict.fromkeys(files)))
        # JAX follows the cause with paragraphs of advice.
        cause = " ".join(f"{type(error).__name__}: {error}".partition("\n\n")[0].split())
        raise InputError(f"In {place}: {cause}") from error
