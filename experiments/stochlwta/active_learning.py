"""StochLWTA-ML's active learning: label the input of greatest predictive variance, or another."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from metaprox import Comparison, Entry, Episode, FixedEpisodes, Learner, Meta
from metaprox.runs import Run
from metaprox.tasks import Sinusoids
from stochlwta.sinusoids import SHARED
from study.page import NAMES, Page, figures
from study.rows import NO_TEST, Record, Rows, in_blocks

METHODS = ("abml", "bmaml", "platipus", "stoch_lwta_ml")
RULES = ("by variance", "at random", "farthest from any label")
FIRST, ASKED, CANDIDATES, EPISODES, SAMPLES, STEPS = 5, 5, 50, 200, 16, 2000


def get_comparison() -> Comparison:
    """Each Bayesian method, briefly trained at its preset's rates."""
    own = {"data.family": "challenging", "train.steps": STEPS, "eval.samples": SAMPLES}
    return Comparison(
        config="sinusoid:maml",
        entries={method: Entry(method, grid={}) for method in METHODS},
        overrides=SHARED | NO_TEST | own,
        seeds=[0],
    )


def label_actively(learner: Learner, meta: Meta, episodes: int) -> tuple[np.ndarray, np.ndarray]:
    """The error after the last new label, and the new labels' mean gap; each `[rules, episodes]`.

    A label's gap is its distance from the nearest input that already had one.
    """

    def follow(key: jax.Array, episode: Episode, rule: jax.Array) -> tuple[jax.Array, jax.Array]:
        # The support rows are the pool, in random order. `chosen` indexes those with labels.
        pool, query = episode.support, episode.query

        def label_one(chosen: jax.Array, known: jax.Array) -> tuple[jax.Array, jax.Array]:
            mask = jnp.arange(FIRST + ASKED) < known
            rows = dataclasses.replace(jax.tree.map(lambda x: x[chosen], pool), mask=mask)
            adapted = learner.adapt(meta, key, rows)
            members = learner.predict(adapted, key, jnp.concatenate([pool.inputs, query.inputs]))
            on_pool, on_queries = jnp.split(members, [CANDIDATES], axis=1)
            gaps = jnp.abs(pool.inputs - rows.inputs.T).min(1, where=mask, initial=jnp.inf)
            merits = jnp.stack([on_pool.var(0)[:, 0], -jnp.arange(CANDIDATES), gaps])
            choice = jnp.where(gaps > 0, merits[rule], -jnp.inf).argmax()
            error = jnp.mean(jnp.square(on_queries.mean(0) - query.targets))
            return chosen.at[known].set(choice, mode="drop"), jnp.stack([error, gaps[choice]])

        counts = jnp.arange(FIRST, FIRST + ASKED + 1)
        errors, gaps = jax.lax.scan(label_one, jnp.arange(FIRST + ASKED), counts)[1].T
        return errors[-1], gaps[:-1].mean()

    def all_rules(key: jax.Array, episode: Episode) -> tuple[jax.Array, jax.Array]:
        return jax.vmap(follow, (None, None, 0))(key, episode, jnp.arange(len(RULES)))

    tasks = Sinusoids(family="challenging", shots=CANDIDATES, queries=100, even_queries=True)
    errors, gaps = FixedEpisodes(tasks, count=episodes).map(jax.jit(jax.vmap(all_rules)))
    return errors.T, gaps.T


def measure(run: Run) -> Record:
    """The errors under each rule, and their mean gaps."""
    errors, gaps = label_actively(run.learner, run.meta, EPISODES)
    mean_gaps = np.round(gaps.mean(1, dtype=float), 3).tolist()
    return {**dict(zip(RULES, map(in_blocks, errors), strict=True)), "gaps": mean_gaps}


def page(rows: Rows) -> Page:
    """Each method under each rule, on the same tasks."""
    page = Page(
        "Active learning",
        f"On the challenging sinusoids, a model starts from {FIRST} random labels and asks for "
        f"{ASKED} more among {CANDIDATES} inputs. The variance is that of {SAMPLES} samples, or of "
        f"BMAML's particles. MSE on {EPISODES} test tasks, after {STEPS:,} outer steps with one "
        "seed. A gap is a new label's distance from the nearest earlier one. The paper plots an "
        "accuracy, so it has no figure to put beside these, and there is no verdict.",
    )
    page.table(
        ("Method", *map(str.capitalize, RULES), "Mean gap, in that order"),
        ((NAMES[m], *map(row.part, RULES), figures(row.mean("gaps"))) for m, row in rows.items()),
    )
    return page
