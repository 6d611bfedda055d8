"""Testing a checkpoint, and writing what it scored."""

import dataclasses
import functools
import logging
import math
from typing import Any

import jax
import numpy as np
import optax
from ml_collections import ConfigDict

from metaprox.configs.methods import method_of
from metaprox.configs.user_code import short_name
from metaprox.core import Meta
from metaprox.core.paths import by_path
from metaprox.errors import InputError
from metaprox.evaluation import Evaluation, Intervals, Temperature
from metaprox.kinds.loading import kind_of
from metaprox.reinforcement import Returns
from metaprox.reports import plots
from metaprox.reports.scores import Score, as_loss, leading_ci95, score_of
from metaprox.runs import fitting
from metaprox.runs.building import view_count
from metaprox.runs.checkpoints import Checkpoint, Checkpoints
from metaprox.runs.loading import Run
from metaprox.runs.scoring import DivergedError, Scorer
from metaprox.store.folder import FORMAT_VERSION, Json
from metaprox.store.metrics import read_rows
from metaprox.store.run_folder import RunFolder, details_name, summary


def write_results(
    scorer: Scorer,
    folder: RunFolder,
    checkpoint: Checkpoint,
    best_validation: Evaluation | None = None,
) -> Json:
    """Scores the checkpoint on the test episodes, and writes the results and the plots.

    `best_validation` spares evaluating `checkpoint.best` on the validation episodes again.
    """
    config, meta = scorer.config, checkpoint.chosen(scorer.config.eval.checkpoint)
    validation = (meta is checkpoint.best and best_validation) or scorer.evaluate(
        meta, "validation"
    )
    test = scorer.evaluate(meta, "test")
    _require_finite(validation, folder)
    calibration, steps = scorer.calibrate(validation), scorer.steps(meta)
    details = {
        **record_of_test(scorer, folder, checkpoint, steps, test, calibration),
        "train_shape": scorer.data.shapes["train"],
        "validation": scorer.record_of_validation(validation),
        "details": details_name(config, checkpoint.progress.step),
    }
    if config.eval.to_dict() == folder.config().eval.to_dict():
        write_for_prediction(scorer, folder, meta, calibration)
    _write_plots(scorer, folder, details, [*steps, test], calibration)
    return folder.write_results(details)


def record_of_test(
    scorer: Scorer,
    folder: RunFolder,
    checkpoint: Checkpoint,
    curve: list[Evaluation],
    test: Evaluation,
    calibration: Temperature | Intervals | None,
) -> Json:
    """The score on the `test` episodes, its `curve` over adaptation steps, and the conditions."""
    _require_finite(test, folder)
    config, data = scorer.config, scorer.data
    units = scorer.units(test, "test")
    score = score_of(test.scores, units)
    baselines, loss = (
        scorer.baselines(units),
        functools.partial(as_loss, higher_is_better=test.higher_is_better),
    )
    return {
        "format_version": FORMAT_VERSION,
        "dataset": short_name(config.data.name),
        "method": short_name(config.learner.name),
        "metric": test.metric,
        "higher_is_better": test.higher_is_better,
        **score.to_json(),
        "episodes": config.eval.episodes,
        "protocol": config.eval.protocol,
        **data.shapes["test"],
        "episode_options": dict(data.options),
        "adaptation_steps": scorer.adaptation_steps(),
        "eval_seed": config.eval.seed,
        "views": view_count(config, data.card),
        **(calibration.metrics(test) if calibration else {}),
        "seen_test_classes": len(folder.seen_classes() & set(data.held_out.get("test", ()))),
        "baselines": baselines,
        "beaten_by": [
            n for n, other in baselines.items() if loss(other["mean"]) < loss(score.mean)
        ],
        "data_fingerprint": data.card.fingerprint,
        "eval": config.eval.to_dict(),
        "adaptation_curve": [dataclasses.asdict(step.score) for step in curve],
        "scores": test.scores.tolist(),
        **units,
        **_counted(score, units),
        **_record_of_training(folder, config, checkpoint),
    }


def _record_of_training(folder: RunFolder, config: ConfigDict, checkpoint: Checkpoint) -> Json:
    """How the parameters that `config` tests came about."""
    progress, learner = checkpoint.progress, config.learner
    best = config.eval.checkpoint == "best" and progress.best_step is not None
    size = optax.tree.size(checkpoint.best.params)
    unusual = {
        "planned_steps": progress.stopped_short_of,
        "warm_start": folder.warm_start(),
        "mixed_with": [entry.partition("=")[0] for entry in folder.config().data.get("mix", ())],
    }
    return {
        "parameters": int(size * method_of(learner.name).learned_share(learner)),
        "step": progress.step,
        "train_seconds": progress.train_seconds,
        "device": jax.local_devices()[0].device_kind,
        "checkpoint": "best on validation" if best else "last",
        "checkpoint_step": progress.best_step if best else progress.step,
    } | {key: value for key, value in unusual.items() if value}


