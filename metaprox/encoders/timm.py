"""timm's ResNets and vision transformers: the same networks as transformers', under other names."""

import math
import re
from typing import Any

import numpy as np
from PIL import Image

from metaprox.encoders import resnet, vit
from metaprox.encoders.files import Fields
from metaprox.encoders.image_recipe import ImageRecipe
from metaprox.encoders.network import Stage
from metaprox.errors import InputError

SUPPORTED: dict[str, Any] = {}
_RUNS = r"resnet(?:18|34|50|101|152)|vit_(tiny|small|base|large)_patch\d+_(?:224|384|dinov2)"
_HEADS = {"tiny": 3, "small": 6, "base": 12, "large": 16}
# The arguments that change only sizes, which the weights show.
_SIZES = {"img_size", "patch_size", "embed_dim", "depth", "num_heads", "layers", "channels"}
_SIZES |= {"num_classes"}
_RESNET_NAMES = {
    r"^conv1": "embedder.embedder.convolution",
    r"^bn1": "embedder.embedder.normalization",
    r"^layer(\d)": lambda found: f"encoder.stages.{int(found[1]) - 1}.layers",
    r"\.conv(\d)": lambda found: f".layer.{int(found[1]) - 1}.convolution",
    r"\.bn(\d)": lambda found: f".layer.{int(found[1]) - 1}.normalization",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
}
_VIT_NAMES = {
    r"^cls_token": "embeddings.cls_token",
    r"^pos_embed": "embeddings.position_embeddings",
    r"^patch_embed\.proj": "embeddings.patch_embeddings.projection",
    r"^blocks": "encoder.layer",
    r"attn\.proj": "attention.output.dense",
    r"ls(\d)\.gamma": r"layer_scale\1.lambda1",
    r"^norm": "layernorm",
}


class TimmRecipe(ImageRecipe):
    """timm crops as torchvision does, which rounds where transformers rounds down."""

    def margin(self, length: Any) -> Any:
        """Half of what is cut off, rounded to the even number at a tie."""
        spare = length - self.side
        return spare // 2 + spare % 4 // 3


def read_recipe(config: Fields) -> TimmRecipe:
    """As `timm.data.create_transform` reads the config. It refuses a network that cannot run."""
    name, arguments = config["architecture"], config.get("model_args") or {}
    usual = {"in_chans": 3, "global_pool": "token" if name.startswith("vit") else "avg"}
    unusual = {k: x for k, x in arguments.items() if k not in _SIZES and usual.get(k) != x}
    if not re.fullmatch(_RUNS, name) or unusual:
        raise InputError(
            f"{config.source} describes timm's {name}{f' with {unusual}' * bool(unusual)}. Of "
            "timm's models, metaprox runs resnet18 to resnet152 and the plain vit_tiny to "
            "vit_large, such as timm/resnet50.a1_in1k."
        )
    config.require(global_pool=usual["global_pool"])
    settings = Fields(config.source, config["pretrained_cfg"])
    settings.require(crop_mode="center")
    channels, side, width = settings["input_size"]
    if (channels, width) != (3, side):
        raise InputError(f"{config.source} has an input_size that is not a square in colour.")
    return TimmRecipe(
        resized=math.floor(side / settings.get("crop_pct", 0.875)),
        squash=False,
        filter=Image.Resampling[settings["interpolation"].upper()].value,
        side=side,
        scale=1 / 255,
        mean=settings["mean"],
        std=settings["std"],
    )


def stages(config: Fields, tensors: Fields, side: int) -> list[Stage]:
    """Those of `resnet` or of `vit`."""
    if not (size := (re.fullmatch(_RUNS, config["architecture"]) or [None] * 2)[1]):
        sizes: dict[str, Any] = {
            "layer_type": "bottleneck" if "layer1.0.conv3.weight" in tensors else "basic",
            "depths": [_count(tensors, f"layer{level}") for level in range(1, 5)],
        }
        return resnet.stages(Fields(config.source, sizes), _renamed(tensors, _RESNET_NAMES), side)
    named = _renamed(tensors, _VIT_NAMES)
    for joined in [name for name in named if ".attn.qkv." in name]:
        for role, part in zip(("query", "key", "value"), np.split(named[joined], 3), strict=True):
            named[joined.replace("attn.qkv", f"attention.attention.{role}")] = part
    sizes = {
        "model_type": "dinov2",  # Whose names are nearest, and whose gains are optional.
        "num_attention_heads": (config.get("model_args") or {}).get("num_heads", _HEADS[size]),
        "num_hidden_layers": _count(tensors, "blocks"),
        "layer_norm_eps": 1e-6,
        "patch_size": tensors["patch_embed.proj.weight"].shape[-1],
    }
    return vit.stages(Fields(config.source, sizes), named, side)


def _count(tensors: Fields, part: str) -> int:
    return len({name.split(".")[1] for name in tensors if name.startswith(f"{part}.")})


def _renamed(tensors: Fields, rules: dict[str, Any]) -> Fields:
    def renamed(name: str) -> str:
        for pattern, replacement in rules.items():
            name = re.sub(pattern, replacement, name)
        return name

    return Fields(tensors.source, {renamed(name): x for name, x in tensors.items()})
