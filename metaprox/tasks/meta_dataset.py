"""Meta-Dataset's episodes (Triantafillou et al., 2020), whose ways and shots vary."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

from metaprox.core.inputs import Inputs
from metaprox.core.types import Batch, Episode
from metaprox.errors import InputError
from metaprox.tasks.classes import ClassTasks, class_tasks
from metaprox.tasks.sampling import distinct

_MOST_CONTRIBUTED = 100  # By one class, to the size of the support set.


def meta_dataset_tasks(
    images: Inputs,
    counts: np.ndarray,
    *,
    min_ways: int = 5,
    ways: int = 50,
    support: int = 500,
    queries: int = 10,
    stream: bool = False,
) -> "MetaDatasetTasks":
    """Episodes whose ways, support size and balance are drawn as in Meta-Dataset.

    The ways N are uniform. Each class c gets q = min(`queries`, minᶜ ⌊|c| / 2⌋) queries. The
    support set has the size S = min(`support`, Σᶜ ⌈β min(100, |c| − q)⌉), for β uniform in (0, 1].
    Of that, c gets min(⌊Rᶜ (S − N)⌋ + 1, |c| − q) rows. The shares Rᶜ follow |c| · exp αᶜ, for αᶜ
    uniform in [log ½, log 2). Shapes are those of the largest episode, and the rest is masked.

    Args:
        images: `[n, ...]` or a pytree of such, sorted by class.
        counts: `[classes]`, the number of images of each; at least 2.
        min_ways: The fewest classes.
        ways: The most, if there are so many.
        support: The most support rows in all.
        queries: The most queries of each class.
        stream: As for `class_tasks`.
    """
    if len(counts) < min_ways:
        raise InputError(f"min_ways is {min_ways}, but there are only {len(counts)} classes.")
    if not min_ways <= (ways := min(ways, len(counts))) <= support:
        raise InputError(
            f"ways, {ways}, must lie from min_ways, {min_ways}, to support, {support}."
        )
    stored = class_tasks(images, counts, ways=ways, shots=1, queries=1, stream=stream)
    most = min(int(np.max(counts)), support + queries)
    return MetaDatasetTasks(stored=stored, sizes=(min_ways, support, queries, most))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class MetaDatasetTasks:
    """The task source that `meta_dataset_tasks` returns."""

    stored: ClassTasks
    sizes: tuple[int, int, int, int] = dataclasses.field(metadata={"static": True})

    @property
    def classes(self) -> int:
        """How many there are."""
        return self.stored.classes

    def sample(self, key: jax.Array) -> Episode:
        """Draws one episode. It has the first labels, and `origin` indexes their classes."""
        (min_ways, room, most_queries, most_rows), width = self.sizes, self.stored.ways
        ways_key, class_key, size_key, share_key, row_key = jax.random.split(key, 5)
        ways = jax.random.randint(ways_key, (), min_ways, width + 1)
        real, origin = jnp.arange(width) < ways, distinct(class_key, self.classes, width)
        counts = self.stored.counts[origin]
        queries = jnp.min(counts // 2, where=real, initial=most_queries)
        left, beta = counts - queries, 1 - jax.random.uniform(size_key)
        size = jnp.sum(jnp.ceil(beta * left.clip(max=_MOST_CONTRIBUTED)), where=real).clip(max=room)
        alpha = jax.random.uniform(share_key, (width,), minval=-math.log(2), maxval=math.log(2))
        shares = jax.nn.softmax(alpha + jnp.log(counts), where=real)
        shots = jnp.minimum(jnp.floor(shares * (size - ways)).astype(int) + 1, left)
        order = distinct(row_key, counts, most_rows)

        def packed(each: jax.Array, first: jax.Array | int, rows: int) -> Batch:
            """So many rows of `each` class, from its `first` draw on, and then padding."""
            ends, places = jnp.cumsum(each * real), jnp.arange(rows)
            mask = places < ends[-1]
            labels = jnp.sum(places[:, None] >= ends, -1) * mask
            draws = (first + places - (ends - each)[labels]) * mask
            inputs = self.stored.rows(self.stored.starts[origin[labels]] + order[labels, draws])
            batch = Batch.from_labels(inputs, labels, classes=width)
            return dataclasses.replace(batch, mask=mask, classes=jnp.tile(real, (rows, 1)))

        support, query = packed(shots, queries, room), packed(queries, 0, width * most_queries)
        return Episode(support=support, query=query, origin=origin)
