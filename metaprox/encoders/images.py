"""Image encoders: each model's own resizing, cropping and standardisation, then its network."""

import functools
import io
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from PIL import Image

from metaprox.datasets.images.decoding import Shaping, try_shaping
from metaprox.datasets.images.examples import as_pictures
from metaprox.datasets.images.types import Picture
from metaprox.encoders import clip, resnet, timm, vit
from metaprox.encoders.encoder import Content, Encoder, unit
from metaprox.encoders.image_recipe import ImageRecipe, first_recipe, read_recipe
from metaprox.encoders.network import Stage, Weights, run
from metaprox.errors import InputError, checked

ARCHITECTURES = {"dinov2": vit, "vit": vit, "resnet": resnet, "timm": timm}
ARCHITECTURES |= {"clip": clip, "siglip": clip}
# How far from the photos' centre a class's name lies, over how far they do. docs/predicting.md
# says on which data this was chosen.
NAME_REACH = 0.5
_THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


class ImageEncoder(Encoder):
    """One of the `ARCHITECTURES`."""

    reads = "images"
    recipe: ImageRecipe
    _chunk = 16

    def listed(self, inputs: Any) -> list[Picture]:
        """Images that are not read yet."""
        return as_pictures(inputs, "input")

    def name_vectors(self, names: Sequence[str], examples: np.ndarray) -> np.ndarray | None:
        """For CLIP and SigLIP, the captions "a photo of NAME.", moved in among the `examples`.

        All captions lie far from all photos, so only a caption's direction from their mean counts.
        """
        if ARCHITECTURES[self._files.architecture or ""] is not clip or len(names) < 2:
            return None
        captions = unit(clip.embed_captions(self._files, [f"a photo of {x}." for x in names]))
        centre = (photos := unit(examples)).mean(0)
        reach = NAME_REACH * np.linalg.norm(photos - centre, axis=1).mean()
        return centre + reach * unit(captions - captions.mean(0))

    def finish(self, stages: Sequence[Stage], states: jax.Array) -> jax.Array:
        """The last block pools."""
        return run(stages, states)

    def prepare(self, inputs: Any) -> np.ndarray:
        """Resized and cropped pixels in [0, 1], `[n, side, side, 3]`."""
        shaping = Shaping(self.recipe.resized, self.recipe.crop)
        pixels = np.stack([checked(x) for x in try_shaping(self.listed(inputs), shaping)])
        return pixels / np.float32(255)

    def of_pixels(self, pixels: Any, stop_before: int) -> jax.Array:
        """What `stream` yields, from cropped pixels `[n, side, side, 3]` that run from 0 to 255."""
        return run([self._standardizing, *self.split(stop_before)[0]], pixels)

    def _vectors(self, stages: Sequence[Stage], prepared: jax.Array) -> jax.Array:
        return run([self._standardizing, *stages], 255 * prepared)

    @functools.cached_property
    def _standardizing(self) -> Stage:
        mean, std = np.array(self.recipe.mean, np.float32), np.array(self.recipe.std, np.float32)
        return Stage(_standardize, {"gain": self.recipe.scale / std, "shift": -mean / std})

    def _read_recipe(self, stored: Mapping[str, Any] | None) -> ImageRecipe:
        if self._files.architecture == "timm":
            return timm.TimmRecipe(**stored) if stored else timm.read_recipe(self._files.config)
        if stored is None:
            return read_recipe(self._files)
        return ImageRecipe(**stored) if stored else first_recipe(self._files)

    def _reads_as_first(self, content: Content) -> bool:
        return self._has_first_recipe

    @functools.cached_property
    def _has_first_recipe(self) -> bool:
        try:
            return self.recipe == first_recipe(self._files)
        except InputError:
            return False

    def _is_sound(self, content: Content, stored: np.ndarray, stop_before: int) -> bool:
        # Deep pictures were scaled by the range of their format, however little of it they use.
        if isinstance(content, bytes) and Image.open(io.BytesIO(content)).mode[0] in "IF":
            return False
        return self._has_first_recipe

    def _read_stages(self) -> list[Stage]:
        files = self._files
        return ARCHITECTURES[files.architecture or ""].stages(
            files.config, files.tensors(), self.recipe.side
        )

    def _content(self, item: Picture) -> Content | InputError:
        try:
            return item.read()
        except InputError as error:
            return error

    def _compute(self, read: list[tuple[Picture, Content]], stop_before: int) -> list[Any]:
        recipe, _ = self.recipe, self._stages  # They are read once, before the threads start.
        pictures = [_holding(item, content) for item, content in read]
        results = list(try_shaping(pictures, Shaping(recipe.resized, recipe.crop)))
        sound = [i for i, result in enumerate(results) if isinstance(result, np.ndarray)]
        # One image's activations fit in a CPU's cache; an accelerator wants them all at once.
        size = 1 if jax.default_backend() == "cpu" else self._chunk
        batches = [sound[start : start + size] for start in range(0, len(sound), size)]
        pixels = [np.stack([results[i] for i in np.resize(batch, size)]) for batch in batches]
        # A core for each image is half again as fast as XLA's sharing of one image among them.
        with ThreadPoolExecutor(_THREADS) as pool:
            outputs = list(
                pool.map(lambda batch: np.asarray(self.of_pixels(batch, stop_before)), pixels)
            )
        for batch, output in zip(batches, outputs, strict=True):
            for i, row in zip(batch, output, strict=False):
                results[i] = row
        return results


def _holding(picture: Picture, content: Content) -> Picture:
    """What was hashed is what is decoded, even if the file changes meanwhile."""
    return picture._replace(read=lambda: content)


def _standardize(weights: Weights, pixels: jax.Array) -> jax.Array:
    return pixels * weights["gain"] + weights["shift"]
