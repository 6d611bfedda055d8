"""The BERT family: BERT, RoBERTa, XLM-RoBERTa, DistilBERT and MPNet.

A row may hold several texts, one after another. `texts`, int `[n, tokens]`, numbers them, and a
token attends only to those of its own text.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from metaprox.encoders.files import Fields
from metaprox.encoders.network import (
    Stage,
    Weights,
    attention,
    feed_forward,
    layer_norm,
    read_layer,
)

_ROLES = ("query", "key", "value", "output", "first_norm", "up", "down", "second_norm")
_FEED_FORWARD = ("intermediate.dense", "output.dense", "output.LayerNorm")
_BERT = (
    *(f"attention.self.{name}" for name in ("query", "key", "value")),
    *("attention.output.dense", "attention.output.LayerNorm", *_FEED_FORWARD),
)
_LAYERS = {
    **dict.fromkeys(("bert", "roberta", "xlm-roberta"), _BERT),
    "mpnet": (*(f"attention.attn.{x}" for x in "qkvo"), "attention.LayerNorm", *_FEED_FORWARD),
    "distilbert": (
        *(f"attention.{name}_lin" for name in ("q", "k", "v", "out")),
        *("sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
    ),
}
ARCHITECTURES = tuple(_LAYERS)
SUPPORTED = {
    "hidden_act": "gelu",
    "activation": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
}
_NEVER = -1e30


def first_position(config: Fields) -> int:
    """RoBERTa and its heirs count positions from just after their padding token."""
    return 0 if config["model_type"] in ("bert", "distilbert") else config["pad_token_id"] + 1


def stages(config: Fields, tensors: Fields) -> list[Stage]:
    """From token ids `[n, tokens]` to states `[n, tokens, width]`: a stem, then the blocks."""
    distilled = config["model_type"] == "distilbert"
    epsilon = config.get("layer_norm_eps", 1e-12)
    heads = config["n_heads" if distilled else "num_attention_heads"]

    def read_block(index: int) -> Weights:
        at = f"{'transformer' if distilled else 'encoder'}.layer.{index}."
        names = zip(_ROLES, _LAYERS[config["model_type"]], strict=True)
        weights: Weights = {role: read_layer(tensors, at + name) for role, name in names}
        if config["model_type"] == "mpnet":
            weights["distance_bias"] = tensors["encoder.relative_attention_bias.weight"]
        return weights

    positions = tensors["embeddings.position_embeddings.weight"][first_position(config) :]
    stem = {
        "words": tensors["embeddings.word_embeddings.weight"],
        "positions": positions + tensors.get("embeddings.token_type_embeddings.weight", [0])[0],
        "norm": read_layer(tensors, "embeddings.LayerNorm"),
    }
    block = functools.partial(_block, heads=heads, epsilon=epsilon)
    depth = config["n_layers" if distilled else "num_hidden_layers"]
    return [
        Stage(functools.partial(_embed_tokens, epsilon=epsilon), stem),
        *(Stage(block, read_block(index)) for index in range(depth)),
    ]


def _embed_tokens(
    weights: Weights, ids: jax.Array, texts: jax.Array, *, epsilon: float
) -> jax.Array:
    positions = jnp.tril(texts[:, :, None] == texts[:, None], -1).sum(-1)
    return layer_norm(
        weights["norm"], weights["words"][ids] + weights["positions"][positions], epsilon
    )


def _block(
    weights: Weights, x: jax.Array, texts: jax.Array, *, heads: int, epsilon: float
) -> jax.Array:
    bias = jnp.where(texts[:, None, :, None] == texts[:, None, None], 0, _NEVER).astype(x.dtype)
    if "distance_bias" in weights:
        bias += weights["distance_bias"].T[:, _distance_buckets(x.shape[1])]
    x = layer_norm(weights["first_norm"], x + attention(weights, x, x, heads, bias), epsilon)
    return layer_norm(weights["second_norm"], x + feed_forward(weights, x), epsilon)


def _distance_buckets(tokens: int) -> jax.Array:
    """MPNet's 16 buckets in each direction: exact below 8 tokens, then logarithmic up to 128."""
    distance = np.abs(ahead := np.arange(-128, 129))
    far = 2 + (2 * np.log2(np.maximum(distance, 8))).astype(int)
    buckets = np.where(distance < 8, distance, np.minimum(far, 15)) + 16 * (ahead > 0)
    places = jax.lax.iota(int, tokens)
    return jnp.asarray(buckets)[(places - places[:, None]).clip(-128, 128) + 128]
