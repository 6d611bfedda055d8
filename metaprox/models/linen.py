"""The adapter from a Flax Linen module to a `Model`."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from metaprox.core.inputs import row_count
from metaprox.core.paths import by_path
from metaprox.core.types import Model, Output, PyTree
from metaprox.errors import InputError
from metaprox.models.activations import Activate
from metaprox.models.adapting import Mode, normalize_like, row_totals

_STREAMS = ("noise", "dropout")
_SOWN = ("penalties", "penalty_offsets", "measured")


def from_linen(module: nn.Module) -> Model:
    """Adapts a Linen module that maps inputs `[n, ...]` to outputs `[n, d]`.

    If its `__call__` has an argument `train`, `training`, `deterministic` or `context`, that is
    passed. It may draw from the `dropout` and `noise` streams, and whatever it sows in the
    `penalties` collection is summed into `Output.penalty`; likewise `penalty_offsets`.

    Every `nn.BatchNorm` uses the statistics of the context rows, in training and in prediction.
    Its running averages are not kept: after adaptation they would describe other parameters. A
    layer that would use them even in training is refused, as is any other state.
    `Output.statistics` has those of every `Normalize`.
    """

    def init(key: jax.Array, inputs: jax.Array) -> PyTree:
        rngs = dict.fromkeys(("params", *_STREAMS), key)
        variables = module.init(rngs, inputs, **Mode(False, None).arguments(module))
        others = set(variables) - {"params", "batch_stats", *_SOWN}
        statistics = by_path(variables.get("batch_stats"))
        others |= {path for path in statistics if path.rpartition("/")[2] not in ("mean", "var")}
        if others:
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
        mode = Mode(train, context)
        with nn.intercept_methods(functools.partial(_by_context, mode)):
            value, sown = module.apply(
                {"params": params, "statistics": statistics or {}},
                inputs,
                rngs=dict.fromkeys(_STREAMS, key),
                mutable=_SOWN,
                **mode.arguments(module),
            )
        penalty = sum(map(jnp.sum, jax.tree.leaves(sown.get("penalties"))), 0.0)
        terms = by_path(sown.get("penalty_offsets"))
        offsets = row_totals(terms, row_count(inputs)) if terms else 0.0
        statistics = sown.get("measured", ())
        return Output(value=value, penalty=penalty, statistics=statistics, penalty_offsets=offsets)

    return Model(init=init, apply=apply)


def _by_context(mode: Mode, method: Callable[..., Any], args: Any, kwargs: Any, call: Any) -> Any:
    """Calls a layer's `method` so that its statistics and its KL are those of the context rows."""
    layer = call.module if call.method_name == "__call__" else None
    by_row = isinstance(layer, Activate) and layer.activation.has_kl
    sown = _SOWN[: 2 if by_row else hasattr(layer, "weight_kl_weight")]
    if not all(call.module.is_mutable_collection(name) for name in sown):
        raise InputError(
            f"The KL of {'/'.join(call.module.path)!r} would be lost. Add "
            f"{' and '.join(map(repr, sown))} to the variable_axes of the nn.scan or nn.vmap "
            "around it."
        )
    if by_row and args and mode.context is not None and len(args[0]) == len(mode.context):
        kwargs = {"context": mode.context} | kwargs
    if not isinstance(layer, nn.BatchNorm):
        return method(*args, **kwargs)
    scale: Any = layer.get_variable("params", "scale")
    bias: Any = layer.get_variable("params", "bias")
    return normalize_like(layer, "/".join(layer.path), scale, bias, mode, *args, **kwargs)
