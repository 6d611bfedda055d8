"""What the adapters of Linen and NNX modules share."""

import inspect
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from metaprox.errors import InputError


class Mode(NamedTuple):
    """How a model is applied."""

    train: bool
    context: jax.Array | None

    def arguments(self, module: Any) -> dict[str, Any]:
        """Those of the usual names for these that `module` takes."""
        offered = {"train": self.train, "training": self.train, "deterministic": not self.train}
        accepted = inspect.signature(type(module).__call__).parameters
        return {k: v for k, v in (offered | {"context": self.context}).items() if k in accepted}


def row_totals(terms: dict[str, jax.Array], rows: int) -> jax.Array:
    """The sum `[rows]` of what layers have sown, by path. Stacked layers sow `[..., rows]`."""
    for path, term in terms.items():
        if term.shape[-1:] != (rows,):
            raise InputError(
                f"The penalty {path!r} has the shape {list(term.shape)}. Its layer needs the "
                f"{rows} rows on the first axis of its inputs."
            )
    return sum((x.sum(range(x.ndim - 1)) for x in terms.values()), jnp.zeros(rows))


def normalize_like(
    layer: Any,
    name: str,
    scale: Any,
    bias: Any,
    mode: Mode,
    x: jax.Array,
    use_running_average: bool | None = None,
    *,
    mask: jax.Array | None = None,
) -> jax.Array:
    """What a Flax BatchNorm `layer` gives for the arguments from `x` on, by the context rows."""
    stored = layer.use_running_average if use_running_average is None else use_running_average
    if mode.train and stored:
        raise InputError(
            f"The BatchNorm {name!r} uses running averages even in training, and none are kept. "
            "Set use_running_average=False, or fold fixed statistics into a scale and a shift."
        )
    features = np.atleast_1d(layer.axis) % x.ndim
    reduced = tuple(axis for axis in range(x.ndim) if axis not in features)
    used = jnp.broadcast_to(True if mask is None else mask, x.shape)
    if mode.context is not None:
        if len(x) != len(mode.context) or 0 in features:
            raise InputError(
                f"The BatchNorm {name!r} gets {list(x.shape)}. To normalise by the support set, it "
                f"needs the {len(mode.context)} rows on its first axis, and features on another."
            )
        used &= jnp.expand_dims(mode.context, range(1, x.ndim))

    def average(terms: jax.Array) -> jax.Array:
        count = jnp.maximum(used.sum(reduced, keepdims=True), 1)
        return jnp.sum(terms, reduced, where=used, keepdims=True) / count

    centred = x - average(x.astype(jnp.promote_types(x.dtype, jnp.float32)))
    outputs = centred * jax.lax.rsqrt(average(centred**2) + layer.epsilon)
    shape = [1 if axis in reduced else size for axis, size in enumerate(x.shape)]
    outputs = outputs if scale is None else outputs * scale.reshape(shape)
    outputs = outputs if bias is None else outputs + bias.reshape(shape)
    given = (array for array in (scale, bias) if array is not None)
    return outputs.astype(layer.dtype or jnp.result_type(x, *given, float))
