"""Copies a run here, cut down to what resuming, testing and predicting need.

    cd experiments && python -m trained.keep RUN NAME

The copy names no folder of the machine that trained it, so it needs `--config.data.path` again.
"""

import argparse
import dataclasses
import json
import shutil
from pathlib import Path

import jax
import numpy as np

import metaprox
from fingerprints import ANSWERS, answers_of
from metaprox.runs.checkpoints import Checkpoint, Checkpoints, Progress
from metaprox.runs.loading import load_checkpoint
from metaprox.store.run_folder import RunFolder
from trained import TRAINED


def keep(run: Path, copy: Path) -> None:
    """Replaces `copy` by the newest checkpoint of `run`, its metrics and its results."""
    if copy.resolve() == run.resolve():
        raise metaprox.InputError(f"{run} is already the kept copy.")
    folder = RunFolder(run)
    checkpoint = load_checkpoint(folder)
    if folder.final_results():
        checkpoint = _finished(checkpoint, folder.config().eval.checkpoint)
    shutil.rmtree(copy, ignore_errors=True)
    left_out = shutil.ignore_patterns("checkpoints", "plots", "tensorboard", ".*")
    shutil.copytree(run, copy, ignore=left_out)
    Checkpoints(copy.resolve()).save(checkpoint)
    for mark in copy.rglob("commit_success.txt"):  # Orbax writes the checkpoint's path in these.
        mark.write_text("")
    config = json.loads((copy / "config.json").read_text())
    config["data"]["path"] = None
    if body := config["train"]["init_from"]:
        config["train"]["init_from"] = f"experiments/trained/{Path(body).name}"
    (copy / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    (copy / ANSWERS).write_text(json.dumps(answers_of(metaprox.load_run(copy)).tolist()) + "\n")


def _finished(checkpoint: Checkpoint, rule: str) -> Checkpoint:
    """With zeros, which take no room, for the optimiser's averages and for an unused `best`."""

    def blank(array: np.ndarray) -> np.ndarray:
        return np.zeros_like(array) if np.issubdtype(array.dtype, np.floating) else array

    averages = jax.tree.map(blank, checkpoint.last.optimizer_state)
    last = dataclasses.replace(checkpoint.last, optimizer_state=averages)
    best, progress = checkpoint.best, checkpoint.progress
    if rule == "last" or progress.best_step == progress.step:
        best = jax.tree.map(blank, best)
        progress = Progress(step=progress.step, train_seconds=progress.train_seconds)
    return Checkpoint(last=last, best=best, progress=progress)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("name")
    given = parser.parse_args()
    keep(given.run.expanduser(), TRAINED / Path(given.name).name)
