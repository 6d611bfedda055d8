"""The errors that metaprox raises on purpose."""

import difflib
import importlib.util
from collections.abc import Collection, Sequence
from typing import TypeVar

_Sound = TypeVar("_Sound")


ALIASES: dict[str, str] = {}
"""By private folder, the URL of the bucket that it is a copy of."""


def spoken(text: str) -> str:
    """`text`, with the folders that a user knows by their URLs named so."""
    for folder, url in ALIASES.items():
        text = text.replace(folder, url)
    return text


class _SpokenError(Exception):
    def __str__(self) -> str:
        return spoken(super().__str__())


class InputError(_SpokenError, ValueError):
    """A mistake in a config, a file or an argument. The command line prints it and exits 2."""


class RunError(_SpokenError, RuntimeError):
    """A run that could not go on: it diverged, or its folder cannot be written. Exit status 1."""


def checked(result: _Sound | InputError) -> _Sound:
    """One of a stream of results that may be errors, which is raised if it is one."""
    if isinstance(result, InputError):
        raise result
    return result


def require_extra(extra: str, module: str) -> None:
    """Refuses to go on without the `module` that this extra of metaprox installs."""
    if not importlib.util.find_spec(module):
        raise InputError(f"This needs {module}. In metaprox's checkout: pip install '.[{extra}]'")


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuses a `value` of `name` that is not among `choices`."""
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


def list_some(items: Sequence[str], *, limit: int = 5) -> str:
    """The first few `items` and how many more there are, for a message."""
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more


def did_you_mean(word: str, known: Collection[str]) -> str:
    """A sentence, with a leading space, that suggests the nearest of `known`; or nothing."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""
