import dataclasses

import jax
import numpy as np
import pytest
import scipy.special
import sklearn.metrics

from metaprox import Batch, Episode, Model, Output
from metaprox.learners import prox_head
from metaprox.prediction import kernel_head
from metaprox.prediction.confidence import FALSE_ALARMS, Confidence
from metaprox.prediction.kernel_head import WORDING_WEIGHT, KernelHead
from metaprox.prediction.similarity import Kernel, Points

CENTRES = np.random.default_rng(0).normal(size=(12, 32))


def draw(counts, seed, spread=1.5):
    labels = np.repeat(np.arange(len(counts)), counts)
    noise = np.random.default_rng(seed).normal(size=(len(labels), 32))
    return Points(CENTRES[labels] + spread * noise), labels


def fitted(points, labels):
    head = KernelHead(points, labels)
    return head, Confidence(head, labels, np.zeros(labels.max() + 1, int))


def balanced_accuracy(scores, truth):
    return sklearn.metrics.balanced_accuracy_score(truth, scores.argmax(-1))


def posterior_mean(gram, noise, targets, known, asked):
    system = (gram + np.diag(noise))[np.ix_(known, known)]
    return gram[asked, known] @ np.linalg.solve(system, targets[known])


def test_equal_classes_get_kernel_ridge_regression():
    (support, labels), (queries, _) = draw([3, 3, 3], 1), draw([2, 1, 1], 2)
    gram = Kernel(support, WORDING_WEIGHT).among(support.joined(queries))
    noise = np.full(13, kernel_head.STRENGTH)
    wanted = [posterior_mean(gram, noise, np.eye(3)[labels], np.arange(9), i) for i in range(9, 13)]
    np.testing.assert_allclose(KernelHead(support, labels).scores(queries), wanted, atol=1e-10)


def test_the_head_is_prox_head_with_the_rbf_kernel_and_ignores_padding():
    (support, labels), (queries, _) = draw([9, 2, 1], 1), draw([2, 1, 1], 2)
    body = Model(init=lambda *_: {}, apply=lambda params, key, x, **_: Output(value=x))
    learner = prox_head(body, kernel="rbf", prox_strength=kernel_head.STRENGTH)
    batch = Batch.from_labels(support.joined(queries).vectors, [*labels, 0, 0, 1, 1], classes=4)
    batch, key = dataclasses.replace(batch, mask=np.arange(16) < 12), jax.random.key(0)
    meta = learner.init(key, batch)
    logits = learner.predict(learner.adapt(meta, key, batch), key, queries.vectors)[0]
    scores = logits / np.exp(meta.params["head"]["log_scale"])
    wanted = np.pad(KernelHead(support, labels).scores(queries), [(0, 0), (0, 1)])
    np.testing.assert_allclose(scores, wanted, atol=1e-4)
    episode = Episode(support=batch, query=batch)
    gradient = jax.grad(lambda meta: learner.meta_loss(meta, key, episode)[0])(meta)
    assert all(np.isfinite(x).all() and x.any() for x in jax.tree.leaves(gradient))


def test_held_out_scores_are_those_of_refitting_without_the_examples():
    (points, labels), out = draw([3, 3, 3], 1), np.array([0, 4, 8])
    gram, kept = Kernel(points, WORDING_WEIGHT).among(points), np.delete(np.arange(9), out)
    noise, targets = np.full(9, kernel_head.STRENGTH), np.eye(3)[labels]
    refitted = [posterior_mean(gram, noise, targets, kept, i) for i in out]
    np.testing.assert_allclose(KernelHead(points, labels).held_out(out), refitted, atol=1e-10)


def test_transductive_scores_are_those_of_refitting_with_the_other_queries(monkeypatch):
    monkeypatch.setattr(kernel_head, "DRIFT_REMOVED", 0)
    (support, labels), (queries, _) = draw([2, 2, 2], 1), draw([4, 1, 0], 2)
    guesses = np.random.default_rng(3).dirichlet(np.ones(3), 5)
    gram = Kernel(support, WORDING_WEIGHT).among(support.joined(queries))
    noise = np.repeat([kernel_head.STRENGTH, kernel_head.GUESS_NOISE], [6, 5])
    targets, rows = np.concatenate([np.eye(3)[labels], guesses]), np.arange(11)
    refitted = [posterior_mean(gram, noise, targets, np.delete(rows, i), i) for i in rows[6:]]
    scores = KernelHead(support, labels).transductive_scores(queries, lambda _: guesses, trust=1)
    np.testing.assert_allclose(scores, refitted, atol=1e-10)


@pytest.mark.parametrize("spread", [1.5, 3.0])
def test_more_labels_for_some_classes_cost_no_accuracy(spread):
    queries, truth = draw([100] * 4, 99, spread)
    changes = []
    for seed in range(20):
        points, labels = draw([40] * 4, seed, spread)
        place = np.arange(160) % 40
        few, many = (np.flatnonzero(place < np.where(labels < 2, n, 4)) for n in (4, 40))
        heads = [KernelHead(points.take(rows), labels[rows]) for rows in (few, many)]
        changes.append(np.diff([balanced_accuracy(x.scores(queries), truth) for x in heads]))
    assert np.mean(changes) > -0.01


