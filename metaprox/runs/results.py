"""Testing a checkpoint, and writing what it scored."""

import dataclasses
import functools
import hashlib
import json
import math
from typing import Any

import jax
import numpy as np
import optax
from ml_collections import ConfigDict

from metaprox.core import Learner, Meta
from metaprox.errors import RunError
from metaprox.evaluation import (
    Evaluation,
    FixedEpisodes,
    baselines,
    calibrate,
    estimate,
    evaluate,
    evaluate_steps,
)
from metaprox.evaluation.scoring import LearnerSource
from metaprox.runs import logs, plots
from metaprox.runs.checkpoints import Checkpoint
from metaprox.runs.data import Data, episode_shape
from metaprox.runs.folder import FORMAT_VERSION, RunFolder

Results = dict[str, Any]


def evaluate_split(
    config: ConfigDict, data: Data, learner: LearnerSource, meta: Meta, split: str
) -> Evaluation:
    """Evaluates on the run's validation or test episodes, in the targets' own units."""
    episodes = data.episodes(config, split)
    return _in_own_units(data, evaluate(learner, meta, episodes, **_options(config)))


def test_checkpoint(
    config: ConfigDict,
    folder: RunFolder,
    data: Data,
    learner: jax.tree_util.Partial,
    checkpoint: Checkpoint,
) -> Results:
    """Scores the checkpoint on the test episodes, and writes the results and the plots."""
    progress = checkpoint.progress
    chosen = config.eval.checkpoint if progress.best_step is not None else "last"
    meta = checkpoint.best if chosen == "best" else checkpoint.last.meta
    test = evaluate_split(config, data, learner, meta, "test")
    validation = evaluate_split(config, data, learner, meta, "validation")
    if not math.isfinite(test.score.mean + validation.score.mean):
        raise RunError(
            f"Adaptation diverged in testing, with the parameters of step {progress.step} in "
            f"{folder.path}. Lower eval.steps or the inner learning rate."
        )
    calibration = calibrate(validation)
    uncertainty = calibration.metrics(test)
    curve = _adaptation_curve(config, data, learner, meta)
    shape = episode_shape(config, "eval")
    settings = json.dumps([config.eval.to_dict(), progress.step], sort_keys=True)
    results = {
        "format_version": FORMAT_VERSION,
        "dataset": config.data.name,
        "method": config.learner.name,
        "metric": test.metric,
        **dataclasses.asdict(test.score),
        "episodes": config.eval.episodes,
        "protocol": config.eval.protocol,
        **shape,
        "train_shape": episode_shape(config, "train"),
        "adaptation_steps": _adaptation_steps(config),
        "parameters": int(optax.tree.size(meta.params)),
        "step": progress.step,
        "train_seconds": progress.train_seconds,
        "device": jax.local_devices()[0].device_kind,
        "checkpoint": "best on validation" if chosen == "best" else "last",
        "checkpoint_step": progress.best_step if chosen == "best" else progress.step,
        "validation": dataclasses.asdict(validation.score) | {"episodes": len(validation.mask)},
        **_over_tasks(data, test),
        **{name: value for name, value in uncertainty.items() if name != "reliability"},
        "baselines": _baselines(data, config.eval.seed, len(validation.mask), len(test.mask)),
        "data_fingerprint": data.card.fingerprint,
        "eval_seed": config.eval.seed,
        "details": f"evaluations/{config.eval.protocol}-{hashlib.sha256(settings.encode()).hexdigest()[:8]}.json",
    }
    details = {
        "eval": config.eval.to_dict(),
        "adaptation_curve": curve,
        "reliability": uncertainty["reliability"],
        "scores": test.scores.tolist(),
        "tasks": test.origin[:, 0].tolist() if data.card.kind == "table" else None,
    }
    folder.write(results["details"], results | details)
    if config.eval.to_dict() == folder.config().eval.to_dict():
        _write_calibration(config, folder, data, learner, meta, calibration)

    figures = {
        "learning_curve": plots.learning_curve(logs.read_rows(folder), test.metric),
        "reliability": plots.reliability(uncertainty["reliability"], categorical=test.categorical),
    }
    if curve:
        figures["adaptation"] = plots.adaptation(curve, test.metric)
    if data.card.kind == "sinusoid":
        episodes = data.episodes(config, "test", 4).map(lambda _, block: block)
        figures["fits"] = plots.fits(
            episodes, test.outputs, calibration.half_width(test.spread[:4])
        )
    for name, png in figures.items():
        folder.replace(f"plots/{name}.png", png)
    # Written last, so that it marks a finished run.
    folder.write("results.json", results)
    return results


