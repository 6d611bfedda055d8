"""StochLWTA-ML's layers for Flax NNX, to use in any training loop.

They take the options of those in `metaprox.linen` as keywords. Like dropout, they keep a stream of
`rngs` and follow `train()`, `eval()` and `nnx.view`. They sow their weighted KL terms as
`nnx.Intermediate`s: `outputs, sown = nnx.capture(module, nnx.Intermediate)(inputs)`.
"""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import nnx

from metaprox.core.types import PyTree
from metaprox.errors import InputError
from metaprox.models.nnx import sow_if_captured, sown_terms
from metaprox.models.stochastic import Noise

__all__ = ["GaussianConv", "GaussianDense", "LWTAConv", "LWTADense", "penalty"]

_CONVOLVING: dict[str, Any] = {"kernel_size": 3, "stride": 1}
_COMPETING = {"block_size": 2} | {
    name: getattr(Noise, name) for name in ("gaussian", "temperature", "winner_kl_weight")
}


class _Layer(nnx.Module):
    """What `Noise` describes, as a module."""

    _usual: ClassVar[dict[str, Any]] = {}

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        rngs: nnx.Rngs,
        deterministic: bool = False,
        **options: Any,
    ) -> None:
        if unknown := options.keys() - {
            *self._usual,
            "always_sample",
            "initial_std",
            "weight_kl_weight",
        }:
            raise InputError(f"{type(self).__name__} has no option {min(unknown)}.")
        self.noise, self.deterministic = Noise(**self._usual | options), deterministic
        self.rho: Any = nnx.data(None)
        for name, start in self.noise.initializers(in_features, out_features).items():
            setattr(self, name, nnx.Param(start(rngs.params())))
        self.rngs = rngs.noise.fork()

    def __call__(self, inputs: jax.Array, deterministic: bool | None = None) -> jax.Array:
        """The outputs, with `out_features` on the last axis."""
        names = ("kernel", "bias", "rho")[: 2 + self.noise.gaussian]
        params = {name: getattr(self, name)[...] for name in names}
        deterministic = self.deterministic if deterministic is None else deterministic
        outputs, terms = self.noise.apply(params, inputs, self.rngs, deterministic)
        if "weight_kl" in terms:  # It counts once, however often the layer is called.
            sow_if_captured(self, "weight_kl", terms["weight_kl"], lambda _, new: new)
        if "winner_kl" in terms:
            sow_if_captured(self, "winner_kl", terms["winner_kl"])
        return outputs

    def set_view(self, deterministic: bool | None = None) -> None:
        """What `nnx.view` calls."""
        self.deterministic = self.deterministic if deterministic is None else deterministic


class GaussianDense(_Layer):
    """xW + b with Gaussian weights: `GaussianDense(in_features, out_features, rngs=...)`.

    Each layer here takes the attributes of its namesake in `metaprox.linen` as keywords.
    """


class GaussianConv(_Layer):
    """The same as a convolution, by default with `kernel_size=3` and `stride=1`."""

    _usual: ClassVar = _CONVOLVING


class LWTADense(_Layer):
    """`GaussianDense`, whose outputs compete in blocks, by default of `block_size=2`."""

    _usual: ClassVar = _COMPETING


class LWTAConv(_Layer):
    """`GaussianConv`, whose channels compete at each position."""

    _usual: ClassVar = _CONVOLVING | _COMPETING


def penalty(sown: PyTree) -> jax.Array:
    """The term to add to a loss: every `weight_kl`, and every `winner_kl`'s mean over the rows."""
    if isinstance(sown, nnx.Module):
        raise InputError("penalty takes what nnx.capture(module, nnx.Intermediate) gave.")
    weights, winners = (sown_terms(sown, name).values() for name in ("weight_kl", "winner_kl"))
    return sum((x.sum() for x in (*weights, *(x.mean(-1) for x in winners))), jnp.zeros(()))
