"""Distributions over actions, on any network."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from metaprox.core.types import Model, PyTree, Scalar
from metaprox.layers import gaussian_kl, noise


class Normal(NamedTuple):
    """Independent Gaussians, with a `mean` and a `log_std` that are both `[..., d]`."""

    mean: jax.Array
    log_std: jax.Array

    def sample(self, key: jax.Array) -> jax.Array:
        """Actions `[..., d]`."""
        return self.mean + jnp.exp(self.log_std) * noise.normal(key, self.mean.shape, float)

    def log_probability(self, actions: jax.Array) -> jax.Array:
        """The log-density `[...]`."""
        standardised = (actions - self.mean) * jnp.exp(-self.log_std)
        return -jnp.sum(0.5 * (standardised**2 + jnp.log(2 * jnp.pi)) + self.log_std, -1)

    def divergence(self, other: "Normal") -> jax.Array:
        """KL(self ‖ other) `[...]`."""
        kl = jnp.vectorize(gaussian_kl, signature="(d),(d),(d),(d)->()")
        return kl(self.mean, jnp.exp(self.log_std), other.mean, jnp.exp(other.log_std))


class Choice(NamedTuple):
    """One of `d` actions, with `log_probabilities` `[..., d]`."""

    log_probabilities: jax.Array

    def sample(self, key: jax.Array) -> jax.Array:
        """Integers `[...]`."""
        scores = self.log_probabilities
        return jnp.argmax(scores + noise.gumbel(key, scores.shape, scores.dtype), -1)

    def log_probability(self, actions: jax.Array) -> jax.Array:
        """`[...]`."""
        return jnp.take_along_axis(self.log_probabilities, actions[..., None], -1)[..., 0]

    def divergence(self, other: "Choice") -> jax.Array:
        """KL(self ‖ other) `[...]`."""
        own = self.log_probabilities
        return jnp.sum(jnp.exp(own) * (own - other.log_probabilities), -1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Policy:
    """A stochastic policy as pure functions.

    A stochastic network's noise counts as part of the state: an action is scored under the winners
    and weights that it was drawn with, which keeps the policy gradient unbiased.

    Attributes:
        init: `(key, observations) -> params`.
        apply: `(params, key, observations [n, ...]) -> (distribution, the network's penalty)`. The
            distribution has `sample(key)`, `log_probability(actions)` and `divergence(other)`.
    """

    init: Callable[[jax.Array, jax.Array], PyTree]
    apply: Callable[[PyTree, jax.Array, jax.Array], tuple[PyTree, Scalar]]

    def act(self, params: PyTree, key: jax.Array, observations: jax.Array) -> jax.Array:
        """Draws actions `[n, d]`, or choices `[n]`, from the distribution that `key` gives."""
        return self.apply(params, key, observations)[0].sample(jax.random.fold_in(key, 0))


def gaussian_policy(model: Model, *, initial_std: Scalar = 1.0) -> Policy:
    """π(a | s) = N(model(s), σ²), with a learned σ for each entry of the action.

    Its parameters are `{"model": ..., "log_std": [d]}`.
    """

    def init(key: jax.Array, observations: jax.Array) -> PyTree:
        params = model.init(key, observations)
        mean = model.apply(params, key, observations, train=True).value
        return {"model": params, "log_std": jnp.full(mean.shape[1], jnp.log(initial_std))}

    def apply(params: PyTree, key: jax.Array, observations: jax.Array) -> tuple[Normal, Scalar]:
        output = model.apply(params["model"], key, observations, train=True)
        log_std = jnp.broadcast_to(params["log_std"], output.value.shape)
        return Normal(output.value, log_std), output.penalty

    return Policy(init=init, apply=apply)


def categorical_policy(model: Model) -> Policy:
    """π(a | s) = softmax(model(s))ₐ. Its parameters are the model's."""

    def apply(params: PyTree, key: jax.Array, observations: jax.Array) -> tuple[Choice, Scalar]:
        output = model.apply(params, key, observations, train=True)
        return Choice(jax.nn.log_softmax(output.value)), output.penalty

    return Policy(init=model.init, apply=apply)
