"""The adapter from a Flax Linen module to a `Model`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from metaprox import layers
from metaprox.core.types import Model, Output, PyTree
from metaprox.errors import InputError

_STREAMS = ("noise", "dropout")
_SOWN = ("penalties", "penalty_offsets", "measured")


def from_linen(module: nn.Module) -> Model:
    """Adapts a Linen module that maps inputs `[n, ...]` to outputs `[n, d]`.

    If its `__call__` has an argument `train`, `training`, `deterministic` or `context`, that is
    passed. It may draw from the `dropout` and `noise` streams, and whatever it sows in the
    `penalties` collection is summed into `Output.penalty`; likewise `penalty_offsets`.

    Every `nn.BatchNorm` uses the statistics of the context rows, in training and in prediction.
    Its running averages are not kept: after adaptation they would describe other parameters.
    `Output.statistics` has those of every `Normalize`.
    """

    def init(key: jax.Array, inputs: jax.Array) -> PyTree:
        rngs = dict.fromkeys(("params", *_STREAMS), key)
        variables = module.init(rngs, inputs, **mode_arguments(module, False, None))
        if others := set(variables) - {"params", "batch_stats", *_SOWN}:
            raise InputError(f"A model has only parameters, but this module has {sorted(others)}.")
        return variables.get("params", {})

    def apply(
        params: PyTree,
        key: jax.Array,
        inputs: jax.Array,
        *,
        train: bool,
        context: jax.Array | None = None,
        statistics: PyTree = None,
    ) -> Output:
        with nn.intercept_methods(functools.partial(_batch_norm_by_context, context)):
            value, sown = module.apply(
                {"params": params, "statistics": statistics or {}},
                inputs,
                rngs=dict.fromkeys(_STREAMS, key),
                mutable=_SOWN,
                **mode_arguments(module, train, context),
            )
        penalty = sum(map(jnp.sum, jax.tree.leaves(sown.get("penalties"))), 0.0)
        offsets = sum(jax.tree.leaves(sown.get("penalty_offsets")), 0.0)
        statistics = sown.get("measured", ())
        return Output(value=value, penalty=penalty, statistics=statistics, penalty_offsets=offsets)

    return Model(init=init, apply=apply)


def mode_arguments(
    module: Callable[..., Any], train: bool, context: jax.Array | None
) -> dict[str, Any]:
    """Those of the usual names for the mode and the context that `module` takes."""
    offered = {"train": train, "training": train, "deterministic": not train, "context": context}
    accepted = inspect.signature(type(module).__call__).parameters
    return {name: value for name, value in offered.items() if name in accepted}


def normalize_like(
    layer: Any, inputs: jax.Array, scale: Any, bias: Any, context: jax.Array | None
) -> jax.Array:
    """What a Flax BatchNorm `layer` computes, with statistics from the context rows."""
    inputs = jnp.moveaxis(inputs, layer.axis, -1)
    ones = jnp.ones(inputs.shape[-1], inputs.dtype)
    scale, bias = ones if scale is None else scale, 0 * ones if bias is None else bias
    outputs = layers.normalize(inputs, scale, bias, context=context, epsilon=layer.epsilon)
    return jnp.moveaxis(outputs, -1, layer.axis)


def _batch_norm_by_context(
    context: jax.Array | None, method: Callable[..., Any], args: Any, kwargs: Any, call: Any
) -> Any:
    layer = call.module
    if not isinstance(layer, nn.BatchNorm) or call.method_name != "__call__":
        return method(*args, **kwargs)
    scale: Any = layer.get_variable("params", "scale")
    bias: Any = layer.get_variable("params", "bias")
    return normalize_like(layer, args[0] if args else kwargs["x"], scale, bias, context)
