"""Image encoders: each model's own resizing, cropping and standardisation, then its network."""

import dataclasses
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from PIL import Image

from metaprox.datasets.images.decoding import Shaping, try_shaping
from metaprox.datasets.images.examples import as_pictures
from metaprox.datasets.images.types import Picture
from metaprox.encoders import resnet, vit
from metaprox.encoders.encoder import Content, Encoder
from metaprox.encoders.files import Fields, ModelFiles
from metaprox.encoders.network import Stage, Weights, run
from metaprox.errors import InputError

ARCHITECTURES = {"dinov2": vit.stages, "vit": vit.stages, "resnet": resnet.stages}
_MAX_ASPECT = 100
_THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
# From this size on, a ResNet's images are squashed to a square, and not cropped.
_SQUASHED_FROM = 384


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Crop:
    """Resizes the shorter side to `resized`, or both if `squash`, and keeps the central square."""

    resized: int
    side: int
    squash: bool
    filter: int

    def __call__(self, image: Image.Image) -> np.ndarray:
        short = min(image.size)
        if max(image.size) > _MAX_ASPECT * short:
            raise ValueError(f"one side is over {_MAX_ASPECT} times as long as the other")
        width, height = (
            self.resized if self.squash else self.resized * x // short for x in image.size
        )
        pixels = np.asarray(image.convert("RGB").resize((width, height), self.filter))
        top, left = (height - self.side) // 2, (width - self.side) // 2
        return pixels[top : top + self.side, left : left + self.side]


def _read_crop(settings: Fields, architecture: str) -> _Crop:
    settings.require(do_resize=True, do_rescale=True, do_normalize=True)
    size, squash = _side(settings, "size")
    side = size
    if architecture == "resnet":
        squash = size >= _SQUASHED_FROM
        size = size if squash else int(size / settings.get("crop_pct", 0.875))
    elif settings.get("do_center_crop"):
        side, _ = _side(settings, "crop_size")
    usual = Image.Resampling.BILINEAR if architecture == "vit" else Image.Resampling.BICUBIC
    return _Crop(resized=size, side=side, squash=squash, filter=settings.get("resample", usual))


def _side(settings: Fields, name: str) -> tuple[int, bool]:
    """A size's length, and whether it is that of both sides."""
    size = settings[name]
    if isinstance(size, int):
        return size, True
    if "shortest_edge" in size:
        return size["shortest_edge"], False
    Fields(settings.source, size).require(width=size["height"])
    return size["height"], True


class ImageEncoder(Encoder):
    """DINOv2, ViT or ResNet. `side` is that of the squares that the network sees."""

    reads = "images"
    _chunk = 16

    def __init__(self, files: ModelFiles) -> None:
        super().__init__(files)
        settings = files.read("preprocessor_config.json")
        crop = _read_crop(settings, files.config["model_type"])
        self.side, self._shaping = crop.side, Shaping(crop.resized, crop)
        mean, std = (np.array(settings[f"image_{x}"], np.float32) for x in ("mean", "std"))
        gain = settings.get("rescale_factor", 1 / 255) / std
        self._standardize = Stage(_standardize, {"gain": gain, "shift": -mean / std})

    def listed(self, inputs: Any) -> list[Picture]:
        """Images that are not read yet."""
        return as_pictures(inputs, "input")

    def finish(self, stages: Sequence[Stage], states: jax.Array) -> jax.Array:
        """The last block pools."""
        return run(stages, states)

    def _read_stages(self) -> list[Stage]:
        config = self._files.config
        return ARCHITECTURES[config["model_type"]](config, self._files.tensors(), self.side)

    def _content(self, item: Picture) -> Content | InputError:
        try:
            return item.read()
        except InputError as error:
            return error

    def _compute(self, read: list[tuple[Picture, Content]], stop_before: int) -> list[Any]:
        stages = [self._standardize, *self.split(stop_before)[0]]
        pictures = [_holding(item, content) for item, content in read]
        results = list(try_shaping(pictures, self._shaping))
        sound = [i for i, result in enumerate(results) if isinstance(result, np.ndarray)]
        # One image's activations fit in a CPU's cache; an accelerator wants them all at once.
        size = 1 if jax.default_backend() == "cpu" else self._chunk
        batches = [sound[start : start + size] for start in range(0, len(sound), size)]
        pixels = [np.stack([results[i] for i in np.resize(batch, size)]) for batch in batches]
        # A core for each image is half again as fast as XLA's sharing of one image among them.
        with ThreadPoolExecutor(_THREADS) as pool:
            outputs = list(pool.map(lambda batch: np.asarray(run(stages, batch)), pixels))
        for batch, output in zip(batches, outputs, strict=True):
            for i, row in zip(batch, output, strict=False):
                results[i] = row
        return results


def _holding(picture: Picture, content: Content) -> Picture:
    """What was hashed is what is decoded, even if the file changes meanwhile."""
    return picture._replace(read=lambda: content)


def _standardize(weights: Weights, pixels: jax.Array) -> jax.Array:
    return pixels * weights["gain"] + weights["shift"]
