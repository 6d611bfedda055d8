"""What is trained on top of a pretrained encoder: an adapter, and changes to its last blocks."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from metaprox.core.inputs import flattened
from metaprox.core.types import Model, Output, PyTree, Scalar
from metaprox.models.activations import Activate, Activation
from metaprox.models.linen import from_linen
from metaprox.models.low_rank import lora

# Long enough for a confident softmax over distances, and as a small ConvNet's features are.
_LENGTH = 4.0


def adapter(widths: Sequence[int], *, activation: Activation | str = "gelu") -> Model:
    """x + MLP(x) on vectors `[n, d]` scaled to one length. It starts as the identity.

    Args:
        widths: The units of each hidden layer.
        activation: Follows every hidden layer.
    """
    return from_linen(_Adapter(tuple(widths), Activation.of(activation)))


class _Adapter(nn.Module):
    widths: tuple[int, ...]
    activation: Activation

    @nn.compact
    def __call__(self, inputs: jax.Array, *, train: bool, context: jax.Array | None) -> jax.Array:
        x = flattened(inputs)
        x = hidden = _LENGTH * x * jax.lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-12)
        for index, width in enumerate(self.widths):
            hidden = nn.Dense(width, name=f"dense_{index}")(hidden)
            hidden = Activate(self.activation)(hidden, train=train, context=context)
        return x + nn.Dense(x.shape[-1], kernel_init=nn.initializers.zeros, name="change")(hidden)


def fine_tuned(
    blocks: Callable[[PyTree, jax.Array], jax.Array],
    weights: PyTree,
    then: Model,
    *,
    rate: Scalar,
    rank: int | None = None,
) -> Model:
    """Pretrained `blocks` with the weights w₀ + rate · Δ, followed by the model `then`.

    Its parameters are `{"blocks": Δ, "then": ...}`, and Δ starts at 0. So a checkpoint holds no
    pretrained weight, and weight decay pulls towards w₀.

    Args:
        blocks: `(weights, inputs) -> features`, treating each row alone.
        weights: w₀.
        then: Takes the features.
        rate: Under Adam, the blocks' learning rate as a fraction of the optimiser's.
        rank: Give Δ's matrices this rank, as `lora` does, and leave the other weights alone.
    """

    def apply_blocks(params: PyTree, key: jax.Array, inputs: jax.Array, **_: Any) -> Output:
        return Output(value=blocks(params, inputs))

    tuned = lora(Model(init=lambda *_: weights, apply=apply_blocks), weights, rank=rank, scale=rate)

    def init(key: jax.Array, inputs: jax.Array) -> PyTree:
        change = tuned.init(jax.random.fold_in(key, 1), inputs)
        features = tuned.apply(change, key, inputs, train=False).value
        return {"blocks": change, "then": then.init(key, features)}

    def apply(params: PyTree, key: jax.Array, inputs: jax.Array, **mode: Any) -> Output:
        features = tuned.apply(params["blocks"], key, inputs, train=False).value
        return then.apply(params["then"], key, features, **mode)

    return dataclasses.replace(then, init=init, apply=apply)
