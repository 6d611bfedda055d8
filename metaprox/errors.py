"""The errors that metaprox raises on purpose."""


class InputError(ValueError):
    """A mistake in a config, a file or an argument. The command line prints it and exits 2."""


class RunError(RuntimeError):
    """A run that could not go on: it diverged, or its folder cannot be written. Exit status 1."""
