"""Every shipped learner passes the checks that users are offered for theirs."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest

from metaprox import layers, learners
from metaprox.core import Model, Output, Solver
from metaprox.tasks import Sinusoids, class_tasks
from metaprox.testing import check_learner

RNG = np.random.default_rng(0)
ROWS = np.repeat(RNG.normal(size=(6, 4)), 5, axis=0) + 0.3 * RNG.normal(size=(30, 4))
CLASSES = class_tasks(ROWS.astype("f"), np.full(6, 5), ways=3, shots=2, queries=2)
KERNEL = RNG.normal(size=(4, 4)).astype("f")
SGD = Solver(optimizer=optax.sgd(0.05), steps=2)


def network(outputs):
    """Batch normalisation between two products. It has one array, to compile quickly."""

    def apply(params, key, inputs, *, train, context=None):
        hidden = inputs @ params[: inputs.shape[1]]
        hidden = layers.normalize(hidden, 1.0, 0.5, context=context)
        return Output(value=jnp.tanh(hidden) @ params[4:, :outputs])

    return Model(init=lambda key, inputs: jnp.vstack([KERNEL, 0.3 * KERNEL.T]), apply=apply)


MODEL, BODY = network(3), network(4)
BUILDERS = {
    "abml": lambda: learners.abml(MODEL, SGD, kl_weight=1e-4),
    "anil": lambda: learners.anil(BODY, SGD, outputs=3),
    "bmaml": lambda: learners.bmaml(spread(MODEL), SGD, particles=2),
    "finetune": lambda: learners.finetune(BODY, SGD, outputs=3, pooled_classes=6),
    "fomaml": lambda: learners.fomaml(MODEL, SGD),
    "imaml": lambda: learners.imaml(MODEL, SGD, cg_steps=2),
    "learned_prior": lambda: learners.learned_prior(members=("network",), folds=1),
    "maml": lambda: learners.maml(MODEL, SGD),
    "matching_nets": lambda: learners.matching_nets(BODY, full_context=True, refinement_steps=1),
    "meta_lstm": lambda: learners.meta_lstm(MODEL, inner_steps=2, hidden=2),
    "meta_sgd": lambda: learners.meta_sgd(MODEL),
    "minibatch_prox": lambda: learners.minibatch_prox(
        MODEL, Solver(optimizer=optax.adam(0.02, b1=0), steps=2, batch_size=4), prox_strength=0.5
    ),
    "over_views": lambda: learners.over_views(
        learners.prox_head(BODY), lambda inputs: jnp.stack([inputs, -inputs])
    ),
    "platipus": lambda: learners.platipus(MODEL, SGD, samples=2),
    "protonets": lambda: learners.protonets(BODY),
    "prox_head": lambda: learners.prox_head(BODY),
    "reptile": lambda: learners.reptile(MODEL, SGD),
    "stoch_lwta_ml": lambda: learners.stoch_lwta_ml(competing(MODEL), SGD, samples=2),
    "variational_prox": lambda: learners.variational_prox(MODEL, SGD, prox_strength=1e-4),
    "with_running_statistics": lambda: learners.with_running_statistics(
        lambda model: learners.reptile(model, SGD), MODEL
    ),
}
PIECES = {"descend", "gradient_learner", "predict_samples", "stepwise_learner"}
EQUIVARIANT = {"finetune", "matching_nets", "over_views", "protonets", "prox_head"}


def spread(model):
    def init(key, inputs):
        return layers.sample_gaussian(key, model.init(key, inputs), 0.3)

    return Model(init=init, apply=model.apply)


def competing(model):
    def apply(params, key, inputs, *, train, context=None):
        winners = layers.stochastic_lwta(key, inputs, train=train)
        return model.apply(params, key, winners, train=train, context=context)

    return Model(init=model.init, apply=apply)


def test_every_exported_method_is_checked():
    assert set(BUILDERS) == set(learners.__all__) - PIECES


@pytest.mark.parametrize("name", BUILDERS)
def test_a_shipped_learner_passes_every_check(name):
    check_learner(BUILDERS[name](), CLASSES, equivariant=name in EQUIVARIANT)


@pytest.mark.parametrize(
    "learner",
    [
        learners.prox_head(BODY),
        learners.bmaml(
            spread(network(1)),
            Solver(optimizer=optax.sgd(0.005), steps=1),
            particles=2,
            objective="ensemble",
        ),
    ],
    ids=["prox_head", "bmaml"],
)
def test_learners_with_a_noise_model_pass_on_regression_too(learner):
    check_learner(learner, Sinusoids(shots=4, queries=3))
