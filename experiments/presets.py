"""Runs presets as a user would, and records what `metaprox presets` shows for them.

    cd experiments && taskset -c 0 python presets.py --workdir=~/runs sinusoid omniglot:maml,5w1s

Each is one whole `metaprox train` command with an empty compilation cache. The time recorded is
processor time, which on one core is the wall time of an idle machine.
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
from fingerprints import fingerprint
from metaprox.cli import start_jax
from metaprox.configs import config_digest
from speed.machine import processor

PRESET_SCORES = Path(__file__).parents[1] / "metaprox" / "configs" / "measured.json"
KEPT = ("metric", "mean", "ci95", "episodes", "protocol", "parameters", "step")


def measure(name: str, workdir: Path, data: str | None) -> dict[str, Any] | None:
    """Trains and tests a preset from scratch. `None` if that fails."""
    config = metaprox.preset(name)
    if (folder := workdir / config_digest(config)).exists():
        raise app.UsageError(f"Remove {folder}: a resumed run's time is not the preset's.")
    command = [sys.executable, "-m", "metaprox", "train", f"--config={name}", f"--workdir={folder}"]
    if data and "path" in config.data:
        command.append(f"--config.data.path={data}")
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
        "config": config_digest(config),
        "fingerprint": fingerprint(config),
    }


def write_preset_scores(scores: dict[str, Any]) -> None:
    """Replaces what `metaprox presets` shows, in this checkout."""
    lines = (f" {json.dumps(n)}: {json.dumps(scores[n], sort_keys=True)}" for n in sorted(scores))
    PRESET_SCORES.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main(argv: list[str]) -> None:
    """Measures each preset named on the command line."""
    start_jax()
    workdir = Path(flags.FLAGS.workdir).expanduser()
    for name in argv[1:]:
        entry = measure(name, workdir, flags.FLAGS.data)
        print(name, json.dumps(entry) if entry else "failed", flush=True)
        if entry:
            with filelock.FileLock(workdir / "record.lock"):
                write_preset_scores(json.loads(PRESET_SCORES.read_text()) | {name: entry})


if __name__ == "__main__":
    flags.DEFINE_string("workdir", None, "Gets a run folder per preset.", required=True)
    flags.DEFINE_string("data", None, "The `data.path` of the presets that have one.")
    app.run(main)
