"""Splitting a command's arguments into absl flags, config overrides and paths."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from absl import flags
from absl.flags import FlagValues

from metaprox.errors import InputError, did_you_mean

_OVERRIDE = re.compile(r"--(no)?config\.([^=]+)(?:=(.*))?", re.DOTALL)
# A comma between values, not one inside a tuple.
_COMMA = re.compile(r",(?![^()\[\]]*[)\]])")


class Flag(NamedTuple):
    """A flag's help, and what absl's `DEFINE_` function of this `kind` takes."""

    about: str
    kind: str = "string"
    default: Any = None
    options: Mapping[str, Any] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments:
    """What follows the command's name."""

    flags: FlagValues
    overrides: dict[str, str]
    paths: list[str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Command:
    """One subcommand.

    Attributes:
        usage: Its arguments, as help shows them.
        summary: What it does.
        run: Does it, and returns the exit status or `None` for 0.
        flags: By name. They are defined on private `FlagValues`, never on absl's global ones.
        required: The flags that must be given.
        paths: The least and the most positional arguments.
        overrides: Whether it takes `--config.KEY=VALUE`.
    """

    usage: str
    summary: str
    run: Callable[[Arguments], int | None]
    flags: Mapping[str, Flag] = dataclasses.field(default_factory=dict)
    required: tuple[str, ...] = ()
    paths: tuple[int, float] = (0, 0)
    overrides: bool = False

    def new_flags(self) -> FlagValues:
        """Its flags, unparsed."""
        values = FlagValues()
        for name, (about, kind, default, options) in self.flags.items():
            define = getattr(flags, f"DEFINE_{kind}")
            define(name, default, help=about, flag_values=values, **(options or {}))
        return values

    def parse(self, name: str, words: Sequence[str]) -> Arguments:
        """Reads the command line, or raises `InputError`."""
        values, usage = self.new_flags(), f"Usage: metaprox {name} {self.usage}"
        try:
            words = values.read_flags_from_files(words)
            rest, overrides = _take_overrides(words) if self.overrides else (list(words), {})
            paths = values([name, *rest])[1:]
        except flags.UnrecognizedFlagError as error:
            hint = did_you_mean(error.flagname, list(values))
            raise InputError(f"{name} has no flag --{error.flagname}.{hint} {usage}") from None
        except flags.Error as error:
            raise InputError(f"{error}. {usage}") from None
        except UnicodeDecodeError:
            raise InputError("--flagfile takes a text file, with a flag on each line.") from None
        if missing := [flag for flag in self.required if not values[flag].value]:
            raise InputError(f"--{missing[0]} is missing. {usage}")
        if len(paths) > self.paths[1]:
            raise InputError(f"Unexpected argument {paths[-1]!r}. {usage}")
        if len(paths) < self.paths[0]:
            raise InputError(f"A path is missing. {usage}")
        return Arguments(flags=values, overrides=overrides, paths=paths)


def parse_grid(text: str) -> dict[str, list[str]]:
    """Reads `KEY=V1,V2;KEY=V1,V2`. A value may be a tuple in brackets."""
    grid: dict[str, list[str]] = {}
    for part in filter(str.strip, text.split(";")):
        key, _, listed = part.partition("=")
        key, values = key.strip().removeprefix("config."), [v.strip() for v in _COMMA.split(listed)]
        if not key or not all(values) or key in grid:
            raise InputError(f"The grid must be KEY=V1,V2;KEY=V1,V2, each key once, not {part!r}.")
        grid[key] = values
    return grid


def parse_settings(text: str) -> dict[str, Any]:
    """Reads submitit's `KEY=VALUE,KEY=VALUE`, or the same with semicolons. A value may hold commas.

    Each `setup` or `teardown` is a line of the job's script, `srun_args` are separated by
    spaces, and each `additional_parameters` is a `KEY=VALUE` for `sbatch`.
    """
    settings: dict[str, Any] = {}
    for part in filter(str.strip, re.split(r";|,(?=\s*[\w-]+=)", text)):
        key, value = _setting(part)
        key = key.replace("-", "_")
        if key in ("setup", "teardown"):
            settings.setdefault(key, []).append(str(value))
        elif key == "srun_args":
            settings.setdefault(key, []).extend(str(value).split())
        elif key == "additional_parameters":
            settings.setdefault(key, {}).update([_setting(str(value))])
        else:
            settings[key] = value
    return settings


def _setting(text: str) -> tuple[str, bool | int | str]:
    key, _, value = map(str.strip, text.partition("="))
    if not re.fullmatch(r"[\w-]+", key) or not value:
        raise InputError(f"Settings must be KEY=VALUE,KEY=VALUE, not {text!r}.")
    booleans = {"true": True, "false": False}
    return key, int(value) if value.isdecimal() else booleans.get(value.lower(), value)


def _take_overrides(words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    rest, overrides, remaining = [], {}, list(words)
    while remaining:
        word = remaining.pop(0)
        if not (match := _OVERRIDE.fullmatch(word)):
            rest.append(word)
            continue
        negated, key, value = match.groups()
        if value is None and not negated and remaining and not remaining[0].startswith("--"):
            value = remaining.pop(0)
        overrides[key] = str(not negated) if value is None else value
    return rest, overrides
