"""StochLWTA-ML's active learning: label the input of greatest predictive variance, or any."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from metaprox import Episode, FixedEpisodes
from metaprox.runs.building import build_learner
from metaprox.tasks import Sinusoids
from study import arms, binary
from study.lab import Lab, Trained, mean_of
from study.page import Page
from study.scores import Record, Score, block_means, gain

BAYESIAN = ("abml", "bmaml", "platipus", "stoch_lwta_ml")
FIRST, ASKED, CANDIDATES, EPISODES = 5, 5, 50, 200


def label_actively(run: Trained) -> Record:
    """The test error after each new label, by variance and at random, on the same tasks."""
    learner = build_learner(run.scorer.config, run.scorer.data.card)

    def errors(key: jax.Array, episode: Episode, by_variance: jax.Array) -> jax.Array:
        # The support rows are the pool, in random order. `chosen` indexes those with labels.
        pool, query = episode.support, episode.query

        def label_one(chosen: jax.Array, known: jax.Array) -> tuple[jax.Array, jax.Array]:
            mask = jnp.arange(FIRST + ASKED) < known
            rows = dataclasses.replace(jax.tree.map(lambda x: x[chosen], pool), mask=mask)
            adapted = learner.adapt(run.meta, key, rows)
            members = learner.predict(adapted, key, jnp.concatenate([pool.inputs, query.inputs]))
            on_pool, on_queries = jnp.split(members, [CANDIDATES], axis=1)
            taken = jnp.isin(jnp.arange(CANDIDATES), jnp.where(mask, chosen, -1))
            least_certain = jnp.where(taken, -1, on_pool.var(0)[:, 0]).argmax()
            chosen = chosen.at[known].set(jnp.where(by_variance, least_certain, known), mode="drop")
            return chosen, jnp.mean(jnp.square(on_queries.mean(0) - query.targets))

        counts = jnp.arange(FIRST, FIRST + ASKED + 1)
        return jax.lax.scan(label_one, jnp.arange(FIRST + ASKED), counts)[1]

    both_rules = jax.vmap(errors, (None, None, 0))
    block = jax.jit(jax.vmap(lambda key, episode: both_rules(key, episode, jnp.array([1, 0]))))
    tasks = Sinusoids(family="challenging", shots=CANDIDATES, queries=100, even_queries=True)
    found = FixedEpisodes(tasks, count=EPISODES).map(block).swapaxes(0, 1)
    return {
        "curves": np.round(found.mean(1, dtype=float), 4).tolist(),
        "finals": [block_means(each[:, -1]) for each in found],
    }


def study(lab: Lab) -> Page:
    """The models of the challenging sinusoids, choosing their own labels."""
    page = Page(
        "Active learning",
        f"The models of the challenging sinusoids start from {FIRST} random labels and ask for "
        f"{ASKED} more among {CANDIDATES} inputs, by the variance of 16 samples (BMAML: of its "
        f"particles) or at random. MSE on {EPISODES} test tasks. The paper's figure plots an "
        "accuracy, so it has none to put beside these.",
    )
    rows, gains, (axes,) = [], {}, page.panels(1)
    for index, method in enumerate(("maml", "reptile", *BAYESIAN)):
        name, chooses = arms.NAMES[method], method in BAYESIAN
        arm = arms.slides_regressor(lab, method, "challenging")
        records = lab.measure(arm, label_actively, samples=16 if chooses else 1)
        active, random = (
            Score(
                [{"metric": "mse", "blocks": r["finals"][rule]} for r in records if "finals" in r]
            )
            for rule in (0, 1)
        )
        rows.append((name, active if chooses else "", random))
        if (curves := mean_of(records, "curves")) is not None:
            labels = range(FIRST, FIRST + ASKED + 1)
            axes.plot(labels, curves[1], f"C{index}:", label=None if chooses else name)
            if chooses:
                axes.plot(labels, curves[0], f"C{index}", label=name)
            axes.legend(fontsize="x-small", title="dotted: at random", title_fontsize="x-small")
        if chooses:
            gains[name] = gain(active, random)
    axes.set(xlabel="labels", ylabel="test MSE")
    page.table(("Method", "By variance", "At random"), rows)
    ours = {"StochLWTA-ML": gains.pop("StochLWTA-ML")}
    page.claim_gains("StochLWTA-ML's variance picks better labels than chance", ours)
    page.claim_gains("So does that of the other Bayesian methods", gains)
    return page


if __name__ == "__main__":
    binary.run(study)
