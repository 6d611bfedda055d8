import dataclasses
import itertools

import jax
import numpy as np
from numpy.testing import assert_allclose

from metaprox.core import Batch, Episode
from metaprox.tasks import Augmented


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
