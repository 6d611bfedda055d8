import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from metaprox.core import l21, log_l21, lp_norm, squared_l2

D = np.array([0.5, -2.0, 0.0, 1.5], "f")
NORM = np.linalg.norm(D)


@pytest.mark.parametrize(
    ("regularizer", "value", "gradient"),
    [
        (squared_l2, NORM**2 / 2, D),
        (l21, NORM / 2, D / (2 * NORM)),
        (log_l21, np.log1p(NORM**2) / 2, D / (1 + NORM**2)),
        (lp_norm(p=2.0, q=2.0), NORM**2 / 2, D),
        (lp_norm(p=1.0, q=1.0), 2.0, np.sign(D) / 2),
        (lp_norm(p=1.0, q=0.5), 1.0, np.sign(D) / 8),
    ],
)
def test_it_spans_all_arrays_and_has_gradient_zero_at_the_anchor(regularizer, value, gradient):
    @jax.jit
    @jax.value_and_grad
    def penalty(d):
        return regularizer([1 + d[:1], 1 + d[1:]], [np.ones(1, "f"), np.ones(3, "f")])

    assert_allclose(np.hstack(penalty(D)), np.r_[value, gradient], rtol=1e-5)
    assert not np.hstack(penalty(0 * D)).any()
