"""Checks and times one contender on one workload, in a process of its own."""

import concurrent.futures
import dataclasses
import importlib
import multiprocessing
import resource
import signal
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from benchmark.workloads import Arrays, Workload

STEPS_PER_CALL = 256
STEP_LIMIT_SECONDS = 10
_CALL_SECONDS, _BUDGET_SECONDS = 0.3, 1.5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Contender:
    """One library, set up for one workload.

    Attributes:
        advance: Samples episodes and takes so many meta-steps, and waits for them.
        answer: A peer's meta-gradient, or its logits, on the given episodes with frozen noise.
        compile_seconds: What tracing and compiling took.
    """

    advance: Callable[[int], None]
    answer: Callable[[Arrays], Arrays] | None = None
    compile_seconds: float = 0.0


def measure(side: str, name: str, workload: Workload, reference: Path) -> dict[str, Any]:
    """Times contender `name` of the module `side`; a peer first repeats metaprox's `reference`."""
    contender = importlib.import_module(side).prepare(name, workload, reference)
    result: dict[str, Any] = {"compile_seconds": contender.compile_seconds}
    signal.alarm(STEP_LIMIT_SECONDS)  # Unhandled, it ends this process even inside compiled code.
    start = time.perf_counter()
    if contender.answer:
        found = contender.answer(load(reference, "episodes"))
        first = time.perf_counter() - start
        result["difference"] = relative_difference(found, load(reference, "answer"))
    else:
        contender.advance(1)
        first = time.perf_counter() - start
    signal.alarm(0)
    # A compiled step of several seconds has nothing left to warm up, so it counts as it is.
    slow = contender.compile_seconds and first > 2 * _BUDGET_SECONDS
    seconds = [first] if slow else _time_steps(contender.advance)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    result |= {
        "step_ms": 1e3 * statistics.median(seconds),
        "fastest_ms": 1e3 * min(seconds),
        "slowest_ms": 1e3 * max(seconds),
        "samples": len(seconds),
        "peak_mb": peak / (2**20 if sys.platform == "darwin" else 2**10),
    }
    return {key: float(f"{value:.4g}") for key, value in result.items()}


def write_reference(side: str, workload: Workload, path: Path) -> None:
    """Saves the first meta-step of the module `side`, for the peers to repeat."""
    groups = importlib.import_module(side).first_step(workload, path)
    np.savez(path, **{f"{group}:{k}": v for group in groups for k, v in groups[group].items()})


def relative_difference(found: Arrays, expected: Arrays) -> float:
    """‖found − expected‖ / ‖expected‖ over all arrays together."""
    error = sum(np.square(found[name] - array).sum() for name, array in expected.items())
    return float(np.sqrt(error / sum(np.square(array).sum() for array in expected.values())))


def in_fork(side: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Imports the module `side`, then calls `function` in a fork of this process.

    A fork starts with its library imported, but with no threads, compiled code or peak memory.
    """
    importlib.import_module(side)
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def _time_steps(advance: Callable[[int], None]) -> list[float]:
    def per_step(steps: int) -> float:
        start = time.perf_counter()
        advance(steps)
        return (time.perf_counter() - start) / steps

    single = per_step(1)
    steps = int(np.clip(_CALL_SECONDS / single, 1, STEPS_PER_CALL))
    seconds = [single] if steps == 1 else []
    # Three samples at least, unless a step alone uses up the budget.
    while steps * sum(seconds) < _BUDGET_SECONDS or (len(seconds) < 3 and single < _BUDGET_SECONDS):
        seconds.append(per_step(steps))
    return seconds


def load(path: Path, group: str) -> Arrays:
    """The `weights`, `episodes` or `answer` of a reference."""
    with np.load(path) as arrays:
        names = [name for name in arrays if name.startswith(f"{group}:")]
        return {name.removeprefix(f"{group}:"): arrays[name] for name in names}