def finished_results(config: ConfigDict, folder: RunFolder) -> Json | None:
    """The results of exactly this config, if the folder has them and can predict."""
    if not (folder.has_config(config) and (latest := folder.final_results())):
        return None
    details = folder.read(details_name(config, latest["step"]))
    whole = details and Checkpoints(folder.path).is_whole(latest["step"])
    return summary(details) if whole and _can_predict(config, folder) else None


def _can_predict(config: ConfigDict, folder: RunFolder) -> bool:
    """Whether what `write_for_prediction` wrote is sound. Testing the run again mends it."""
    try:
        if kind_of(config, folder.card()).scoring.calibrate:
            run = Run(folder)
            _ = run.calibration, run.known_tasks
    except InputError:
        return False
    return True


def describe_score(score: Json) -> str:
    """The mean ± its leading interval."""
    return f"{score['mean']:.4g} ± {leading_ci95(score):.2g}"


def describe(results: Json) -> str:
    """One line with the score and all that it depends on."""

    def shape(sizes: Json) -> str:
        ways = f"{sizes['ways']}-way " if "ways" in sizes else ""
        return f"{ways}{sizes['shots']}-shot"

    steps, views = results["adaptation_steps"], results["views"]
    options = "".join(f", {key}={value}" for key, value in results["episode_options"].items())
    elsewhere = f" of {results['dataset']}" if "trained_on" in results else ""
    source = f" on {results['trained_on']}" if elsewhere else ""
    over = f" over {results['test_tasks']} tasks" if results.get("ci95_over_tasks") else ""
    return (
        f"{results['metric']} {describe_score(results)} (95%{over}; "
        f"{results['episodes']} test episodes{elsewhere}, {shape(results)}, "
        f"{results['queries']} queries{options}, "
        f"{'' if steps is None else f'{steps} adaptation steps, '}"
        f"{f'{views} views, ' if views > 1 else ''}"
        f"{results['protocol']} protocol; trained {shape(results['train_shape'])}{source} for "
        f"{results['step']} steps; checkpoint {results['checkpoint_step']}, "
        f"{results['checkpoint']})"
    )


def _require_finite(evaluation: Evaluation, folder: RunFolder) -> None:
    if math.isfinite(evaluation.score.mean):
        return
    if getattr(evaluation, "measure", None) and np.isfinite(evaluation.outputs).all():
        raise DivergedError(
            f"The metric {evaluation.metric} is not finite for some queries, though the "
            f"predictions are. The checkpoint is in {folder.path}."
        )
    raise DivergedError(
        f"Adaptation diverged in testing, with the checkpoint in {folder.path}. Lower eval.steps "
        "or the inner learning rate."
    )


def _counted(score: Score, units: Json) -> Json:
    if tasks := units["tasks"]:
        return {"test_tasks": len(set(tasks)), "ci95_over_tasks": score.ci95_over_tasks}
    return {"test_classes": len(np.unique(units["classes"]))} if "classes" in units else {}


def write_for_prediction(
    scorer: Scorer, folder: RunFolder, meta: Meta, fitted: Temperature | Intervals | None
) -> None:
    """Stores what `predict` needs beside the checkpoint. It follows the `support` protocol."""
    config, data = scorer.config, scorer.data
    if data.whole:
        rows = {**fitting.known_tasks(data), "fingerprint": np.array(data.card.fingerprint)}
        fitting.write_arrays(folder, fitting.KNOWN_TASKS, rows)
    if fitting.is_fitted(config, data) and not config.train.steps:
        meta, fitted = fitting.fit(config, data)
        fitting.write_arrays(folder, fitting.REFIT, by_path(meta))
    elif config.eval.protocol != "support":
        fitted = scorer.calibrate(scorer.evaluate(meta, "validation", protocol="support"))
    if fitted:
        parameters = {"parameters": fitting.digest(meta)}
        folder.write("calibration.json", parameters | dataclasses.asdict(fitted))
    if data.whole:
        logging.getLogger(__name__).warning(
            f"{folder.path / fitting.KNOWN_TASKS} keeps the training rows, to predict their tasks. "
            "Delete it before you share the run."
        )


def _write_plots(
    scorer: Scorer,
    folder: RunFolder,
    details: Json,
    stages: list[Any],
    calibration: Temperature | Intervals | None,
) -> None:
    """`stages` are the tests after each adaptation step, if there are any, and the whole test."""
    test = stages[-1]
    figures = {title.lower(): [plot] for title, plot in plots.testing([details]).items()}
    if curves := plots.learning([[read_rows(folder)]]):
        figures["learning_curve"] = list(curves.values())
    if scorer.kind.draws_fits and isinstance(calibration, Intervals):
        episodes = scorer.data.episodes(scorer.config, "test", 4).map(lambda _, block: block)
        half_widths = calibration.half_width(test.spread[:4], test.outputs[:4])
        figures["fits"] = plots.fits(episodes, test.outputs, half_widths)
    if isinstance(test, Returns) and len(stages) > 1:
        figures["trajectories"] = plots.trajectories(stages[0], stages[-2])
    for name, row in figures.items():
        folder.replace(f"plots/{name}.png", plots.render(*row))
