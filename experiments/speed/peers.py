"""Times metaprox against PyTorch, higher, TorchOpt and plain JAX on the same meta-steps.

    pip install --group benchmark
    cd experiments
    python -m speed.peers [--workloads=sinusoid,cifar_maml] [--output=PATH] [--rerun]

Run it on an idle Linux machine. It saves after every workload and skips those that it already has.
`docs/speed.md` gives the method.
"""

import concurrent.futures
import contextlib
import json
import multiprocessing
import os
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from absl import app, flags

from speed import machine, report, timing
from speed.workloads import WORKLOADS

_CHOICES = [*WORKLOADS, "start_up"]
SELECTED = flags.DEFINE_list("workloads", _CHOICES, "What to measure.")
flags.register_validator(SELECTED, lambda names: set(names) <= set(_CHOICES), f"Use {_CHOICES}.")
OUTPUT = flags.DEFINE_string(
    "output", str(Path(__file__).parents[1] / "results" / "speed.json"), "The tables go beside it."
)
RERUN = flags.DEFINE_bool("rerun", False, "Measure again what the output already holds.")

METAPROX, JAX, TORCH = (f"speed.{name}_side" for name in ("metaprox", "jax", "torch"))
FORMAT_VERSION = 1
ROUNDS = 7
# A contender whose steps have taken this long in all sits out the remaining rounds.
SLOW_SECONDS = 2.5
# Rounding flips a few ReLUs and pooling winners, and the inner steps amplify that.
TOLERANCE = 0.02
# What the metaprox command asks of glibc's allocator. Every contender gets it.
ALLOCATOR = {
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TOP_PAD_": str(2**27),
}


def contenders(workload: str, *, on_cpu: bool) -> Iterator[tuple[str, str]]:
    """The module and the name of each contender on `workload`."""
    yield METAPROX, "metaprox"
    if "10x" in workload:
        yield TORCH, "torch.func vmap"
        return
    if on_cpu:
        yield METAPROX, f"metaprox, {'one core' if workload == 'sinusoid' else 'a device per core'}"
    if workload == "conv_lwta":
        yield METAPROX, report.RELU
    if workload == "omniglot_reptile" or not on_cpu:
        for departure in ("bfloat16", "other task mapping", "other convolution"):
            yield METAPROX, f"metaprox, {departure}"
    for peer in ("torch.func loop", "torch.func vmap", "higher", "TorchOpt"):
        yield TORCH, peer
    yield JAX, "plain JAX"


def new_process() -> concurrent.futures.Executor:
    """A process with no library loaded, and so no threads, compiled code or peak memory."""
    return concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def measure(name: str, *, on_cpu: bool) -> dict[str, dict[str, float]]:
    """Every contender's figures on one workload; none for one whose step runs past the limit.

    They take turns, so that a machine whose speed drifts treats them alike.
    """
    workload, results, processes = WORKLOADS[name], {}, {}
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as running:
        reference = Path(folder, "reference.npz")
        for side, who in contenders(name, on_cpu=on_cpu):
            if side != METAPROX and not reference.exists():
                with new_process() as process:
                    process.submit(timing.write_reference, METAPROX, workload, reference).result()
            process = running.enter_context(new_process())
            try:
                prepared = process.submit(timing.prepare, side, who, workload, reference)
                results[who], processes[who] = prepared.result(), process
            except concurrent.futures.BrokenExecutor:
                results[who] = {}
        samples: dict[str, list[float]] = {who: [] for who in processes}
        for _ in range(ROUNDS):
            for who, process in processes.items():
                if sum(samples[who]) < SLOW_SECONDS:
                    samples[who].append(process.submit(timing.sample).result())
    for who, seconds in samples.items():
        ms = [1e3 * sample for sample in seconds]
        times = {"step_ms": statistics.median(ms), "fastest_ms": min(ms), "slowest_ms": max(ms)}
        figures = results[who] | times
        results[who] = {key: float(f"{value:.4g}") for key, value in figures.items()}
        results[who]["samples"] = len(seconds)
    return results


def load(output: Path) -> dict[str, Any]:
    """The results so far, which must come from this kind of machine."""
    with new_process() as process:
        here = process.submit(machine.describe).result()
    if not output.exists():
        return {"version": FORMAT_VERSION, "machine": here, "workloads": {}, "start_up": {}}
    results = json.loads(output.read_text())
    if any(results["machine"][key] != here[key] for key in here if key != "gflops"):
        raise app.UsageError(f"{output} is from another machine or library. Give a new --output.")
    return results


def save(results: dict[str, Any], output: Path) -> None:
    """Writes the JSON file and its tables."""
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(json.dumps(results, indent=1) + "\n")
    output.with_suffix(".md").write_text(report.markdown(results))


def main(_: list[str]) -> None:
    """Measures what is selected and missing."""
    os.environ.update(ALLOCATOR)
    output = Path(OUTPUT.value)
    results = load(output)
    for name in WORKLOADS:
        if name in SELECTED.value and (RERUN.value or name not in results["workloads"]):
            measured = measure(name, on_cpu=results["machine"]["device"] == "cpu")
            print(
                name, {who: result.get("step_ms") for who, result in measured.items()}, flush=True
            )
            results["workloads"][name] = measured
            save(results, output)
    if "start_up" in SELECTED.value and (RERUN.value or not results["start_up"]):
        results["start_up"] = machine.start_up_seconds()
        save(results, output)
    for name, measured in results["workloads"].items():
        for who, result in measured.items():
            if not result.get("difference", 0) <= TOLERANCE:
                raise SystemExit(f"{who} and metaprox compute different things on {name}.")


if __name__ == "__main__":
    app.run(main)
