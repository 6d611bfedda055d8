"""A pretrained network as a chain of stages, and the layers that transformers share."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from metaprox.encoders.files import Fields

Weights = dict[str, Any]
# By transformers' names: the exact GELU, and two approximations of it.
ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5)),
    "gelu_pytorch_tanh": jax.nn.gelu,
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Stage:
    """`apply(weights, x, *context)`. Stages that share an `apply` share a compiled program."""

    apply: Callable[..., jax.Array] = dataclasses.field(metadata={"static": True})
    weights: Weights


def run(stages: Sequence[Stage], x: Any, *context: Any) -> jax.Array:
    """Passes `x` through the stages, each of which also gets the `context`."""
    for stage in stages:
        x = _run_stage(stage, x, *context)
    return x


@jax.jit
def _run_stage(stage: Stage, x: jax.Array, *context: jax.Array) -> jax.Array:
    # A GPU's default precision would make vectors depend on where they were cached.
    with jax.default_matmul_precision("highest"):
        return stage.apply(stage.weights, x, *context)


def read_layer(tensors: Fields, name: str, *, gain: Any = 1.0) -> Weights:
    """A dense layer or a layer norm, with its outputs multiplied by `gain`."""
    weight = tensors[f"{name}.weight"]
    bias = tensors.get(f"{name}.bias", np.zeros(len(weight), np.float32))
    return {"weight": np.ascontiguousarray(weight.T * gain), "bias": bias * gain}


def dense(weights: Weights, x: jax.Array) -> jax.Array:
    """xW + b on the last axis."""
    rows = x.reshape(-1, x.shape[-1]) @ weights["weight"] + weights["bias"]
    return rows.reshape(*x.shape[:-1], -1)


def layer_norm(weights: Weights, x: jax.Array, epsilon: float) -> jax.Array:
    """Standardises the last axis, then scales and shifts it."""
    x = x - x.mean(-1, keepdims=True)
    x = x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + epsilon)
    return x * weights["weight"] + weights["bias"]


def attention(
    weights: Weights, asking: jax.Array, x: jax.Array, heads: int, bias: jax.Array | None = None
) -> jax.Array:
    """What tokens `asking` `[n, s, d]` read from tokens `x` `[n, t, d]`.

    `bias`, `[n, heads or 1, s, t]`, is added to the scores.
    """

    def split(name: str, tokens: jax.Array) -> jax.Array:
        return dense(weights[name], tokens).reshape(*tokens.shape[:2], heads, -1).swapaxes(1, 2)

    query, key, value = split("query", asking), split("key", x), split("value", x)
    scores = (query * query.shape[-1] ** -0.5) @ key.mT
    if bias is not None:
        scores += bias
    shares = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    # Dividing the result, and not the far larger matrix of shares, saves a pass over it.
    read = (shares @ value) / shares.sum(-1, keepdims=True)
    return dense(weights["output"], read.swapaxes(1, 2).reshape(asking.shape))


def feed_forward(weights: Weights, x: jax.Array, activation: str = "gelu") -> jax.Array:
    """Two dense layers with one of the `ACTIVATIONS` between them."""
    return dense(weights["down"], ACTIVATIONS[activation](dense(weights["up"], x)))
