"""Public constructors check what they assume of concrete arrays."""

import dataclasses

import jax
import numpy as np
import pytest

from metaprox import Batch, InputError, models, tasks
from metaprox.core import row_loss
from metaprox.datasets import ImageClasses, ImageDataset, Preprocessing
from metaprox.evaluation import Evaluation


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


def test_traced_sequences_of_labels_are_refused():
    with pytest.raises(InputError, match=r"shape \[n\], not \[2, 2\]"):
        jax.eval_shape(lambda y: Batch.from_labels(y, y, classes=2), np.eye(2, dtype=int))


@pytest.mark.parametrize(
    ("targets", "message", "shows_when_traced"),
    [
        (np.zeros((2, 2, 2)), r"not \[2, 2, 2\]", True),
        (np.array([[True], [False]]), "one column of booleans", True),
        (np.array([[True, True], [True, False]]), "several labels or none", False),
        (np.array([[False, False], [True, False]]), "several labels or none", False),
    ],
)
def test_targets_that_have_no_loss_or_score_are_refused(targets, message, shows_when_traced):
    outputs = np.zeros((1, *targets.shape))
    scored = Evaluation(
        outputs=outputs, spread=outputs, targets=targets[None], mask=np.ones((1, 2), bool)
    )
    uses = [
        lambda: scored.scores,
        lambda: tasks.table_tasks(outputs[0], targets, [2], shots=1, queries=1),
    ]
    for use in uses + [lambda: jax.eval_shape(row_loss, outputs[0], targets)] * shows_when_traced:
        with pytest.raises(InputError, match=message):
            use()


def test_an_own_loss_gives_one_number_for_each_row():
    model = dataclasses.replace(models.mlp([2]), loss=np.subtract)
    with pytest.raises(InputError, match=r"each of the 2 rows, not \[2, 2\]"):
        model.row_losses(np.eye(2), Batch.from_values(np.eye(2), np.eye(2)))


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
