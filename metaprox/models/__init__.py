"""Networks, the Gaussian wrapper, and adapters for your own Flax modules."""

import importlib
from typing import TYPE_CHECKING, Any

from metaprox.models.activations import Activate, Activation
from metaprox.models.adapters import adapter, fine_tuned
from metaprox.models.centering import centered, fixed_length
from metaprox.models.convnets import Conv, Normalize, conv4, resnet12
from metaprox.models.gaussian import gaussian
from metaprox.models.linen import from_linen
from metaprox.models.low_rank import lora
from metaprox.models.mlp import mlp

if TYPE_CHECKING:
    from metaprox.models.nnx import NNXActivate, from_nnx

__all__ = [
    "Activate",
    "Activation",
    "Conv",
    "NNXActivate",
    "Normalize",
    "adapter",
    "centered",
    "conv4",
    "fine_tuned",
    "fixed_length",
    "from_linen",
    "from_nnx",
    "gaussian",
    "lora",
    "mlp",
    "resnet12",
]


def __getattr__(name: str) -> Any:
    if name in ("NNXActivate", "from_nnx"):  # NNX is slow to import, and most runs never need it.
        return getattr(importlib.import_module("metaprox.models.nnx"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
