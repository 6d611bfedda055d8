"""The entry point: finds the command, and turns errors into one message and an exit status."""

import codecs
import io
import logging
import os
import re
import sys
from collections.abc import Sequence
from typing import Any

from metaprox.cli import describing, predicting, training
from metaprox.cli.arguments import Command
from metaprox.errors import InputError, RunError, did_you_mean

# Commands import JAX only when they run, so that help answers at once.
COMMANDS = {
    "train": training.TRAIN,
    "evaluate": training.EVALUATE,
    "predict": predicting.PREDICT,
    "export": predicting.EXPORT,
    "sweep": training.SWEEP,
    "compare": describing.COMPARE,
    "report": describing.REPORT,
    "trust": training.TRUST,
    "inspect": describing.INSPECT,
    "presets": describing.PRESETS,
}
_HELP = {"-h", "--help", "--helpshort", "--helpfull"}
_IN_ASCII = {"→": "->", "−": "-", "±": "+/-", "×": "x", "≤": "<=", "≥": ">=", "–": "-", "…": "..."}
_OUT_OF_MEMORY = re.compile(r"(?i:out of memory)|RESOURCE_EXHAUSTED.*(?i:memory|allocat)")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command. The status is 2 for a user's mistake, and 1 for a run that failed."""
    codecs.register_error("metaprox", _spell_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="metaprox")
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
    except (MemoryError, RuntimeError, ValueError) as error:  # JAX raises the last two.
        if not (isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error))):
            raise
        cause = str(error).partition("\n")[0].rstrip(".") or "MemoryError"
        return _fail(
            f"The memory ran out ({cause}). Stop other programs that use it, or ask for less at "
            "once: a lower train.task_chunk or train.member_chunk, or fewer queries or examples.",
            1,
        )


def _spell_out(error: Any) -> tuple[str, int]:
    """Stands in for what a stream cannot encode, such as an arrow or a file name's stray byte."""
    failed = error.object[error.start : error.end]
    return "".join(_IN_ASCII.get(x) or ascii(x)[1:-1] for x in failed), error.end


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
        "To start: metaprox train --config=sinusoid:minibatch_prox --workdir=runs/prox"
    )


def _help(name: str, command: Command) -> str:
    values = command.new_flags()
    flags = "".join(f"\n  --{flag}\n      {values[flag].help}" for flag in values)
    return f"metaprox {name} {command.usage}\n\n{command.summary}\n{flags}"
