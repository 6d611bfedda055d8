"""Activations, from ReLU to stochastic local-winner-takes-all."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp

from metaprox import layers
from metaprox.core.types import Scalar
from metaprox.errors import require_choice

_POINTWISE = {
    name: getattr(jax.nn, name) for name in ("relu", "tanh", "leaky_relu", "gelu", "silu")
}
ACTIVATIONS = (*_POINTWISE, "lwta", "stochastic_lwta")
KL_ESTIMATES = ("none", "closed_form", "sampled")


@dataclasses.dataclass(frozen=True)
class Activation:
    """Which activation a network uses.

    Attributes:
        name: `relu`, `tanh`, `leaky_relu`, `gelu`, `silu`, `lwta` or `stochastic_lwta`.
        block_size: J, the number of LWTA units that compete.
        temperature: τ of the Gumbel-softmax that stands in for sampled winners in training.
        kl: The estimate of KL[q(ξ) ‖ uniform] for stochastic winners: `none`, `closed_form`, or
            `sampled`, the paper's one-sample estimate. It is summed over blocks and averaged
            over rows.
        kl_weight: Its weight in the model's penalty.
    """

    name: str
    _: dataclasses.KW_ONLY
    block_size: int = 2
    temperature: Scalar = 0.67
    kl: str = "none"
    kl_weight: Scalar = 1.0

    def __post_init__(self) -> None:
        require_choice("activation", self.name, ACTIVATIONS)
        require_choice("kl", self.kl, KL_ESTIMATES)

    @classmethod
    def of(cls, activation: "Activation | str") -> "Activation":
        """`activation`, which may be just a name."""
        return cls(activation) if isinstance(activation, str) else activation


class Activate(nn.Module):
    """Applies an `Activation` to `[n, ..., channels]`.

    After `nn.Dense` or `Conv` this is a dense or a convolutional LWTA layer. Stochastic winners
    use the `noise` stream, and sow their weighted KL as `from_linen` expects it.
    """

    activation: Activation

    @nn.compact
    def __call__(
        self, inputs: jax.Array, *, train: bool, context: jax.Array | None = None
    ) -> jax.Array:
        """Returns an array shaped like `inputs`."""
        spec, size = self.activation, self.activation.block_size
        if spec.name in _POINTWISE:
            return _POINTWISE[spec.name](inputs)
        if spec.name == "lwta":
            return layers.lwta(inputs, block_size=size)
        key = self.make_rng("noise")
        if spec.kl != "none":
            if spec.kl == "closed_form":
                kl = layers.winner_kl(inputs, block_size=size)
            else:
                kl = layers.sampled_winner_kl(
                    key, inputs, block_size=size, temperature=spec.temperature
                )
            mean = jnp.mean(kl, where=context)
            self.sow("penalties", "winner_kl", spec.kl_weight * mean)
            if context is not None:
                self.sow("penalty_offsets", "winner_kl", spec.kl_weight * (kl - mean))
        return layers.stochastic_lwta(
            key, inputs, block_size=size, temperature=spec.temperature, train=train
        )
