"""StochLWTA-ML's times, by method and by task batch size. Run it on an idle machine."""

from collections.abc import Mapping
from typing import TypeVar

import jax
import numpy as np
from ml_collections import ConfigDict

from metaprox import load_config
from metaprox.runs import rehearse
from speed.machine import hardware
from stochlwta import methods, task_batch
from study.page import NAMES, Page, figures

Name = TypeVar("Name")

ROUNDS, STEPS, EPISODES = 3, 30, 25
# Milliseconds to train and to predict, on the authors' hardware.
PUBLISHED = {
    "maml": (288.25, 103.28),
    "reptile": (284.30, 102.27),
    "abml": (678.48, 265.78),
    "bmaml": (1450.31, 514.43),
    "platipus": (1603.39, 602.77),
    "stoch_lwta_ml": (282.90, 113.44),
}


def seconds(timed: Mapping[Name, ConfigDict]) -> dict[Name, np.ndarray]:
    """Each config's time for an outer step, and for adapting to an episode and predicting.

    They take turns, so that a machine whose speed drifts treats them alike.
    """

    def turn(config: ConfigDict) -> tuple[float, float]:
        found = rehearse(load_config(config, {"train.validation_episodes": EPISODES}), steps=STEPS)
        return found.step_seconds, found.episode_seconds

    rounds = [list(map(turn, timed.values())) for _ in range(ROUNDS)]
    return dict(zip(timed, np.min(rounds, axis=0), strict=True))


def page() -> Page:
    """Two tables of ratios, each from one process."""
    configs = {method: config for method, (config, _) in methods.get_comparison().plan().items()}
    times = seconds({method: configs[method] for method in PUBLISHED})
    device = hardware(jax.devices()[0].device_kind)
    page = Page(
        "Times on `omniglot`",
        f"The convolutional rows of the method table, as ratios to MAML: the fastest of {ROUNDS} "
        f"turns of {STEPS} outer steps and {EPISODES} 1-shot episodes, on an idle "
        f"{device}. The published ratios are from other "
        "hardware and batches, and StochLWTA-ML's are for its dense network.",
    )
    rows = []
    for method, published in PUBLISHED.items():
        learner = configs[method].learner
        rows.append(
            (
                NAMES[method],
                f"{learner.inner_steps} / {learner.test_steps or learner.inner_steps}",
                figures(times[method] / times["maml"], ".1f"),
                figures(np.divide(published, PUBLISHED["maml"]), ".1f"),
            )
        )
    page.table(
        ("Method", "Inner steps, training / test", "Time, training / test", "Published"), rows
    )
    dense = configs["stoch_lwta_ml"]
    sizes = {n: task_batch.DENSE | {"train.tasks": n} for n in sorted(task_batch.SIZES)}
    by_size = seconds({n: load_config(dense, keys) for n, keys in sizes.items()})
    page.text(
        "An outer step of the dense StochLWTA-ML, as a ratio to that of 50 tasks. The slides have "
        "nearly the same time from 25 to 100."
    )
    ratios = (f"{step / by_size[50][0]:.2f}" for step, _ in by_size.values())
    page.table(("Tasks", *map(str, by_size)), [("Time", *ratios)])
    return page
