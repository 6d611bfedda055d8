import dataclasses
import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import metaprox
from fingerprints import made_up_images
from metaprox import InputError
from metaprox.core import Batch, Episode
from metaprox.tasks import Augmented, class_tasks, image_views


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Constant:
    image: np.ndarray

    def sample(self, key):
        rows = Batch.from_labels(jax.numpy.stack([self.image] * 2), np.arange(2), classes=2)
        return Episode(support=rows, query=rows)


def test_each_image_gets_its_own_whole_shift_and_flip(draw):
    image = np.arange(1, 13, dtype="f").reshape(3, 4, 1)
    episodes = draw(Augmented(source=Constant(image), shift=1, flip=True))
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)])
    expected = {
        side[row : row + 3, column : column + 4].tobytes()
        for side, row, column in itertools.product([padded, padded[:, ::-1]], range(3), range(3))
    }
    first, second, query = *episodes.support.inputs.swapaxes(0, 1), episodes.query.inputs[:, 0]
    assert {x.tobytes() for x in first} == {x.tobytes() for x in query} == expected
    for other in (second, query):
        assert (first == other).all((1, 2, 3)).mean() < 2 / len(expected)


def test_jitter_warps_about_the_centre_within_its_bounds(draw):
    # Linear interpolation is exact on an image whose channels are its own coordinates.
    coordinates = np.stack(np.mgrid[-4:5, -5:6], axis=-1).astype("f")
    images = draw(Augmented(source=Constant(coordinates), shift=1, jitter=0.2)).query.inputs[:, 0]
    move = images[:, 4, 5]
    warp = np.stack([images[:, 5, 5] - move, images[:, 4, 6] - move], axis=-1) - np.eye(2)
    for values, bound in [(move, 1), (warp, 0.2)]:
        assert_allclose([-values.min(0), values.max(0)], bound, rtol=0.03)


def test_views_are_the_eight_symmetries_each_in_five_places():
    image = np.pad(np.arange(1.0, 10).reshape(3, 3), 2)
    symmetries = [np.rot90(side, turns) for side in (image, image.T) for turns in range(4)]
    places = [(0, 0), *itertools.product((-2, 2), repeat=2)]
    expected = [np.roll(view, place, (0, 1)) for view in symmetries for place in places]
    views = np.asarray(image_views(image[None, :, :, None], turn=True, flip=True, shift=2))
    assert sorted(views[:, 0, :, :, 0].tolist()) == sorted(np.array(expected).tolist())
    assert_allclose(views[0, 0, :, :, 0], image)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((1, 4), {"flip": True}, "need images"),
        ((1, 4, 5, 1), {"turn": True}, "these are 4x5"),
        ((1, 4, 5, 1), {"shift": 4}, "shifted by 4"),
    ],
)
def test_views_that_do_not_exist_are_refused(shape, options, message):
    with pytest.raises(InputError, match=message):
        image_views(np.zeros(shape), **options)


def test_colour_changes_are_three_factors_within_their_range():
    image = np.random.default_rng(0).uniform(0.3, 0.5, (4, 4, 3)).astype("f")
    source = class_tasks(np.tile(image, (200, 1, 1, 1)), [100, 100], ways=2, shots=99, queries=1)
    changed = Augmented(source=source, color=0.3).sample(jax.random.key(0)).support.inputs
    grey, level = image.mean(-1, keepdims=True), image.mean()
    parts = np.stack(np.broadcast_arrays(level, grey - level, image - grey), -1).reshape(-1, 3)
    weights, residuals, *_ = np.linalg.lstsq(parts, np.reshape(changed, (198, -1)).T)
    factors = weights / np.vstack([np.ones(198), weights[:2]])
    assert residuals.max() < 1e-9
    np.testing.assert_allclose([factors.min(1), factors.max(1)], [[0.7] * 3, [1.3] * 3], atol=0.03)


def test_a_runs_last_steps_take_the_images_as_they_are():
    def losses(**augment):
        # At this rate nothing is learned, so a step's loss depends on its images alone.
        settings = {"train.steps": 5, "train.learning_rate": 1e-20, "train.validation_episodes": 2}
        settings |= {"model.widths": (4,), **{f"augment.{k}": v for k, v in augment.items()}}
        config = metaprox.load_config("cifar_fs:protonets", settings)
        images = made_up_images(6, channels=3)
        return metaprox.runs.rehearse(config, steps=5, dataset=images).metrics["query_loss"]

    always, never, mostly = losses(), losses(plain_steps=5), losses(plain_steps=2)
    assert_allclose(mostly, [*always[:3], *never[3:]], rtol=1e-5)
    assert not np.isclose(always, never, rtol=1e-4).any()


def test_after_its_steps_a_source_changes_nothing(draw):
    image = np.arange(12, dtype="f").reshape(3, 4, 1) / 12
    source = Augmented(source=Constant(image), shift=1, flip=True, color=0.5, steps=7)
    assert (draw(source.at_step(7), 9).query.inputs == image).all()
    assert not (draw(source.at_step(6), 9).query.inputs == image).all()
