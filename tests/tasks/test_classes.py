import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

from metaprox.errors import InputError
from metaprox.tasks import class_tasks
from metaprox.tasks.sampling import distinct

COUNTS = np.array([4, 7, 5, 4, 6])
CLASS_OF = np.repeat(np.arange(5), COUNTS)
# Image i holds the pixels 4i + 1 to 4i + 4, so it can be recognised however it is turned.
IMAGES = np.arange(1, 4 * 26 + 1, dtype=np.uint8).reshape(26, 2, 2, 1)
SHAPE = {"ways": 3, "shots": 2, "queries": 2}


def rows(episodes):
    """The pixels and labels of support and query together."""
    parts = episodes.support, episodes.query
    pixels = np.concatenate([x.inputs for x in parts], axis=1) * 255
    return pixels.round().astype(int), np.concatenate([x.targets for x in parts], axis=1).argmax(-1)


def identify(pixels):
    return pixels.min((-3, -2, -1)) // 4


def test_every_ordered_choice_without_replacement_is_equally_likely():
    chosen = np.asarray(jax.jit(lambda: distinct(jax.random.key(0), np.full(6000, 5), 3))())
    choices, counts = np.unique(chosen, axis=0, return_counts=True)
    assert len(choices) == 5 * 4 * 3
    assert all(len(set(choice) & set(range(5))) == 3 for choice in choices)
    assert stats.chisquare(counts).pvalue > 1e-3


def test_episodes_have_different_classes_and_no_image_twice(draw):
    episodes = draw(class_tasks(IMAGES, COUNTS, **SHAPE))
    pixels, labels = rows(episodes)
    images = identify(pixels)
    assert_array_equal(pixels, IMAGES[images])
    assert_array_equal(CLASS_OF[images], np.take_along_axis(episodes.origin, labels, axis=1))
    assert (np.diff(np.sort(images)) > 0).all()
    assert (np.diff(np.sort(episodes.origin)) > 0).all()
    assert (episodes.support.targets.sum(1) == 2).all()


def test_every_class_meets_every_label_and_shows_every_image_equally_often(draw):
    episodes = draw(class_tasks(IMAGES, COUNTS, **SHAPE))
    assert stats.chisquare(np.bincount((3 * episodes.origin + np.arange(3)).flat)).pvalue > 1e-3
    shown = np.bincount(identify(rows(episodes)[0][:, :6]).flat)
    assert stats.chisquare(shown, shown.sum() / (5 * COUNTS[CLASS_OF])).pvalue > 1e-3


@pytest.mark.parametrize(("turns", "sides"), [(4, 1), (1, 2), (4, 2)])
def test_each_symmetry_of_a_stored_class_is_one_class(draw, turns, sides):
    tasks = class_tasks(IMAGES, COUNTS, **SHAPE, rotated=turns > 1, mirrored=sides > 1)
    episodes = draw(tasks)
    pixels, labels = rows(episodes)
    images, origin = identify(pixels), np.take_along_axis(episodes.origin, labels, axis=1)
    assert_array_equal(CLASS_OF[images], origin % 5)
    patterns = pixels.reshape(-1, 4) - 4 * images.reshape(-1, 1)
    seen = np.unique(np.c_[origin.ravel() // 5, patterns], axis=0)
    first = IMAGES[0, ..., 0]
    expected = {
        tuple(np.rot90(x, k).flat) for x in (first, np.fliplr(first))[:sides] for k in range(turns)
    }
    assert len(seen) == tasks.classes // 5 == turns * sides
    assert set(map(tuple, seen[:, 1:])) == expected


def test_outliers_are_blank_images_added_to_each_class(draw):
    pixels, _ = rows(draw(class_tasks(IMAGES, COUNTS, **SHAPE, outliers=1.0)))
    blank = ~pixels.any((-3, -2, -1))
    assert blank.mean() == pytest.approx(0.5, abs=0.02)
    assert_array_equal(pixels[~blank], IMAGES[identify(pixels[~blank])])


def test_streaming_gives_the_same_episodes(draw):
    streamed, resident = (class_tasks(IMAGES, COUNTS, **SHAPE, stream=x) for x in (True, False))
    jax.tree.map(assert_array_equal, draw(streamed), draw(resident))
    assert IMAGES.shape not in [np.shape(x) for x in jax.tree.leaves(streamed)]


def test_an_episode_may_have_no_queries():
    tasks = class_tasks(IMAGES, COUNTS, ways=3, shots=4, queries=0, rotated=True)
    episode = jax.eval_shape(tasks.sample, jax.random.key(0))
    assert (episode.support.inputs.shape, episode.query.targets.shape) == ((12, 2, 2, 1), (0, 3))


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (IMAGES, {"shots": 3, "names": list("abcde")}, r"need 5 images.*: a \(4\), d \(4\)\."),
        (IMAGES, {"ways": 6}, "6 ways needs more classes than the 5"),
        (IMAGES[1:], {}, "add up to 26, but there are 25"),
        (IMAGES[:, :1], {"rotated": True}, "square"),
        (IMAGES.reshape(26, 4), {"mirrored": True}, "square"),
    ],
)
def test_impossible_episodes_are_refused_before_anything_compiles(images, options, message):
    with pytest.raises(InputError, match=message):
        class_tasks(images, COUNTS, **SHAPE | options)
