"""Whether a stochastic LWTA network knows when it is wrong, on images unlike those of training."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_digits

import metaprox
from metaprox import Comparison, Entry, Episode, FixedEpisodes
from metaprox.core import TaskSource
from metaprox.datasets import load_images
from metaprox.evaluation import Evaluation, Temperature
from metaprox.runs import Run
from metaprox.tasks import class_tasks
from study.page import Page
from study.rows import NO_TEST, Record, Row, Rows, in_blocks

EPISODES, BLOCKS, SPECKLE = 1000, 25, 0.1
TESTS = ("Clean", "Speckled", "Digits")
OURS = "Stochastic LWTA"


def get_comparison() -> Comparison:
    """Four networks under Reptile's update, with the inner rates that validation chose."""
    relu = {"learner.inner_learning_rate": 1.0}
    dropout = {"model.name": "stochlwta.controls:with_dropout", "learner.samples": 4}
    ensemble = {"learner.name": "stochlwta.controls:ensemble", "model.widths": (16,) * 4}
    entries = {
        OURS: Entry("stoch_lwta_ml", {"learner.inner_learning_rate": 1.5}, {}),
        "ReLU": Entry("reptile", relu, {}),
        "Dropout": Entry("reptile", relu | dropout, {}),
        "Ensemble": Entry("reptile", relu | ensemble, {}),
    }
    steps = {"train.steps": 10_000, "train.validate_every": 10_000}
    overrides = NO_TEST | steps | {"train.validation_episodes": 400}
    return Comparison(
        config="omniglot:reptile,5w1s", entries=entries, overrides=overrides, seeds=range(3)
    )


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


def measure(run: Run) -> Record:
    """`trust_in` each of `TESTS`, at the temperature that clean validation episodes gave."""
    shape = {"ways": run.config.data.ways, "shots": run.config.data.shots, "queries": 2}
    classes = load_images("omniglot", path=run.config.data.path, split="vinyals").test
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


def page(rows: Rows) -> Page:
    """One table, and two claims for each rival."""

    def part(name: str, test: str, score: str) -> Row:
        return rows[name].part(test).part(score)

    page = Page(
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
    cells = []
    for test in TESTS:
        for name in rows:
            scores = [part(name, test, x) for x in ("accuracy", "selective", "miscalibration")]
            cells.append(
                (test, name, *scores, *(scores[0].average(x, ".3f") for x in ("ece", "nll")))
            )
    page.table(("Test", "Network", "Accuracy", "Surer half", "Gap", "ECE", "NLL"), cells)
    for rival in [name for name in rows if name != OURS]:
        for text, score, first, second in (
            (f"its surer half is more accurate than that of: {rival}", "selective", OURS, rival),
            (f"its gap is smaller than that of: {rival}", "miscalibration", rival, OURS),
        ):
            pairs = [(part(first, x, score), part(second, x, score)) for x in TESTS[1:]]
            page.claim(f"On unfamiliar images, {text}", *pairs)
    return page