@pytest.mark.parametrize("shots", [2, 4, 8])
@pytest.mark.parametrize(("classes", "spread"), [(2, 3.0), (4, 2.0), (10, 1.5)])
def test_the_estimate_of_accuracy_holds_from_two_examples_a_class(shots, classes, spread):
    queries, truth = draw([100] * classes, 99, spread)
    errors, holds = [], []
    for seed in range(100):
        head, confidence = fitted(*draw([shots] * classes, seed, spread))
        own, accuracy = confidence.accuracy, balanced_accuracy(head.scores(queries), truth)
        errors.append(own.mean - accuracy)
        holds.append(own.low <= accuracy <= own.high)
    assert abs(np.mean(errors)) < 0.06
    assert np.mean(holds) >= 0.9


@pytest.mark.parametrize("shots", [1, 2, 8])
@pytest.mark.parametrize("spread", [1.5, 6.0])
def test_transduction_does_no_harm_and_its_sets_cover(shots, spread):
    changes, covered = [], []
    for seed in range(20):
        head, confidence = fitted(*draw([shots] * 3, seed, spread))
        queries, truth = draw([40] * 3, 100 + seed, spread)
        plain = confidence.probabilities(head.scores(queries))
        joint = confidence.learn_from(queries)
        changes.append(balanced_accuracy(joint, truth) - balanced_accuracy(plain, truth))
        covered.append(confidence.label_sets(plain, 0.9)[np.arange(120), truth].mean())
        assert joint.max(-1).mean() == pytest.approx(plain.max(-1).mean(), abs=0.02)
    assert np.mean(changes) > -0.01
    assert np.mean(covered) >= 0.87


def test_transduction_helps_when_the_queries_are_far_from_balanced():
    gains = []
    for seed in range(10):
        head, confidence = fitted(*draw([2] * 5, seed, 1.2))
        queries, truth = draw([80, 15, 5, 0, 0], 100 + seed, 1.2)
        together = confidence.learn_from(queries)
        right = [(x.argmax(-1) == truth).mean() for x in (head.scores(queries), together)]
        gains.append(right[1] - right[0])
    assert np.mean(gains) > 0.01


def test_estimates_from_the_support_set_hold_on_new_queries():
    head, confidence = fitted(*draw([25] * 8, 1, 2.0))
    queries, truth = draw([300] * 8, 2, 2.0)
    scores = head.scores(queries)
    probabilities = confidence.probabilities(scores)
    accuracy = (scores.argmax(-1) == truth).mean()
    assert 0.6 < accuracy < 0.9
    assert confidence.accuracy.mean == pytest.approx(accuracy, abs=0.06)
    assert probabilities.max(-1).mean() == pytest.approx(accuracy, abs=0.06)
    sets = confidence.label_sets(probabilities, 0.95)
    assert sets[np.arange(len(truth)), truth].mean() == pytest.approx(0.95, abs=0.035)
    assert confidence.is_unknown(scores).mean() == pytest.approx(FALSE_ALARMS, abs=0.04)


def test_strangers_are_none_of_these():
    head, confidence = fitted(*draw([8] * 6, 1, 0.6))
    strangers, _ = draw([0] * 6 + [20] * 6, 2, 0.6)
    assert confidence.is_unknown(head.scores(strangers)).mean() > 0.9


def test_the_wrong_label_and_no_other_is_a_suspect():
    points, labels = draw([6] * 4, 1, 0.6)
    labels[2] = 3
    assert [found[:2] for found in fitted(points, labels)[1].suspects()] == [(2, 0)]


def test_one_example_a_class_gives_sets_by_probability():
    _, confidence = fitted(*draw([1, 1, 1], 1))
    assert confidence.accuracy is None
    assert not confidence.suspects()
    sets = confidence.label_sets(np.array([[0.2, 0.05, 0.75], [0.93, 0.03, 0.04]]), 0.9)
    assert sets.tolist() == [[True, False, True], [True, False, False]]
    assert 0.9 < confidence.probabilities(np.array([[0.6, 0.1, 0.1]]))[0, 0] < 1


def test_suggestions_cover_unseen_groups_before_repeating_one():
    head, _ = fitted(*draw([5, 5], 1, 0.3))
    queries, groups = draw([20] * 5, 2, 0.3)
    doubt = 1 - scipy.special.softmax(10 * head.scores(queries), axis=-1).max(-1)
    assert sorted(groups[head.most_informative(queries, doubt, 3)]) == [2, 3, 4]


def test_wording_separates_texts_that_the_encoder_does_not():
    head = KernelHead(Points(np.ones((2, 4)), ["error E4711", "error X0815"]), np.arange(2))
    scores = head.scores(Points(np.ones((3, 4)), ["got X0815", "e4711 again", "?"]))
    assert scores[:2].argmax(-1).tolist() == [1, 0]
    assert scores[2, 0] == pytest.approx(scores[2, 1])
