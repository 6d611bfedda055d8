"""A finite pool of tasks."""

import dataclasses

import jax

from metaprox.core.types import Episode, TaskSource

# Keeps the pool's keys apart from those that training and evaluation derive from the same seed.
_STREAM = 0x706F6F6C


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Pool:
    """The same `size` episodes of `source`, rows and all, drawn again and again."""

    source: TaskSource
    size: int = dataclasses.field(metadata={"static": True})
    seed: int = dataclasses.field(default=0, metadata={"static": True})

    def sample(self, key: jax.Array) -> Episode:
        """Draws one episode of the pool."""
        pool_key = jax.random.fold_in(jax.random.key(self.seed), _STREAM)
        index = jax.random.randint(key, (), 0, self.size)
        episode = self.source.sample(jax.random.fold_in(pool_key, index))
        return (
            episode
            if episode.origin is not None
            else dataclasses.replace(episode, origin=index[None])
        )
