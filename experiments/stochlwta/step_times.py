"""StochLWTA-ML's times, by method and by task batch size. Run it on an idle machine."""

from collections.abc import Mapping
from typing import TypeVar

import jax
import numpy as np

from metaprox.runs import rehearse
from speed.machine import hardware
from stochlwta import arms, task_batch
from study import binary
from study.lab import Arm, Lab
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


def seconds(lab: Lab, timed: Mapping[Name, Arm]) -> dict[Name, np.ndarray]:
    """Each arm's time for an outer step, and for adapting to an episode and predicting.

    They take turns, so that a machine whose speed drifts treats them alike.
    """

    def turn(arm: Arm) -> tuple[float, float]:
        found = rehearse(lab.config(arm | {"train.validation_episodes": EPISODES}), steps=STEPS)
        return found.step_seconds, found.episode_seconds

    rounds = [list(map(turn, timed.values())) for _ in range(ROUNDS)]
    return dict(zip(timed, np.min(rounds, axis=0), strict=True))


def study(lab: Lab) -> Page:
    """Two tables of ratios, each from one process."""
    times = seconds(lab, {method: arms.classifier(lab, method) for method in PUBLISHED})
    device = hardware(jax.devices()[0].device_kind)
    page = Page(
        lab,
        f"Times on `{lab.dataset}`",
        f"The convolutional rows of the method table, as ratios to MAML: the fastest of {ROUNDS} "
        f"turns of {STEPS} outer steps and {EPISODES} 1-shot episodes, on an idle "
        f"{device}. The published ratios are from other "
        "hardware and batches, and StochLWTA-ML's are for its dense network.",
    )
    rows = []
    for method, published in PUBLISHED.items():
        learner = lab.config(arms.classifier(lab, method)).learner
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
    dense = arms.stoch_lwta_ml(lab, "dense")
    by_size = seconds(lab, {n: dense | {"train.tasks": n} for n in sorted(task_batch.SIZES)})
    page.text(
        "An outer step of the dense StochLWTA-ML, as a ratio to that of 50 tasks. The slides have "
        "nearly the same time from 25 to 100."
    )
    ratios = (f"{step / by_size[50][0]:.2f}" for step, _ in by_size.values())
    page.table(("Tasks", *map(str, by_size)), [("Time", *ratios)])
    return page


if __name__ == "__main__":
    binary.run(study, datasets=arms.DATASETS)
