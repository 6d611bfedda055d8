"""A small transformer that adapts to a new domain's text, beside a pooled one that is fine-tuned.

    metaprox sweep --config=characters.py --config.data.path=CLINC150 --workdir=runs/characters

CLINC150 is a folder with that data's `train.csv`, of `text` and `label`, and `domains.json`.
"""

import json
import string
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from flax import nnx

import metaprox
from metaprox import Entry, Model, tasks

ALPHABET = (
    "\n" + string.ascii_lowercase + string.digits + " '"
)  # Any other character is the last id.
VOCABULARY, LENGTH, WIDTH = len(ALPHABET) + 1, 40, 48
DOMAINS = {"train": slice(6), "validation": slice(6, 8), "test": slice(8, None)}


def intents(split: str, path: str, shots: int, queries: int) -> metaprox.core.TaskSource:
    """Each intent of the split's domains is a task, and each of its queries a row."""
    domains = json.loads(Path(path, "domains.json").read_text())
    labels = [label for name in sorted(domains)[DOMAINS[split]] for label in domains[name]]
    rows = pd.read_csv(Path(path, "train.csv"))
    rows = rows[rows.label.isin(labels)].sort_values("label")
    ids = np.full((len(rows), LENGTH + 1), -1)
    for row, text in zip(ids, rows.text, strict=True):
        own = [ALPHABET.find(x) % VOCABULARY for x in f"\n{text.lower()}\n"[: LENGTH + 1]]
        row[: len(own)] = own
    counts = rows.groupby("label").size().to_numpy()
    return tasks.table_tasks(ids[:, :-1].clip(0), ids[:, 1:], counts, shots=shots, queries=queries)


class Block(nnx.Module):
    """Causal attention and a feed-forward layer, each after a layer norm."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.first, self.second = (nnx.LayerNorm(WIDTH, rngs=rngs) for _ in range(2))
        self.attention = nnx.MultiHeadAttention(2, WIDTH, decode=False, rngs=rngs)
        self.up = nnx.Linear(WIDTH, 4 * WIDTH, rngs=rngs)
        self.down = nnx.Linear(4 * WIDTH, WIDTH, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        """Maps `[n, T, width]` to the same."""
        x += self.attention(self.first(x), mask=jnp.tri(x.shape[1], dtype=bool))
        return x + self.down(nnx.relu(self.up(self.second(x))))


class Transformer(nnx.Module):
    """Two blocks over embedded characters and their places."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.characters, self.places = (
            nnx.Embed(n, WIDTH, rngs=rngs) for n in (VOCABULARY, LENGTH)
        )
        self.blocks = nnx.Sequential(Block(rngs), Block(rngs), nnx.LayerNorm(WIDTH, rngs=rngs))

    def __call__(self, ids: jax.Array) -> jax.Array:
        """Maps ids `[n, T]` to features `[n, T, width]`."""
        return self.blocks(self.characters(ids) + self.places(jnp.arange(ids.shape[1])))


def transformer() -> Model:
    """The body, to which metaprox adds a head over the vocabulary."""
    return metaprox.models.from_nnx(Transformer)


def get_comparison() -> metaprox.Comparison:
    """Both see 24 queries of one intent a step, and adapt by the same ten steps of SGD."""
    shared = {"data.name": f"{__file__}:intents", "model.name": f"{__file__}:transformer"}
    shared |= {"train.optimizer": "adam", "learner.inner_optimizer": "sgd"}
    sizes = {"data.vocabulary": VOCABULARY, "data.shots": 8, "eval.queries": 16}
    sizes |= {"train.steps": 1500, "train.tasks": 1, "train.shots": 8, "train.queries": 16}
    sizes |= {"train.validate_every": 1500, "train.validation_episodes": 50, "eval.episodes": 200}
    sizes |= {"train.task_chunk": 1, "eval.curve_episodes": 0, "learner.test_steps": 10}
    grid = {"train.learning_rate": (0.003, 0.01), "learner.inner_learning_rate": (0.03, 0.1)}
    proximal = {"learner.inner_steps": 3, "learner.inner_batch_size": 8}
    return metaprox.Comparison(
        config="sinusoid:finetune",
        entries={
            "pooled, fine-tuned": Entry("finetune", grid=grid),
            "MinibatchProx": Entry("minibatch_prox", proximal, grid),
        },
        overrides={**shared, **sizes},
    )
