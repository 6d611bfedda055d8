"""The adapter from a Flax NNX module to a `Model`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax

from metaprox.core.types import Model, Output, PyTree
from metaprox.models.linen import mode_arguments, normalize_like

if TYPE_CHECKING:
    from flax import nnx


def from_nnx(build: Callable[[nnx.Rngs], Any]) -> Model:
    """Adapts an NNX module that maps inputs `[n, ...]` to outputs `[n, d]`.

    Modes, arguments and `nnx.BatchNorm` are treated as in `from_linen`.

    Args:
        build: Makes the module from its `nnx.Rngs`. It is a function, not an instance, so that
            `init` can draw new parameters; under `jit`, rebuilding the module costs nothing.
    """
    from flax import nnx  # Slow to import, and most runs never need it.

    def init(key: jax.Array, inputs: jax.Array) -> PyTree:
        return nnx.to_pure_dict(nnx.state(build(nnx.Rngs(key)), nnx.Param))

    def apply(
        params: PyTree,
        key: jax.Array,
        inputs: jax.Array,
        *,
        train: bool,
        context: jax.Array | None = None,
    ) -> Output:
        class ContextNorm(nnx.Module):
            def __init__(self, layer: nnx.BatchNorm) -> None:
                self.layer = layer

            def __call__(self, x: jax.Array, *args: Any, **kwargs: Any) -> jax.Array:
                scale, bias = (
                    p if p is None else p[...] for p in (self.layer.scale, self.layer.bias)
                )
                return normalize_like(self.layer, x, scale, bias, context)

        module = build(nnx.Rngs(key))
        nnx.update(module, params)
        module.train() if train else module.eval()
        module = nnx.recursive_map(
            lambda _, node: ContextNorm(node) if isinstance(node, nnx.BatchNorm) else node, module
        )
        return Output(value=module(inputs, **mode_arguments(module, train, context)))

    return Model(init=init, apply=apply)
