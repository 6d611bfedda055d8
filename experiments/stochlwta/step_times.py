"""StochLWTA-ML's table of times. One process times every method: run it on an idle machine."""

import jax
import numpy as np

from metaprox.runs import rehearse
from speed.machine import processor
from stochlwta import arms
from study import binary
from study.lab import Lab
from study.page import NAMES, Page, figures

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


def seconds(lab: Lab, method: str) -> tuple[float, float]:
    """The time of an outer step, and that of adapting to an episode and predicting its queries."""
    arm = arms.classifier(lab, method) | {"train.validation_episodes": EPISODES}
    found = rehearse(lab.config(arm), steps=STEPS)
    return found.step_seconds, found.episode_seconds


def study(lab: Lab) -> Page:
    """The methods take turns, so that a machine whose speed drifts treats them alike."""
    rounds = [[seconds(lab, method) for method in PUBLISHED] for _ in range(ROUNDS)]
    times = dict(zip(PUBLISHED, np.min(rounds, axis=0), strict=True))
    device = jax.devices()[0].device_kind
    page = Page(
        lab,
        f"Times on `{lab.dataset}`",
        f"The convolutional rows of the method table, as ratios to MAML: the fastest of {ROUNDS} "
        f"turns of {STEPS} outer steps and {EPISODES} 1-shot episodes, on an idle "
        f"{processor() if device == 'cpu' else device}. The published ratios are from other "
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
    return page


if __name__ == "__main__":
    binary.run(study, datasets=arms.DATASETS)
