"""How a function of one task is mapped over many: by vmap, in chunks, or over a mesh."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec

from metaprox.core.types import PyTree


def mean_over_tasks(
    function: Callable[[jax.Array], PyTree],
    count: int,
    *,
    chunk_size: int | None = None,
    mesh: Mesh | None = None,
) -> PyTree:
    """The mean of `function(i)` over i < `count`; for counters and flags, the maximum.

    Chunks run one after another and only their sum is kept, so memory is that of one chunk.

    Args:
        function: From a task's index to a pytree.
        count: The number of tasks. It need not divide evenly among chunks or devices.
        chunk_size: Tasks per vmap. By default 1 on a CPU, and all of them elsewhere.
        mesh: Share the tasks among its devices.
    """
    devices = mesh.size if mesh else 1
    share = math.ceil(count / devices)
    size = _chunk_size(chunk_size, share)
    chunks = math.ceil(share / size)
    padded = devices * chunks * size > count

    @jax.jit  # So that finding the shapes and scanning share one trace.
    def chunk_total(indices: jax.Array) -> PyTree:
        def task(index: jax.Array) -> PyTree:
            values = function(index)
            if padded:
                return jax.tree.map(
                    lambda x: jnp.where(index < count, x, jnp.zeros_like(x)), values
                )
            return values

        if size == 1:
            return task(indices[0])
        return jax.tree.map(
            lambda x: x.sum(0) if _averaged(x) else x.max(0), jax.vmap(task)(indices)
        )

    def accumulate(total: PyTree, indices: jax.Array) -> tuple[PyTree, None]:
        def add(a: jax.Array, b: jax.Array) -> jax.Array:
            return a + b if _averaged(a) else jnp.maximum(a, b)

        return jax.tree.map(add, total, chunk_total(indices)), None

    def device_total(indices: jax.Array) -> PyTree:
        if chunks == 1:
            return chunk_total(indices[0])
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(chunk_total, indices[0]))
        return jax.lax.scan(accumulate, zeros, indices)[0]

    def mesh_total(indices: jax.Array) -> PyTree:
        assert mesh is not None
        return jax.tree.map(
            lambda x: (jax.lax.psum if _averaged(x) else jax.lax.pmax)(x, mesh.axis_names),
            device_total(indices),
        )

    indices = jnp.arange(devices * chunks * size).reshape(devices * chunks, size)
    total = _shard(mesh_total, mesh, split_output=False)(indices) if mesh else device_total(indices)
    return jax.tree.map(lambda x: x / count if _averaged(x) else x, total)


def map_over(
    function: Callable[[PyTree], PyTree],
    arguments: PyTree,
    *,
    chunk_size: int | None = None,
    mesh: Mesh | None = None,
) -> PyTree:
    """`function` of each entry along axis 0 of `arguments`, stacked. Options are as above."""
    count = len(jax.tree.leaves(arguments)[0])
    devices = mesh.size if mesh else 1
    share = math.ceil(count / devices)
    size = _chunk_size(chunk_size, share)
    # Repeating the last entry costs less than compiling a second program for a short chunk.
    filled = jnp.minimum(jnp.arange(devices * math.ceil(share / size) * size), count - 1)
    if len(filled) > count:
        arguments = jax.tree.map(lambda x: jnp.asarray(x)[filled], arguments)

    def mapped(arguments: PyTree) -> PyTree:
        return jax.lax.map(function, arguments, batch_size=size if size > 1 else None)

    values = _shard(mapped, mesh, split_output=True)(arguments) if mesh else mapped(arguments)
    return jax.tree.map(lambda x: x[:count], values)


def _shard(
    function: Callable[[PyTree], PyTree], mesh: Mesh, *, split_output: bool
) -> Callable[[PyTree], PyTree]:
    # With check_vma on, the gradient of a replicated parameter is silently summed over devices,
    # and that includes the gradients of each task's inner loop.
    split = PartitionSpec(mesh.axis_names)
    out_specs = split if split_output else PartitionSpec()
    return jax.shard_map(function, mesh=mesh, in_specs=split, out_specs=out_specs, check_vma=False)


def _chunk_size(requested: int | None, count: int) -> int:
    # On a CPU, vmap turns matrix products with per-task weights into slow batched ones.
    default = 1 if jax.default_backend() == "cpu" else count
    return min(requested or default, count)


def _averaged(values: jax.Array) -> bool:
    return jnp.issubdtype(values.dtype, jnp.inexact)
