"""The `metaprox` command."""
