"""The `metaprox` command."""

from metaprox.cli.startup import start_jax

__all__ = ["start_jax"]
