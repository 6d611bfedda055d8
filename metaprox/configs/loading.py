"""A config from a preset or a user's file, with overrides."""

import copy
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from metaprox.configs.checks import check, with_queries
from metaprox.configs.edits import edits_of, preset_of, put
from metaprox.configs.idle import check_idle, parameters_of
from metaprox.configs.methods import METHODS
from metaprox.configs.overrides import override, override_all
from metaprox.configs.own_modules import load_module
from metaprox.configs.own_sources import source_file
from metaprox.configs.presets import preset, shipped_keys
from metaprox.configs.settings import Settings
from metaprox.configs.user_code import blaming, is_own, own_files
from metaprox.errors import InputError

_FILE = re.compile(r"(.*?\.py)(?::(.*))?")
# A preset's other settings depend on these, and on the method.
_SHAPING = ("data.ways", "data.shots", "data.task_column", "model.encoder")


def load_config(
    source: str | ConfigDict,
    overrides: Mapping[str, Any] | None = None,
    *,
    swept: Collection[str] = (),
) -> ConfigDict:
    """The checked config of a preset, or of `FILE.py[:ARGUMENT]`, which defines `get_config`.

    A config is a preset and the edits that were made to it. An override of the method, the ways,
    the shots, the task column or the encoder selects the preset for that, and repeats the edits.

    Args:
        source: What `--config` takes, or a config to copy.
        overrides: Values, or their text, by dotted key.
        swept: The keys that a sweep varies. An edit may then suit only some of its members.
    """
    overrides = dict(overrides or {})
    if not isinstance(source, str):
        config = _adjusted(copy.deepcopy(source), overrides)
    elif file := _FILE.fullmatch(source):
        config = _adjusted(_config_file(Path(file[1]).expanduser(), source), overrides)
    else:
        config = _from_preset({"name": source}, {}, overrides)
    override_all(config, overrides)
    check(config)
    check_idle(config, overrides, swept)
    return with_queries(config)


def _adjusted(config: ConfigDict, overrides: Settings) -> ConfigDict:
    """`config`, on the preset that the `overrides` call for."""
    method, arguments = overrides.get("learner.name"), preset_of(config)
    is_other = method not in (None, config.get("learner.name"))
    if is_other and method in METHODS and not arguments:
        raise InputError("To change its method, start the config from `metaprox.preset(...)`.")
    if arguments and ((is_other and method in METHODS) or overrides.keys() & _SHAPING):
        config = _from_preset(arguments, edits_of(config), overrides)
    if is_other and is_own(str(method)):  # The keys of another own learner are not for this one.
        for key in set(config.learner) - set(parameters_of(str(method))) - {"name"}:
            if f"learner.{key}" not in shipped_keys():
                with config.unlocked():
                    del config.learner[key]
    return config


def _from_preset(arguments: Settings, edits: Settings, overrides: Settings) -> ConfigDict:
    given, arguments = {**edits, **overrides}, dict(arguments)
    if (method := overrides.get("learner.name")) in METHODS:
        arguments["method"], its_keys = method, METHODS[method].keys
        edits = {k: v for k, v in edits.items() if k[:8] != "learner." or k[8:] in its_keys}
    for name, key in (("encoder", "model.encoder"), ("task_column", "data.task_column")):
        value = given.get(key, arguments.get(name))
        arguments[name] = None if value in (None, "None") else str(value)
    config = preset(**arguments)
    if sizes := [n for n in ("ways", "shots") if f"data.{n}" in given and n in config.data]:
        for size in sizes:
            override(config, f"data.{size}", given[f"data.{size}"])
        check(config)
        config = preset(**arguments | {size: config.data[size] for size in sizes})
    for key, value in edits.items():
        put(config, key, value)
    return config


def from_file(source: str, function: str) -> Any:
    """What that function of `FILE.py[:ARGUMENT]` returns, or `None` if there is no such thing."""
    if not (file := _FILE.fullmatch(source)):
        return None
    if not (path := Path(file[1]).expanduser()).is_file():
        raise InputError(f"The config file {path} does not exist.")
    with blaming(path):
        return getattr(load_module(path), function, lambda *_: None)(*filter(None, [file[2]]))


def _config_file(path: Path, source: str) -> ConfigDict:
    config = copy.deepcopy(from_file(source, "get_config"))
    if not isinstance(config, ConfigDict):
        raise InputError(f"{path} must define get_config(), which returns a ConfigDict.")
    for section in own_files(config):
        # Code that a config file names lies beside that file, wherever the command is run.
        config[section].name = str(path.parent / Path(config[section].name).expanduser())
    if source_file(callback := config.get("train", {}).get("callback") or ""):
        config.train.callback = str(path.parent / Path(callback).expanduser())
    return config.lock()
