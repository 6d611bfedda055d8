"""ResNets. An image's vector is the mean of the last feature map."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from metaprox.encoders.files import Fields
from metaprox.encoders.network import Stage, Weights, dense
from metaprox.layers import convolve

_BATCH_NORM_EPSILON = 1e-5
SUPPORTED = {
    "hidden_act": "relu",
    "num_channels": 3,
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
}


def stages(config: Fields, tensors: Fields, side: int) -> list[Stage]:
    """From standardised pixels `[n, side, side, 3]` to `[n, width]`: a stem, then the blocks."""
    layers = 3 if config["layer_type"] == "bottleneck" else 2
    chain = [Stage(_stem, _read_convolution(tensors, "embedder.embedder"))]
    for level, depth in enumerate(config["depths"]):
        for index in range(depth):
            at = f"encoder.stages.{level}.layers.{index}"
            weights: Weights = {
                "layers": [_read_convolution(tensors, f"{at}.layer.{i}") for i in range(layers)]
            }
            if f"{at}.shortcut.convolution.weight" in tensors:
                weights["shortcut"] = _read_convolution(tensors, f"{at}.shortcut")
            chain.append(Stage(_halving_block if level and not index else _block, weights))
    *inner, last = chain
    return [*inner, Stage(lambda weights, x: last.apply(weights, x).mean((1, 2)), last.weights)]


def _read_convolution(tensors: Fields, name: str) -> Weights:
    """With its batch norm's stored statistics folded in, so that fine-tuning keeps them."""
    scale, shift, mean, variance = (
        tensors[f"{name}.normalization.{part}"]
        for part in ("weight", "bias", "running_mean", "running_var")
    )
    gain = scale / np.sqrt(variance + _BATCH_NORM_EPSILON)
    kernel = tensors[f"{name}.convolution.weight"].transpose(2, 3, 1, 0) * gain
    return {"weight": np.ascontiguousarray(kernel), "bias": shift - mean * gain}


def _convolve(weights: Weights, x: jax.Array, stride: int) -> jax.Array:
    kernel = weights["weight"]
    if len(kernel) == 1:
        return dense(weights | {"weight": kernel[0, 0]}, x[:, ::stride, ::stride])
    if stride == 1:
        return convolve(x, kernel) + weights["bias"]
    padding = [(len(kernel) // 2,) * 2] * 2  # At stride 2, SAME would pad only the far side.
    layout = ("NHWC", "HWIO", "NHWC")
    x = jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, dimension_numbers=layout)
    return x + weights["bias"]


def _stem(weights: Weights, pixels: jax.Array) -> jax.Array:
    x = jax.nn.relu(_convolve(weights, pixels, 2))
    padding = ((0, 0), (1, 1), (1, 1), (0, 0))
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)


def _block(weights: Weights, x: jax.Array, *, stride: int = 1) -> jax.Array:
    *first, strided, last = weights["layers"]
    shortcut = _convolve(weights["shortcut"], x, stride) if "shortcut" in weights else x
    for layer in first:
        x = jax.nn.relu(_convolve(layer, x, 1))
    x = jax.nn.relu(_convolve(strided, x, stride))
    return jax.nn.relu(_convolve(last, x, 1) + shortcut)


_halving_block = functools.partial(_block, stride=2)
