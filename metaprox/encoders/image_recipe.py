"""What an image model's files say of how to resize, crop and standardise a picture."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from metaprox.encoders.files import Fields, ModelFiles
from metaprox.errors import InputError

_MAX_ASPECT = 100
# From this size on, ConvNeXt's processor squashes a picture to a square, and does not crop it.
_SQUASHED_FROM = 384
# What each of transformers' processor classes assumes where its file is silent. A plain number as
# `size` is both sides if `default_to_square`, and otherwise the shorter.
_COMMON: dict[str, Any] = {
    "size": 224,
    "default_to_square": True,
    "do_center_crop": False,
    "resample": 3,
}
_COMMON |= {"do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True}
_HALVES = {"image_mean": 0.5, "image_std": 0.5}
_CLIP = {"default_to_square": False, "do_center_crop": True, "crop_size": 224}
_CLIP_COLOURS = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
_PROCESSORS: dict[str, dict[str, Any]] = {
    "ViT": _HALVES | {"resample": 2},
    "Beit": _HALVES | {"crop_size": 224},
    "DeiT": _HALVES | {"size": 256, "do_center_crop": True, "crop_size": 224},
    "ConvNext": _HALVES | {"size": 384, "default_to_square": False, "crop_pct": 0.875},
    **dict.fromkeys(("Bit", "CLIP"), _CLIP | _CLIP_COLOURS),
    "Siglip": _HALVES,
}
_USUAL_PROCESSORS = {"dinov2": "Bit", "vit": "ViT", "resnet": "ConvNext"}
_USUAL_PROCESSORS |= {"clip": "CLIP", "siglip": "Siglip"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageRecipe:
    """All that decides an upright picture's vector, besides the network.

    Attributes:
        resized: The shorter side after resizing, or both sides if `squash`.
        filter: Pillow's number for the way of resizing.
        side: That of the central square, which is kept.
        scale, mean, std: The network gets (scale · pixel − mean) / std.
    """

    resized: int
    squash: bool
    filter: int
    side: int
    scale: float
    mean: float | Sequence[float]
    std: float | Sequence[float]

    def crop(self, image: Image.Image) -> np.ndarray:
        """uint8 `[side, side, 3]`, which is black where the resized picture does not reach."""
        short = min(image.size)
        if max(image.size) > _MAX_ASPECT * short:
            raise ValueError(f"one side is over {_MAX_ASPECT} times as long as the other")
        width, height = (self.length(x, short) for x in image.size)
        top, left = self.margin(height), self.margin(width)
        resized = image.convert("RGB").resize((width, height), self.filter)
        return np.asarray(resized.crop((left, top, left + self.side, top + self.side)))

    def length(self, old: Any, shorter: Any) -> Any:
        """That of a side after resizing."""
        return self.resized if self.squash else self.resized * old // shorter

    def margin(self, length: Any) -> Any:
        """What is cut from the start of a resized side."""
        return (length - self.side) // 2


def read_recipe(files: ModelFiles) -> ImageRecipe:
    """As the processor class that the file names would read it."""
    stated = files.read("preprocessor_config.json")
    named = stated.get("image_processor_type") or stated.get("feature_extractor_type")
    processor = named or _USUAL_PROCESSORS[files.config["model_type"]]
    processor = re.sub("(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", processor)
    if processor not in _PROCESSORS:
        raise InputError(
            f"{stated.source} names {named}, and metaprox runs only the image processors of "
            f"{', '.join(_PROCESSORS)}."
        )
    given = {name: value for name, value in stated.items() if value is not None}
    settings = Fields(stated.source, _COMMON | _PROCESSORS[processor] | given)
    settings.require(do_resize=True, do_pad=False, use_square_size=False)
    side, squash = _side(settings, "size", square=settings["default_to_square"])
    resized = side
    if processor == "ConvNext":
        squash = side >= _SQUASHED_FROM
        resized = side if squash else int(side / settings["crop_pct"])
    if settings["do_center_crop"]:
        side, _ = _side(settings, "crop_size")
    elif not squash and processor != "ConvNext":
        raise InputError(f"{stated.source} leaves pictures oblong, and metaprox runs only squares.")
    return ImageRecipe(
        resized=resized,
        squash=squash,
        filter=settings["resample"],
        side=side,
        scale=settings["rescale_factor"] if settings["do_rescale"] else 1,
        mean=settings["image_mean"] if settings["do_normalize"] else 0,
        std=settings["image_std"] if settings["do_normalize"] else 1,
    )


def first_recipe(files: ModelFiles) -> ImageRecipe:
    """What version 1 of the cache holds, and what runs that store no recipe were trained on."""
    settings, architecture = files.read("preprocessor_config.json"), files.config["model_type"]
    side, squash = _side(settings, "size")
    resized = side
    if architecture == "resnet":
        squash = side >= _SQUASHED_FROM
        resized = side if squash else int(side / settings.get("crop_pct", 0.875))
    elif settings.get("do_center_crop"):
        side, _ = _side(settings, "crop_size")
    return ImageRecipe(
        resized=resized,
        squash=squash,
        filter=settings.get("resample", 2 if architecture == "vit" else 3),
        side=side,
        scale=settings.get("rescale_factor", 1 / 255),
        mean=settings["image_mean"],
        std=settings["image_std"],
    )


def _side(settings: Fields, name: str, *, square: bool = True) -> tuple[int, bool]:
    """A size's length, and whether it is that of both sides, as a plain number's is if `square`."""
    size = settings[name]
    if isinstance(size, dict):
        size = {key: value for key, value in size.items() if value is not None}
    match size:
        case int():
            return size, square
        case {"shortest_edge": side} if len(size) == 1:
            return side, False
        case {"height": side, "width": width} | [side, width] if side == width:
            return side, True
    raise InputError(
        f"{settings.source} has {name} = {size}, and metaprox runs only a square or a shorter side."
    )
