"""Each check fails on a learner with the fault that it is for."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from metaprox.core import Learner, Meta, Solver, query_loss, squared_l2
from metaprox.errors import InputError
from metaprox.learners import descend, gradient_learner, reptile
from metaprox.models import from_linen, mlp
from metaprox.tasks import Sinusoids
from metaprox.testing import LearnerChecks, check_learner

TASKS = Sinusoids(shots=4, queries=3)


def smoother(
    *,
    fit=lambda support: support,
    finish=lambda outputs: outputs,
    loss=lambda value, episode: value,
    state=(),
):
    """Kernel smoothing with a learned width, and places to plant a fault."""

    def adapt(meta, key, support):
        return meta.params, fit(support)

    def predict(adapted, key, inputs, *, context=None):
        width, support = adapted
        weights = jnp.exp(-jnp.square((inputs - support.inputs.T) / width)) * support.mask
        return finish((weights @ support.targets)[None])

    def meta_loss(meta, key, episode):
        outputs = predict(adapt(meta, key, episode.support), key, episode.query.inputs)
        errors = jnp.square(outputs - episode.query.targets).reshape(-1)
        return loss(episode.query.mean(errors), episode), (state, {})

    return Learner(
        init=lambda key, support: Meta(params=2.0),
        adapt=adapt,
        predict=predict,
        meta_loss=meta_loss,
    )


def on_the_host(outputs, **options):
    return jax.pure_callback(np.negative, outputs, outputs, **options)


def only_predict(finish):
    return dataclasses.replace(smoother(), predict=smoother(finish=finish).predict)


def centre_on_the_host(outputs):
    def centre(values):
        return values - values.mean()

    return jax.pure_callback(centre, outputs, outputs, vmap_method="expand_dims")


def replacing(**changes):
    return smoother(
        fit=lambda rows: dataclasses.replace(rows, **{k: f(rows) for k, f in changes.items()})
    )


FAULTS = [
    ("jit", "fails under jit", smoother(finish=lambda x: x if x.sum() > 0 else -x)),
    ("jit", r"\[samples, 3, 1\], not \[3, 1\]", smoother(finish=lambda x: x[0])),
    ("jit", "predictions are not finite", smoother(finish=jnp.log)),
    ("jit", "hand back a state", smoother(state=np.zeros(2))),
    ("gradients", "not finite", smoother(loss=lambda x, _: jnp.sqrt(x - x))),
    ("gradients", "is zero", smoother(loss=lambda x, _: jax.lax.stop_gradient(x))),
    ("shots", "number of shots changes", replacing(targets=lambda x: x.targets.reshape(4, 1))),
    ("shots", "must change", smoother(fit=lambda rows: jax.tree.map(lambda x: x[:4], rows))),
    ("vmap", "fails under vmap", only_predict(on_the_host)),
    ("vmap", "vmap changes the predictions", only_predict(centre_on_the_host)),
    ("padding", "changes the predictions", replacing(mask=lambda x: jnp.ones_like(x.mask))),
    ("padding", "changes the gradient", smoother(loss=lambda x, task: x / len(task.query.mask))),
    ("queries", "the other queries", smoother(finish=lambda x: x - x.mean())),
    ("labels", "do not follow", replacing(targets=lambda x: jnp.abs(x.targets))),
]


@pytest.mark.parametrize(("check", "message", "learner"), FAULTS, ids=[x[1] for x in FAULTS])
def test_a_check_catches_its_fault(check, message, learner):
    with pytest.raises(AssertionError, match=message):
        getattr(LearnerChecks(learner, TASKS), check)()


def test_noise_does_not_excuse_reading_the_padding():
    careless = replacing(mask=lambda x: jnp.ones_like(x.mask))

    def predict(adapted, key, inputs):
        return careless.predict(adapted, key, inputs) + jax.random.uniform(key)

    with pytest.raises(AssertionError, match="Padding"):
        LearnerChecks(dataclasses.replace(careless, predict=predict), TASKS).padding()


def test_exact_equivariance_is_required_only_on_request():
    check_learner(smoother(), TASKS, equivariant=True)
    checks = LearnerChecks(smoother(finish=lambda x: x + 1), TASKS)
    checks.labels()
    with pytest.raises(AssertionError, match="does not just permute"):
        checks.labels(equivariant=True)


def test_a_short_learner_of_ones_own_passes_on_a_stochastic_network():
    model = mlp([4], outputs=1, activation="stochastic_lwta")
    solver = Solver(optimizer=optax.sgd(0.01), steps=1)

    def meta_loss(meta, key, episode):
        solution = descend(model, solver, jax.lax.stop_gradient(meta), key, episode.support)
        pull = squared_l2(meta.params, solution.params)
        return pull + query_loss(model, meta.params, key, episode), (solution.state, {})

    check_learner(gradient_learner(model, solver, meta_loss), TASKS)


def test_rounding_that_adam_magnifies_is_no_fault():
    class Network(nn.Module):
        @nn.compact
        def __call__(self, x):
            # Normalisation cancels the inner bias, so its gradient is rounding error alone.
            return nn.Dense(1)(nn.relu(nn.BatchNorm(use_running_average=False)(nn.Dense(8)(x))))

    solver = Solver(optimizer=optax.adam(0.01), steps=3)
    check_learner(reptile(from_linen(Network()), solver), Sinusoids(shots=5, queries=5))


def test_tasks_with_one_query_are_refused():
    with pytest.raises(InputError, match="at least 2 queries"):
        check_learner(smoother(), Sinusoids(shots=4, queries=1))
