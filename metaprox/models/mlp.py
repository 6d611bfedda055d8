"""The multilayer perceptron."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from metaprox.core.heads import with_head
from metaprox.core.inputs import flattened
from metaprox.core.types import Model
from metaprox.models.activations import Activate, Activation
from metaprox.models.precision import in_its_dtype


def mlp(
    widths: Sequence[int],
    *,
    outputs: int | None = None,
    activation: Activation | str = "relu",
    input_scaling: bool = False,
    dtype: DTypeLike | None = None,
) -> Model:
    """Dense layers on flattened inputs, with the parts of a pytree side by side.

    Args:
        widths: The units of each hidden layer; for LWTA, blocks times block size.
        outputs: The width of a linear head. Without one, the model is a body that gives features.
        activation: Follows every hidden layer.
        input_scaling: Start with a learned scale and shift of each input, then ReLU, as the dense
            network of StochLWTA-ML does.
        dtype: What the hidden layers compute in, if not the parameters' float32.
    """
    body = in_its_dtype(_MLP(tuple(widths), Activation.of(activation), input_scaling, dtype))
    return body if outputs is None else with_head(body, outputs)


class _MLP(nn.Module):
    widths: tuple[int, ...]
    activation: Activation
    input_scaling: bool
    dtype: DTypeLike | None

    @nn.compact
    def __call__(self, inputs: jax.Array, *, train: bool, context: jax.Array | None) -> jax.Array:
        x = inputs = flattened(inputs)
        if self.input_scaling:
            scale = self.param("input_scale", nn.initializers.ones, x.shape[1:])
            x = nn.relu(x * scale + self.param("input_shift", nn.initializers.zeros, x.shape[1:]))
        glorot = nn.initializers.glorot_uniform()
        for index, width in enumerate(self.widths):
            x = nn.Dense(width, kernel_init=glorot, dtype=self.dtype, name=f"dense_{index}")(x)
            x = Activate(self.activation)(x, train=train, context=context)
        return x.astype(jnp.result_type(inputs, float))
