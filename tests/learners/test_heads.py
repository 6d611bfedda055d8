"""The methods that fit a head on a body's features."""

import dataclasses

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, log_softmax, softmax

from metaprox.core import Batch, Episode, Meta, Solver
from metaprox.errors import InputError
from metaprox.learners import finetune, matching_nets, protonets, prox_head

pytestmark = pytest.mark.usefixtures("float64")

SGD = Solver(optimizer=optax.sgd(0.5), steps=1)


def classification(labels, *, classes=3, unit=False):
    rng = np.random.default_rng(0)

    def batch(labels):
        inputs = rng.normal(size=(len(labels), 4))
        targets, mask = np.eye(classes, dtype=bool)[labels], np.ones(len(labels), bool)
        return Batch(inputs=normalised(inputs) if unit else inputs, targets=targets, mask=mask)

    return Episode(support=batch(labels), query=batch([0, 1, 2]), origin=np.array([4, 0, 2]))


def normalised(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def with_constant(rows):
    return np.pad(rows, ((0, 0), (0, 1)), constant_values=1)


def with_head_params(**changes):
    return lambda meta: Meta(params=meta.params | {"head": meta.params["head"] | changes})


def test_protonets_classify_by_squared_distance_to_class_means(identity, adapt):
    labels = np.array([0, 0, 1, 2, 2, 2])
    episode = classification(labels, classes=4)
    means = np.stack([episode.support.inputs[labels == k].mean(0) for k in range(3)])
    expected = softmax(-np.square(episode.query.inputs[:, None] - means).sum(-1), axis=-1)
    probabilities = softmax(adapt(protonets(identity), episode)[2][0], axis=-1)
    # The class without support rows has 1 / (6 rows + 4 classes).
    assert_allclose(probabilities, np.pad(0.9 * expected, [(0, 0), (0, 1)], constant_values=0.1))


def test_one_shot_matching_on_unit_embeddings_is_a_protonet(identity, adapt):
    episode = classification([0, 1, 2], unit=True)
    distances = np.square(episode.query.inputs[:, None] - episode.support.inputs).sum(-1)
    outputs = adapt(matching_nets(identity, scale=1.0), episode)[2][0]
    assert_allclose(outputs, log_softmax(-0.5 * distances, axis=-1))


def test_full_context_embeddings_match_a_reference(identity, adapt):
    def lstm(params, cell, output, inputs):
        write, forget, read, candidate = np.split(params["kernel"] @ np.r_[inputs, output], 4)
        cell = expit(forget) * cell + expit(write) * np.tanh(candidate)
        return cell, expit(read) * np.tanh(cell)

    def read(params, rows):
        cell = output = np.zeros(4)
        for row in rows:
            cell, output = lstm(params, cell, output, row)
            yield output

    episode = classification([0, 1, 2, 0, 1])
    learner = matching_nets(identity, scale=3.0, full_context=True, refinement_steps=2)
    params, _, outputs = adapt(learner, episode)
    head, rows = params["head"], episode.support.inputs
    keys = rows + list(read(head["forward"], rows)) + list(read(head["backward"], rows[::-1]))[::-1]
    for query, output in zip(episode.query.inputs, outputs[0], strict=True):
        cell, refined = np.zeros(4), query
        for _ in range(2):
            attended = softmax(keys @ refined) @ keys
            cell, change = lstm(head["refine"], cell, refined, np.r_[query, attended])
            refined = query + change
        attention = softmax(3 * normalised(keys) @ normalised(refined))
        assert_allclose(np.exp(output), attention @ episode.support.targets)


@pytest.mark.parametrize("method", [protonets, matching_nets])
def test_methods_that_compare_classes_refuse_to_regress(task, identity, adapt, method):
    with pytest.raises(InputError, match="cannot regress"):
        adapt(method(identity), task.episode)


@pytest.mark.parametrize("rows", [3, 8], ids=["solved over rows", "solved over features"])
def test_prox_head_is_bayesian_linear_regression_around_its_anchor(task, identity, adapt, rows):
    episode = dataclasses.replace(
        task.episode, support=jax.tree.map(lambda x: x[:rows], task.episode.support)
    )
    anchor = np.array([[0.5], [-1.0], [0.2], [0.1]])
    learner = prox_head(identity, prox_strength=0.3, learn_anchor=True)
    _, _, members = adapt(
        learner, episode, with_head_params(anchor=anchor, log_noise=np.log([0.4]))
    )
    known, asked = with_constant(episode.support.inputs), with_constant(task.query.x)
    inverse = np.linalg.inv(known.T @ known + 0.3 * np.eye(4))
    assert_allclose(
        members.mean(0), asked @ inverse @ (known.T @ episode.support.targets + 0.3 * anchor)
    )
    assert_allclose(members.var(0)[:, 0], 0.4**2 * np.diag(asked @ inverse @ asked.T))


def test_prox_head_learns_its_strength_by_the_error_and_its_noise_by_the_likelihood(
    task, identity, meta_gradient, finite_difference
):
    known, asked = with_constant(task.support.x), with_constant(task.query.x)

    def errors_and_leverage(log_strength):
        inverse = np.linalg.inv(known.T @ known + np.exp(log_strength) * np.eye(4))
        return (asked @ inverse @ known.T @ task.support.y - task.query.y) ** 2, np.diag(
            asked @ inverse @ asked.T
        )

    head = meta_gradient(prox_head(identity), task.episode)[1]["head"]
    by_strength = finite_difference(lambda x: errors_and_leverage(x)[0].mean(), np.zeros(()))
    errors, leverage = errors_and_leverage(0)
    assert_allclose(head["log_strength"], by_strength, rtol=1e-6)
    assert_allclose(head["log_noise"], np.mean(1 - errors / (1 + leverage)))


def test_prox_head_cross_validates_over_folds(identity, meta_gradient):
    episode = classification([0, 1, 2, 0, 1, 2])
    inputs = with_constant(normalised(np.vstack([episode.support.inputs, episode.query.inputs])))
    targets, losses = np.tile(np.eye(3, dtype=bool), (3, 1)), []
    for fold in range(3):
        asked = np.arange(9) // 3 == fold
        known = inputs[~asked]
        weights = np.linalg.solve(known.T @ known + 0.3 * np.eye(5), known.T @ targets[~asked])
        losses += list(-log_softmax(20 * inputs[asked] @ weights, axis=-1)[targets[asked]])
    learner = prox_head(identity, prox_strength=0.3, folds=3)
    assert_allclose(meta_gradient(learner, episode)[0], np.mean(losses))
    with pytest.raises(InputError, match="9 support and query rows do not make 2 equal folds"):
        meta_gradient(prox_head(identity, folds=2), episode)


def test_prox_head_adds_the_loss_of_a_head_over_all_training_classes(identity):
    episode = dataclasses.replace(classification([0, 1, 2]), origin=np.array([4, 0, 2]))
    key, weights = jax.random.key(0), np.random.default_rng(1).normal(size=(4, 5))
    plain, pooled = prox_head(identity), prox_head(identity, pooled_weight=0.5, pooled_classes=5)
    meta = pooled.init(key, episode.support)
    meta.params["pooled"]["kernel"] = weights
    rows = episode.support.join(episode.query)
    labels = episode.origin[rows.targets.argmax(-1)]
    added = -log_softmax(rows.inputs @ weights, axis=-1)[np.arange(len(labels)), labels].mean()
    losses = [learner.meta_loss(meta, key, episode)[0] for learner in (plain, pooled)]
    assert_allclose(losses[1] - losses[0], 0.5 * added)


@pytest.mark.parametrize(("channels", "positions"), [(None, 1), (2, 2)])
def test_a_pooled_head_with_a_scale_gives_cosines_at_each_position(identity, channels, positions):
    episode = dataclasses.replace(classification([0, 1, 2]), origin=np.array([4, 0, 2]))
    rows = episode.support.join(episode.query)
    labels = episode.origin[rows.targets.argmax(-1)]
    options = {"pooled_weight": 0.5, "pooled_scale": 7.0, "pooled_classes": 5}
    pooled = prox_head(identity, pooled_channels=channels, **options)
    meta = pooled.init(key := jax.random.key(0), episode.support)
    vectors = normalised(meta.params["pooled"]["kernel"].T)
    cosines = np.stack([normalised(x) @ vectors.T for x in np.hsplit(rows.inputs, positions)])
    added = -log_softmax(7 * cosines, axis=-1)[:, np.arange(len(labels)), labels].mean()
    losses = [learner.meta_loss(meta, key, episode)[0] for learner in (prox_head(identity), pooled)]
    assert_allclose(losses[1] - losses[0], 0.5 * added)


def test_a_pooled_head_refuses_features_that_are_no_map_of_its_channels(identity):
    pooled = prox_head(identity, pooled_weight=0.5, pooled_classes=5, pooled_channels=5)
    with pytest.raises(InputError, match="4 features are not a map"):
        pooled.init(jax.random.key(0), classification([0, 1, 2]).support)


def test_prox_head_classifies_among_more_classes_than_it_was_made_for(identity):
    learner, episode = (
        prox_head(identity, prox_strength=0.3),
        classification(np.arange(5), classes=5),
    )

    def predict(key):
        meta = learner.init(key, classification([0, 1, 2]).support)
        return learner.predict(learner.adapt(meta, key, episode.support), key, episode.query.inputs)

    known, asked = (with_constant(normalised(x.inputs)) for x in (episode.support, episode.query))
    expected = 20 * asked @ np.linalg.solve(known.T @ known + 0.3 * np.eye(5), known.T)
    assert_allclose(jax.jit(predict)(jax.random.key(0))[0], expected)


def test_finetune_pretrains_on_the_pooled_classes_and_starts_a_new_head(
    identity, adapt, meta_gradient
):
    episode = classification([0, 1, 2, 0])
    learner = finetune(identity, SGD, outputs=3, pooled_classes=5)
    start, adapted, _ = adapt(learner, episode)
    support, query = episode.support, episode.query
    logits = np.vstack([support.inputs, query.inputs]) @ start["head"]["kernel"]
    expected = -log_softmax(logits, axis=-1)[np.arange(7), [4, 0, 2, 4, 4, 0, 2]].mean()
    assert_allclose(meta_gradient(learner, episode)[0], expected)
    assert_allclose(
        adapted["head"]["kernel"], 0.5 * support.inputs.T @ (support.targets - 1 / 3) / 4
    )


def test_finetune_regresses_on_all_rows_and_keeps_its_head(task, identity, adapt, meta_gradient):
    learner = finetune(identity, SGD, outputs=1)
    start, adapted, _ = adapt(learner, task.episode)
    weights = start["head"]["kernel"][:, 0]
    gradient = meta_gradient(learner, task.episode)[1]
    assert_allclose(gradient["head"]["kernel"][:, 0], task.both.gradient(weights))
    assert_allclose(adapted["head"]["kernel"][:, 0], task.support.descend(weights, [0.5]))
