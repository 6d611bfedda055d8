"""Episodes of any source, of which some are spoiled as real tasks sometimes are."""

import dataclasses

import jax
import jax.numpy as jnp

from metaprox.core.inputs import taken
from metaprox.core.types import Batch, Episode, Scalar, TaskSource


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class WithOutliers:
    """`source`, with a `share` of whole tasks corrupt. The others are as `source` draws them.

    A corrupt task's values y are in another unit, 100y + 50, or its images or other inputs are
    dealt to its labels at random.
    """

    source: TaskSource
    share: Scalar

    def sample(self, key: jax.Array) -> Episode:
        """Draws one episode of `source`, and perhaps spoils it."""
        episode = self.source.sample(key)
        # Far from the small numbers that splitting `key` folds in.
        choice_key, support_key, query_key = jax.random.split(jax.random.fold_in(key, 2**31), 3)
        is_outlier = jax.random.bernoulli(choice_key, self.share)

        def spoil(key: jax.Array, rows: Batch) -> Batch:
            if not (rows.categorical or rows.sequential):
                targets = jnp.where(is_outlier, 100 * rows.targets + 50, rows.targets)
                return dataclasses.replace(rows, targets=targets)
            # The labels keep their order, which balanced minibatches rely on. Padding stays put.
            real = jnp.argsort(~rows.mask)
            dealt = jnp.argsort(jnp.where(rows.mask, jax.random.uniform(key, real.shape), 1))
            order = jnp.zeros_like(real).at[real].set(jnp.where(is_outlier, dealt, real))
            return dataclasses.replace(rows, inputs=taken(rows.inputs, order))

        support, query = spoil(support_key, episode.support), spoil(query_key, episode.query)
        return dataclasses.replace(episode, support=support, query=query)
