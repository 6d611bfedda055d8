"""A learner's returns on fixed tasks."""

import dataclasses
import functools
import operator
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from metaprox.core.types import Learner, Meta, PyTree
from metaprox.evaluation import Estimate, FixedEpisodes, estimate
from metaprox.evaluation.scoring import LearnerSource
from metaprox.reinforcement.environment import Trial, Trials
from metaprox.reinforcement.rollouts import Trajectories, run_actor
from metaprox.training.task_axis import map_over

_PATHS = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Returns:
    """What a policy earned in fixed tasks, on the host.

    Attributes:
        scores: `[tasks]`, the mean undiscounted return of each one's query trajectories.
        paths: `[tasks, T, up to 5, up to 2]`, the first entries of a few of their observations.
        goals: `[tasks, 2]`, if the environment has any.
    """

    metric: ClassVar[str] = "return"
    higher_is_better: ClassVar[bool] = True
    scores: np.ndarray
    paths: np.ndarray
    goals: np.ndarray | None

    @property
    def score(self) -> Estimate:
        """The mean over tasks, and its 95% interval."""
        return estimate(self.scores)


def evaluate(learner: LearnerSource, meta: Meta, episodes: FixedEpisodes, **layout: Any) -> Returns:
    """Adapts in each task, always from `meta`, and runs the adapted policy with its noise.

    `layout` is `chunk_size` and `mesh`, as for `metaprox.evaluate`.
    """
    return Returns(
        **episodes.map(functools.partial(_scores, learner, meta, _static(**layout), False))
    )


def evaluate_steps(
    learner: LearnerSource, meta: Meta, episodes: FixedEpisodes, **layout: Any
) -> list[Returns]:
    """`evaluate` before adaptation and after each step of it."""
    whole = episodes.map(functools.partial(_scores, learner, meta, _static(**layout), True))
    return [
        Returns(**jax.tree.map(operator.itemgetter(np.s_[:, step]), whole))
        for step in range(whole["scores"].shape[1])
    ]


def trace_evaluation(
    learner: LearnerSource, meta: Meta, episodes: FixedEpisodes, **layout: Any
) -> None:
    """Finds the faults that `evaluate` would, without compiling. `meta` may be only shapes."""
    block = jax.eval_shape(lambda: episodes.block(0))
    _scores.eval_shape(learner, meta, _static(**layout), False, *block)


def random_actions(episodes: FixedEpisodes) -> Returns:
    """The returns of uniform choices, or of standard normal actions."""
    return Returns(**episodes.map(_random_scores))


def _static(chunk_size: int | None = None, mesh: Mesh | None = None) -> tuple[Any, Any]:
    return chunk_size, mesh


@functools.partial(jax.jit, static_argnums=(2, 3))
def _scores(
    source: LearnerSource,
    meta: Meta,
    layout: tuple[int | None, Mesh | None],
    each_step: bool,
    keys: jax.Array,
    block: Any,
) -> PyTree:
    def one_task(arguments: tuple[jax.Array, Trials], source: Any, meta: Meta) -> PyTree:
        learner: Any = source if isinstance(source, Learner) else source()
        key, (support, query) = arguments
        adapt_key, query_key = jax.random.split(key)

        def score(adapted: PyTree) -> PyTree:
            seen = run_actor(lambda *step: learner.predict(adapted, *step)[0], query_key, query)
            return _summary(seen, query)

        if each_step:
            return learner.trace(meta, adapt_key, support, score)
        return score(learner.adapt(meta, adapt_key, support))

    return map_over(one_task, (keys, block), source, meta, chunk_size=layout[0], mesh=layout[1])


@jax.jit
@jax.vmap
def _random_scores(key: jax.Array, trials: Any) -> PyTree:
    trial = trials.query
    count, actions = trial.trajectories, trial.environment.actions

    def act(key: jax.Array, observations: jax.Array) -> jax.Array:
        if trial.environment.categorical:
            return jax.random.randint(key, (count,), 0, actions)
        return jax.random.normal(key, (count, actions))

    return _summary(run_actor(act, key, trial), trial)


def _summary(seen: Trajectories, trial: Trial) -> PyTree:
    observations, goal = jax.lax.collapse(seen.observations, 2), trial.environment.goal
    return {
        # A policy that saw such an observation has no return worth reporting.
        "scores": jnp.where(jnp.isfinite(observations).all(), seen.mean_return, jnp.nan),
        "paths": observations[:, :_PATHS, :2],
        "goals": goal and goal(trial.task),
    }
