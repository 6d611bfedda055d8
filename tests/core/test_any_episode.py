"""Inputs of several parts, sequences as targets, scores of one's own, and weights of tasks."""

import dataclasses
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.special

import metaprox
from metaprox import Batch, FixedEpisodes, InputError, Solver, Trainer, learners, models, tasks
from metaprox.core import row_loss
from metaprox.evaluation import evaluate_steps
from metaprox.testing import check_learner

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
SOLVER = Solver(optimizer=optax.sgd(0.3), steps=2, batch_size=3)
VECTORS, COUNTS = RNG.standard_normal((48, 5), "f"), np.full(6, 8)


class About(NamedTuple):
    first: np.ndarray
    rest: tuple


def in_parts(x):
    return {"a": x[:, :2], "b": About(x[:, 2], (x[:, 3:],))}


@pytest.mark.parametrize(
    "build",
    [
        lambda body: learners.maml(metaprox.core.with_head(body, 3), SOLVER),
        lambda body: learners.anil(body, SOLVER, outputs=3),
        lambda body: learners.prox_head(body, folds=2),
    ],
)
@pytest.mark.parametrize("protocol", ["support", "single_query"])
def test_inputs_in_parts_train_and_test_as_the_whole_array_does(build, protocol):
    learner, found = build(models.mlp([4])), []
    trainer = Trainer(learner=learner, optimizer=optax.sgd(0.1), tasks_per_step=2)
    for inputs in (VECTORS, in_parts(VECTORS)):
        source = tasks.class_tasks(inputs, COUNTS, ways=3, shots=2, queries=2)
        source = tasks.WithOutliers(source=tasks.Varied(source=source, min_shots=1), share=0.5)
        state, _ = trainer.run(trainer.init(KEY, source), KEY, source, steps=2)
        episodes = FixedEpisodes(source, count=3)
        found.append(metaprox.evaluate(learner, state.meta, episodes, protocol=protocol).outputs)
    np.testing.assert_allclose(*found, atol=1e-5)


def test_lists_are_arrays_and_parts_must_agree_in_their_rows():
    batch = Batch.from_values({"a": [1.0, 2.0], "b": (np.ones((2, 3)), np.ones(2))}, [0, 1])
    assert [x.shape for x in jax.tree.leaves(batch.inputs)] == [(2,), (2, 3), (2,)]
    assert Batch.from_values(((1.0, 2.0), (3.0, 4.0)), [0, 1]).inputs.shape == (2, 2)
    with pytest.raises(InputError, match=r"inputs\['a'\] has 2, inputs\['b'\] has 3"):
        Batch.from_values({"a": np.ones(2), "b": np.ones(3)}, [0, 1])
    with pytest.raises(InputError, match="takes one array, not a dict"):
        models.conv4().init(KEY, batch.inputs)


def test_augmentation_changes_the_images_and_leaves_the_rest():
    inputs = {"image": RNG.random((48, 4, 4, 1), "f"), "age": np.arange(48)}
    plain = tasks.class_tasks(inputs, COUNTS, ways=3, shots=4, queries=1, stream=True)
    found = tasks.Augmented(source=plain, flip=True).sample(KEY).support.inputs
    stored = inputs["image"][found["age"]]
    flipped = (found["image"] == stored[:, :, ::-1]).all((1, 2, 3))
    assert flipped.any() and (flipped ^ (found["image"] == stored).all((1, 2, 3))).all()


def test_the_loss_of_a_sequence_is_its_mean_over_the_marked_tokens():
    logits, tokens = RNG.standard_normal((3, 4, 5), "f"), RNG.integers(5, size=(3, 4))
    mask = np.array([[1, 1, 1, 1], [0, 1, 1, 0], [0, 0, 0, 0]], bool)
    batch = Batch.from_tokens(tokens, np.where(mask, tokens, 99), mask)
    logs = np.take_along_axis(
        scipy.special.log_softmax(np.float64(logits), -1), tokens[..., None], -1
    )
    wanted = [-logs[0].mean(), -logs[1, 1:3].mean(), 0]
    np.testing.assert_allclose(row_loss(logits, batch.targets), wanted, rtol=1e-5)
    assert batch.mask.tolist() == [True, True, False] and (batch.positions == mask).all()
    with pytest.raises(InputError, match=r"must give \[3, 4, vocabulary\], not \[3, 4\]"):
        row_loss(logits[..., 0], batch.targets)
    with pytest.raises(InputError, match="whole numbers"):
        Batch.from_tokens(tokens, tokens / 2)


class Bigram(nn.Module):
    @nn.compact
    def __call__(self, inputs):
        return nn.Embed(7, 6)(inputs["ids"])


