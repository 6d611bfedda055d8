"""Pretrained networks that turn photos and texts into vectors, in JAX."""

from metaprox.encoders.encoder import Encoder
from metaprox.encoders.loading import load_encoder

__all__ = ["Encoder", "load_encoder"]
