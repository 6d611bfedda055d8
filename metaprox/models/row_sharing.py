"""A network whose rows several devices can share."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec

from metaprox.core.types import Model, Output, PyTree
from metaprox.layers import rows


def sharing_rows(model: Model) -> Model:
    """`model`, which under `rows.shared_among` gives each device a run of the rows.

    Its answers stay the same only if its layers mix rows through `rows.mean` alone.
    """

    def apply(
        params: PyTree,
        key: jax.Array,
        inputs: jax.Array,
        *,
        context: jax.Array | None = None,
        **mode: Any,
    ) -> Output:
        if (mesh := rows.offered_mesh()) is None or not hasattr(inputs, "shape"):
            return model.apply(params, key, inputs, context=context, **mode)
        count, by_row, whole = len(inputs), PartitionSpec(mesh.axis_names), PartitionSpec()

        def padded(values: jax.Array) -> jax.Array:
            values = jnp.pad(values, [(0, -count % mesh.size)] + [(0, 0)] * (values.ndim - 1))
            # Otherwise the compiler would split the sampling too, with an exchange at each step.
            return jax.lax.with_sharding_constraint(values, NamedSharding(mesh, whole))

        def part(inputs: jax.Array, context: jax.Array, params: PyTree, key: jax.Array) -> PyTree:
            with rows.split_along(mesh.axis_names):
                output = model.apply(params, key, inputs, context=context, **mode)
            own = output.value, jnp.broadcast_to(output.penalty_offsets, len(inputs))
            own = jax.lax.all_gather(own, mesh.axis_names, tiled=True)
            return own, jnp.asarray(output.penalty), output.statistics

        shared = jax.shard_map(
            part,
            mesh=mesh,
            in_specs=(by_row, by_row, whole, whole),
            out_specs=whole,
            check_vma=False,
        )
        context = jnp.ones(count, bool) if context is None else context
        (value, offsets), penalty, statistics = shared(padded(inputs), padded(context), params, key)
        return Output(
            value=value[:count],
            penalty=penalty,
            statistics=statistics,
            penalty_offsets=offsets[:count],
        )

    return dataclasses.replace(model, apply=apply)
