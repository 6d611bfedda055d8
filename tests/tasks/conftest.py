import jax
import pytest


@pytest.fixture(scope="session")
def draw():
    """`count` episodes of a source, stacked on the host. The source is an argument of `jit`."""

    def sample(tasks, count):
        return jax.vmap(tasks.sample)(jax.random.split(jax.random.key(0), count))

    compiled = jax.jit(sample, static_argnums=1)
    return lambda tasks, count=600: jax.device_get(compiled(tasks, count))
