"""The `metaprox` command."""

from metaprox.cli.startup import split_cpu, start_jax

__all__ = ["split_cpu", "start_jax"]
