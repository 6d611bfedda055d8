"""What the presets scored, as `experiments/presets.py` measured it."""

import hashlib
import importlib.resources
import json
from typing import Any

from ml_collections import ConfigDict

from metaprox.configs.edits import flatten
from metaprox.configs.presets import default_config


def config_digest(config: ConfigDict) -> str:
    """Identifies a config's settings, so that a changed preset no longer counts as measured.

    It leaves out the keys that are at their defaults, so that adding a key changes no digest.
    """
    defaults = flatten(default_config(config.data.name, config.learner.name))
    defaults |= {"data.path": config.data.get("path"), "data.name": None, "learner.name": None}
    settings = {key: value for key, value in flatten(config).items() if value != defaults.get(key)}
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]


def measurements() -> dict[str, dict[str, Any]]:
    """By preset name: `metric`, `mean`, `ci95`, `episodes`, `protocol`, `seconds` and more."""
    return json.loads(importlib.resources.files(__package__).joinpath("measured.json").read_bytes())


def measurement(config: ConfigDict) -> dict[str, Any] | None:
    """What exactly this config scored, if it was measured."""
    digest = config_digest(config)
    return next((entry for entry in measurements().values() if entry["config"] == digest), None)
