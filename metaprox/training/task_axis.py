"""How a function of one task is mapped over many: by vmap, in chunks, or over a mesh."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec

from metaprox.core.types import PyTree, Scalar
from metaprox.layers import rows


def mean_over_tasks(
    function: Callable[..., PyTree],
    count: int,
    *shared: PyTree,
    chunk_size: int | None = None,
    mesh: Mesh | None = None,
    share_rows: bool = False,
) -> PyTree:
    """The mean of `function(i, *shared)` over i < `count`; for counters and flags, the maximum.

    Chunks run one after another and only their sum is kept, so memory is that of one chunk.

    Args:
        function: From a task's index to a pytree.
        count: The number of tasks. It need not divide evenly among chunks or devices.
        *shared: Arrays that every task reads. Under a mesh, a closure could not index them.
        chunk_size: Tasks per vmap. By default 1 on a CPU, and all of them elsewhere.
        mesh: Share the tasks among its devices.
        share_rows: Where tasks are left over for at most half the devices, take those one by one,
            and let a convolutional network share its rows among all the devices.
    """
    left = count % mesh.size if mesh and share_rows else 0
    left = left if mesh and left <= mesh.size / 2 else 0
    totals = []
    if whole := count - left:
        with rows.shared_among(None):
            totals.append(_total(function, whole, shared, chunk_size, mesh))
    if left:
        with rows.shared_among(mesh):
            totals.append(_total(lambda i, *x: function(whole + i, *x), left, shared, 1, None))
    total = jax.tree.map(_add, *totals) if whole and left else totals[0]
    return jax.tree.map(lambda x: x / count if _averaged(x) else x, total)


def _total(
    function: Callable[..., PyTree],
    count: int,
    shared: tuple[PyTree, ...],
    chunk_size: int | None,
    mesh: Mesh | None,
) -> PyTree:
    devices = _task_devices(mesh)
    share = math.ceil(count / devices)
    size = _chunk_size(chunk_size, share)
    chunks = math.ceil(share / size)
    padded = devices * chunks * size > count

    @jax.jit  # So that finding the shapes and scanning share one trace.
    def chunk_total(indices: jax.Array, *shared: PyTree) -> PyTree:
        def task(index: jax.Array) -> PyTree:
            values = function(index, *shared)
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

    def device_total(indices: jax.Array, *shared: PyTree) -> PyTree:
        def accumulate(chunk: jax.Array, total: PyTree) -> PyTree:
            return jax.tree.map(_add, total, chunk_total(indices[chunk], *shared))

        if chunks == 1:
            return chunk_total(indices[0], *shared)
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(chunk_total, indices[0], *shared))
        # A device with fewer tasks ends early. On a CPU, its core then helps with the others'.
        needed = jnp.sum(indices[:, 0] < count) if padded and mesh else chunks
        return jax.lax.fori_loop(0, needed, accumulate, zeros)

    def mesh_total(indices: jax.Array, *shared: PyTree) -> PyTree:
        assert mesh is not None
        return jax.tree.map(
            lambda x: (jax.lax.psum if _averaged(x) else jax.lax.pmax)(x, _task_axes(mesh)),
            device_total(indices, *shared),
        )

    indices = jnp.arange(devices * chunks * size).reshape(devices * chunks, size)
    if not mesh or devices == 1:  # XLA cannot sum over an axis of one beside a sharded model.
        return device_total(indices, *shared)
    return _shard(mesh_total, mesh, len(shared), split_output=False)(indices, *shared)


def map_over(
    function: Callable[..., PyTree],
    arguments: PyTree,
    *shared: PyTree,
    chunk_size: int | None = None,
    mesh: Mesh | None = None,
) -> PyTree:
    """`function` of each entry along axis 0 of `arguments`, stacked. Options are as above."""
    count = len(jax.tree.leaves(arguments)[0])
    devices = _task_devices(mesh)
    share = math.ceil(count / devices)
    size = _chunk_size(chunk_size, share)
    # Repeating the last entry costs less than compiling a second program for a short chunk.
    filled = jnp.minimum(jnp.arange(devices * math.ceil(share / size) * size), count - 1)
    if len(filled) > count:
        arguments = jax.tree.map(lambda x: jnp.asarray(x)[filled], arguments)

    def mapped(arguments: PyTree, *shared: PyTree) -> PyTree:
        batch_size = size if size > 1 else None
        return jax.lax.map(lambda x: function(x, *shared), arguments, batch_size=batch_size)

    values_of = _shard(mapped, mesh, len(shared), split_output=True) if mesh else mapped
    values = values_of(arguments, *shared)
    return jax.tree.map(lambda x: x[:count], values)


def _shard(
    function: Callable[..., PyTree], mesh: Mesh, shared: int, *, split_output: bool
) -> Callable[..., PyTree]:
    # With check_vma on, the gradient of a replicated parameter is silently summed over devices,
    # and that includes the gradients of each task's inner loop.
    split = PartitionSpec(axes := _task_axes(mesh))
    out_specs = split if split_output else PartitionSpec()
    in_specs = (split, *[PartitionSpec()] * shared)
    specs: PyTree = {"in_specs": in_specs, "out_specs": out_specs, "axis_names": set(axes)}
    if len(axes) < len(mesh.axis_names):  # The compiler is to place the rest, even of `make_mesh`.
        mesh = Mesh(mesh.devices, mesh.axis_names)
    return jax.shard_map(function, mesh=mesh, check_vma=False, **specs)


def _task_axes(mesh: Mesh) -> tuple[str, ...]:
    return ("tasks",) if "tasks" in mesh.axis_names else mesh.axis_names


def _task_devices(mesh: Mesh | None) -> int:
    return math.prod(mesh.shape[axis] for axis in _task_axes(mesh)) if mesh else 1


def _chunk_size(requested: int | None, count: int) -> int:
    # On a CPU, vmap turns matrix products with per-task weights into slow batched ones.
    default = 1 if jax.default_backend() == "cpu" else count
    return min(requested or default, count)


def scaled(values: PyTree, factor: Scalar) -> PyTree:
    """Those of `values` that are averaged over tasks, times `factor`."""
    return jax.tree.map(lambda x: (x * factor).astype(x.dtype) if _averaged(x) else x, values)


def _add(a: jax.Array, b: jax.Array) -> jax.Array:
    return a + b if _averaged(a) else jnp.maximum(a, b)


def _averaged(values: jax.Array) -> bool:
    return jnp.issubdtype(values.dtype, jnp.inexact)
