"""Times one 32-member sweep against the same members as separate commands.

    cd experiments && taskset -c 0 python -m speed.sweep

Each time is the wall time of a whole command: start, compilation, training, validation, testing and
plots. Pin it to one core and leave that core alone. The sweep starts with an empty compilation
cache. Separate commands are timed both with an empty one each, as on the nodes of a cluster, and
with the one that the first of them filled, as on one machine.
"""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from absl import app, flags

from speed import machine, table

PRESET = "sinusoid:minibatch_prox"
SMALL = ("model.widths=(40,40)", "train.tasks=3")
GRID: dict[str, Sequence[float]] = {
    "learner.prox_strength": (0.03, 0.1, 0.3, 1.0),
    "learner.inner_learning_rate": (0.002, 0.005, 0.01, 0.02),
    "seed": (0, 1),
}
MEMBERS = [dict(zip(GRID, point, strict=True)) for point in itertools.product(*GRID.values())]

STEPS = flags.DEFINE_integer("steps", 2000, "Outer steps of each member.", lower_bound=1)
SEPARATE = flags.DEFINE_integer(
    "separate",
    len(MEMBERS),
    "Time only this many separate commands of each kind, and scale their mean up.",
    lower_bound=1,
    upper_bound=len(MEMBERS),
)
SETTINGS = flags.DEFINE_multi_string("set", [], "KEY=VALUE, a config key for both sides.")
OUTPUT = flags.DEFINE_string("output", str(table.RAW / "sweep.json"), "The file to write.")


def timed(name: str, workdir: Path, cache: Path, *words: str) -> tuple[float, int]:
    """Runs a command. Returns its seconds, and how often it compiled the training program."""
    pairs = (f"train.steps={STEPS.value}", *SMALL, *SETTINGS.value)
    settings = [f"--config.{pair}" for pair in pairs]
    command = [sys.executable, "-m", "metaprox", name, f"--config={PRESET}", f"--workdir={workdir}"]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache), "JAX_LOG_COMPILES": "1"}
    started = time.perf_counter()
    process = subprocess.run(
        [*command, *settings, *words], env=environment, capture_output=True, text=True, check=False
    )
    seconds = time.perf_counter() - started
    if process.returncode:
        sys.exit(f"metaprox {name} failed: {process.stderr[-1000:]}")
    print(f"{workdir.name}: {seconds:.1f} s", flush=True)
    # A set, because two handlers may print the same record.
    ends = process.stderr.split("Finished XLA compilation of jit(train_steps)")[1:]
    return seconds, len({end.partition("\n")[0] for end in ends})


def time_separately(scratch: Path, sweep_seconds: float) -> dict[str, Any]:
    """Both kinds of separate command, and how far their scores are from the sweep's."""
    empty, shared, differences = [], [], []
    for index, member in enumerate(MEMBERS[: SEPARATE.value]):
        words = [f"--config.{key}={value}" for key, value in member.items()]
        run = scratch / f"empty-cache-{index}"
        empty.append(timed("train", run, scratch / f"cache-{index}", *words)[0])
        again = timed("train", scratch / f"shared-cache-{index}", scratch / "cache-0", *words)
        shared.append(again[0])
        in_sweep = scratch / "sweep" / ",".join(f"{key}={member[key]}" for key in sorted(member))
        differences.append(abs(score(run) - score(in_sweep)))
    totals = {
        "empty_cache": len(MEMBERS) * statistics.mean(empty),
        "shared_cache": empty[0] + (len(MEMBERS) - 1) * statistics.mean(shared),
    }
    return {
        "separate_commands_timed": SEPARATE.value,
        "separate_seconds_are_extrapolated": len(MEMBERS) > SEPARATE.value,
        "separate_seconds": {kind: round(total, 1) for kind, total in totals.items()},
        "sweep_over_separate": {kind: round(sweep_seconds / t, 3) for kind, t in totals.items()},
        "largest_score_difference": max(differences),
    }


def score(run: Path) -> float:
    """A run's mean test score."""
    return json.loads((run / "results.json").read_text())["mean"]


def main(argv: list[str]) -> None:
    """Times both sides, and writes what they took."""
    grid = ";".join(f"{key}={','.join(map(str, values))}" for key, values in GRID.items())
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        seconds, compilations = timed(
            "sweep", scratch / "sweep", scratch / "cache", f"--grid={grid}"
        )
        record = {
            "preset": PRESET,
            "grid": GRID,
            "steps": STEPS.value,
            "settings": SETTINGS.value,
            "members": len(MEMBERS),
            "members_finished": len(list(scratch.glob("sweep/*/results.json"))),
            "sweep_seconds": round(seconds, 1),
            "sweep_compilations_of_training": compilations,
            **time_separately(scratch, seconds),
            "processor": machine.processor(),
            "cores": machine.cores(),
            "jax": version("jax"),
        }
    Path(OUTPUT.value).parent.mkdir(parents=True, exist_ok=True)
    Path(OUTPUT.value).write_text(json.dumps(record, indent=1) + "\n")
    print(record["sweep_over_separate"])


if __name__ == "__main__":
    app.run(main)
