"""Turns SIGTERM and Ctrl-C into a request to save and stop."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any, Self

# Wrappers such as `timeout` pass one signal on twice.
_ECHO_SECONDS = 1.0


class Interrupted(KeyboardInterrupt):
    """Signal `number` stopped a run, which has a checkpoint at `step`."""

    def __init__(self, number: int, step: int) -> None:
        super().__init__(number, step)
        self.number, self.step = number, step

    def __str__(self) -> str:
        name = signal.Signals(self.number).name
        return f"Stopped by {name} and saved at step {self.step}. The same command resumes."


class DeferredSignals:
    """A context in which SIGINT and SIGTERM only set `number`, so that no save is cut short.

    A second Ctrl-C stops at once. A signal that nothing acted on is delivered on leaving.
    """

    def __init__(self) -> None:
        self.number = 0
        self._received_at = 0.0
        self._saved_step: int | None = None
        self._usual: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._usual[number] = signal.signal(number, self._receive) or signal.SIG_DFL
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._usual.items():
            signal.signal(number, handler)
        if self.number and error is None:
            signal.raise_signal(self.number)

    @contextlib.contextmanager
    def saved_at(self, step: int) -> Iterator[None]:
        """Nothing is left to save in this block, so a signal raises `Interrupted` at once."""
        self._saved_step = step
        try:
            if self.number:
                raise Interrupted(self.number, step)
            yield
        finally:
            self._saved_step = None

    def _receive(self, number: int, frame: object) -> None:
        if not self.number:
            self.number, self._received_at = number, time.monotonic()
            if self._saved_step is not None:
                raise Interrupted(number, self._saved_step)
        elif number == signal.SIGINT and time.monotonic() > self._received_at + _ECHO_SECONDS:
            raise KeyboardInterrupt("Stopped. The same command resumes from the last checkpoint.")
