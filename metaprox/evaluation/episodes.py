"""The fixed episodes that every method is scored on."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from tqdm.auto import tqdm

from metaprox.core.sources import traceable
from metaprox.core.types import Episode, PyTree, TaskSource
from metaprox.errors import InputError

BLOCK = 25
# Tags that keep these keys apart from those that training derives from the same seed.
_STREAMS = {"train": 0x7472616E, "validation": 0x76616C69, "test": 0x74657374}


@dataclasses.dataclass(frozen=True)
class FixedEpisodes:
    """The first `count` episodes of a stream.

    Episode i depends only on `tasks`, `seed`, `split` and i: not on the method, the device or
    `count`. `split` keeps the episodes apart when one endless source serves all splits.
    """

    tasks: TaskSource
    _: dataclasses.KW_ONLY
    count: int = 1000
    seed: int = 0
    split: str = "test"

    def __post_init__(self) -> None:
        if self.count < 2:
            raise InputError(f"An interval needs at least 2 episodes, not {self.count}.")

    def block(self, start: int) -> tuple[jax.Array, Episode]:
        """The 25 episodes from number `start`, stacked, and a key for the learner on each."""
        return _sample_block(self._traceable, self.seed, _STREAMS[self.split], start)

    @functools.cached_property
    def _traceable(self) -> TaskSource:
        return traceable(self.tasks)  # Made once, so that all blocks share a compilation.

    def map(self, function: Callable[[jax.Array, Episode], PyTree]) -> PyTree:
        """Calls `function(keys, episodes)` on blocks of episodes; joins the results on the host.

        All blocks have one size, so that one compilation serves any count and any split.
        """
        starts = tqdm(
            range(0, self.count, BLOCK),
            f"Scoring {self.split} episodes",
            unit_scale=BLOCK,
            leave=False,
            delay=3,
            disable=None,
        )
        blocks = [jax.device_get(function(*self.block(start))) for start in starts]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: self.count], *blocks)


@jax.jit
def _sample_block(
    tasks: TaskSource, seed: int, stream: int, start: int
) -> tuple[jax.Array, Episode]:
    key = jax.random.fold_in(jax.random.key(seed), stream)

    def sample(offset: jax.Array) -> tuple[jax.Array, Episode]:
        episode_key, learner_key = jax.random.split(jax.random.fold_in(key, start + offset))
        return learner_key, tasks.sample(episode_key)

    return jax.vmap(sample)(jnp.arange(BLOCK))
