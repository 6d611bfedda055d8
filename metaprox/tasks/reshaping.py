"""Episodes of any source, with fewer ways and shots, or with rows that have no labels."""

import dataclasses

import jax
import jax.numpy as jnp

from metaprox.core.types import Batch, Episode, TaskSource
from metaprox.errors import InputError


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Varied:
    """`source` with ways and shots drawn anew for each episode, as in Meta-Dataset.

    Shapes stay those of `source`, whose ways and shots are the most: what an episode leaves out
    is masked, by `Batch.mask` and `Batch.classes`. Both draws are uniform.

    Attributes:
        source: With `min_ways`, its classes must meet labels in random order.
        min_ways: The fewest classes. An episode keeps the first labels.
        min_shots: The fewest support rows, drawn for each class or, to regress, for the task.
    """

    source: TaskSource
    min_ways: int | None = dataclasses.field(default=None, metadata={"static": True})
    min_shots: int | None = dataclasses.field(default=None, metadata={"static": True})

    def sample(self, key: jax.Array) -> Episode:
        """Draws one episode of `source` and masks part of it."""
        source_key, ways_key, shots_key = jax.random.split(key, 3)
        episode = self.source.sample(source_key)
        support, query = episode.support, episode.query
        if self.min_shots:
            in_class = support.mask[:, None] & (support.targets if support.categorical else True)
            most = in_class.sum(0)
            fewest = jnp.minimum(self.min_shots, most)
            shots = jax.random.randint(shots_key, most.shape, fewest, most + 1)
            kept = jnp.any(in_class & (in_class.cumsum(0) <= shots), axis=1)
            support = dataclasses.replace(support, mask=kept)
        if self.min_ways:
            if not support.categorical:
                raise InputError("min_ways needs tasks with classes.")
            width = support.targets.shape[1]
            ways = jax.random.randint(ways_key, (), min(self.min_ways, width), width + 1)
            support, query = (_among(rows, jnp.arange(width) < ways) for rows in (support, query))
        return dataclasses.replace(episode, support=support, query=query)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class SemiSupervised:
    """`source` with some of its queries turned into `Episode.unlabelled`, in random order.

    Attributes:
        source: Has more queries than these take.
        rows: How many to take.
        per_class: Take so many of each class. All classes must then have as many queries.
    """

    source: TaskSource
    rows: int = dataclasses.field(metadata={"static": True})
    per_class: bool = dataclasses.field(default=True, metadata={"static": True})

    def sample(self, key: jax.Array) -> Episode:
        """Draws one episode of `source` and withholds some of its labels."""
        source_key, choice_key, order_key = jax.random.split(key, 3)
        episode = self.source.sample(source_key)
        query = episode.query
        count, taken = len(query.mask), self.rows
        if self.per_class and query.categorical:
            order = jnp.argsort(jnp.sum(query.targets.cumsum(0), axis=1, where=query.targets))
            taken *= query.targets.shape[1]
        else:  # The first row stays a query. Padding is taken only if no real rows are left.
            draws = jax.random.uniform(choice_key, (count,)) + query.mask
            order = jnp.argsort(jnp.where(jnp.arange(count) == 0, -1, draws))
        if taken > count:
            raise InputError(f"{count} queries are too few to give {taken} unlabelled rows.")
        asked, withheld = jnp.split(order, [count - taken])
        # In their own order, a row's position would give its label away.
        asked, withheld = jnp.sort(asked), jax.random.permutation(order_key, withheld)
        query, unlabelled = (jax.tree.map(lambda x, i=i: x[i], query) for i in (asked, withheld))
        return dataclasses.replace(episode, query=query, unlabelled=unlabelled.without_labels())


def _among(batch: Batch, classes: jax.Array) -> Batch:
    mask = batch.mask & jnp.any(batch.targets & classes, axis=1)
    return dataclasses.replace(
        batch, mask=mask, classes=jnp.broadcast_to(classes, batch.targets.shape)
    )