def describe(results: Results) -> str:
    """One line with the score and all that it depends on."""

    def shape(sizes: Results) -> str:
        ways = f"{sizes['ways']}-way " if "ways" in sizes else ""
        return f"{ways}{sizes['shots']}-shot"

    steps = results["adaptation_steps"]
    return (
        f"{results['metric']} {results['mean']:.4g} ± {results['ci95']:.2g} (95%; "
        f"{results['episodes']} test episodes, {shape(results)}, {results['queries']} queries, "
        f"{'closed-form adaptation' if steps is None else f'{steps} adaptation steps'}, "
        f"{results['protocol']} protocol; trained {shape(results['train_shape'])} for "
        f"{results['step']} steps; checkpoint {results['checkpoint_step']}, {results['checkpoint']})"
    )


def _write_calibration(
    config: ConfigDict,
    folder: RunFolder,
    data: Data,
    learner: LearnerSource,
    meta: Meta,
    fitted: Any,
) -> None:
    """Stores the calibration for `predict`, which always follows the `support` protocol."""
    if config.eval.protocol != "support":
        episodes = data.episodes(config, "validation")
        fitted = calibrate(_in_own_units(data, evaluate(learner, meta, episodes)))
    folder.write("calibration.json", dataclasses.asdict(fitted))


def _options(config: ConfigDict) -> dict[str, Any]:
    return {"protocol": config.eval.protocol, "chunk_size": config.train.task_chunk}


def _in_own_units(data: Data, evaluation: Evaluation) -> Evaluation:
    scale = (data.card.encoding or {}).get("target_scale")
    return evaluation.rescaled(np.array(scale)) if scale else evaluation


def _adaptation_steps(config: ConfigDict) -> int | None:
    counts = (
        config.eval.steps,
        config.learner.get("test_steps"),
        config.learner.get("inner_steps"),
    )
    return next((count for count in counts if count is not None), None)


def _adaptation_curve(
    config: ConfigDict, data: Data, learner: jax.tree_util.Partial, meta: Meta
) -> list[dict[str, float]]:
    built: Learner = learner()
    if built.trace is None or not config.eval.curve_episodes:
        return []
    episodes = data.episodes(config, "test", min(config.eval.curve_episodes, config.eval.episodes))
    steps = evaluate_steps(learner, meta, episodes, **_options(config))
    return [dataclasses.asdict(_in_own_units(data, step).score) for step in steps]


def _over_tasks(data: Data, test: Evaluation) -> Results:
    """A table has few test tasks, and more episodes of the same ones cannot narrow that."""
    if data.card.kind != "table" or test.origin is None:
        return {}
    tasks = test.origin[:, 0]
    ci95 = estimate(test.scores, groups=tasks).ci95
    return {"test_tasks": len(set(tasks)), "ci95_over_tasks": ci95 if math.isfinite(ci95) else None}


@functools.lru_cache(maxsize=1)  # The members of a sweep share them.
def _baselines(data: Data, seed: int, validation_count: int, test_count: int) -> Results:
    train = FixedEpisodes(data.train, seed=seed, split="train")
    validation = FixedEpisodes(
        data.validation, count=validation_count, seed=seed, split="validation"
    )
    test = FixedEpisodes(data.test, count=test_count, seed=seed)
    if data.card.categorical:
        evaluations = {"nearest_centroid": baselines.nearest_centroid(test)}
    else:
        evaluations = {"per_task_ridge": baselines.per_task_ridge(validation, test)}
    if data.card.kind != "images":
        evaluations["pooled"] = baselines.pooled(train, test)
    return {
        name: dataclasses.asdict(_in_own_units(data, e).score) for name, e in evaluations.items()
    }
