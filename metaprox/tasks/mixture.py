"""Episodes from several sources."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from metaprox.core.types import Episode, Scalar, TaskSource


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Mixture:
    """Draws each episode whole from one of `sources`, whose episodes have equal shapes.

    Attributes:
        sources: Where they count their `classes`, `Episode.origin` numbers those through.
        weights: Proportional to each source's share of the episodes; by default equal.
    """

    sources: Sequence[TaskSource]
    weights: Sequence[Scalar] | None = None

    @property
    def classes(self) -> int:
        """How many the sources have together."""
        return sum(self._class_counts())

    def sample(self, key: jax.Array) -> Episode:
        """Draws one episode."""
        choice_key, source_key = jax.random.split(key)

        def draw(source: TaskSource, offset: int) -> Episode:
            episode = source.sample(source_key)
            origin = jax.tree.map(lambda indices: indices + offset, episode.origin)
            return dataclasses.replace(episode, origin=origin)

        offsets = itertools.accumulate(self._class_counts(), initial=0)
        draws = [
            functools.partial(draw, *each) for each in zip(self.sources, offsets, strict=False)
        ]
        weights = jnp.ones(len(draws)) if self.weights is None else jnp.array(self.weights, float)
        return jax.lax.switch(jax.random.categorical(choice_key, jnp.log(weights)), draws)

    def _class_counts(self) -> list[int]:
        return [getattr(source, "classes", 0) for source in self.sources]