def shifts():
    """Each task's next token is a fixed step on from this one."""
    ids = RNG.integers(7, size=(60, 5))
    targets = np.where(np.arange(5) < 4, (ids + np.arange(60)[:, None] // 10) % 7, -1)
    return tasks.table_tasks({"ids": ids}, targets, np.full(6, 10), shots=6, queries=3)


@pytest.mark.parametrize("method", ["minibatch_prox", "maml", "anil"])
def test_learners_of_sequences_pass_the_checks(method):
    body, solver = models.from_linen(Bigram()), Solver(optimizer=optax.sgd(1.0), steps=3)
    model = metaprox.core.with_head(body, 7)
    learner = {
        "minibatch_prox": lambda: learners.minibatch_prox(model, solver, prox_strength=0.1),
        "maml": lambda: learners.maml(model, solver),
        "anil": lambda: learners.anil(body, solver, outputs=7),
    }[method]()
    check_learner(learner, shifts())


def test_sequences_are_scored_by_their_likelihood_or_by_ones_own_metric():
    model = metaprox.core.with_head(models.from_linen(Bigram()), 7, zero=True)
    learner = learners.reptile(model, Solver(optimizer=optax.adam(0.3), steps=8))
    episodes = FixedEpisodes(shifts(), count=4)
    meta = learner.init(KEY, episodes.tasks.sample(KEY).support)
    steps = evaluate_steps(learner, meta, episodes)
    assert (steps[0].metric, steps[0].higher_is_better) == ("nll", False)
    np.testing.assert_allclose(steps[0].scores, np.log(7), rtol=1e-5)
    np.testing.assert_allclose(
        steps[-1].scores, -steps[-1].outputs[..., :4].mean((1, 2)), rtol=1e-4
    )

    def hits(outputs, batch):
        return np.mean(outputs.argmax(-1) == batch.targets, -1, where=np.asarray(batch.positions))

    tested = metaprox.evaluate(learner, meta, episodes, metric=hits)
    assert tested.metric == "hits" and 0.8 < tested.score.mean <= 1
    with pytest.raises(InputError, match="one number for each of the 3 rows"):
        metaprox.evaluate(learner, meta, episodes, metric=lambda outputs, _: outputs.mean())
    narrow = metaprox.core.with_head(models.from_linen(Bigram()), 3)
    learner = learners.reptile(narrow, Solver(optimizer=optax.sgd(0.1), steps=1))
    with pytest.raises(InputError, match="logits for only 3"):
        metaprox.evaluate(learner, learner.init(KEY, episodes.tasks.sample(KEY).support), episodes)
    with pytest.raises(InputError, match="these targets are sequences"):
        learners.prox_head(model).init(KEY, episodes.tasks.sample(KEY).support)


def test_a_step_takes_the_weighted_mean_of_its_tasks_gradients():
    def meta_loss(meta, key, episode):
        return meta.params * episode.support.targets[0, 0], (episode.weight, {})

    targets, counts = np.repeat([[1.0], [5.0]], 3, 0), np.array([3, 3])
    source = tasks.table_tasks(targets, targets, counts, shots=1, queries=1, weights=[1, 3])
    learner = dataclasses.replace(learners.reptile(models.mlp([1]), SOLVER), meta_loss=meta_loss)
    trainer = Trainer(learner=learner, optimizer=optax.sgd(1), tasks_per_step=7, chunk_size=3)
    mean, _ = trainer.gradient(metaprox.Meta(params=jnp.zeros(()), state=0.0), KEY, source)
    keys = (jax.random.split(jax.random.fold_in(KEY, i))[0] for i in range(7))
    drawn = np.array([source.sample(key).origin[0] for key in keys])
    assert 0 < drawn.mean() < 1
    assert mean.params == pytest.approx(np.average(1 + 4 * drawn, weights=1 + 2 * drawn))


def test_meta_dataset_episodes_follow_their_recipe():
    counts = np.array([6, 9, 30, 40, 150, 200, 12, 25])
    owners = np.repeat(np.arange(8), counts)
    source = tasks.meta_dataset_tasks(np.arange(counts.sum()), counts, min_ways=3, support=60)
    block = FixedEpisodes(source, count=300).map(lambda _, block: block)
    sizes = []
    for index in range(300):
        episode = jax.tree.map(lambda x, index=index: x[index], block)
        ways, both = episode.support.classes[0].sum(), (episode.support, episode.query)
        rows = np.concatenate([x.inputs[x.mask] for x in both])
        labels = np.concatenate([x.targets[x.mask].argmax(-1) for x in both])
        assert len(set(rows)) == len(rows) and (owners[rows] == episode.origin[labels]).all()
        shots, queries = (x.targets[x.mask].sum(0) for x in both)
        assert (queries[:ways] == min(10, counts[episode.origin[:ways]].min() // 2)).all()
        assert shots[:ways].all() and not (shots[ways:].any() or queries[ways:].any())
        sizes.append(
            (
                ways,
                shots.sum(),
                np.corrcoef(shots[:ways], counts[episode.origin[:ways]])[0, 1]
                if shots[:ways].std()
                else 1,
            )
        )
    ways, support, follows = np.transpose(sizes)
    assert set(ways) == set(range(3, 9)) and support.min() < 15 and 55 < support.max() <= 60
    assert follows.mean() > 0.7


def test_among_several_parts_only_images_are_pixels():
    rows = {"image": np.full((8, 2, 2, 1), 255, np.uint8), "mask": np.ones((8, 5), np.uint8)}
    by_class = tasks.class_tasks(rows, [4, 4], ways=2, shots=1, queries=1)
    by_group = tasks.table_tasks(rows, np.ones((8, 1), "f"), [4, 4], shots=2, queries=2)
    for source in (by_class, by_group):
        for part in source.sample(jax.random.key(0)).support.inputs.values():
            np.testing.assert_allclose(part, 1, rtol=1e-6)
    with pytest.raises(InputError, match=r"'name'\] must be numbers"):
        tasks.class_tasks(rows | {"name": np.full(8, "a")}, [4, 4], ways=2, shots=1, queries=1)
