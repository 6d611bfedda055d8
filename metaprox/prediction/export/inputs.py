"""From raw pixels or token ids to a network's inputs, as part of an exported function."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from metaprox.datasets import Preprocessing
from metaprox.encoders import Encoder
from metaprox.encoders.image_recipe import ImageRecipe
from metaprox.encoders.images import ImageEncoder
from metaprox.encoders.text import TextEncoder
from metaprox.errors import InputError
from metaprox.prediction.export.folding import folded

# Pillow's filters, as functions of the distance.
_FILTERS: dict[int, Callable[[jax.Array], jax.Array]] = {
    Image.Resampling.BILINEAR: lambda x: (1 - x) * (x < 1),
    Image.Resampling.BICUBIC: lambda x: jnp.where(
        x < 1, (1.5 * x - 2.5) * x * x + 1, (((2.5 - 0.5 * x) * x - 4) * x + 2) * (x < 2)
    ),
    Image.Resampling.LANCZOS: lambda x: (
        3 * jnp.sin(np.pi * x) * jnp.sin(np.pi / 3 * x) / (np.pi * x) ** 2 * (x < 3)
    ),
}
_GREY = np.array([0.299, 0.587, 0.114], np.float32)


class Input(NamedTuple):
    """One input of a file. In its `shape`, a name stands for a size that may vary."""

    name: str
    shape: tuple[int | str, ...]
    dtype: str
    about: str


class Front(NamedTuple):
    """`encode` takes the `inputs`. `files` go beside the export, under its name and their own."""

    inputs: Sequence[Input]
    encode: Callable[..., Any]
    files: dict[str, bytes]


_PIXELS = Input("pixels", ("rows", "height", "width", 3), "uint8", "upright RGB photos of any size")


def of_pixels(shaping: Preprocessing) -> Front:
    """It gives uint8 pictures as a run on pixels stores them."""
    sizes = {"resized": shaping.size, "side": shaping.size, "filter": Image.Resampling.LANCZOS}
    recipe = ImageRecipe(squash=True, scale=1, mean=0, std=1, **sizes)

    def encode(pixels: jax.Array) -> jax.Array:
        pixels = pixels.astype(float)
        pixels = jnp.floor(pixels @ _GREY[:, None] + 0.5) if shaping.channels == 1 else pixels
        pixels = _cropped(recipe, pixels)
        return (255 - pixels if shaping.invert else pixels).astype(np.uint8)

    return Front([_PIXELS], encode, {})


def of_encoders(encoders: Sequence[Encoder], stop_before: int = 0) -> Front:
    """It gives a list of what each one's `stream` would. Photos must come one at a time."""
    if photos := [x for x in encoders if isinstance(x, ImageEncoder)]:
        each = [_of_photos(encoder, stop_before) for encoder in photos]
        return Front([_PIXELS], lambda pixels: [f(pixels.astype(float)) for f in each], {})
    if stop_before:
        raise InputError("A text run with model.tuned_blocks cannot be written as ONNX.")
    texts, inputs, files = [x for x in encoders if isinstance(x, TextEncoder)], [], {}
    for place, encoder in enumerate(texts):
        end = f"_{place + 1}" * bool(place)
        files[name := f"tokenizer{end}.json"] = json.dumps(encoder.tokenizer_settings()).encode()
        shape = ("rows", f"tokens{end}")
        inputs += [
            Input(f"input_ids{end}", shape, "int64", f"from `encode_batch` of PATH.{name}"),
            Input(f"attention_mask{end}", shape, "int64", "likewise: 1, and then 0 for padding"),
        ]

    def encode(*arrays: jax.Array) -> list[jax.Array]:
        return list(map(TextEncoder.of_tokens, texts, arrays[::2], arrays[1::2]))

    return Front(inputs, encode, files)


def _of_photos(encoder: ImageEncoder, stop_before: int) -> Callable[[jax.Array], jax.Array]:
    one = jax.ShapeDtypeStruct((1, encoder.recipe.side, encoder.recipe.side, 3), np.float32)
    network = folded(lambda _, pixels: encoder.of_pixels(pixels, stop_before), [None], one)
    return lambda x: network(0, _cropped(encoder.recipe, x))


def _cropped(recipe: ImageRecipe, pixels: jax.Array) -> jax.Array:
    """`recipe.crop` as two matrix products. Pillow rounds after each, and so does this."""
    if recipe.filter not in _FILTERS:
        raise InputError(f"An export cannot resize as {Image.Resampling(recipe.filter).name} does.")
    places = [jax.lax.iota(np.float32, size) + 0.5 for size in pixels.shape[1:3]]
    sizes = [(own.max() + 0.5).astype(int) for own in places]

    def matrix(axis: int) -> jax.Array:
        length = jnp.asarray(recipe.length(sizes[axis], jnp.minimum(*sizes)))
        kept = (np.arange(recipe.side) + recipe.margin(length))[:, None]
        step = sizes[axis] / length
        gaps = jnp.abs(places[axis] - (kept + 0.5) * step) / jnp.maximum(step, 1)
        weights = _FILTERS[recipe.filter](jnp.maximum(gaps, 1e-4)) * (kept >= 0) * (kept < length)
        return weights / jnp.maximum(weights.sum(-1, keepdims=True), 1e-9)

    pixels = pixels.transpose(0, 3, 1, 2)
    for axis in (1, 0):
        pixels = jnp.floor(pixels @ matrix(axis).T + 0.5).clip(0, 255).transpose(0, 1, 3, 2)
    return pixels.transpose(0, 2, 3, 1)
