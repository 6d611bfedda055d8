import numpy as np
import pandas as pd
import pytest

from metaprox.datasets.tables import from_arrays
from metaprox.errors import InputError

INPUTS = np.random.default_rng(0).normal(size=(24, 3))
TARGETS = INPUTS.sum(1)
TASKS = np.arange(24) % 12


def test_arrays_equal_the_same_numbers_in_a_file(load):
    content = pd.DataFrame(INPUTS).assign(site=TASKS, crop=TARGETS).to_csv(index=False)
    assert from_arrays(INPUTS, TARGETS, TASKS).fingerprint == load(content).fingerprint


def test_embeddings_are_standardised_and_left_unchanged():
    embeddings = np.random.default_rng(1).normal(3, 2, size=(24, 4096)).astype(np.float32)
    before = embeddings.copy()
    dataset = from_arrays(embeddings, TARGETS, TASKS)
    rows = np.concatenate([embeddings[int(name) :: 12] for name in dataset.train.names])
    np.testing.assert_allclose(dataset.train.inputs, (rows - rows.mean(0)) / rows.std(0), atol=1e-5)
    np.testing.assert_array_equal(embeddings, before)


@pytest.mark.parametrize(
    ("labels", "classify", "classes"),
    [
        (["b", "a"], None, ("a", "b")),
        ([b"b", b"a"], None, ("a", "b")),
        ([True, False], None, ("false", "true")),
        ([1, 0], True, ("0", "1")),
        ([1, 0], None, None),
    ],
)
def test_text_and_bool_targets_are_classes(labels, classify, classes):
    assert from_arrays(INPUTS, labels * 12, TASKS, classify=classify).schema.classes == classes


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": INPUTS[:5]}, "5, 24, 24 rows"),
        ({"inputs": INPUTS[:, :, None]}, r"shape \(24, 3, 1\)"),
        ({"inputs": [[1], [1, 2]]}, "differ in length"),
        ({"inputs": ["a"] * 24}, "must hold numbers"),
        (
            {"inputs": np.where(INPUTS[4, 2] == INPUTS, np.inf, INPUTS)},
            "row 5, column 'x2' holds 'inf'",
        ),
        ({"targets": np.full(24, np.inf, np.float32)}, "row 1, column 'y' holds 'inf'"),
        ({"targets": INPUTS, "classify": True}, "numbers or yes/no"),
        ({"tasks": ["a", None] * 12}, "row 2, column 'task' is empty"),
    ],
)
def test_bad_arrays_get_their_cause(change, message):
    with pytest.raises(InputError, match=message):
        from_arrays(**{"inputs": INPUTS, "targets": TARGETS, "tasks": TASKS} | change)
