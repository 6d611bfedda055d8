"""Testing a checkpoint, and writing what it scored."""

import dataclasses
import hashlib
import json
import math
from typing import Any

import jax
import optax
from ml_collections import ConfigDict

from metaprox.core import Meta
from metaprox.evaluation import Evaluation, Intervals, Temperature, calibrate, estimate
from metaprox.runs import logs, plots
from metaprox.runs.assembly import view_count
from metaprox.runs.checkpoints import Checkpoint, Checkpoints, Progress
from metaprox.runs.data import episode_shape
from metaprox.runs.files import FORMAT_VERSION
from metaprox.runs.folder import RunFolder
from metaprox.runs.scoring import DivergedError, Scorer

Results = dict[str, Any]
_DETAILS_ONLY = ("eval", "adaptation_curve", "reliability", "scores", "tasks")


def write_results(
    scorer: Scorer,
    folder: RunFolder,
    checkpoint: Checkpoint,
    best_validation: Evaluation | None = None,
) -> Results:
    """Scores the checkpoint on the test episodes, and writes the results and the plots.

    `best_validation` spares evaluating `checkpoint.best` on the validation episodes again.
    """
    config, progress = scorer.config, checkpoint.progress
    best = config.eval.checkpoint == "best" and progress.best_step is not None
    meta = checkpoint.best if best else checkpoint.last.meta
    validation = (best and best_validation) or scorer.evaluate(meta, "validation")
    test = scorer.evaluate(meta, "test")
    if not math.isfinite(test.score.mean + validation.score.mean):
        raise DivergedError(
            f"Adaptation diverged in testing, with the checkpoint of step {progress.step} in "
            f"{folder.path}. Lower eval.steps or the inner learning rate."
        )
    calibration = calibrate(validation)
    details = {
        "format_version": FORMAT_VERSION,
        "dataset": config.data.name,
        "method": config.learner.name.rpartition(":")[2],
        "metric": test.metric,
        **dataclasses.asdict(test.score),
        **_conditions(config),
        "views": view_count(config, scorer.data.card),
        "parameters": _trainable(config, meta),
        **_training(progress, best=best),
        "validation": dataclasses.asdict(validation.score) | {"episodes": len(validation.mask)},
        **calibration.metrics(test),
        "baselines": scorer.baselines(),
        "data_fingerprint": scorer.data.card.fingerprint,
        "details": _details_name(config, progress.step),
        "eval": config.eval.to_dict(),
        "adaptation_curve": scorer.adaptation_curve(meta),
        "scores": test.scores.tolist(),
        **(_over_tasks(test) if scorer.data.card.kind == "table" else {"tasks": None}),
    }
    if config.eval.to_dict() == folder.config().eval.to_dict():
        _write_calibration(scorer, folder, meta, calibration)
    _write_plots(scorer, folder, details, test, calibration)
    folder.write(details["details"], details)
    # Written last, so that it marks a finished run.
    folder.write("results.json", _summary(details))
    return _summary(details)


def finished_results(config: ConfigDict, folder: RunFolder) -> Results | None:
    """The results of exactly this config, if the folder has them and their checkpoint is whole."""
    steps = config.train.steps
    if not folder.has_config(config) or (folder.read("results.json") or {}).get("step") != steps:
        return None
    details = folder.read(_details_name(config, steps))
    return _summary(details) if details and Checkpoints(folder.path).is_whole(steps) else None


def describe(results: Results) -> str:
    """One line with the score and all that it depends on."""

    def shape(sizes: Results) -> str:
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


def _summary(details: Results) -> Results:
    return {key: value for key, value in details.items() if key not in _DETAILS_ONLY}


def _details_name(config: ConfigDict, step: int) -> str:
    settings = json.dumps([config.eval.to_dict(), step], sort_keys=True).encode()
    return f"evaluations/{config.eval.protocol}-{hashlib.sha256(settings).hexdigest()[:8]}.json"


def _trainable(config: ConfigDict, meta: Meta) -> int:
    # Fixed variances are stored beside their means, one for one.
    fixed_variances = config.learner.get("learn_variance") is False
    return int(optax.tree.size(meta.params)) // (2 if fixed_variances else 1)


def _conditions(config: ConfigDict) -> Results:
    learner = config.learner
    counts = (config.eval.steps, learner.get("test_steps"), learner.get("inner_steps"))
    return {
        "episodes": config.eval.episodes,
        "protocol": config.eval.protocol,
        **episode_shape(config, "eval"),
        "train_shape": episode_shape(config, "train"),
        "adaptation_steps": next((count for count in counts if count is not None), None),
        "eval_seed": config.eval.seed,
    }


def _training(progress: Progress, *, best: bool) -> Results:
    return {
        "step": progress.step,
        "train_seconds": progress.train_seconds,
        "device": jax.local_devices()[0].device_kind,
        "checkpoint": "best on validation" if best else "last",
        "checkpoint_step": progress.best_step if best else progress.step,
    }


def _over_tasks(test: Evaluation) -> Results:
    """A table has few test tasks, and more episodes of the same ones cannot narrow that."""
    assert test.origin is not None
    tasks = test.origin[:, 0]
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
    details: Results,
    test: Evaluation,
    calibration: Temperature | Intervals,
) -> None:
    figures = {
        "learning_curve": plots.learning_curve(logs.read_rows(folder), test.metric),
        "reliability": plots.reliability(details["reliability"], categorical=test.categorical),
    }
    if curve := details["adaptation_curve"]:
        figures["adaptation"] = plots.adaptation(curve, test.metric)
    if scorer.data.card.kind == "sinusoid" and isinstance(calibration, Intervals):
        episodes = scorer.data.episodes(scorer.config, "test", 4).map(lambda _, block: block)
        half_widths = calibration.half_width(test.spread[:4])
        figures["fits"] = plots.fits(episodes, test.outputs, half_widths)
    for name, png in figures.items():
        folder.replace(f"plots/{name}.png", png)
