"""Vision transformers: ViT and DINOv2. An image's vector is its class token."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from metaprox.encoders.files import Fields
from metaprox.encoders.network import (
    Stage,
    Weights,
    attention,
    dense,
    feed_forward,
    layer_norm,
    read_layer,
)

_ATTENTION = {name: f"attention.attention.{name}" for name in ("query", "key", "value")} | {
    "output": "attention.output.dense"
}
_LAYERS = {
    "vit": _ATTENTION
    | {"first_norm": "layernorm_before", "second_norm": "layernorm_after"}
    | {"up": "intermediate.dense", "down": "output.dense"},
    "dinov2": _ATTENTION
    | {"first_norm": "norm1", "second_norm": "norm2", "up": "mlp.fc1", "down": "mlp.fc2"},
}
# DINOv2 scales each branch's output, which is folded into the layer before.
_GAINS = {"output": "layer_scale1.lambda1", "down": "layer_scale2.lambda1"}
SUPPORTED = {"hidden_act": "gelu", "use_swiglu_ffn": False, "num_channels": 3}


def stages(config: Fields, tensors: Fields, side: int) -> list[Stage]:
    """From standardised pixels `[n, side, side, 3]` to `[n, width]`: a stem, then the blocks."""
    sizes = {"heads": config["num_attention_heads"], "epsilon": config["layer_norm_eps"]}

    def read_block(index: int) -> Weights:
        at = f"encoder.layer.{index}."
        return {
            role: read_layer(tensors, at + name, gain=tensors.get(at + _GAINS.get(role, ""), 1.0))
            for role, name in _LAYERS[config["model_type"]].items()
        }

    *inner, last = map(read_block, range(config["num_hidden_layers"]))
    whole = functools.partial(block, **sizes)
    last["final_norm"] = read_layer(tensors, "layernorm")
    return [
        Stage(embed_patches, _read_stem(tensors, side // config["patch_size"])),
        *(Stage(whole, weights) for weights in inner),
        Stage(functools.partial(last_block, **sizes), last),
    ]


def _read_stem(tensors: Fields, grid: int) -> Weights:
    first, rest = np.split(tensors["embeddings.position_embeddings"][0], [1])
    trained = round(len(rest) ** 0.5)
    resize = _bicubic(trained, grid)
    rest = np.einsum(
        "ia,jb,abd->ijd", resize, resize, rest.reshape(trained, trained, -1), optimize=True
    )
    projection = "embeddings.patch_embeddings.projection"
    return {
        "kernel": tensors[f"{projection}.weight"].transpose(2, 3, 1, 0),
        "positions": rest.reshape(grid**2, -1).astype(np.float32) + tensors[f"{projection}.bias"],
        "class_token": tensors["embeddings.cls_token"][0] + first,
    }


def _bicubic(old: int, new: int) -> np.ndarray:
    """The matrix `[new, old]` of PyTorch's bicubic resizing: Keys's kernel with a = −3/4."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    gap = np.abs(taps - centres[:, None])
    near, far = np.polyval([1.25, -2.25, 0, 1], gap), np.polyval([-0.75, 3.75, -6, 3], gap)
    return np.einsum(
        "nt,nto->no", np.where(gap <= 1, near, far), np.eye(old)[taps.clip(0, old - 1)]
    )


def embed_patches(weights: Weights, pixels: jax.Array) -> jax.Array:
    """Tokens `[n, t, width]`: any class token, and then one for each patch."""
    patch, _, _, width = weights["kernel"].shape
    count, grid = len(pixels), pixels.shape[1] // patch
    patches = pixels[:, : grid * patch, : grid * patch].reshape(count, grid, patch, grid, -1)
    patches = patches.swapaxes(2, 3).reshape(count, grid**2, -1)
    tokens = dense({"weight": weights["kernel"].reshape(-1, width), "bias": 0}, patches)
    tokens += weights["positions"]
    if "class_token" not in weights:
        return tokens
    return jnp.concatenate([jnp.broadcast_to(weights["class_token"], (count, 1, width)), tokens], 1)


def block(
    weights: Weights,
    x: jax.Array,
    bias: jax.Array | None = None,
    *,
    heads: int,
    epsilon: float,
    activation: str = "gelu",
    kept: int | None = None,
) -> jax.Array:
    """A transformer's block that normalises first. It gives only the first `kept` tokens."""
    normed = layer_norm(weights["first_norm"], x, epsilon)
    x = x[:, :kept] + attention(weights, normed[:, :kept], normed, heads, bias)
    return x + feed_forward(weights, layer_norm(weights["second_norm"], x, epsilon), activation)


def last_block(weights: Weights, x: jax.Array, **sizes: Any) -> jax.Array:
    """Only the class token is wanted, so the others are read but not updated."""
    token = block(weights, x, kept=1, **sizes)[:, 0]
    return layer_norm(weights["final_norm"], token, sizes["epsilon"])
