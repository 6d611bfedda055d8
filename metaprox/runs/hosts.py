"""Keeps the processes of `jax.distributed` in agreement. With one process these are plain calls.

All processes train, but only the first reads and writes the run folder. So whatever might differ
between them, errors above all, goes through here: one that left alone would hang the others.
"""

import pickle
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from metaprox.errors import InputError, RunError

Value = TypeVar("Value")


def is_first_host() -> bool:
    """Whether this is the process that writes."""
    return jax.process_index() == 0


def gather(value: Value) -> list[Value]:
    """Each process's `value`."""
    if jax.process_count() == 1:
        return [value]
    message = pickle.dumps(value)
    longest = int(process_allgather(np.int32(len(message))).max())
    # Each length is a compilation, so there are few. Unpickling ignores the padding.
    padded = np.frombuffer(message.ljust(max(4096, 1 << longest.bit_length())), np.uint8)
    return [pickle.loads(row.tobytes()) for row in process_allgather(padded)]


def on_each_host(function: Callable[..., Value], *arguments: Any) -> Value:
    """Calls `function` in every process. If it raises in any, all of them raise."""
    try:
        value = function(*arguments)
    except (InputError, RunError, KeyboardInterrupt) as error:
        gather(error)
        raise
    except Exception as error:
        gather(RunError(f"Process {jax.process_index()} failed: {error!r}"))
        raise
    failures: list[BaseException | None] = gather(None)
    if failure := next(filter(None, failures), None):
        raise failure
    return value


def on_first_host(function: Callable[..., Value], *arguments: Any) -> Value:
    """Calls `function` in the first process only. All of them get its value or its error."""
    value: Any = on_each_host(lambda: function(*arguments) if is_first_host() else None)
    return gather(value)[0]
