"""Layers as pure functions of arrays, differentiable to any order."""

from metaprox.layers.competition import lwta, sampled_winner_kl, stochastic_lwta, winner_kl
from metaprox.layers.gaussian import gaussian_kl, sample_gaussian, sampled_gaussian_kl
from metaprox.layers.kernels import convolve
from metaprox.layers.normalization import normalize
from metaprox.layers.pooling import max_pool

__all__ = [
    "convolve",
    "gaussian_kl",
    "lwta",
    "max_pool",
    "normalize",
    "sample_gaussian",
    "sampled_gaussian_kl",
    "sampled_winner_kl",
    "stochastic_lwta",
    "winner_kl",
]
