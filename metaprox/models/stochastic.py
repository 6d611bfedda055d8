"""A dense or convolutional layer with Gaussian weights and LWTA, apart from any module system."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from metaprox import layers
from metaprox.core.gaussians import Gaussian
from metaprox.core.types import Scalar
from metaprox.errors import InputError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Noise:
    """The options of such a layer, which `metaprox.linen` describes.

    Without a `kernel_size` it is dense, and without a `block_size` nothing competes.
    """

    kernel_size: int | None = None
    stride: int = 1
    gaussian: bool = True
    initial_std: Scalar = 0.0067
    weight_kl_weight: Scalar = 1e-6
    block_size: int | None = None
    temperature: Scalar = 0.67
    winner_kl_weight: Scalar = 1e-4
    always_sample: bool = False

    def initializers(self, inputs: int, features: int) -> dict[str, Callable[[Any], jax.Array]]:
        """For the `kernel`, which is its mean if it is Gaussian, the `bias` and any `rho`."""
        if self.block_size is not None and (self.block_size < 2 or features % self.block_size):
            raise InputError(f"{features} features cannot compete in blocks of {self.block_size}.")
        for name in ("temperature", "initial_std"):
            if isinstance(value := getattr(self, name), int | float) and not value > 0:
                raise InputError(f"{name} must be above 0, not {value}.")
        if not isinstance(self.kernel_size, int | None):
            raise InputError(f"kernel_size is the side of a square, not {self.kernel_size}.")
        shape = (
            (*[self.kernel_size] * 2, inputs, features) if self.kernel_size else (inputs, features)
        )
        starts: dict[str, Callable[[Any], jax.Array]] = {
            "kernel": lambda key: jax.nn.initializers.glorot_uniform()(key, shape),
            "bias": lambda _: jnp.zeros(features),
            "rho": lambda _: Gaussian.around(jnp.zeros(shape), std=self.initial_std).rho,
        }
        return {name: x for name, x in starts.items() if self.gaussian or name != "rho"}

    def apply(
        self, params: Any, inputs: jax.Array, new_key: Callable[[], jax.Array], deterministic: bool
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """The outputs, and any weighted `weight_kl`, a scalar, and `winner_kl`, for each row."""
        kernel, draws, terms = params["kernel"], self.always_sample or not deterministic, {}
        if self.gaussian:
            std = Gaussian(mean=kernel, rho=params["rho"]).std
            terms["weight_kl"] = self.weight_kl_weight * layers.gaussian_kl(kernel, std)
            kernel = layers.sample_gaussian(new_key(), kernel, std) if draws else kernel
        axes = 3 if self.kernel_size else 1
        if inputs.ndim < axes:
            raise InputError(f"This layer needs inputs of {axes} or more axes, not {inputs.shape}.")
        rows = inputs if inputs.ndim > axes else inputs[None]  # One example, as under `vmap`.
        if self.kernel_size:
            x = layers.convolve(jax.lax.collapse(rows, 0, -3), kernel, stride=self.stride)
            x = x.reshape(*rows.shape[:-3], *x.shape[1:]) + params["bias"]
        else:
            x = rows @ kernel + params["bias"]
        if size := self.block_size:
            terms["winner_kl"] = self.winner_kl_weight * layers.winner_kl(x, block_size=size)
            if draws:
                options: Any = {"temperature": self.temperature, "train": not deterministic}
                x = layers.stochastic_lwta(new_key(), x, block_size=size, **options)
            else:
                x = layers.lwta(x, block_size=size)
        return x if inputs.ndim > axes else x[0], terms
