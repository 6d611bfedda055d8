import numpy as np
import pytest
import scipy.special

from metaprox.prediction import kernel_head
from metaprox.prediction.confidence import FALSE_ALARMS, Confidence
from metaprox.prediction.kernel_head import KernelHead
from metaprox.prediction.similarity import Kernel, Points

CENTRES = np.random.default_rng(0).normal(size=(12, 32))


def draw(counts, seed, spread=1.5):
    labels = np.repeat(np.arange(len(counts)), counts)
    noise = np.random.default_rng(seed).normal(size=(len(labels), 32))
    return Points(CENTRES[labels] + spread * noise), labels


def fitted(points, labels):
    classes = labels.max() + 1
    head = KernelHead(points, np.eye(classes)[labels])
    return head, Confidence(head.held_out, labels, np.zeros(classes, int))


def posterior_mean(gram, noise, targets, known, asked):
    system = (gram + np.diag(noise))[np.ix_(known, known)]
    return gram[asked, known] @ np.linalg.solve(system, targets[known])


def test_held_out_scores_are_those_of_refitting_without_the_example():
    points, labels = draw([1, 3, 5], 1)
    gram, rows = Kernel(points).among(points), np.arange(9)
    noise, targets = np.full(9, kernel_head.STRENGTH), np.eye(3)[labels]
    refitted = [posterior_mean(gram, noise, targets, np.delete(rows, i), i) for i in rows]
    np.testing.assert_allclose(fitted(points, labels)[0].held_out, refitted, atol=1e-10)


def test_transductive_scores_are_those_of_refitting_with_the_other_queries():
    (support, labels), (queries, _) = draw([2, 2, 2], 1), draw([4, 1, 0], 2)
    guesses = np.random.default_rng(3).dirichlet(np.ones(3), 5)
    gram = Kernel(support).among(Points(np.concatenate([support.vectors, queries.vectors])))
    noise = np.repeat([kernel_head.STRENGTH, kernel_head.GUESS_NOISE], [6, 5])
    targets, rows = np.concatenate([np.eye(3)[labels], guesses]), np.arange(11)
    refitted = [posterior_mean(gram, noise, targets, np.delete(rows, i), i) for i in rows[6:]]
    scores = fitted(support, labels)[0].transductive_scores(queries, lambda _: guesses)
    np.testing.assert_allclose(scores, refitted, atol=1e-10)


def test_transduction_helps_when_the_queries_are_far_from_balanced():
    gains = []
    for seed in range(10):
        head, confidence = fitted(*draw([2] * 5, seed, 1.2))
        queries, truth = draw([80, 15, 5, 0, 0], 100 + seed, 1.2)
        together = head.transductive_scores(queries, confidence.probabilities)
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
    assert confidence.correct().mean() == pytest.approx(accuracy, abs=0.06)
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
    assert not len(confidence.correct())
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
    head = KernelHead(Points(np.ones((2, 4)), ["error E4711", "error X0815"]), np.eye(2))
    scores = head.scores(Points(np.ones((3, 4)), ["got X0815", "e4711 again", "?"]))
    assert scores[:2].argmax(-1).tolist() == [1, 0]
    assert scores[2, 0] == pytest.approx(scores[2, 1])
