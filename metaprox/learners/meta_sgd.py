"""Meta-SGD (Li, Zhou, Chen and Li, 2017)."""

import functools

import jax
import jax.numpy as jnp
import optax

from metaprox.core.objectives import batch_loss
from metaprox.core.solver import Solution, Solver
from metaprox.core.types import Batch, Learner, Meta, Model, Observe, Scalar
from metaprox.learners.stepwise import through_steps


def meta_sgd(
    model: Model, *, inner_learning_rate: Scalar = 0.01, inner_steps: int = 1, samples: int = 1
) -> Learner:
    """Learns θ and a rate α for every parameter, and adapts by θ − α ⊙ ∇L_support(θ).

    `Meta.params` is `{"model": θ, "rates": α}`. Rates may turn negative.

    Args:
        model: The network.
        inner_learning_rate: Where α starts.
        inner_steps: The paper takes one.
        samples: Forward passes per prediction, for a stochastic model.
    """

    def init(key: jax.Array, support: Batch) -> Meta:
        params = model.init(key, support.inputs)
        rates = optax.tree.full_like(params, inner_learning_rate)
        return Meta(params={"model": params, "rates": rates})

    def solve(meta: Meta, key: jax.Array, support: Batch, observe: Observe | None) -> Solution:
        rates = optax.tree.scale(-1, meta.params["rates"])
        step = optax.stateless(lambda gradient, _: jax.tree.map(jnp.multiply, rates, gradient))
        return Solver(optimizer=step, steps=inner_steps).minimize(
            functools.partial(batch_loss, model),
            meta.params["model"],
            key,
            support,
            observe=observe,
        )

    return through_steps(model, init, solve, samples=samples)
