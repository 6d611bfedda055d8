"""A few steps of a run, without a folder: what they give, and what the whole run will cost."""

import dataclasses
import time
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from metaprox.configs.checks import check, with_queries
from metaprox.configs.idle import check_idle
from metaprox.evaluation import Evaluation
from metaprox.kinds.loading import load_data
from metaprox.runs.scoring import Scorer
from metaprox.runs.stepping import Stepper


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rehearsal:
    """The start of a run. Its times leave out compilation.

    Attributes:
        metrics: What training logs, each `[steps]`.
        validation: The predictions after those steps.
        step_seconds: The time of one outer step.
        episode_seconds: The time to adapt to one episode and predict its queries.
    """

    metrics: dict[str, np.ndarray]
    validation: Evaluation
    step_seconds: float
    episode_seconds: float


def rehearse(config: ConfigDict, *, steps: int = 10, dataset: Any = None) -> Rehearsal:
    """Takes the first steps that `train` would, and validates. It writes nothing and tests nothing.

    Args:
        config: From `preset` or `load_config`.
        steps: How many, up to `train.log_every`.
        dataset: Data already in memory, in place of `data.path`.
    """
    check(config)
    check_idle(config)
    config = with_queries(config)
    data, steps = load_data(config, dataset), min(steps, config.train.log_every)
    scorer, stepper = Scorer(config, data), Stepper([config], data)
    state, metrics = stepper.advance({0: stepper.starts[0]}, steps)[0]
    scorer.evaluate(state.meta, "validation")  # Compiles.
    started = time.perf_counter()
    validation = scorer.evaluate(state.meta, "validation")
    return Rehearsal(
        metrics={name: np.asarray(values) for name, values in metrics.items()},
        validation=validation,
        step_seconds=stepper.seconds / steps,
        episode_seconds=(time.perf_counter() - started) / len(validation.scores),
    )
