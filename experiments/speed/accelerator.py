"""Checks an accelerator: its answers, its speed against the peers, and what each switch gains.

    cd experiments && python -m speed.accelerator && python ../docs/generate.py

Without one, it runs the accelerator's forms on the CPU, which checks their answers and this file.
"""

import functools
import os
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from metaprox.configs.methods import METHODS
from metaprox.reports import markdown_table
from metaprox.switches import SWITCHES
from speed import machine, whole_runs
from speed.rounds import Figures, faults, measure, new_process
from speed.timing import GRAPH
from speed.workloads import WORKLOADS

_PRESETS = [f"{'sinusoid' if name == 'learned_prior' else 'omniglot'}:{name}" for name in METHODS]
PRESETS = flags.DEFINE_list("presets", [*_PRESETS, "navigation:maml"], "Compared with the CPU.")
SELECTED = flags.DEFINE_list("workloads", list(WORKLOADS)[:6], "Timed.")
DEPARTURES = flags.DEFINE_list(
    "departures",
    [*(f"no {name}" for name in SWITCHES if name != "resident"), "bfloat16"],
    "Timed against the default. `resident` is a matter of whole runs, and is timed in those.",
)
MEMBERS = flags.DEFINE_integer("members", 32, "Of the sweep.", lower_bound=2)
SMALL = flags.DEFINE_bool("small", False, "Whole runs of a tiny network, as for a CPU.")
OUTPUT = flags.DEFINE_string(
    "output", None, "The page. By default the manual's, if there is an accelerator."
)

EAGER = ("torch.func vmap", "torch.func loop")
TOLERANCE = 5e-3
_MANUAL = Path(__file__).parents[1] / "results" / "accelerator.md"
_OFF = {f"METAPROX_{name.upper()}": "off" for name in SWITCHES}


def compare_losses() -> dict[str, float]:
    """By preset, the largest relative difference from the CPU's default forms."""
    workers = max(machine.cores() // 2, 1)
    with new_process(workers) as device, new_process(workers, **_OFF) as cpu:
        sides = [
            pool.map(functools.partial(whole_runs.losses, on_cpu=pool is cpu), PRESETS.value)
            for pool in (device, cpu)
        ]
        found = zip(*sides, strict=True)
        errors = [np.max(np.abs(np.subtract(a, b)) / (np.abs(b) + 1e-3)) for a, b in found]
    return dict(zip(PRESETS.value, errors, strict=True))


def time_whole_runs() -> dict[str, float]:
    """Seconds per step. All compile side by side into the cache, and are then timed in turn."""
    size: Any = ({"model.widths": (4,), "train.tasks": 2}, 6) if SMALL.value else ({}, 28)
    cases: dict[str, Any] = {
        "one run": (1, {}),
        "one run, no resident": (1, {"METAPROX_RESIDENT": "off"}),
        f"{MEMBERS.value} members": (MEMBERS.value, {}),
    }
    pools = {name: new_process(**variables) for name, (_, variables) in cases.items()}

    def start(name: str) -> Any:
        return pools[name].submit(whole_runs.seconds_per_step, cases[name][0], *size)

    for compiling in [start(name) for name in cases]:
        compiling.result()
    seconds = {name: start(name).result() for name in cases}
    for pool in pools.values():
        pool.shutdown()
    return seconds


def markdown(
    here: dict[str, Any], errors: dict[str, float], steps: Figures, runs: dict[str, float]
) -> str:
    """The section of the manual."""

    def row(name: str) -> list[str]:
        ms = {who: found["step_ms"] for who, found in steps[name].items() if found}
        ms["eager"] = min((ms[who] for who in EAGER if who in ms), default=np.nan)
        others = ("eager", GRAPH, *(f"metaprox, {each}" for each in DEPARTURES.value))
        values = [own := ms.get("metaprox", np.nan), *(ms.get(who, np.nan) / own for who in others)]
        return [name, *("not run" if np.isnan(x) else f"{x:.3g}" for x in values)]

    worst, single = max(errors, key=errors.__getitem__), runs["one run"]
    versions = ", ".join(f"{name} {number}" for name, number in here["versions"].items())
    header = ("Workload", "ms", "Eager PyTorch", "Its CUDA graph", *DEPARTURES.value)
    parts = [
        f"Device `{here['device']}`, with {here['cores']} cores of {here['processor']}; "
        f"{versions}. The losses of {len(errors)} methods are within {errors[worst]:.0e} of the "
        f"CPU's; the furthest is `{worst}`. Later columns are multiples of the default's time.",
        markdown_table(header, map(row, steps), markup=True),
        markdown_table(
            (f"`{whole_runs.PRESET}`, as", "ms a step", "Multiple"),
            ((name, f"{1e3 * each:.3g}", f"{each / single:.2f}") for name, each in runs.items()),
            markup=True,
        ),
    ]
    return "\n\n".join(parts) + "\n"


def main(_: list[str]) -> None:
    """Writes the page, and fails if an answer is wrong or metaprox did not run."""
    started = time.perf_counter()
    with new_process() as process:
        here = process.submit(machine.describe).result()
    if on_cpu := here["device"] == "cpu":
        os.environ.update(dict.fromkeys(_OFF, "on"))
    peers = [*EAGER, *[GRAPH] * (not on_cpu)] if find_spec("torch") else []
    ours = ["metaprox", *(f"metaprox, {each}" for each in DEPARTURES.value)]
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", cache)
        # Each part is printed as it ends, so that a later failure does not lose it.
        print(errors := compare_losses(), flush=True)
        contenders = dict.fromkeys(SELECTED.value, ours + peers)
        print(steps := measure(contenders, at_once=machine.cores()), flush=True)
        page = markdown(here, errors, steps, time_whole_runs())
    print(f"{page}\nThat took {time.perf_counter() - started:.0f} s.")
    if OUTPUT.value or not on_cpu:
        Path(OUTPUT.value or _MANUAL).write_text(page, encoding="utf-8")
    wrong = [f"{name} differs from the CPU." for name in errors if not errors[name] <= TOLERANCE]
    if wrong := wrong + faults(steps):
        raise SystemExit("\n".join(wrong))


if __name__ == "__main__":
    app.run(main)
