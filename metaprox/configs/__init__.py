"""Presets as ml-collections configs. Nothing here imports JAX, so it loads at once."""

from metaprox.configs.loading import load_config
from metaprox.configs.measured import config_digest
from metaprox.configs.presets import preset

__all__ = ["config_digest", "load_config", "preset"]
