"""The policy gradient, as a loss that can be differentiated twice."""

import dataclasses

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from metaprox.core.linear_systems import solve_symmetric
from metaprox.core.types import PyTree, Scalar
from metaprox.reinforcement.environment import Trial
from metaprox.reinforcement.policies import Policy
from metaprox.reinforcement.rollouts import Trajectories, rollout


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolicyGradient:
    """REINFORCE in the form of Loaded DiCE (Farquhar, Whiteson and Foerster, 2019).

    With ℓₜ = log π(aₜ | sₜ), hₜ = Σ_{u<t} λ^{t−u} ℓᵤ and □x = exp(x − sg x), it ascends
    Σₜ (□(hₜ + ℓₜ) − □hₜ) Aₜ. The gradient of that is the usual Σₜ Aₜ ∇ℓₜ. Its second derivative
    also counts how earlier actions led to sₜ, which differentiating Σₜ Aₜ ℓₜ twice leaves out.

    Attributes:
        discount: γ of the rewards to go, from which the advantages A come.
        memory: λ. At 1 the second derivative is unbiased; lower values trade that for variance.
        baseline: Subtract a linear fit to the observation, its square and powers of the time.
        standardize: Centre and scale the advantages, and average over steps, so that a rate does
            not depend on the rewards' units. Otherwise it sums over a trajectory's steps.
    """

    discount: Scalar = 0.99
    memory: Scalar = 1.0
    baseline: bool = True
    standardize: bool = True

    def objective(self, policy: Policy, params: PyTree, key: jax.Array, trial: Trial) -> jax.Array:
        """The `loss` on fresh trajectories. With `policy` bound, a `Solver` can descend it."""
        return self.loss(policy, params, rollout(policy, params, key, trial))

    def loss(self, policy: Policy, params: PyTree, trajectories: Trajectories) -> jax.Array:
        """Minus the mean return of the `trajectories` of `params`, with the derivatives above."""
        distributions, penalty = trajectories.replayed(policy, params)
        own = distributions.log_probability(trajectories.actions)
        own -= stop_gradient(own)
        history = _discounted_sums(own, self.memory) - own
        gains = (jnp.exp(history + own) - jnp.exp(history)) * self.advantages(trajectories)
        count = trajectories.alive.sum() if self.standardize else gains.shape[1]
        gain = jnp.sum(gains, where=trajectories.alive) / count
        return without_value(penalty) - gain - trajectories.mean_return

    def advantages(self, trajectories: Trajectories) -> jax.Array:
        """`[T, n]`."""
        values = _discounted_sums(trajectories.rewards, self.discount, reverse=True)
        if self.baseline:
            values -= _linear_fit(trajectories, values)
        if self.standardize:
            values -= trajectories.mean(values)
            values /= jnp.sqrt(trajectories.mean(values**2)) + 1e-8
        return values


def without_value(term: Scalar) -> jax.Array:
    """Zero, with the derivatives of `term`. A loss that gains it still reads as minus a return."""
    return jnp.subtract(term, stop_gradient(term))


def _discounted_sums(terms: jax.Array, factor: Scalar, *, reverse: bool = False) -> jax.Array:
    def add(total: jax.Array, term: jax.Array) -> tuple[jax.Array, jax.Array]:
        return (term + factor * total,) * 2

    return jax.lax.scan(add, jnp.zeros_like(terms[0]), terms, reverse=reverse)[1]


@jax.default_matmul_precision("highest")
def _linear_fit(trajectories: Trajectories, targets: jax.Array) -> jax.Array:
    """The baseline of Duan et al. (2016), on standardised features so that float32 suffices."""
    steps, count = targets.shape
    seen = trajectories.observations.reshape(steps * count, -1)
    time = jnp.repeat(jnp.linspace(-1, 1, steps), count)[:, None]
    alive, centre = trajectories.alive.reshape(-1, 1), trajectories.mean(targets)

    def standardised(features: jax.Array) -> jax.Array:
        features = jnp.where(alive, features - features.mean(0, where=alive), 0)
        return features / (jnp.linalg.norm(features, axis=0) + 1e-8)

    seen = standardised(seen)
    features = standardised(jnp.hstack([seen, seen**2 * len(seen), time, time**2, time**3]))
    gram = features.T @ features + 1e-4 * jnp.eye(features.shape[1])
    weights = solve_symmetric(gram, features.T @ (targets.ravel() - centre))
    return centre + (features @ weights).reshape(steps, count)
