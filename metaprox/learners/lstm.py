"""The LSTM cell of Matching Networks and of the LSTM meta-learner."""

import jax
import jax.numpy as jnp

from metaprox.core.types import PyTree

Memory = tuple[jax.Array, jax.Array]
"""The cell state and the output, each `[hidden, n]`."""


def init_lstm(key: jax.Array, inputs: int, hidden: int) -> PyTree:
    """The parameters of a cell."""
    shape = (4 * hidden, inputs + hidden)
    return {
        "kernel": jax.nn.initializers.glorot_uniform()(key, shape),
        "bias": jnp.zeros((4 * hidden, 1)),
    }


def empty_memory(params: PyTree, sequences: int) -> Memory:
    """The memory before the first step."""
    zeros = jnp.zeros((len(params["bias"]) // 4, sequences))
    return zeros, zeros


def lstm_step(params: PyTree, memory: Memory, inputs: jax.Array) -> Memory:
    """Advances n sequences by `inputs` `[features, n]`.

    Sequences lie along the last axis because the meta-learner has one for each weight of a
    network and only a few units, and that is the axis a CPU vectorises.
    """
    cell, output = memory
    gates = params["kernel"] @ jnp.concatenate([inputs, output]) + params["bias"]
    write, forget, read, candidate = jnp.split(gates, 4)
    cell = jax.nn.sigmoid(forget) * cell + jax.nn.sigmoid(write) * jnp.tanh(candidate)
    return cell, jax.nn.sigmoid(read) * jnp.tanh(cell)
