"""CLIP and SigLIP: two transformers, which give a photo and its caption similar vectors."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from metaprox.encoders import vit
from metaprox.encoders.files import Fields, ModelFiles
from metaprox.encoders.network import (
    ACTIVATIONS,
    Stage,
    Weights,
    attention,
    dense,
    feed_forward,
    layer_norm,
    read_layer,
    run,
)
from metaprox.errors import InputError

SUPPORTED: dict[str, Any] = {}
_LAYERS = {name: f"self_attn.{name[0]}_proj" for name in ("query", "key", "value")} | {
    "output": "self_attn.out_proj",
    **{"first_norm": "layer_norm1", "second_norm": "layer_norm2"},
    **{"up": "mlp.fc1", "down": "mlp.fc2"},
}
# What transformers assumes where a config is silent.
_TOWER = {"num_hidden_layers": 12, "num_attention_heads": 12}
_USUAL: dict[str, dict[str, Any]] = {
    "clip": _TOWER | {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5},
    "siglip": _TOWER | {"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6},
}


def stages(config: Fields, tensors: Fields, side: int) -> list[Stage]:
    """From standardised pixels `[n, side, side, 3]` to `[n, width]`: a stem, then the blocks."""
    (*inner, last), sizes = _tower(config, tensors, "vision")
    at = "vision_model.embeddings"
    positions, patches = tensors[f"{at}.position_embedding.weight"], f"{at}.patch_embedding"
    stem: Weights = {"kernel": tensors[f"{patches}.weight"].transpose(2, 3, 1, 0)}
    last["final_norm"] = read_layer(tensors, "vision_model.post_layernorm")
    if config["model_type"] == "clip":
        first, positions = np.split(positions, [1])
        stem["class_token"] = tensors[f"{at}.class_embedding"] + first
        stem["norm"] = read_layer(tensors, "vision_model.pre_layrnorm")
        last["projection"], finish = read_layer(tensors, "visual_projection"), _projected_token
    else:
        last["pooling"], finish = _read_pooling(tensors, "vision_model.head"), _pooled
    if len(positions) != (side // len(stem["kernel"])) ** 2:
        raise InputError(f"{tensors.source} was not trained on pictures of {side} pixels.")
    stem["positions"] = positions + tensors.get(f"{patches}.bias", 0)
    block = functools.partial(vit.block, **sizes)
    return [
        Stage(functools.partial(_stem, epsilon=sizes["epsilon"]), stem),
        *(Stage(block, weights) for weights in inner),
        Stage(functools.partial(finish, **sizes), last),
    ]


def embed_captions(files: ModelFiles, captions: Sequence[str]) -> np.ndarray:
    """`[n, width]`, by the text transformer. A caption is cut at that one's limit."""
    tensors, is_clip = files.tensors(), files.config["model_type"] == "clip"
    blocks, sizes = _tower(files.config, tensors, "text")
    positions = tensors["text_model.embeddings.position_embedding.weight"]
    length = len(positions)
    # SigLIP attends to its padding and pools the last place. CLIP never looks ahead to its own.
    pad = "" if is_clip else files.read("tokenizer_config.json")["pad_token"]
    tokenizer = files.tokenizer(limit=length)
    encoded = [x.ids for x in tokenizer.encode_batch(list(captions))]
    ids = np.full((len(encoded), length), tokenizer.token_to_id(pad) if pad else 0)
    for row, own in zip(ids, encoded, strict=True):
        row[: len(own)] = own
    hidden = np.triu(np.full((length, length), -np.inf if is_clip else 0, np.float32), 1)
    block = functools.partial(vit.block, **sizes)
    chain = jax.device_put([Stage(block, weights) for weights in blocks])
    words = tensors["text_model.embeddings.token_embedding.weight"]
    ends = [
        run(chain, words[row[None]] + positions, hidden)[0, len(own) - 1 if is_clip else -1]
        for row, own in zip(ids, encoded, strict=True)
    ]
    norm = read_layer(tensors, "text_model.final_layer_norm")
    projection = read_layer(tensors, "text_projection" if is_clip else "text_model.head")
    return np.asarray(dense(projection, layer_norm(norm, jnp.stack(ends), sizes["epsilon"])))


def _tower(config: Fields, tensors: Fields, name: str) -> tuple[list[Weights], dict[str, Any]]:
    """The weights of each block, and what `vit.block` must know besides."""
    usual = _USUAL[config["model_type"]]
    if (config["model_type"], name) == ("clip", "text"):
        usual = usual | {"num_attention_heads": 8}
    own = usual | config.get(f"{name}_config", {})
    if own["hidden_act"] not in ACTIVATIONS:
        raise InputError(f"{config.source} has hidden_act = {own['hidden_act']!r}, an unknown one.")
    at = f"{name}_model.encoder.layers"
    blocks: list[Weights] = [
        {role: read_layer(tensors, f"{at}.{index}.{layer}") for role, layer in _LAYERS.items()}
        for index in range(own["num_hidden_layers"])
    ]
    sizes = {"heads": own["num_attention_heads"], "epsilon": own["layer_norm_eps"]}
    return blocks, sizes | {"activation": own["hidden_act"]}


def _read_pooling(tensors: Fields, at: str) -> Weights:
    layers = {"output": "attention.out_proj", "norm": "layernorm", "up": "mlp.fc1"}
    names = (layers | {"down": "mlp.fc2"}).items()
    weights = {role: read_layer(tensors, f"{at}.{name}") for role, name in names}
    joined = (tensors[f"{at}.attention.in_proj_{part}"] for part in ("weight", "bias"))
    parts = zip(("query", "key", "value"), *(np.split(x, 3) for x in joined), strict=True)
    weights |= {role: {"weight": weight.T.copy(), "bias": bias} for role, weight, bias in parts}
    return weights | {"probe": tensors[f"{at}.probe"]}


def _stem(weights: Weights, pixels: jax.Array, *, epsilon: float) -> jax.Array:
    tokens = vit.embed_patches(weights, pixels)
    return layer_norm(weights["norm"], tokens, epsilon) if "norm" in weights else tokens


def _projected_token(weights: Weights, x: jax.Array, **sizes: Any) -> jax.Array:
    return dense(weights["projection"], vit.last_block(weights, x, **sizes))


def _pooled(weights: Weights, x: jax.Array, **sizes: Any) -> jax.Array:
    """SigLIP has no class token. A learned probe attends to all the others at the end."""
    head, epsilon = weights["pooling"], sizes["epsilon"]
    x = layer_norm(weights["final_norm"], vit.block(weights, x, **sizes), epsilon)
    probe = jnp.broadcast_to(head["probe"], x[:, :1].shape)
    read = attention(head, probe, x, sizes["heads"])[:, 0]
    return read + feed_forward(head, layer_norm(head["norm"], read, epsilon), sizes["activation"])
