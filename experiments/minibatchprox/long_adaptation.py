"""Whether the proximal term keeps a long adaptation from fitting the noise in its labels."""

import dataclasses

import jax
import jax.numpy as jnp

from metaprox import Comparison, Entry, Episode, FixedEpisodes
from metaprox.core import TaskSource
from metaprox.evaluation import evaluate_steps
from metaprox.runs import Run
from metaprox.tasks import Sinusoids
from study.page import NAMES, Page, plot_scores
from study.rows import NO_TEST, Record, Row, Rows, in_blocks

STEPS = (1, 3, 10, 30, 100, 300, 1000)
NOISES = {"clean": 0.0, "noisy": 1.0}
EPISODES, QUERIES = 500, 25
PRESETS = {
    "minibatch_prox": "sinusoid:minibatch_prox,paper",
    "reptile": "sinusoid:reptile,paper",
    "maml": "sinusoid:maml",
}


def get_comparison() -> Comparison:
    """Three methods on sinusoids, whose last checkpoints get their tests from `measure`."""
    long = {"learner.test_steps": STEPS[-1], "eval.checkpoint": "last"}
    return Comparison(
        config="sinusoid:maml",
        entries={method: Entry(config=preset, grid={}) for method, preset in PRESETS.items()},
        overrides=NO_TEST | long | {"train.validation_episodes": 2},
        seeds=range(3),
    )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Noisy:
    """`source`, with Gaussian noise of this `deviation` on the support set's targets."""

    source: TaskSource
    deviation: float

    def sample(self, key: jax.Array) -> Episode:
        """Draws one episode."""
        source_key, noise_key = jax.random.split(key)
        episode = self.source.sample(source_key)
        targets = episode.support.targets
        noisy = targets + self.deviation * jax.random.normal(noise_key, jnp.shape(targets))
        support = dataclasses.replace(episode.support, targets=noisy)
        return dataclasses.replace(episode, support=support)


def measure(run: Run) -> Record:
    """For each noise, the test errors after each of `STEPS`, and the place of validation's best."""
    tasks = Sinusoids(shots=run.config.data.shots, queries=QUERIES, even_queries=True)
    record = {}
    for name, deviation in NOISES.items():
        curves = {}
        for split in ("validation", "test"):
            episodes = FixedEpisodes(Noisy(tasks, deviation), count=EPISODES, split=split)
            every = evaluate_steps(run.learner, run.meta, episodes, chunk_size=25)
            curves[split] = [every[step].scores for step in STEPS]
        means = [scores.mean() for scores in curves["validation"]]
        record[name] = {"steps": [*map(in_blocks, curves["test"])], "best": means.index(min(means))}
    return record


def page(rows: Rows) -> Page:
    """The errors as a table and as curves."""

    def after(method: str, noise: str, place: int | None) -> Row:
        return rows[method].part(
            lambda row: row[noise]["steps"][row[noise]["best"] if place is None else place]
        )

    page = Page(
        "Long adaptation",
        f"10-shot MSE on {EPISODES} test sinusoids, over three seeds, after up to {STEPS[-1]:,} "
        "steps of adaptation. Noisy labels have Gaussian noise of deviation 1, which training "
        "never saw. MinibatchProx, with the published λ = 0.5, and Reptile are the `paper` "
        "presets, and MAML is its own preset of 5,000 outer steps. Stopping early is the control: "
        f"each seed takes the best of {', '.join(map(str, STEPS))} steps on validation tasks with "
        "the same noise.",
    )
    shown = (STEPS.index(30), len(STEPS) - 1, None)
    page.table(
        ("Labels", "Method", "30 steps", f"{STEPS[-1]:,} steps", "Stopped early"),
        (
            (noise, NAMES[method], *(after(method, noise, place) for place in shown))
            for noise in NOISES
            for method in rows
        ),
    )
    for noise, axes in zip(NOISES, page.panels(len(NOISES)), strict=True):
        for method in rows:
            curve = {steps: after(method, noise, place) for place, steps in enumerate(STEPS)}
            plot_scores(axes, curve, NAMES[method])
        axes.set(xscale="log", yscale="log")
        axes.legend(fontsize="small")
        axes.set(title=f"{noise} labels", xlabel="steps of adaptation", ylabel="test MSE")
    for noise, rival, place in (
        ("clean", "Reptile", -1),
        ("noisy", "Reptile", -1),
        ("noisy", "Reptile stopped early", None),
    ):
        page.claim(
            f"After {STEPS[-1]:,} steps on {noise} labels, MinibatchProx beats {rival}",
            (after("minibatch_prox", noise, -1), after("reptile", noise, place)),
        )
    return page
