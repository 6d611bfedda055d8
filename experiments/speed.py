"""Times metaprox against PyTorch, higher, TorchOpt and plain JAX on the same meta-steps.

    pip install --group benchmark
    python experiments/speed.py [--workloads=sinusoid,cifar_maml] [--output=PATH] [--rerun]

Run it on an idle machine. It saves after every measurement and skips those that it already has.
`docs/speed.md` gives the method.
"""

import concurrent.futures
import functools
import json
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from absl import app, flags
from benchmark import machine, report, timing
from benchmark.workloads import WORKLOADS

_CHOICES = [*WORKLOADS, "start_up"]
SELECTED = flags.DEFINE_list("workloads", _CHOICES, "What to measure.")
flags.register_validator(SELECTED, lambda names: set(names) <= set(_CHOICES), f"Use {_CHOICES}.")
OUTPUT = flags.DEFINE_string(
    "output", str(Path(__file__).parent / "results" / "speed.json"), "The tables go beside it."
)
RERUN = flags.DEFINE_bool("rerun", False, "Measure again what the output already holds.")

METAPROX, JAX, TORCH = (f"benchmark.{name}_side" for name in ("metaprox", "jax", "torch"))
FORMAT_VERSION = 1
# Rounding flips a few ReLUs and pooling winners, and the inner steps amplify that.
TOLERANCE = 0.02
# What the metaprox command asks of glibc's allocator. Every contender gets it.
ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_MAX_": "0", "MALLOC_ARENA_MAX": "1"}


def contenders(workload: str, *, on_cpu: bool) -> Iterator[tuple[str, str]]:
    """The module and the name of each contender on `workload`."""
    yield METAPROX, "metaprox"
    if "10x" in workload:
        yield TORCH, "torch.func vmap"
        return
    if on_cpu:
        yield METAPROX, "metaprox, a device per core"
    if workload == "omniglot_reptile" or not on_cpu:
        for departure in ("bfloat16", "other task mapping", "other convolution"):
            yield METAPROX, f"metaprox, {departure}"
    for peer in ("torch.func loop", "torch.func vmap", "higher", "TorchOpt"):
        yield TORCH, peer
    yield JAX, "plain JAX"


@functools.cache
def host(side: str) -> concurrent.futures.Executor:
    """A process that loads only the library of `side`, and forks for every call."""
    return concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def isolated(side: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function` in a new process that has already imported the module `side`."""
    return host(side).submit(timing.in_fork, side, function, *arguments).result()


def measure(name: str, side: str, who: str, reference: Path) -> dict[str, Any]:
    """One contender's figures on one workload; none if its step runs past the time limit."""
    if side != METAPROX and not reference.exists():
        isolated(METAPROX, timing.write_reference, METAPROX, WORKLOADS[name], reference)
    try:
        return isolated(side, timing.measure, side, who, WORKLOADS[name], reference)
    except concurrent.futures.BrokenExecutor:
        return {}


def load(output: Path) -> dict[str, Any]:
    """The results so far, which must come from this kind of machine."""
    here = isolated(JAX, machine.describe)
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
    for name in (name for name in WORKLOADS if name in SELECTED.value):
        measured = results["workloads"].setdefault(name, {})
        with tempfile.TemporaryDirectory() as folder:
            for side, who in contenders(name, on_cpu=results["machine"]["device"] == "cpu"):
                if RERUN.value or who not in measured:
                    measured[who] = measure(name, side, who, Path(folder, "reference.npz"))
                    print(f"{name}, {who}: {measured[who]}", flush=True)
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
