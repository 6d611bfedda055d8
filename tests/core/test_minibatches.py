import jax
import numpy as np

from metaprox import Batch
from metaprox.core.minibatches import minibatches


def test_balanced_minibatches_hold_one_row_of_every_class_and_skip_padding():
    labels = np.repeat(np.arange(3), 4)
    real = Batch.from_labels(np.arange(12), labels, classes=3)
    padding = Batch(
        inputs=np.full(2, -1), targets=np.eye(3, dtype=bool)[:2], mask=np.zeros(2, bool)
    )

    @jax.jit
    def rows(key):
        at = minibatches(real.join(padding), key, steps=8, size=3, balanced=True)
        return jax.vmap(at)(np.arange(8)).inputs

    chosen = np.asarray(rows(jax.random.key(0)))
    assert (np.sort(labels[chosen]) == [0, 1, 2]).all()
    assert (np.sort(chosen.reshape(2, 12)) == np.arange(12)).all()
    assert (chosen[:4] != chosen[4:]).any()
