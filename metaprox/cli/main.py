"""The entry point: finds the command, and turns errors into one message and an exit status."""

import logging
import os
import sys
from collections.abc import Sequence

from metaprox.cli import inspecting, predicting, presets, reporting, training
from metaprox.cli.arguments import Command
from metaprox.errors import InputError, RunError, did_you_mean

# Commands import JAX only when they run, so that help answers at once.
COMMANDS = {
    "train": training.TRAIN,
    "evaluate": training.EVALUATE,
    "predict": predicting.PREDICT,
    "sweep": training.SWEEP,
    "compare": reporting.COMPARE,
    "report": reporting.REPORT,
    "inspect": inspecting.INSPECT,
    "presets": presets.PRESETS,
}
_HELP = {"-h", "--help", "--helpshort", "--helpfull"}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command. The status is 2 for a user's mistake, and 1 for a run that failed."""
    logging.basicConfig(format="metaprox: %(message)s")
    logging.getLogger("metaprox").setLevel(logging.INFO)
    try:
        status = _run(*(sys.argv[1:] if argv is None else argv) or ["help"])
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # A reader such as `head` has had enough. Python would flush again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (RunError, OSError) as error:
        return _fail(str(error), 1)
    except InputError as error:
        return _fail(str(error), 2)
    except KeyboardInterrupt as interrupt:
        return _fail(str(interrupt) or "Stopped.", 128 + getattr(interrupt, "number", 2))


def _run(name: str, *words: str) -> int:
    if name in _HELP | {"help"}:
        print(_overview())
    elif name not in COMMANDS:
        known = ", ".join(COMMANDS)
        raise InputError(f"Unknown command {name!r}.{did_you_mean(name, COMMANDS)} Use {known}.")
    elif _HELP & set(words):
        print(_help(name, COMMANDS[name]))
    else:
        return COMMANDS[name].run(COMMANDS[name].parse(name, words)) or 0
    return 0


def _fail(message: str, status: int) -> int:
    print(f"metaprox: {message}", file=sys.stderr)
    return status


def _overview() -> str:
    commands = "".join(
        f"  metaprox {name} {c.usage}\n      {c.summary}\n" for name, c in COMMANDS.items()
    )
    return (
        f"Functional meta-learning in JAX.\n\n{commands}\n"
        "To start: metaprox train --config=sinusoid --workdir=runs/sinusoid"
    )


def _help(name: str, command: Command) -> str:
    values = command.new_flags()
    flags = "".join(f"\n  --{flag}\n      {values[flag].help}" for flag in values)
    return f"metaprox {name} {command.usage}\n\n{command.summary}\n{flags}"
