"""What a network in bfloat16 means on each kind of processor."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from metaprox.core.types import Model, Output
from metaprox.models.linen import from_linen


def in_its_dtype(module: Any) -> Model:
    """`from_linen` for a module with a field `dtype`.

    A CPU has no arithmetic in bfloat16, except that some can multiply it and add up in float32. So
    there the activations stay float32, and only those processors round a convolution's factors.
    """
    model = from_linen(module)
    if module.dtype is None or jnp.dtype(module.dtype) != jnp.bfloat16:
        return model

    def apply(*arguments: Any, **mode: Any) -> Output:
        if jax.default_backend() != "cpu":
            return model.apply(*arguments, **mode)
        with jax.default_matmul_precision("bfloat16"):
            return from_linen(module.clone(dtype=None)).apply(*arguments, **mode)

    return dataclasses.replace(model, apply=apply)
