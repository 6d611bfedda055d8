import dataclasses

import jax
import numpy as np
import pytest

from metaprox import InputError
from metaprox.tasks import Mixture, SemiSupervised, Sinusoids, Varied, class_tasks, table_tasks

KEYS = jax.random.split(jax.random.key(0), 600)


def numbered(classes, *, first=0, **options):
    """Each input is its class and its number within it."""
    rows = [(first + kind, row) for kind in range(classes) for row in range(8)]
    shape = {"ways": 4, "shots": 3, "queries": 2} | options
    return class_tasks(np.float32(rows), np.full(classes, 8), **shape)


def drawn(source):
    return jax.device_get(jax.jit(jax.vmap(source.sample))(KEYS))


def test_ways_and_shots_are_uniform_and_the_masks_agree():
    episodes = drawn(Varied(source=numbered(6), min_ways=2, min_shots=1))
    support, query = episodes.support, episodes.query
    real = query.classes[:, 0]
    np.testing.assert_allclose(np.bincount(real.sum(1))[2:] / 600, [1 / 3] * 3, atol=0.06)
    shots, queries = ((b.targets & b.mask[..., None]).sum(1) for b in (support, query))
    assert (queries == 2 * real).all() and not shots[~real].any()
    np.testing.assert_allclose(np.bincount(shots[real]) / real.sum(), [0, *[1 / 3] * 3], atol=0.04)
    assert (shots[:, 0] != shots[:, 1]).any()


def test_a_regression_varies_its_shots_and_has_no_ways():
    source = Sinusoids(shots=5, queries=2)
    assert set(drawn(Varied(source=source, min_shots=2)).support.mask.sum(1)) == {2, 3, 4, 5}
    with pytest.raises(InputError, match="needs tasks with classes"):
        drawn(Varied(source=source, min_ways=2))


def test_unlabelled_rows_are_new_rows_of_every_class_in_no_order():
    episodes = drawn(SemiSupervised(source=numbered(6, queries=5), rows=3))
    rows = episodes.unlabelled
    assert not rows.targets.any() and (episodes.query.targets.sum(1) == 2).all()
    labels = rows.inputs[..., :1] == episodes.origin[:, None]
    assert (labels.sum(1) == 3).all()
    np.testing.assert_allclose(labels.mean(0), 0.25, atol=0.08)
    everything = np.concatenate([episodes.support.inputs, episodes.query.inputs, rows.inputs], 1)
    assert all(len(np.unique(each, axis=0)) == 32 for each in everything)


def test_a_mixture_follows_its_weights_and_numbers_the_classes_through():
    mixture = Mixture(sources=[numbered(5), numbered(6, first=5)], weights=[1.0, 3.0])
    episodes = drawn(mixture)
    assert mixture.classes == 11
    np.testing.assert_array_equal(episodes.origin, episodes.support.inputs[:, :4, 0])
    second = episodes.origin >= 5
    assert (second.all(1) == second.any(1)).all()
    assert second.mean() == pytest.approx(0.75, abs=0.05)
    assert drawn(dataclasses.replace(mixture, weights=None)).origin.max() == 10


def test_an_episode_keeps_to_one_group_that_is_large_enough():
    groups = np.array(list("abcabcababb"))
    chosen = drawn(numbered(11, groups=list(groups))).origin
    assert (groups[chosen] == groups[chosen[:, :1]]).all()
    assert all(len(set(each)) == 4 for each in chosen)
    assert set(chosen.ravel()) == set(np.flatnonzero(groups != "c"))
    with pytest.raises(InputError, match="No group has 6 classes: the largest has 5"):
        numbered(11, groups=list(groups), ways=6)


def test_a_group_is_turned_as_a_whole():
    shape = {"ways": 2, "shots": 1, "queries": 1}
    source = class_tasks(np.ones((8, 2, 2, 1)), [2] * 4, rotated=True, groups=list("aabb"), **shape)
    turns = drawn(source).origin // 4
    assert (turns[:, 0] == turns[:, 1]).all() and set(turns[:, 0]) == {0, 1, 2, 3}


def test_without_classes_the_unlabelled_rows_are_random_real_ones():
    rows = np.arange(8, dtype="f")[:, None]
    padded = drawn(SemiSupervised(source=table_tasks(rows, rows, [8], shots=2, queries=20), rows=3))
    assert padded.unlabelled.mask.all() and (padded.query.mask.sum(1) == 3).all()
    grid = drawn(SemiSupervised(source=Sinusoids(shots=1, queries=40, even_queries=True), rows=20))
    assert (
        abs(grid.unlabelled.inputs.mean()) < 0.2 and (np.diff(grid.query.inputs, axis=1) > 0).all()
    )
