"""A config from a preset or a user's file, with overrides."""

import copy
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from metaprox.configs.checks import check, with_queries
from metaprox.configs.methods import METHODS
from metaprox.configs.overrides import override, override_all
from metaprox.configs.own_modules import load_module
from metaprox.configs.own_sources import source_file
from metaprox.configs.presets import preset
from metaprox.configs.switching import with_method
from metaprox.configs.unused import check_unused
from metaprox.configs.user_code import blaming, own_files
from metaprox.errors import InputError


def load_config(
    source: str | ConfigDict,
    overrides: Mapping[str, Any] | None = None,
    *,
    swept: Collection[str] = (),
) -> ConfigDict:
    """The checked config of a preset, or of `FILE.py[:ARGUMENT]`, which defines `get_config`.

    Args:
        source: What `--config` takes, or a config to copy.
        overrides: Values, or their text, by dotted key. A shipped method as `learner.name` selects
            that method's preset, since each has its own keys and settings. Of a file or a config,
            what it changed in its own preset is kept.
        swept: The keys that a sweep varies. A key may then suit only some of its members.
    """
    overrides = dict(overrides or {})
    if not isinstance(source, str):
        config = with_method(copy.deepcopy(source), overrides.get("learner.name"))
    elif file := re.fullmatch(r"(.*?\.py)(?::(.*))?", source):
        config = _from_file(Path(file[1]).expanduser(), file[2] or "")
        config = with_method(config, overrides.get("learner.name"))
    else:
        config = _from_preset(source, overrides)
    override_all(config, overrides)
    check(config)
    check_unused(config, overrides, swept=swept, warns_of_depths=bool(swept))  # Else `train` does.
    return with_queries(config)


def _from_preset(name: str, overrides: Mapping[str, Any]) -> ConfigDict:
    method = overrides.get("learner.name")
    method = method if method in METHODS else None
    encoder = overrides.get("model.encoder")
    encoder = None if encoder in (None, "None") else str(encoder)
    config = preset(name, method=method, encoder=encoder)
    # A preset's settings depend on the episode's shape, however that is given.
    shape = [n for n in ("ways", "shots") if f"data.{n}" in overrides and n in config.data]
    if not shape:
        return config
    for size in shape:
        override(config, f"data.{size}", overrides[f"data.{size}"])
    check(config)
    sizes = {size: config.data[size] for size in shape}
    return preset(name, method=method, encoder=encoder, **sizes)


def _from_file(path: Path, argument: str) -> ConfigDict:
    if not path.is_file():
        raise InputError(f"The config file {path} does not exist.")
    with blaming(path):
        get_config = getattr(load_module(path), "get_config", lambda *_: None)
        config = copy.deepcopy(get_config(argument) if argument else get_config())
    if not isinstance(config, ConfigDict):
        raise InputError(f"{path} must define get_config(), which returns a ConfigDict.")
    for section in own_files(config):
        # Code that a config file names lies beside that file, wherever the command is run.
        config[section].name = str(path.parent / Path(config[section].name).expanduser())
    if source_file(callback := config.get("train", {}).get("callback") or ""):
        config.train.callback = str(path.parent / Path(callback).expanduser())
    return config.lock()
