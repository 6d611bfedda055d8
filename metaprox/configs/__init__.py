"""Presets as ml-collections configs. Nothing here imports JAX, so it loads at once."""

from metaprox.configs.loading import load_config
from metaprox.configs.presets import preset

__all__ = ["load_config", "preset"]
