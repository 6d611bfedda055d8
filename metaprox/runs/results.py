"""Testing a checkpoint, and writing what it scored."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import optax
from ml_collections import ConfigDict

from metaprox.configs.checks import check
from metaprox.configs.methods import method_of
from metaprox.configs.overrides import override
from metaprox.core import Meta
from metaprox.errors import InputError
from metaprox.evaluation import Evaluation, Intervals, Temperature, calibrate, estimate
from metaprox.kinds.kind import episode_shape
from metaprox.kinds.loading import load_data
from metaprox.reports import plots
from metaprox.runs.building import view_count
from metaprox.runs.checkpoints import Checkpoint, Checkpoints, Progress
from metaprox.runs.loading import load_checkpoint
from metaprox.runs.scoring import DivergedError, Scorer
from metaprox.store.folder import FORMAT_VERSION, FilePath, Json
from metaprox.store.metrics import read_rows
from metaprox.store.run_folder import RunFolder, details_name, summary


def evaluate_run(
    workdir: FilePath, overrides: Mapping[str, Any] | None = None, *, dataset: Any = None
) -> Json:
    """Tests a run's checkpoint. `results.json` gets the result; `evaluations/` keeps every one.

    Args:
        workdir: The run's folder.
        overrides: New values for `eval` keys, or for `data.path` if the data has moved.
        dataset: The data, if the run was given it in memory.
    """
    folder = RunFolder(workdir)
    config = folder.config()
    for key, value in (overrides or {}).items():
        override(config, key, value)
        if not key.startswith("eval.") and key != "data.path":
            raise InputError(f"Evaluation can change data.path and the eval keys, but not {key}.")
    check(config)
    data = load_data(config, dataset)
    folder.check_same_data(data.card)
    scorer = Scorer(config, data)
    with folder.locked():
        return write_results(scorer, folder, load_checkpoint(folder))


def write_results(
    scorer: Scorer,
    folder: RunFolder,
    checkpoint: Checkpoint,
    best_validation: Evaluation | None = None,
) -> Json:
    """Scores the checkpoint on the test episodes, and writes the results and the plots.

    `best_validation` spares evaluating `checkpoint.best` on the validation episodes again.
    """
    config, progress = scorer.config, checkpoint.progress
    best = config.eval.checkpoint == "best" and progress.best_step is not None
    meta = checkpoint.chosen(config.eval.checkpoint)
    validation = (best and best_validation) or scorer.evaluate(meta, "validation")
    test = scorer.evaluate(meta, "test")
    if not math.isfinite(test.score.mean + validation.score.mean):
        raise DivergedError(
            f"Adaptation diverged in testing, with the checkpoint of step {progress.step} in "
            f"{folder.path}. Lower eval.steps or the inner learning rate."
        )
    calibration = calibrate(validation)
    learned = method_of(config.learner.name).learned_share(config.learner)
    details = {
        "format_version": FORMAT_VERSION,
        "dataset": config.data.name,
        "method": config.learner.name.rpartition(":")[2],
        "metric": test.metric,
        **dataclasses.asdict(test.score),
        **_conditions(config),
        "views": view_count(config, scorer.data.card),
        "parameters": int(optax.tree.size(meta.params) * learned),
        **_training(progress, best=best),
        "validation": dataclasses.asdict(validation.score) | {"episodes": len(validation.mask)},
        **calibration.metrics(test),
        "baselines": scorer.baselines(),
        "data_fingerprint": scorer.data.card.fingerprint,
        "details": details_name(config, progress.step),
        "eval": config.eval.to_dict(),
        "adaptation_curve": scorer.adaptation_curve(meta),
        "scores": test.scores.tolist(),
        **_over_tasks(test, scorer.kind.groups(test)),
    }
    if config.eval.to_dict() == folder.config().eval.to_dict():
        _write_calibration(scorer, folder, meta, calibration)
    _write_plots(scorer, folder, details, test, calibration)
    return folder.write_results(details)


def finished_results(config: ConfigDict, folder: RunFolder) -> Json | None:
    """The results of exactly this config, if the folder has them and their checkpoint is whole."""
    steps = config.train.steps
    if not folder.has_config(config) or (folder.read("results.json") or {}).get("step") != steps:
        return None
    details = folder.read(details_name(config, steps))
    return summary(details) if details and Checkpoints(folder.path).is_whole(steps) else None


def describe(results: Json) -> str:
    """One line with the score and all that it depends on."""

    def shape(sizes: Json) -> str:
        ways = f"{sizes['ways']}-way " if "ways" in sizes else ""
        return f"{ways}{sizes['shots']}-shot"

    steps, views = results["adaptation_steps"], results.get("views", 1)
    return (
        f"{results['metric']} {results['mean']:.4g} ± {results['ci95']:.2g} (95%; "
        f"{results['episodes']} test episodes, {shape(results)}, {results['queries']} queries, "
        f"{'no inner solver' if steps is None else f'{steps} adaptation steps'}, "
        f"{f'{views} views, ' if views > 1 else ''}"
        f"{results['protocol']} protocol; trained {shape(results['train_shape'])} for "
        f"{results['step']} steps; checkpoint {results['checkpoint_step']}, "
        f"{results['checkpoint']})"
    )


def _conditions(config: ConfigDict) -> Json:
    learner = config.learner
    counts = (config.eval.steps, learner.get("test_steps"), learner.get("inner_steps"))
    return {
        "episodes": config.eval.episodes,
        "protocol": config.eval.protocol,
        **episode_shape(config, "test"),
        "train_shape": episode_shape(config, "train"),
        "adaptation_steps": next((count for count in counts if count is not None), None),
        "eval_seed": config.eval.seed,
    }


def _training(progress: Progress, *, best: bool) -> Json:
    return {
        "step": progress.step,
        "train_seconds": progress.train_seconds,
        "device": jax.local_devices()[0].device_kind,
        "checkpoint": "best on validation" if best else "last",
        "checkpoint_step": progress.best_step if best else progress.step,
    }


def _over_tasks(test: Evaluation, tasks: np.ndarray | None) -> Json:
    """Where there are few test tasks, more episodes of the same ones cannot narrow the doubt."""
    if tasks is None:
        return {"tasks": None}
    ci95 = estimate(test.scores, groups=tasks).ci95
    return {
        "test_tasks": len(set(tasks)),
        "ci95_over_tasks": ci95 if math.isfinite(ci95) else None,
        "tasks": tasks.tolist(),
    }


def _write_calibration(
    scorer: Scorer, folder: RunFolder, meta: Meta, fitted: Temperature | Intervals
) -> None:
    """Stores the calibration for `predict`, which always follows the `support` protocol."""
    if scorer.config.eval.protocol != "support":
        fitted = calibrate(scorer.evaluate(meta, "validation", protocol="support"))
    folder.write("calibration.json", dataclasses.asdict(fitted))


def _write_plots(
    scorer: Scorer,
    folder: RunFolder,
    details: Json,
    test: Evaluation,
    calibration: Temperature | Intervals,
) -> None:
    figures = {title.lower(): [plot] for title, plot in plots.testing([details]).items()}
    if curves := plots.learning([[read_rows(folder)]]):
        figures["learning_curve"] = list(curves.values())
    if scorer.kind.draws_fits and isinstance(calibration, Intervals):
        episodes = scorer.data.episodes(scorer.config, "test", 4).map(lambda _, block: block)
        half_widths = calibration.half_width(test.spread[:4])
        figures["fits"] = plots.fits(episodes, test.outputs, half_widths)
    for name, row in figures.items():
        folder.replace(f"plots/{name}.png", plots.render(*row))
