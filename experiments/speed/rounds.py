"""Times contenders in turns, each in a process of its own."""

import concurrent.futures
import contextlib
import multiprocessing
import os
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from speed import timing
from speed.workloads import WORKLOADS

Figures = dict[str, dict[str, dict[str, float]]]

ROUNDS = 7
# A contender whose steps have taken this long in all sits out the remaining rounds.
SLOW_SECONDS = 2.5
# Rounding flips a few ReLUs and pooling winners, and the inner steps amplify that.
TOLERANCE = 0.02
# What the metaprox command asks of glibc's allocator, which every contender gets, and a GPU's
# memory left for the others.
ENVIRONMENT = {
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TOP_PAD_": str(2**27),
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
# How each library is held to the instructions of an older processor.
AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


def new_process(count: int = 1, **environment: str) -> concurrent.futures.Executor:
    """Processes with no library loaded, and so no threads, compiled code or peak memory."""
    os.environ.update(ENVIRONMENT)
    spawn = multiprocessing.get_context("spawn")
    return concurrent.futures.ProcessPoolExecutor(count, spawn, _set_variables, (environment,))


def measure(contenders: Mapping[str, Sequence[str]], *, at_once: int = 1) -> Figures:
    """By workload, each contender's figures; none for one that fails or runs past the limit.

    So many `at_once` compile side by side. When all have, they take turns, so that a machine whose
    speed drifts treats them alike.
    """
    entries = [(name, who) for name in contenders for who in contenders[name]]
    results: Figures = {name: {who: {} for who in contenders[name]} for name in contenders}
    processes = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as running:

        def reference(name: str) -> Path:
            return Path(folder, f"{name}.npz")

        def write_reference(name: str) -> None:
            with new_process() as process:
                arguments = _side(name, "metaprox"), WORKLOADS[name], reference(name)
                process.submit(timing.write_reference, *arguments).result()

        def prepare(name: str, who: str) -> None:
            process = running.enter_context(new_process(1, **AVX2 if "AVX2" in who else {}))
            arguments = _side(name, who), who, WORKLOADS[name], reference(name), at_once
            try:
                results[name][who] = process.submit(timing.prepare, *arguments).result()
                processes[name, who] = process
            except Exception as error:  # Its process has died, say, or the device is full.
                print(f"{who} stopped on {name}: {error}", flush=True)

        with concurrent.futures.ThreadPoolExecutor(at_once) as threads:
            list(threads.map(write_reference, {n for n, who in entries if not is_ours(who)}))
            list(threads.map(prepare, *zip(*entries, strict=True)))
        samples: dict[Any, list[float]] = {entry: [] for entry in processes}
        for _ in range(ROUNDS):
            for entry, process in processes.items():
                if sum(samples[entry]) < SLOW_SECONDS:
                    least = WORKLOADS[entry[0]].least_steps
                    samples[entry].append(process.submit(timing.sample, least).result())
    for (name, who), seconds in samples.items():
        ms = [1e3 * sample for sample in seconds]
        times = {"step_ms": statistics.median(ms), "fastest_ms": min(ms), "slowest_ms": max(ms)}
        figures = results[name][who] | times | {"samples": len(seconds)}
        results[name][who] = {key: float(f"{value:.4g}") for key, value in figures.items()}
    return results


def faults(figures: Figures) -> list[str]:
    """Where metaprox did not run, or a peer in float32 has another meta-gradient."""
    found = []
    for name, measured in figures.items():
        for who, result in measured.items():
            if is_ours(who) and not result:
                found.append(f"{who} failed on {name}.")
            elif "bfloat16" not in who and not result.get("difference", 0) <= TOLERANCE:
                found.append(f"{who} and metaprox compute different things on {name}.")
    return found


def is_ours(contender: str) -> bool:
    """Whether it is metaprox, by default or with a departure."""
    return contender.startswith("metaprox")


def _side(workload: str, contender: str) -> str:
    library = "metaprox" if is_ours(contender) else "jax" if contender == "plain JAX" else "torch"
    return f"speed.{library}_{'navigation' if WORKLOADS[workload].method == 'policy' else 'side'}"


def _set_variables(environment: Mapping[str, str]) -> None:
    os.environ.update(environment)
