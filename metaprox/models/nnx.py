"""The adapter from a Flax NNX module to a `Model`, and LWTA as an NNX layer."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from metaprox.core.inputs import row_count
from metaprox.core.paths import by_path
from metaprox.core.types import Model, Output, PyTree
from metaprox.errors import InputError
from metaprox.models.activations import Activation, activate
from metaprox.models.adapting import Mode, normalize_like, row_totals

_STATE = nnx.Any(nnx.BatchStat, nnx.Cache)
_KL = "winner_kl"


class NNXActivate(nnx.Module):
    """Applies an `Activation` to `[n, ..., channels]`, as `Activate` does for Linen.

    After `nnx.Linear` or `nnx.Conv` this is an LWTA layer. Like dropout, it follows `train()` and
    `eval()` and keeps a stream of `rngs`.

    It sows each row's weighted KL `[n]` as the `nnx.Intermediate` named `winner_kl`, which
    `from_nnx` adds to `Output.penalty`. In a loop of your own, add its mean to the loss:
    `outputs, sown = nnx.capture(module, nnx.Intermediate)(inputs)`.
    """

    def __init__(self, activation: Activation | str, *, rngs: nnx.Rngs) -> None:
        self.activation, self.rngs = Activation.of(activation), rngs.noise.fork()
        self.deterministic = False

    def __call__(self, inputs: jax.Array) -> jax.Array:
        """Returns an array shaped like `inputs`."""
        outputs, kl = activate(self.activation, inputs, self.rngs, train=not self.deterministic)
        if kl is not None:
            sow_if_captured(self, _KL, kl)
        return outputs


def from_nnx(build: Callable[[nnx.Rngs], Any]) -> Model:
    """Adapts an NNX module that maps inputs `[n, ...]` to outputs `[n, d]`.

    Modes, arguments and `nnx.BatchNorm` are treated as in `from_linen`. Variables that are not
    parameters, such as a fixed random projection, are those of `build(nnx.Rngs(0))` under any key.
    Each call starts from them anew, so a cache, or statistics other than a BatchNorm's, is refused.

    Args:
        build: Makes the module from its `nnx.Rngs`. It is a function, not an instance, so that
            `init` can draw new parameters; under `jit`, rebuilding the module costs nothing.
    """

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
        mode, module = Mode(train, context), build(nnx.Rngs(0))
        nnx.update(module, params, nnx.state(build(nnx.Rngs(key)), nnx.RngState))
        module = nnx.recursive_map(functools.partial(_adapted, mode), module)
        module.train() if train else module.eval()
        if stateful := list(by_path(nnx.to_pure_dict(nnx.state(module, _STATE)))):
            raise InputError(f"A model keeps no state, but this module has {stateful}.")
        value, sown = nnx.capture(module, nnx.Intermediate)(inputs, **mode.arguments(module))
        rows = row_totals(sown_terms(sown, _KL), row_count(inputs))
        mean, of_weights = jnp.mean(rows, where=context), sown_terms(sown, "weight_kl").values()
        penalty = mean + sum(map(jnp.sum, of_weights))
        return Output(value=value, penalty=penalty, penalty_offsets=rows - mean)

    return Model(init=init, apply=apply)


def sow_if_captured(module: nnx.Module, name: str, term: jax.Array, *reduce: Any) -> None:
    """Sows under `nnx.capture`. Elsewhere each call would grow the module, and compile anew."""
    if hasattr(module, "__captures__"):
        module.sow(nnx.Intermediate, name, term, *reduce)


def sown_terms(sown: Any, name: str) -> dict[str, jax.Array]:
    """By path, the arrays of this `name` among a module's intermediates."""
    return {
        path: x for path, x in by_path(nnx.to_pure_dict(sown)).items() if name in path.split("/")
    }


def _adapted(mode: Mode, path: tuple[Any, ...], node: Any) -> Any:
    """A BatchNorm that follows the context, or `node` itself."""

    class ContextNorm(nnx.Module):
        def __init__(self) -> None:
            self.scale, self.bias = nnx.data(node.scale), nnx.data(node.bias)

        def __call__(self, *args: Any, **kwargs: Any) -> jax.Array:
            scale, bias = (p if p is None else p[...] for p in (self.scale, self.bias))
            name = "/".join(map(str, path))
            return normalize_like(node, name, scale, bias, mode, *args, **kwargs)

    return ContextNorm() if isinstance(node, nnx.BatchNorm) else node
