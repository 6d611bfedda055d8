import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import log_softmax, softmax

from metaprox.core import Meta, Model, Output, Solver
from metaprox.errors import InputError
from metaprox.evaluation import Evaluation, FixedEpisodes, estimate, evaluate, evaluate_steps
from metaprox.evaluation.pooling import pool_samples
from metaprox.evaluation.protocols import PROTOCOLS
from metaprox.learners import anil, bmaml, platipus, protonets, reptile
from metaprox.tasks import class_tasks

RNG = np.random.default_rng(0)
ROWS = np.repeat(np.eye(3), 8, axis=0) + 0.1 * RNG.normal(size=(24, 3))
TASKS = class_tasks(ROWS.astype("f"), np.full(3, 8), ways=3, shots=1, queries=2)
EPISODES = FixedEpisodes(TASKS, count=30)


def centre(w, key, inputs, *, train, context=None):
    rows = None if context is None else context[:, None]
    return Output(value=(inputs - jnp.mean(inputs, 0, where=rows)) @ w)


# It starts out knowing the stored classes, which helps only if labels reveal them.
MODEL = Model(init=lambda key, inputs: jnp.eye(3), apply=centre)
SGD = Solver(optimizer=optax.sgd(3.0), steps=3)
LEARNER = reptile(MODEL, SGD)
META = Meta(params=np.eye(3, dtype="f"), state=SGD.init(np.eye(3)))


def listed(episodes):
    return episodes.map(lambda _, block: block)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_each_protocol_normalises_by_its_own_rows(protocol):
    episodes = listed(EPISODES)
    support, queries = episodes.support.inputs, episodes.query.inputs
    mean = {
        "support": support.mean(1, keepdims=True),
        "single_query": (support.sum(1, keepdims=True) + queries) / 4,
        "transductive": queries.mean(1, keepdims=True),
    }[protocol]
    still = reptile(MODEL, dataclasses.replace(SGD, steps=0))
    outputs = evaluate(still, META, EPISODES, protocol=protocol).outputs
    assert_allclose(outputs, log_softmax(queries - mean, axis=-1), atol=1e-5)


@pytest.mark.parametrize("protocol", ["single_query", "transductive"])
def test_a_learner_that_looks_for_the_queries_labels_finds_none(protocol):
    def cheat(adapted, key, inputs, *, context):
        return context.targets[None, -len(inputs) :].astype(float)

    learner = dataclasses.replace(LEARNER, predict=cheat)
    assert_allclose(evaluate(learner, META, EPISODES, protocol=protocol).scores, 1 / 3)


def test_an_embedding_method_sees_support_and_queries_under_the_same_statistics():
    def scale(w, key, inputs, *, train, context=None):
        return Output(value=inputs / jnp.std(inputs, 0, where=context[:, None]))

    learner = protonets(Model(init=None, apply=scale))
    outputs = evaluate(
        learner, Meta(params={"body": (), "head": ()}), EPISODES, protocol="transductive"
    ).outputs
    support, queries = listed(EPISODES).support.inputs, listed(EPISODES).query.inputs
    differences = (queries[:, :, None] - support[:, None]) / queries.std(1)[:, None, None]
    assert_allclose(outputs, log_softmax(-np.square(differences).sum(-1), axis=-1), atol=1e-3)


def test_accuracy_is_chance_before_adaptation_and_the_last_step_is_the_result():
    episodes = FixedEpisodes(TASKS, count=400)
    steps = evaluate_steps(LEARNER, META, episodes)
    assert len(steps) == 4
    assert abs(steps[0].score.mean - 1 / 3) < 1.5 * steps[0].score.ci95 < 0.06
    assert steps[-1].score.mean > 0.95
    assert_allclose(steps[-1].outputs, evaluate(LEARNER, META, episodes).outputs, atol=1e-5)


