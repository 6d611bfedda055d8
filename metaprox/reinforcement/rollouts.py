"""Running a policy in a task."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from metaprox.core.types import PyTree
from metaprox.reinforcement.environment import Trial
from metaprox.reinforcement.policies import Policy


class Trajectories(NamedTuple):
    """What happened at each of T steps of n trajectories.

    Attributes:
        observations: `[T, n, ...]`. After a trajectory's end, its last is repeated.
        actions: `[T, n, d]` or `[T, n]`.
        rewards: `[T, n]`, and zero after the end.
        alive: `[T, n]`, whether the step was taken.
        keys: `[T]`, what the policy was given.
    """

    observations: jax.Array
    actions: jax.Array
    rewards: jax.Array
    alive: jax.Array
    keys: jax.Array

    @property
    def mean_return(self) -> jax.Array:
        """The undiscounted sum of rewards, averaged over the trajectories."""
        return self.rewards.sum(0).mean()

    def mean(self, values: jax.Array) -> jax.Array:
        """The mean of `values` `[T, n]` over the steps that were taken."""
        return jnp.mean(values, where=self.alive)

    def replayed(self, policy: Policy, params: PyTree) -> tuple[PyTree, jax.Array]:
        """The distributions `[T, n, ...]` that `params` give here, and their mean penalty."""
        found, penalty = jax.vmap(policy.apply, (None, 0, 0))(params, self.keys, self.observations)
        return found, jnp.mean(penalty)


def rollout(policy: Policy, params: PyTree, key: jax.Array, trial: Trial) -> Trajectories:
    """Runs the trial's trajectories side by side. No gradient passes through it."""
    return run_actor(functools.partial(policy.act, jax.lax.stop_gradient(params)), key, trial)


def run_actor(
    act: Callable[[jax.Array, jax.Array], jax.Array], key: jax.Array, trial: Trial
) -> Trajectories:
    """`rollout` for any `act(key, observations) -> actions`."""
    environment, count = trial.environment, trial.trajectories
    reset_key, policy_key, step_key = jax.random.split(key, 3)

    def step(key: jax.Array, now: PyTree, action: jax.Array) -> tuple[PyTree, jax.Array]:
        _, state, alive = now
        observation, state, reward, done = environment.step(key, state, action, trial.task)
        later = observation, state, jnp.logical_not(done)
        kept = jax.tree.map(
            lambda new, old: jnp.where(alive, new, old).astype(old.dtype), later, now
        )
        return kept, jnp.where(alive, jnp.asarray(reward, float), 0)

    def advance(now: PyTree, keys: tuple[jax.Array, jax.Array]) -> tuple[PyTree, Trajectories]:
        observations = now[0].astype(float)
        actions = act(keys[0], observations)
        later, rewards = jax.vmap(step)(keys[1], now, actions)
        return later, Trajectories(observations, actions, rewards, now[2], keys[0])

    start = jax.vmap(environment.reset, (0, None))(jax.random.split(reset_key, count), trial.task)
    keys = (
        jax.random.split(policy_key, environment.horizon),
        jax.random.split(step_key, (environment.horizon, count)),
    )
    return jax.lax.scan(advance, (*start, jnp.ones(count, bool)), keys)[1]
