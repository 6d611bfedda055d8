"""Checks and times one contender on one workload, in a process of its own."""

import ctypes
import dataclasses
import functools
import importlib
import re
import signal
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from speed.workloads import Arrays, Workload

GRAPH = "torch.func CUDA graph"
STEPS_PER_CALL = 256
STEP_LIMIT_SECONDS = 10
_CALL_SECONDS = 0.15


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


_prepared: list[Contender] = []


def prepare(
    side: str, name: str, workload: Workload, reference: Path, at_once: int = 1
) -> dict[str, float]:
    """Sets up contender `name` of the module `side`; a peer also repeats metaprox's `reference`.

    The limit on its first step grows with the number that are set up `at_once`.
    """
    contender = importlib.import_module(side).prepare(name, workload, reference)
    result = {"compile_seconds": contender.compile_seconds}
    compiling_peak = _megabytes("VmHWM")
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from what is in use.
    at_rest = _megabytes("VmRSS")

    signal.alarm(STEP_LIMIT_SECONDS * at_once)  # It ends this process even inside compiled code.
    if contender.answer:
        found = contender.answer(load(reference, "episodes"))
        result["difference"] = relative_difference(found, load(reference, "answer"))
    else:
        contender.advance(1)
    signal.alarm(0)

    _prepared.append(contender)
    peak = _megabytes("VmHWM")
    return result | {"peak_mb": max(peak, compiling_peak), "step_mb": peak - at_rest}


def sample(least_steps: int = 1) -> float:
    """Seconds per step of the contender that this process has prepared."""
    return _seconds_per_step(_prepared[0], max(_steps_per_sample(), least_steps))


@functools.cache
def _steps_per_sample() -> int:
    """Found in this contender's first turn, when no other is compiling."""
    return int(np.clip(_CALL_SECONDS / _seconds_per_step(_prepared[0], 1), 1, STEPS_PER_CALL))


def write_reference(side: str, workload: Workload, path: Path) -> None:
    """Saves the first meta-step of the module `side`, for the peers to repeat."""
    import jax  # Only here, so that the PyTorch peers' processes never load it.

    with jax.default_matmul_precision("highest"):
        groups = importlib.import_module(side).first_step(workload)
    np.savez(path, **{f"{group}:{k}": v for group in groups for k, v in groups[group].items()})


def relative_difference(found: Arrays, expected: Arrays) -> float:
    """‖found − expected‖ / ‖expected‖ over all arrays together."""
    error = sum(np.square(found[name] - array).sum() for name, array in expected.items())
    return float(np.sqrt(error / sum(np.square(array).sum() for array in expected.values())))


def _seconds_per_step(contender: Contender, steps: int) -> float:
    start = time.perf_counter()
    contender.advance(steps)
    return (time.perf_counter() - start) / steps


def _megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def load(path: Path, group: str) -> Arrays:
    """The `weights`, `episodes` or `answer` of a reference."""
    with np.load(path) as arrays:
        names = [name for name in arrays if name.startswith(f"{group}:")]
        return {name.removeprefix(f"{group}:"): arrays[name] for name in names}
