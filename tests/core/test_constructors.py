"""Public constructors check what they assume of concrete arrays."""

import jax
import numpy as np
import pytest

from metaprox import Batch, InputError
from metaprox.datasets import ImageClasses, ImageDataset, Preprocessing


@pytest.mark.parametrize(
    ("labels", "message"),
    [([1, 2, 3], "0 to 2, not 3"), ([0, -1, 0.5], "not -1.0, 0.5"), ([[0], [1], [2]], "shape")],
)
def test_a_label_of_no_class_is_refused(labels, message):
    with pytest.raises(InputError, match=message):
        Batch.from_labels(np.zeros((3, 1)), labels, classes=3)


def test_traced_labels_pass():
    batch = jax.jit(lambda y: Batch.from_labels(np.zeros((2, 1)), y, classes=2))(np.arange(2))
    assert (batch.targets == np.eye(2)).all()


@pytest.mark.parametrize("images", [np.full((2, 4, 4, 1), 200.0), np.zeros((2, 16), np.uint8)])
def test_an_image_dataset_holds_only_what_prediction_can_give_it(images):
    def dataset(images):
        classes = ImageClasses(images=images, counts=np.array([2]), names=("a",))
        splits = dict.fromkeys(("train", "validation", "test"), classes)
        return ImageDataset(
            **splits, preprocessing=Preprocessing(size=4, channels=1), fingerprint=""
        )

    assert dataset(np.full((2, 4, 4, 1), 0.5)).train.images.max() == 0.5
    with pytest.raises(InputError, match="give uint8, or floats from 0 to 1"):
        dataset(images)
