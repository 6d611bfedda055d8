"""A config from a preset or a user's file, with overrides."""

import re
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from metaprox.configs.checks import check
from metaprox.configs.methods import METHODS
from metaprox.configs.overrides import override, override_all
from metaprox.configs.presets import preset
from metaprox.errors import InputError


def load_config(source: str, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """The checked config of a preset, or of `FILE.py[:ARGUMENT]`, which defines `get_config`.

    Args:
        source: What `--config` takes.
        overrides: Values, or their text, by dotted key. A shipped method as `learner.name` selects
            that method's preset, since each has its own keys and settings.
    """
    overrides = dict(overrides or {})
    if file := re.fullmatch(r"(.*?\.py)(?::(.*))?", source):
        config = _from_file(Path(file[1]).expanduser(), file[2] or "")
    else:
        method = overrides.get("learner.name")
        method = method if method in METHODS else None
        config = preset(source, method=method)
        # A preset's settings depend on the episode's shape, however that is given.
        shape = [size for size in ("ways", "shots") if f"data.{size}" in overrides]
        for size in shape:
            override(config, f"data.{size}", overrides[f"data.{size}"])
        if shape:
            check(config)
            config = preset(source, method=method, **{size: config.data[size] for size in shape})
    override_all(config, overrides)
    check(config)
    return config


def _from_file(path: Path, argument: str) -> ConfigDict:
    if not path.is_file():
        raise InputError(f"The config file {path} does not exist.")
    try:
        get_config = runpy.run_path(str(path)).get("get_config", lambda *_: None)
        config = get_config(argument) if argument else get_config()
    except Exception as error:  # Whatever the user's file raises is a mistake in it.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise InputError(f"In {path}{''.join(lines[-1:])}: {cause}") from error
    if not isinstance(config, ConfigDict):
        raise InputError(f"{path} must define get_config(), which returns a ConfigDict.")
    for section in ("learner", "model"):
        # Code that a config file names lies beside that file, wherever the command is run.
        if ".py:" in config.get(section, {}).get("name", ""):
            config[section].name = str(path.parent / config[section].name)
    return config.lock()
