"""Activations, from ReLU to stochastic local-winner-takes-all."""

import dataclasses
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

from metaprox import layers
from metaprox.core.types import Scalar
from metaprox.errors import require_choice
from metaprox.layers import rows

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
    kl_weight: Scalar = 1e-4

    def __post_init__(self) -> None:
        require_choice("activation", self.name, ACTIVATIONS)
        require_choice("kl", self.kl, KL_ESTIMATES)

    @property
    def has_kl(self) -> bool:
        """Whether it adds to the model's penalty."""
        return self.name == "stochastic_lwta" and self.kl != "none"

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
        outputs, kl = activate(self.activation, inputs, lambda: self.make_rng("noise"), train=train)
        if kl is not None:
            mean = rows.mean(
                jnp.sum(kl, where=context), len(kl) if context is None else context.sum()
            )
            self.sow("penalties", "winner_kl", mean)
            if context is not None:
                self.sow("penalty_offsets", "winner_kl", kl - mean)
        return outputs


def activate(
    spec: Activation, inputs: jax.Array, new_key: Callable[[], jax.Array], *, train: bool
) -> tuple[jax.Array, jax.Array | None]:
    """The activated `inputs`, and each row's weighted KL `[n]` if there is one."""
    size = spec.block_size
    if spec.name in _POINTWISE:
        return _POINTWISE[spec.name](inputs), None
    if spec.name == "lwta":
        return layers.lwta(inputs, block_size=size), None
    key, temperature = new_key(), spec.temperature
    outputs = layers.stochastic_lwta(
        key, inputs, block_size=size, temperature=temperature, train=train
    )
    if spec.kl == "closed_form":
        return outputs, spec.kl_weight * layers.winner_kl(inputs, block_size=size)
    if spec.kl == "sampled":
        kl = layers.sampled_winner_kl(key, inputs, block_size=size, temperature=temperature)
        return outputs, spec.kl_weight * kl
    return outputs, None
