"""Which code this user has run or trusted.

The record lies in the user's state folder, so nothing in a run folder can add to it. It goes by the
code's contents, so a run may be moved or copied.
"""

import hashlib
from pathlib import Path

import platformdirs

from metaprox.configs.own_sources import read_source, source_file
from metaprox.configs.user_code import short_name
from metaprox.errors import RunError


def is_trusted(name: str, trained_with: str | None) -> bool:
    """Whether this function may run, as it is now, for a run that has that fingerprint of it."""
    return _mark(name, trained_with).exists()


def add_trust(name: str, trained_with: str | None) -> None:
    """Lets it run from now on."""
    mark = _mark(name, trained_with)
    try:
        if not mark.exists():
            mark.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            mark.touch()
    except OSError as error:
        raise RunError(
            f"Cannot record in {mark.parent} that you trust {name}: {error.strerror}. Set "
            "XDG_STATE_HOME to a folder of your own."
        ) from None


def _mark(name: str, trained_with: str | None) -> Path:
    # The function counts too: a trusted file may have imported a harmful one.
    function = short_name(name) if source_file(name) else name
    identity = repr((function, read_source(name).fingerprint, trained_with)).encode()
    folder = platformdirs.user_state_path("metaprox") / "trusted-1"
    return folder / hashlib.sha256(identity).hexdigest()
