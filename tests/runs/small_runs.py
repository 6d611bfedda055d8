"""One small run for many tests. They keep to its static keys, and so share its compilations."""

import json

import jax
import numpy as np

import metaprox
from metaprox.runs.loading import load_checkpoint
from metaprox.store.run_folder import RunFolder

PRESET = "sinusoid:minibatch_prox"
# Both optimisers have a state, which resuming must not lose.
SETTINGS = {
    "data.shots": 10,
    "model.widths": (8,),
    "model.activation": "tanh",
    "learner.inner_optimizer": "rms",
    "learner.inner_learning_rate": 0.01,
    "learner.inner_steps": 2,
    "learner.inner_batch_size": None,
    "learner.test_steps": 3,
    "learner.prox_strength": 0.1,
    "train.steps": 6,
    "train.tasks": 3,
    "train.task_chunk": 1,
    "train.shots": None,
    "train.queries": 0,
    "train.optimizer": "adam",
    "train.learning_rate": 0.01,
    "train.weight_decay": 0.0,
    "train.schedule": "constant",
    "train.log_every": 2,
    "train.validate_every": 2,
    "train.checkpoint_every": None,
    "train.validation_episodes": 20,
    "eval.episodes": 20,
    "eval.queries": 5,
    "eval.curve_episodes": 0,
}


def config(changes=None):
    return metaprox.load_config(PRESET, SETTINGS | (changes or {}))


def words(name, workdir, changes=None, *, without=()):
    """The command line of `train` or `sweep`."""
    settings = (SETTINGS | (changes or {})).items()
    flags = [f"--config.{key}={value}" for key, value in settings if key not in without]
    return [name, f"--config={PRESET}", f"--workdir={workdir}", *flags]


def read(folder, name="results.json"):
    return json.loads((folder / name).read_text())


def rows(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def contents(folder):
    """Every file's bytes and time of writing, to show that nothing was touched."""
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != ".lock")
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in files}


def checkpoint_steps(folder):
    return sorted(int(path.name) for path in folder.glob("checkpoints/*") if path.name.isdecimal())


def assert_same_run(folder, reference, *, tolerance=0.0):
    """Rows, checkpoints and results agree; by default bit for bit."""

    def summary(run):
        checkpoint = load_checkpoint(RunFolder(run))
        results = read(run)
        numbers = {key: results[key] for key in ("mean", "ci95", "nll", "step", "checkpoint_step")}
        return rows(run), checkpoint.last, checkpoint.best, numbers, results["validation"]

    def agree(actual, desired):
        np.testing.assert_allclose(actual, desired, rtol=tolerance, atol=tolerance)

    jax.tree.map(agree, summary(folder), summary(reference))
