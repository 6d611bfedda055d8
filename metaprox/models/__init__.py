"""Networks, the Gaussian wrapper, and adapters for your own Flax modules."""

from metaprox.models.activations import Activate, Activation
from metaprox.models.centering import centered
from metaprox.models.convnets import Conv, Normalize, conv4, resnet12
from metaprox.models.gaussian import gaussian
from metaprox.models.linen import from_linen
from metaprox.models.mlp import mlp
from metaprox.models.nnx import from_nnx

__all__ = [
    "Activate",
    "Activation",
    "Conv",
    "Normalize",
    "centered",
    "conv4",
    "from_linen",
    "from_nnx",
    "gaussian",
    "mlp",
    "resnet12",
]