@pytest.mark.parametrize(
    "learner",
    [anil(MODEL, SGD, outputs=5), bmaml(MODEL, SGD, particles=2), platipus(MODEL, SGD, samples=2)],
    ids=["anil", "bmaml", "platipus"],
)
def test_methods_that_adapt_a_head_or_particles_can_be_scored_at_each_step(learner):
    def trace(key):
        episode = TASKS.sample(key)
        meta = learner.init(key, episode.support)
        return learner.trace(
            meta, key, episode.support, lambda x: learner.predict(x, key, episode.query.inputs)
        )

    steps, _, *rows = jax.eval_shape(trace, jax.random.key(0)).shape
    assert (steps, rows) == (4, [6, 3])


def test_an_episode_does_not_depend_on_the_count_the_chunks_or_earlier_evaluations():
    first = evaluate(LEARNER, META, EPISODES)
    fewer = evaluate(LEARNER, META, dataclasses.replace(EPISODES, count=27), chunk_size=4)
    assert_allclose(fewer.outputs, first.outputs[:27], atol=1e-5)
    assert_array_equal(evaluate(LEARNER, META, EPISODES).outputs, first.outputs)


def test_seeds_splits_and_indices_all_give_different_episodes():
    changes = [{}, {"seed": 1}, {"split": "validation"}, {"split": "train"}]
    inputs = [listed(dataclasses.replace(EPISODES, **x)).query.inputs for x in changes]
    assert len(np.unique(np.concatenate(inputs), axis=0)) == 4 * 30


def test_a_learner_built_from_traced_hyperparameters_is_traced_once():
    traces = []

    def build(rate):
        traces.append(rate)
        return reptile(MODEL, Solver(optimizer=optax.sgd(rate), steps=3))

    slow, fast = (
        evaluate(jax.tree_util.Partial(build, rate), META, EPISODES) for rate in (0.0, 3.0)
    )
    assert len(traces) == 1
    assert slow.score.mean < 0.6 < 0.9 < fast.score.mean


def test_mistakes_are_refused_with_their_cause():
    with pytest.raises(InputError, match="support, single_query, transductive"):
        evaluate(LEARNER, META, EPISODES, protocol="inductive")
    with pytest.raises(InputError, match="does not adapt in steps"):
        evaluate_steps(protonets(MODEL), META, EPISODES)
    with pytest.raises(InputError, match="at least 2 episodes"):
        FixedEpisodes(TASKS, count=1)


def test_ties_share_the_credit_and_padding_gets_none():
    outputs = np.array([[[0, 0], [1, 0], [0, 1]]], "f")
    targets = np.array([[[1, 0]] * 3], bool)
    mask = np.array([[True, True, False]])
    evaluation = Evaluation(outputs=outputs, spread=outputs, targets=targets, mask=mask)
    assert (evaluation.metric, evaluation.scores.tolist()) == ("accuracy", [0.75])


def test_errors_and_variances_scale_with_the_square_of_the_unit():
    ones = np.ones((1, 1, 2))
    evaluation = Evaluation(outputs=3 * ones, spread=ones, targets=ones, mask=np.ones((1, 1), bool))
    rescaled = evaluation.rescaled(np.array([1, 3]))
    assert (rescaled.metric, rescaled.scores.tolist()) == ("mse", [(4 + 36) / 2])
    assert_array_equal(rescaled.spread, [[[1, 9]]])


def test_probabilities_are_pooled_with_their_mutual_information():
    members = RNG.normal(size=(4, 5, 3)).astype("f")
    learner = dataclasses.replace(LEARNER, averages="probabilities")
    pooled, information = jax.jit(lambda x: pool_samples(learner, x, categorical=True))(members)
    each = softmax(members, axis=-1)
    assert_allclose(np.exp(pooled), each.mean(0), rtol=1e-5)
    expected = stats.entropy(each.mean(0), axis=-1) - stats.entropy(each, axis=-1).mean(0)
    assert_allclose(np.ravel(information), expected, atol=1e-5)


def test_the_interval_is_students_and_counts_groups_not_their_members():
    values = np.array([0.2, 0.9, 0.4, 0.7, 0.75])
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    grouped = estimate(np.repeat(values, 10), groups=np.repeat([7, 3, 9, 1, 4], 10))
    for result in (estimate(values), grouped):
        assert_allclose([result.mean - result.ci95, result.mean + result.ci95], [low, high])
