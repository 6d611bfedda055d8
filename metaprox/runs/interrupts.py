"""Turns SIGTERM and Ctrl-C into a request to save and stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


class Interrupted(KeyboardInterrupt):
    """A signal stopped training, after a checkpoint was saved."""

    def __init__(self, number: int, step: int) -> None:
        name = signal.Signals(number).name
        super().__init__(f"Stopped by {name} and saved at step {step}. The same command resumes.")
        self.number = number


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collects the first SIGINT or SIGTERM in a list. A second one acts as usual."""
    received: list[int] = []
    numbers = (
        (signal.SIGINT, signal.SIGTERM)
        if threading.current_thread() is threading.main_thread()
        else ()
    )
    usual = {number: signal.getsignal(number) or signal.SIG_DFL for number in numbers}

    def note(number: Any, frame: Any) -> None:
        received.append(number)
        signal.signal(number, usual[number])

    for number in usual:
        signal.signal(number, note)
    try:
        yield received
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
