"""The LSTM meta-learner (Ravi and Larochelle, 2017)."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jax.lax import stop_gradient

from metaprox.core.objectives import batch_loss
from metaprox.core.solver import Solution, Solver
from metaprox.core.types import Batch, Learner, Meta, Model, Observe, PyTree, Scalar
from metaprox.learners.lstm import empty_memory, init_lstm, lstm_step
from metaprox.learners.stepwise import through_steps


def meta_lstm(
    model: Model,
    *,
    inner_steps: int = 12,
    inner_batch_size: int | None = None,
    inner_learning_rate: Scalar = 0.01,
    hidden: int = 20,
    second_order: bool = False,
    samples: int = 1,
) -> Learner:
    """Learns the start c₀ and the update rule c ← f ⊙ c − i ⊙ ∇L of the network's weights.

    One LSTM, shared by all weights, reads the loss and a weight's gradient, both as constants. The
    gates f and i are sigmoids of a linear function of its output, the weight and the gate's last
    logit. `Meta.params` is `{"model": c₀, "rule": ...}`.

    Args:
        model: The network.
        inner_steps: Updates per task, in training and at test time.
        inner_batch_size: Rows per update; `None` uses all of them.
        inner_learning_rate: Where the input gate i starts, below 1.
        hidden: The LSTM's units. Time and memory grow with this times the network's size.
        second_order: Differentiate through the ∇L of the update, as MAML does. The paper does not.
        samples: Forward passes per prediction, for a stochastic model.
    """

    def init(key: jax.Array, support: Batch) -> Meta:
        model_key, lstm_key, gate_key = jax.random.split(key, 3)
        rule = {
            "lstm": init_lstm(lstm_key, 4, hidden),
            # Rows: the forget gate, then the input gate.
            "gates": jax.random.uniform(gate_key, (2, hidden + 2), minval=-0.01, maxval=0.01),
            "gate_bias": jnp.array([[4.5], [jax.scipy.special.logit(inner_learning_rate)]], float),
        }
        return Meta(params={"model": model.init(model_key, support.inputs), "rule": rule})

    def solve(meta: Meta, key: jax.Array, support: Batch, observe: Observe | None) -> Solution:
        solver = Solver(
            optimizer=_learned_optimizer(meta.params["rule"], second_order),
            steps=inner_steps,
            batch_size=inner_batch_size,
        )
        objective = functools.partial(batch_loss, model)
        return solver.minimize(objective, meta.params["model"], key, support, observe=observe)

    return through_steps(model, init, solve, samples=samples)


def _learned_optimizer(rule: PyTree, second_order: bool) -> optax.GradientTransformationExtraArgs:
    def init(params: PyTree) -> PyTree:
        size = optax.tree.size(params)
        return empty_memory(rule["lstm"], size), jnp.zeros((2, size))

    def update(
        updates: PyTree, state: PyTree, params: PyTree = None, **extra_args: Any
    ) -> tuple[PyTree, PyTree]:
        memory, logits = state
        weights, unravel = ravel_pytree(params)
        gradient = ravel_pytree(updates)[0]
        constant = stop_gradient(gradient)
        loss = jnp.broadcast_to(
            _log_and_sign(stop_gradient(extra_args["value"]))[:, None], (2, len(weights))
        )
        memory = lstm_step(rule["lstm"], memory, jnp.concatenate([loss, _log_and_sign(constant)]))
        hidden = len(memory[1])
        from_output, from_weight, from_logit = jnp.split(rule["gates"], [hidden, hidden + 1], 1)
        logits = (
            from_output @ memory[1]
            + from_weight * weights
            + from_logit * logits
            + rule["gate_bias"]
        )
        forget, rate = jax.nn.sigmoid(logits)
        step = rate * (gradient if second_order else constant)
        return unravel((forget - 1) * weights - step), (memory, logits)

    return optax.GradientTransformationExtraArgs(init, update)


def _log_and_sign(values: jax.Array) -> jax.Array:
    """(log|z| / 10, sign z), or (−1, e¹⁰z) below e⁻¹⁰: inputs of order 1 at any magnitude."""
    magnitude = jnp.maximum(jnp.log(jnp.abs(values)) / 10, -1)
    return jnp.stack([magnitude, jnp.clip(math.exp(10) * values, -1, 1)])
