"""Convolutional networks on images `[n, height, width, channels]`."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from metaprox import layers
from metaprox.core.heads import with_head
from metaprox.core.inputs import require_array
from metaprox.core.types import Model
from metaprox.errors import InputError, require_choice
from metaprox.layers.normalization import Moments, moments_of, normalize_and_pool
from metaprox.models.activations import Activate, Activation
from metaprox.models.precision import in_its_dtype
from metaprox.models.row_sharing import sharing_rows

_POOL_PADDING = {"stride": None, "max_pool": "SAME", "valid_max_pool": "VALID"}


def conv4(
    widths: Sequence[int] = (64, 64, 64, 64),
    *,
    outputs: int | None = None,
    activation: Activation | str = "relu",
    downsample: str = "stride",
    depths: Sequence[int] = (),
    residual: bool = True,
    stem: int | None = None,
    linear_end: bool = False,
    average_pool: bool = False,
    dtype: DTypeLike | None = None,
) -> Model:
    """Blocks of 3x3 convolution, batch normalisation and activation, each halving the image.

    Args:
        widths: The channels of each block.
        outputs: The width of a linear head. Without one, the model is a body that gives features.
        activation: Ends every block. LWTA channels compete at each position.
        downsample: `stride`, `max_pool`, which rounds odd sizes up, or `valid_max_pool`.
        depths: For each block, the further layers that follow it at its width; by default none.
        residual: Each of those adds its output to its input.
        stem: Begin with a 4x4 convolution of stride 2 to so many channels, normalised and
            activated. It keeps a large image's fine texture at a fraction of a block's cost.
        linear_end: Leave out the last activation, so that features may have either sign.
        average_pool: Average the last feature map over positions, rather than flatten it.
        dtype: What the blocks compute in, if not the parameters' float32.
    """
    require_choice("downsample", downsample, _POOL_PADDING)
    if depths and len(depths) != len(widths):
        raise InputError(f"The depths {depths} need one entry for each of the widths {widths}.")
    blocks = tuple(zip(widths, depths or [0] * len(widths), strict=True))
    activation = Activation.of(activation)
    module = _Conv4(blocks, residual, activation, downsample, stem, linear_end, average_pool, dtype)
    body = sharing_rows(in_its_dtype(module))
    return body if outputs is None else with_head(body, outputs)


def resnet12(
    widths: Sequence[int] = (64, 160, 320, 640),
    *,
    outputs: int | None = None,
    activation: Activation | str = "leaky_relu",
    dtype: DTypeLike | None = None,
) -> Model:
    """Residual blocks of three 3x3 convolutions and a max-pool, then an average over positions.

    Args:
        widths: The channels of each block.
        outputs: The width of a linear head. Without one, the model is a body that gives features.
        activation: Follows the first two convolutions of a block, and its sum.
        dtype: What the blocks compute in, if not the parameters' float32.
    """
    body = sharing_rows(in_its_dtype(_ResNet12(tuple(widths), Activation.of(activation), dtype)))
    return body if outputs is None else with_head(body, outputs)


class Conv(nn.Module):
    """A convolution with SAME padding and no bias, by the kernel that is fastest on the device."""

    channels: int
    size: int = 3
    stride: int = 1

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        """Maps `[n, h, w, c]` to `[n, h / stride, w / stride, channels]`."""
        _require_images(inputs)
        shape = (self.size, self.size, inputs.shape[-1], self.channels)
        kernel = self.param("kernel", nn.initializers.glorot_uniform(), shape)
        return layers.convolve(inputs, kernel.astype(inputs.dtype), stride=self.stride)


class Normalize(nn.Module):
    """Batch normalisation by the statistics of the context rows.

    It sows those in the collection `measured`, and uses any in `statistics` in their place.

    Attributes:
        pool: Follow it with a 2x2 max-pool of this padding, `SAME` or `VALID`. Together they cost
            much less than apart.
    """

    pool: str | None = None

    @nn.compact
    def __call__(self, inputs: jax.Array, context: jax.Array | None = None) -> jax.Array:
        """Normalises `[n, ..., channels]`."""
        scale = self.param("scale", nn.initializers.ones, inputs.shape[-1:])
        offset = self.param("offset", nn.initializers.zeros, inputs.shape[-1:])
        moments: Moments = self.get_variable("statistics", "moments") or moments_of(inputs, context)
        self.sow("measured", "moments", moments, reduce_fn=lambda _, latest: latest)
        if self.pool:
            return normalize_and_pool(inputs, scale, offset, moments=moments, padding=self.pool)
        return layers.normalize(inputs, scale, offset, moments=moments)


def _require_images(inputs: jax.Array) -> None:
    if inputs.ndim != 4 or 0 in inputs.shape[1:]:
        raise InputError(f"A convolution needs images [n, h, w, c], not {inputs.shape}.")
    if not jnp.issubdtype(inputs.dtype, jnp.floating):
        raise InputError(f"A convolution needs floats, not {inputs.dtype}. Scale the pixels.")


class _Conv4(nn.Module):
    blocks: tuple[tuple[int, int], ...]
    residual: bool
    activation: Activation
    downsample: str
    stem: int | None
    linear_end: bool
    average_pool: bool
    dtype: DTypeLike | None

    @nn.compact
    def __call__(self, inputs: jax.Array, *, train: bool, context: jax.Array | None) -> jax.Array:
        def activate(x: jax.Array, *, is_last: bool = False) -> jax.Array:
            if is_last and self.linear_end:
                return x
            return Activate(self.activation)(x, train=train, context=context)

        require_array(inputs, "A convolutional network")
        x = inputs.astype(self.dtype or inputs.dtype)
        if self.stem:
            x = Conv(self.stem, size=4, stride=2, name="conv_stem")(x)
            x = activate(Normalize(name="norm_stem")(x, context))
        pool = _POOL_PADDING[self.downsample]
        for index, (width, depth) in enumerate(self.blocks):
            is_last = index == len(self.blocks) - 1
            x = Conv(width, stride=1 if pool else 2, name=f"conv_{index}")(x)
            # Pooling before the activation leaves it a quarter of the work.
            x = Normalize(pool, name=f"norm_{index}")(x, context)
            x = activate(x, is_last=is_last and not depth)
            for layer in range(depth):
                branch = Conv(width, name=f"conv_{index}_{layer}")(x)
                branch = Normalize(name=f"norm_{index}_{layer}")(branch, context)
                branch = activate(branch, is_last=is_last and layer == depth - 1)
                x = x + branch if self.residual else branch
        x = x.astype(inputs.dtype)
        return x.mean((1, 2)) if self.average_pool else jax.lax.collapse(x, 1)


class _ResNet12(nn.Module):
    widths: tuple[int, ...]
    activation: Activation
    dtype: DTypeLike | None

    @nn.compact
    def __call__(self, inputs: jax.Array, *, train: bool, context: jax.Array | None) -> jax.Array:
        def convolve(x: jax.Array, width: int, size: int, name: str) -> jax.Array:
            return Normalize(name=f"norm_{name}")(
                Conv(width, size, name=f"conv_{name}")(x), context
            )

        def activate(x: jax.Array) -> jax.Array:
            return Activate(self.activation)(x, train=train, context=context)

        require_array(inputs, "A convolutional network")
        x = inputs.astype(self.dtype or inputs.dtype)
        for block, width in enumerate(self.widths):
            shortcut = convolve(x, width, 1, f"{block}_shortcut")
            x = activate(convolve(x, width, 3, f"{block}_0"))
            x = activate(convolve(x, width, 3, f"{block}_1"))
            x = activate(layers.max_pool(convolve(x, width, 3, f"{block}_2") + shortcut))
        return x.astype(inputs.dtype).mean((1, 2))
