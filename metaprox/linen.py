"""StochLWTA-ML's layers for Flax Linen, to use in any training loop.

They draw from the `noise` stream, and sow their weighted KL terms in the collection `penalties`.
Under `nn.scan` or `nn.vmap`, split that stream and give that collection an axis.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from metaprox.core.types import PyTree, Scalar
from metaprox.errors import InputError
from metaprox.models.stochastic import Noise

__all__ = ["GaussianConv", "GaussianDense", "LWTAConv", "LWTADense", "penalty"]


class _Layer(nn.Module):
    """What `Noise` describes, as a module."""

    features: int
    deterministic: bool | None = None
    always_sample: bool = False
    initial_std: Scalar = 0.0067
    weight_kl_weight: Scalar = 1e-6

    def _noise(self, **own: Any) -> Noise:
        usual = ("always_sample", "initial_std", "weight_kl_weight")
        return Noise(**{name: getattr(self, name) for name in usual} | own)

    def _outputs(self, noise: Noise, inputs: jax.Array, deterministic: bool | None) -> jax.Array:
        starts = noise.initializers(inputs.shape[-1], self.features)
        params = {name: self.param(name, start) for name, start in starts.items()}
        if deterministic is None:
            deterministic = bool(self.deterministic)
        outputs, terms = noise.apply(params, inputs, lambda: self.make_rng("noise"), deterministic)
        if "weight_kl" in terms:  # It counts once, however often the layer is called.
            self.sow("penalties", "weight_kl", terms["weight_kl"], reduce_fn=lambda _, new: new)
        if "winner_kl" in terms:
            self.sow("penalties", "winner_kl", terms["winner_kl"].mean())
        return outputs


class GaussianDense(_Layer):
    """xW + b on the last axis, with a new draw of W ~ N(μ, softplus(ρ)²) in each call.

    Attributes:
        features: The outputs.
        deterministic: Use μ, and draw nothing. It may be given to the call instead.
        always_sample: Draw even then, as the paper does to predict.
        initial_std: Where the deviations start.
        weight_kl_weight: The weight of KL[q(W) ‖ N(0, I)], which is sown as `weight_kl`.
    """

    @nn.compact
    def __call__(self, inputs: jax.Array, deterministic: bool | None = None) -> jax.Array:
        """Maps `[..., c]` to `[..., features]`."""
        return self._outputs(self._noise(), inputs, deterministic)


class GaussianConv(_Layer):
    """`GaussianDense` as a convolution with SAME padding, a square `kernel_size` and a `stride`."""

    kernel_size: int = 3
    stride: int = 1

    @nn.compact
    def __call__(self, inputs: jax.Array, deterministic: bool | None = None) -> jax.Array:
        """Maps `[..., h, w, c]` to `[..., h / stride, w / stride, features]`."""
        noise = self._noise(kernel_size=self.kernel_size, stride=self.stride)
        return self._outputs(noise, inputs, deterministic)


class LWTADense(_Layer):
    """`GaussianDense`, whose outputs compete in blocks. Each block passes on only a drawn winner.

    If `deterministic`, the largest wins; with `always_sample` as well, an exact draw does.

    Attributes:
        block_size: J, the units that compete. It divides `features`, and a block holds every
            (`features` / J)-th unit.
        gaussian: Whether the weights are Gaussian, or plain.
        temperature: τ of the Gumbel-softmax that stands in for the draw in training.
        winner_kl_weight: The weight of a row's KL[q(ξ) ‖ uniform], whose mean is `winner_kl`.
    """

    block_size: int = 2
    gaussian: bool = True
    temperature: Scalar = 0.67
    winner_kl_weight: Scalar = 1e-4

    def _noise(self, **own: Any) -> Noise:
        usual = ("block_size", "gaussian", "temperature", "winner_kl_weight")
        return super()._noise(**{name: getattr(self, name) for name in usual} | own)

    @nn.compact
    def __call__(self, inputs: jax.Array, deterministic: bool | None = None) -> jax.Array:
        """Maps `[..., c]` to `[..., features]`."""
        return self._outputs(self._noise(), inputs, deterministic)


class LWTAConv(LWTADense, GaussianConv):
    """`GaussianConv`, whose channels compete at each position as the units of `LWTADense` do."""

    __call__ = GaussianConv.__call__


def penalty(sown: PyTree) -> jax.Array:
    """The term to add to a loss, from what `apply(..., mutable="penalties")` gave."""
    if not (terms := jax.tree.leaves(sown.get("penalties"))):
        raise InputError(
            "Nothing was sown. Apply with mutable='penalties', and add 'penalties' to the "
            "variable_axes of any nn.scan or nn.vmap."
        )
    return sum(map(jnp.sum, terms), jnp.zeros(()))
