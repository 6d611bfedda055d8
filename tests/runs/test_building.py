import dataclasses
import functools
import itertools

import jax
import numpy as np
import pytest

import metaprox
from metaprox import Episode, InputError
from metaprox.configs.methods import METHODS
from metaprox.kinds import DataCard
from metaprox.models.activations import ACTIVATIONS
from metaprox.runs.building import build_learner, example_support
from metaprox.runs.optimizers import build_optimizer
from metaprox.runs.tracing import StaticConfig, traced_values
from tests.runs.small_runs import config

BAYESIAN = ("abml", "bmaml", "platipus", "variational_prox")
CARD = DataCard(
    kind="images", fingerprint="", input_shape=[4], outputs=5, categorical=True, pooled_classes=9
)


@pytest.mark.parametrize("method", [name for name in METHODS if METHODS[name].has_network])
def test_a_method_takes_every_activation_and_kind_of_weight_or_says_why_not(method):
    for activation, weights in itertools.product(ACTIVATIONS, ("point", "gaussian")):
        changes = {"model.name": "mlp", "model.widths": (4,), "model.kl": "closed_form"}
        changes |= {"model.activation": activation, "model.weights": weights}
        if weights == "gaussian" and method in BAYESIAN:
            with pytest.raises(InputError, match="already keeps a posterior"):
                metaprox.load_config(f"omniglot:{method}", changes)
            continue
        ablation = metaprox.load_config(f"omniglot:{method}", changes)
        assert isinstance(build_learner(ablation, CARD), metaprox.Learner)
        if activation == "stochastic_lwta":
            noisiest = ablation

    def loss(values):
        learner = StaticConfig.of(noisiest, CARD).trainer(values).learner
        key, rows = jax.random.key(0), example_support(CARD)
        episode = Episode(support=rows, query=rows, origin=jax.numpy.arange(5))
        return learner.meta_loss(learner.init(key, rows), key, episode)[0]

    # All its floats are traced here, as they are in training.
    assert jax.eval_shape(loss, traced_values(noisiest)).shape == ()


@pytest.mark.parametrize(
    ("method", "changes", "refused"),
    [
        ("maml", {}, {6}),
        ("anil", {}, {6}),
        ("prox_head", {"learner.learn_anchor": True}, {4, 6}),
        ("prox_head", {"learner.learn_anchor": False}, set()),
        ("protonets", {}, set()),
        ("finetune", {}, set()),
    ],
)
def test_a_fixed_head_refuses_the_class_counts_that_it_cannot_take(method, changes, refused):
    chosen = metaprox.load_config(f"omniglot:{method}", changes)
    for ways in refused:
        with pytest.raises(InputError, match=f"head for 5 classes, so it cannot take {ways}"):
            build_learner(chosen, CARD, outputs=ways)
    for ways in {4, 5, 6} - refused:
        assert isinstance(build_learner(chosen, CARD, outputs=ways), metaprox.Learner)


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [("constant", [1, 1, 1]), ("linear", [1, 2 / 3, 1 / 3]), ("cosine", [1, 0.75, 0.25])],
)
def test_the_outer_rate_follows_its_schedule_after_clipping(schedule, factors):
    changes = {"train.optimizer": "sgd", "train.schedule": schedule, "train.steps": 3}
    optimizer = build_optimizer(config(changes | {"train.clip_value": 2.0}).train)
    state, update = optimizer.init(0.0), jax.jit(optimizer.update)
    for factor in factors:
        step, state = update(np.float32(5), state)
        assert step == pytest.approx(-0.01 * 2 * factor)


def test_muon_evens_out_a_kernels_singular_values_and_gives_vectors_to_adam():
    train = config({"train.optimizer": "muon", "train.learning_rate": 1.0}).train
    rng = np.random.default_rng(0)
    kernel = (rng.normal(size=(18, 4)) * [1, 2, 5, 20]).reshape(3, 3, 2, 4).astype("f")
    gradient = {"kernel": kernel, "bias": np.array([3.0, -0.01], "f"), "scale": np.float32(2)}
    optimizer = build_optimizer(train)
    updates, _ = jax.jit(lambda g: optimizer.update(g, optimizer.init(g), g))(gradient)
    singular = np.linalg.svd(updates["kernel"].reshape(18, 4), compute_uv=False)
    assert singular.max() < 2 * singular.min()
    assert np.vdot(updates["kernel"], kernel) < 0
    np.testing.assert_allclose(updates["bias"] / updates["scale"], [1, -1], rtol=1e-3)


@pytest.mark.parametrize(
    ("method", "own"),
    [
        *((method, {}) for method in ("minibatch_prox", "reptile", "stoch_lwta_ml", "maml")),
        ("maml", {"learner.learn_rates": True}),
    ],
)
@pytest.mark.parametrize("keeps", [False, True])
def test_running_statistics_take_the_place_of_the_context(method, own, keeps):
    changes = {"model.name": "mlp", "model.widths": (4,), "learner.running_statistics": keeps} | own
    learner = build_learner(metaprox.load_config(f"omniglot:{method}", changes), CARD)
    key, inputs = jax.random.key(0), np.random.default_rng(0).normal(size=(2, 5, 4))
    support, others = (metaprox.Batch.from_labels(x, np.arange(5), classes=5) for x in inputs)

    @jax.jit
    def change():
        adapted = learner.adapt(learner.init(key, support), key, support)
        ask = functools.partial(learner.predict, adapted, key, inputs[1])
        return abs(ask() - ask(context=others)).max()

    assert (change() < 1e-6) == keeps


def test_an_own_learner_may_hand_all_its_keys_on_to_a_method(tmp_path):
    (tmp_path / "own.py").write_text(
        "from metaprox.learners import reptile\n"
        "def own(model, solver, **options):\n"
        "    return reptile(model, solver, **options)\n"
    )
    changes = {"learner.name": f"{tmp_path}/own.py:own", "eval.flip": False}
    own = metaprox.load_config("mini_imagenet:reptile", changes)
    assert isinstance(build_learner(own, CARD), metaprox.Learner)

    changes = {"learner.name": changes["learner.name"], "learner.running_statistics": True}
    with pytest.raises(metaprox.InputError, match="own has no argument of that name"):
        metaprox.train(metaprox.load_config("sinusoid:reptile", changes), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("side", "changes", "channels"),
    [
        (84, {}, 160),
        (64, {"model.widths": (8, 8, 24)}, 24),
        (84, {"model.name": "resnet12"}, 160),
        (8, {"model.name": "mlp", "model.widths": (12,)}, 12),
    ],
)
def test_the_pooled_head_takes_one_position_of_any_network_and_image(side, changes, channels):
    card = dataclasses.replace(CARD, input_shape=[side, side, 3])
    learner = build_learner(metaprox.load_config("mini_imagenet", changes), card)
    meta = jax.eval_shape(learner.init, jax.random.key(0), example_support(card))
    assert meta.params["pooled"]["kernel"].shape == (channels, 9)
