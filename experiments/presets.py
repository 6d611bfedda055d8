"""Runs presets as a user would, and records what `metaprox presets` shows for them.

    taskset -c 0 python experiments/presets.py --workdir=runs/presets sinusoid omniglot:maml,5w1s

Each is one whole `metaprox train` command with an empty compilation cache. The time recorded is
processor time, which on one core is the wall time of an idle machine. The studies reuse these runs
if they are given the same `--workdir`.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import filelock
from absl import app, flags

import metaprox
from benchmark.machine import processor
from metaprox.configs import measured

WORKDIR = flags.DEFINE_string("workdir", None, "Gets a run folder per preset.", required=True)
DATA = flags.DEFINE_string("data", None, "The `data.path` of the presets that have one.")

RECORD = Path(measured.__file__).with_name("measured.json")
KEPT = ("metric", "mean", "ci95", "episodes", "protocol", "parameters", "step")


def measure(name: str) -> dict[str, Any] | None:
    """Trains and tests a preset from scratch. `None` if that fails."""
    config = metaprox.preset(name)
    digest = measured.config_digest(config)
    folder = Path(WORKDIR.value, digest)
    if folder.exists():
        raise app.UsageError(f"Remove {folder}: a resumed run's time is not the preset's.")
    command = [sys.executable, "-m", "metaprox", "train", f"--config={name}", f"--workdir={folder}"]
    if DATA.value and "path" in config.data:
        command.append(f"--config.data.path={DATA.value}")
    with tempfile.TemporaryDirectory() as cache:
        process = subprocess.Popen(command, env=os.environ | {"JAX_COMPILATION_CACHE_DIR": cache})
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        return None
    results = json.loads((folder / "results.json").read_text())
    return {key: results[key] for key in KEPT} | {
        "seconds": round(usage.ru_utime + usage.ru_stime),
        "processor": processor(),
        "peak_megabytes": round(usage.ru_maxrss / 1024),
        "config": digest,
    }


def main(argv: list[str]) -> None:
    """Measures each preset named on the command line."""
    for name in argv[1:]:
        entry = measure(name)
        print(name, json.dumps(entry) if entry else "failed", flush=True)
        if entry:
            with filelock.FileLock(Path(WORKDIR.value) / "record.lock"):
                record = measured.measurements() | {name: entry}
                RECORD.write_text(json.dumps(record, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    app.run(main)
