"""One batch's rows on several devices: what a layer that mixes or counts rows must know."""

import contextlib
import contextvars
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

_OFFERED = contextvars.ContextVar[Mesh | None]("offered", default=None)
_AXES = contextvars.ContextVar[tuple[str, ...]]("axes", default=())


@contextlib.contextmanager
def shared_among(mesh: Mesh | None) -> Iterator[None]:
    """What is traced in here may share its work among the devices of `mesh`."""
    token = _OFFERED.set(mesh)
    try:
        yield
    finally:
        _OFFERED.reset(token)


def offered_mesh() -> Mesh | None:
    """That mesh, if there is one."""
    return _OFFERED.get()


@contextlib.contextmanager
def split_along(axes: tuple[str, ...]) -> Iterator[None]:
    """Layers that are traced in here see only their device's run of the rows."""
    token = _AXES.set(axes)
    try:
        yield
    finally:
        _AXES.reset(token)


def device_index() -> jax.Array | int:
    """Which of the equal runs of rows this is."""
    return jax.lax.axis_index(axes) if (axes := _AXES.get()) else 0


def mean(totals: jax.Array, count: jax.Array | int) -> jax.Array:
    """`totals / count`, where both are first summed over the devices."""
    if axes := _AXES.get():
        # One exchange, since each makes the devices wait for one another.
        summed = jax.lax.psum(jnp.append(totals, count), axes)
        totals, count = summed[:-1].reshape(totals.shape), jax.lax.stop_gradient(summed[-1])
    return totals / jnp.maximum(count, 1)
