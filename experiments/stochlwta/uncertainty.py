"""Whether a stochastic LWTA network knows when it is wrong, on images unlike those of training."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_digits

import metaprox
from metaprox import Episode, FixedEpisodes
from metaprox.core import TaskSource
from metaprox.datasets import load_images
from metaprox.evaluation import Evaluation, Temperature
from metaprox.runs import Run
from metaprox.tasks import class_tasks
from study import binary
from study.claims import SEEDS, Claim
from study.lab import INNER_RATE, Arm, Lab, Settings, in_blocks
from study.measurements import Measurement, Record
from study.page import Page

EPISODES, BLOCKS, SPECKLE = 1000, 25, 0.1
TESTS = ("Clean", "Speckled", "Digits")
OURS = "Stochastic LWTA"
_SHARED = {"train.steps": 10_000, "train.validate_every": 10_000, "train.validation_episodes": 400}
_REPTILE = Arm("omniglot:reptile,5w1s", _SHARED, (INNER_RATE,), SEEDS)
ARMS = {
    OURS: dataclasses.replace(_REPTILE, preset="omniglot:stoch_lwta_ml,5w1s"),
    "ReLU": _REPTILE,
    "Dropout": _REPTILE | {"model.name": "stochlwta.controls:with_dropout", "learner.samples": 4},
    "Ensemble": _REPTILE
    | {"learner.name": "stochlwta.controls:ensemble", "model.widths": (16,) * 4},
}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Speckled:
    """`source`, with a share of each query's pixels inverted. The support set stays clean."""

    source: TaskSource

    def sample(self, key: jax.Array) -> Episode:
        """Draws one episode."""
        source_key, noise_key = jax.random.split(key)
        episode = self.source.sample(source_key)
        images = episode.query.inputs
        hit = jax.random.bernoulli(noise_key, SPECKLE, images.shape)
        query = dataclasses.replace(episode.query, inputs=jnp.where(hit, 1 - images, images))
        return dataclasses.replace(episode, query=query)


def digits(side: int, **shape: Any) -> TaskSource:
    """Tasks of the UCI handwritten digits, enlarged from 8 pixels to fill a character's place."""
    data, margin = load_digits(), side // 7
    small = data.images[np.argsort(data.target, kind="stable"), :, :, None] / 16
    large = jax.image.resize(small, (len(small), side - 2 * margin, side - 2 * margin, 1), "linear")
    images = np.pad(large, [(0, 0), (margin, margin), (margin, margin), (0, 0)])
    return class_tasks(images, np.bincount(data.target), **shape)


def trust_in(tested: Evaluation, temperature: Temperature) -> Record:
    """Accuracy on all queries and on the more confident half, and the calibration error.

    Each is in blocks of episodes, so that it gets an interval and pairs with another method's.
    """
    confidence = temperature.log_probabilities(tested.outputs).max(-1)
    is_right = tested.outputs.argmax(-1) == tested.targets.argmax(-1)
    selective, errors = [], []
    for part in np.split(np.arange(len(confidence)), BLOCKS):
        surest = np.argsort(-confidence[part], axis=None)[: confidence[part].size // 2]
        selective.append(is_right[part].ravel()[surest].mean())
        errors.append(abs(np.exp(confidence[part]).mean() - is_right[part].mean()))
    metrics = temperature.metrics(tested)
    return {
        "accuracy": in_blocks(tested.scores),
        "selective": in_blocks(np.array(selective)),
        "miscalibration": in_blocks(np.array(errors)),
        "ece": round(metrics["ece"], 4),
        "nll": round(metrics["nll"], 4),
    }


def under_shift(run: Run, test: Settings) -> Record:
    """`trust_in` each of `TESTS`, at the temperature that clean validation episodes gave."""
    shape = {"ways": run.config.data.ways, "shots": run.config.data.shots, "queries": 2}
    classes = load_images("omniglot", path=test.get("data.path"), split="vinyals").test
    clean = class_tasks(classes.images, classes.counts, rotated=True, **shape)
    sources: list[TaskSource] = [clean, Speckled(clean), digits(classes.images.shape[1], **shape)]
    learner, temperature = run.learner, run.calibration
    assert isinstance(temperature, Temperature)
    return {
        name: trust_in(
            metaprox.evaluate(learner, run.meta, FixedEpisodes(tasks, count=EPISODES)), temperature
        )
        for name, tasks in zip(TESTS, sources, strict=True)
    }


def study(lab: Lab) -> Page:
    """Four networks under Reptile's update. It takes minutes, so both budgets are the same."""
    found = {name: lab.measure(arm, under_shift) for name, arm in ARMS.items()}

    def part(name: str, test: str, measure: str) -> Measurement:
        return found[name].part(lambda row: row[test] | row[test][measure])

    page = Page(
        lab,
        "Uncertainty on unfamiliar images",
        f"Omniglot, 5-way 1-shot, on {EPISODES:,} test episodes, over three seeds of 10,000 outer "
        f"steps. *Speckled* queries have {SPECKLE:.0%} of their pixels inverted. *Digits* are the "
        "UCI optical digits, enlarged. Stochastic LWTA, with Gaussian weights, and dropout, at "
        "0.1, each average four passes. The ensemble is four ReLU networks of half the width, so "
        "it has the multiplications of one. Every network's temperature is fitted on clean "
        "validation episodes. *Surer half* is the accuracy on the half of the queries that it is "
        "most confident of, and *gap* is the distance between its mean confidence and its "
        "accuracy, in points, within blocks of 400 queries.",
    )
    rows = []
    for test in TESTS:
        for name in ARMS:
            scores = [part(name, test, x) for x in ("accuracy", "selective", "miscalibration")]
            rows.append((test, name, *scores, *(scores[0].entry(x, ".3f") for x in ("ece", "nll"))))
    page.table(("Test", "Network", "Accuracy", "Surer half", "Gap", "ECE", "NLL"), rows)
    for rival in [name for name in ARMS if name != OURS]:
        for text, measure, first, second in (
            (f"its surer half is more accurate than that of: {rival}", "selective", OURS, rival),
            (f"its gap is smaller than that of: {rival}", "miscalibration", rival, OURS),
        ):
            pairs = [(part(first, x, measure), part(second, x, measure)) for x in TESTS[1:]]
            page.claim(Claim(text=f"On unfamiliar images, {text}", pairs=pairs, baselines=[]))
    return page


if __name__ == "__main__":
    binary.run(study, datasets=("omniglot",))
