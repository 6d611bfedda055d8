"""The forms that suit an accelerator, and how to turn each on or off. None changes an answer."""

import os

from metaprox.errors import require_choice

SWITCHES = ("patches", "graphs", "resident", "loop_free", "unroll")


def is_on(name: str, *, platform: str | None = None) -> bool:
    """Whether a switch is on: as `METAPROX_NAME=on|off` says, or else everywhere but on a CPU.

    Programs are traced once, so set the variables before the first is.
    """
    if value := os.environ.get(variable := f"METAPROX_{name.upper()}"):
        require_choice(variable, value, ("on", "off"))
        return value == "on"
    if platform is None:
        import jax  # The command line asks about graphs before it may start JAX.

        platform = jax.default_backend()
    return platform != "cpu"
