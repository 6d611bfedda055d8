import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from metaprox.core import Batch, Episode, Meta, Model, Output


@dataclasses.dataclass
class LeastSquares:
    """Rows whose mean squared error under a linear model is ½wᵀHw − bᵀw + a constant."""

    x: np.ndarray
    y: np.ndarray

    @property
    def batch(self):
        return Batch(inputs=self.x, targets=self.y[:, None], mask=np.ones(len(self.y), bool))

    @property
    def hessian(self):
        return 2 * self.x.T @ self.x / len(self.y)

    def loss(self, w):
        return np.mean((self.x @ w - self.y) ** 2)

    def gradient(self, w):
        return 2 * self.x.T @ (self.x @ w - self.y) / len(self.y)

    def descend(self, w, rates):
        for rate in rates:
            w = w - rate * self.gradient(w)
        return w

    def proximal_optimum(self, w, strength):
        return w - np.linalg.solve(self.hessian + strength * np.eye(len(w)), self.gradient(w))


class Quadratic:
    """One task for a linear model, whose three weights start at `start`."""

    def __init__(self):
        rng = np.random.default_rng(0)
        x = rng.normal(size=(14, 3))
        y = x @ [1.0, -2.0, 0.5] + 0.3 * rng.normal(size=14)
        self.support, self.query = LeastSquares(x[:8], y[:8]), LeastSquares(x[8:], y[8:])
        self.both = LeastSquares(x, y)
        self.episode = Episode(support=self.support.batch, query=self.query.batch)
        self.start = np.array([0.3, -0.2, 0.8])
        self.model = Model(
            init=lambda key, inputs: jnp.asarray(self.start),
            apply=lambda w, key, inputs, *, train, context=None: Output(value=inputs @ w[:, None]),
        )


@pytest.fixture  # JAX remembers the precision in which it first met a NumPy array.
def task():
    return Quadratic()


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def identity():
    """A body whose features are its inputs."""
    return Model(
        init=lambda key, inputs: (),
        apply=lambda params, key, inputs, *, train, context=None: Output(value=inputs),
    )


@pytest.fixture(scope="session")
def meta_gradient():
    """(loss, gradient) at the learner's initial `Meta`, or at `change` of it."""

    def run(learner, episode, change=lambda meta: meta):
        def compute(key):
            meta = change(learner.init(key, episode.support))

            def loss(params):
                return learner.meta_loss(Meta(params=params, state=meta.state), key, episode)[0]

            return jax.value_and_grad(loss)(meta.params)

        return jax.device_get(jax.jit(compute)(jax.random.key(0)))

    return run


@pytest.fixture(scope="session")
def adapt():
    """(initial parameters, adapted parameters, predictions) of a learner."""

    def run(learner, episode, change=lambda meta: meta):
        def compute(key):
            meta = change(learner.init(key, episode.support))
            adapted = learner.adapt(meta, key, episode.support)
            return meta.params, adapted.params, learner.predict(adapted, key, episode.query.inputs)

        return jax.device_get(jax.jit(compute)(jax.random.key(0)))

    return run


@pytest.fixture(scope="session")
def finite_difference():
    def gradient(function, point, step=1e-5):
        moves = step * np.eye(point.size).reshape(-1, *point.shape)
        changes = [function(point + move) - function(point - move) for move in moves]
        return np.reshape(changes, point.shape) / (2 * step)

    return gradient
