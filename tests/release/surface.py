"""Lists what programs may rely on, one fact per line. Run it to pin new facts in `surface.txt`."""

import dataclasses
import importlib
import inspect
import pkgutil
from pathlib import Path

import metaprox
from metaprox.cli.main import COMMANDS
from metaprox.configs.base import base_config
from metaprox.configs.methods import METHODS
from metaprox.configs.overrides import flatten
from metaprox.configs.presets import FAMILIES, default_config

PINNED = Path(__file__).with_name("surface.txt")


def current():
    return {*_names(), *_flags(), *_config_keys()}


def pinned():
    return set(PINNED.read_text(encoding="utf-8").splitlines())


def _names():
    found = pkgutil.walk_packages(metaprox.__path__, "metaprox.")
    packages = [metaprox, *(importlib.import_module(m.name) for m in found if m.ispkg)]
    for package in packages:
        for name in getattr(package, "__all__", ()):
            path, value = f"{package.__name__}.{name}", getattr(package, name)
            yield path
            # A re-export is described once, under the package that defines it.
            defined_here = package is not metaprox or name.endswith("Error")
            if defined_here and getattr(value, "__module__", "").startswith("metaprox"):
                yield from _described(path, value)


def _described(path, value):
    if inspect.isfunction(value) or inspect.ismethod(value) or dataclasses.is_dataclass(value):
        yield from _parameters(path, value)
    if inspect.isclass(value):
        for name, member in vars(value).items():
            if not name.startswith("_") and isinstance(
                member, property | classmethod | type(current)
            ):
                yield f"{path}.{name}"
                yield from _described(f"{path}.{name}", getattr(value, name))


def _parameters(path, function):
    parameters = inspect.signature(function).parameters.values()
    own = [p for p in parameters if p.name != "self" and not _from_flax(function, p)]
    for place, parameter in enumerate(own):
        kind = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"position {place}"
        default = parameter.default
        shown = default.__name__ if inspect.isfunction(default) else repr(default)
        shown = "required" if default is parameter.empty else shown
        yield f"{path}({parameter.name}): {kind}, {shown}"


def _from_flax(function, parameter):
    return hasattr(function, "init_with_output") and parameter.name in ("parent", "name")


def _flags():
    for name, command in COMMANDS.items():
        yield f"command {name}"
        yield from (f"command {name} --{flag}" for flag in command.new_flags())


def _config_keys():
    """Keys with their defaults, on which the stored runs that lack a key and the digests rely."""
    yield from (f"dataset {dataset}" for dataset in FAMILIES)
    shared = flatten(base_config())
    yield from (f"config {key}: {default!r}" for key, default in shared.items())
    for kind in ("sinusoid", "images", "table"):
        for key, default in flatten(default_config(kind, "own")).items():
            if key not in shared and key != "learner.name":
                yield f"config {key} for {kind}: {default!r}"
    for method, record in METHODS.items():
        for key, default in record.section().items():
            yield f"config learner.{key} for {method}: {default!r}"


if __name__ == "__main__":
    PINNED.touch()
    PINNED.write_text("".join(f"{fact}\n" for fact in sorted(pinned() | current())), "utf-8")
