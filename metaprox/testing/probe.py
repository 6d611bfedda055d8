"""Runs all of a learner's functions in one program, so that the checks share compilations."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from metaprox.core.paths import stacked
from metaprox.core.types import Episode, Learner, Meta, PyTree, TaskSource
from metaprox.errors import InputError
from metaprox.evaluation.episodes import FixedEpisodes

_EPISODES = 3


class Outcome(NamedTuple):
    """A learner's results on the host, each with a leading axis of episodes."""

    predictions: PyTree
    gradient: PyTree
    state: PyTree


class Probe:
    """An untrained `learner`, and a few episodes of `tasks` to try it on."""

    def __init__(self, learner: Learner, tasks: TaskSource) -> None:
        block = FixedEpisodes(tasks, count=_EPISODES).map(lambda _, block: block)
        self.episodes: list[Episode] = [
            jax.tree.map(lambda x, index=index: x[index], block) for index in range(_EPISODES)
        ]
        self.queries = block.query.mask.shape[1]
        if self.queries < 2:
            raise InputError(f"The checks need at least 2 queries a task, not {self.queries}.")
        self._learner = learner
        self._one = jax.jit(self._run)
        self._many = jax.jit(jax.vmap(self._one, (None, None, 0)))

    @functools.cached_property
    def meta(self) -> Meta:
        """Where the learner starts."""
        init = jax.jit(lambda support: self._learner.init(jax.random.key(0), support))
        return jax.device_get(init(self.episodes[0].support))

    def each(self, episodes: Sequence[Episode], *, seed: int = 0) -> Outcome:
        """The outcome of `episodes`, one at a time."""
        outcomes = stacked([self._one(self.meta, seed, episode) for episode in episodes])
        return self._without_added_queries(outcomes)

    def nudged(self) -> Outcome:
        """`each` of the episodes, from parameters that differ by a rounding error."""
        params = jax.tree.map(lambda x: np.nextafter(x, 2 * x), self.meta.params)
        meta = Meta(params=params, state=self.meta.state)
        return stacked([self._one(meta, 0, episode) for episode in self.episodes])

    def together(self, episodes: Sequence[Episode]) -> Outcome:
        """The outcome of `episodes` under `vmap`."""
        outcomes = jax.device_get(self._many(self.meta, 0, stacked(episodes)))
        return self._without_added_queries(outcomes)

    def _without_added_queries(self, outcome: Outcome) -> Outcome:
        if outcome.predictions.ndim < 4:
            return outcome
        return outcome._replace(predictions=outcome.predictions[:, :, : self.queries])

    def _run(self, meta: Meta, seed: int, episode: Episode) -> Outcome:
        learner, key = self._learner, jax.random.key(seed)

        def loss(params: PyTree) -> PyTree:
            return learner.meta_loss(Meta(params=params, state=meta.state), key, episode)

        # An accelerator's default reduced precision would exceed the checks' tolerance.
        with jax.default_matmul_precision("highest"):
            gradient, (state, _) = jax.grad(loss, has_aux=True)(meta.params)
            adapted = learner.adapt(meta, key, episode.support)
            return Outcome(learner.predict(adapted, key, episode.query.inputs), gradient, state)


def difference(first: PyTree, second: PyTree, *, allowance: PyTree = None) -> float:
    """‖first − second‖ / ‖second‖ over whole trees, less an `allowance` for each array's part."""
    gaps = distances(first, second)
    if allowance is not None:
        gaps = np.maximum(gaps - allowance, 0)
    size = np.linalg.norm([np.linalg.norm(x) for x in jax.tree.leaves(second)])
    return float(np.linalg.norm(gaps) / (size + 1e-30))


def distances(first: PyTree, second: PyTree) -> np.ndarray:
    """The distance between each pair of arrays of two trees."""
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return np.array([np.linalg.norm(np.subtract(a, b, dtype=float)) for a, b in pairs])
