import functools

import flax.linen as nn
import jax
import numpy as np
import pytest

from metaprox.errors import InputError
from metaprox.layers import max_pool


@pytest.mark.parametrize(("padding", "size"), [("SAME", (5, 4)), ("VALID", (4, 7))])
def test_equals_reduce_window_to_second_order_with_ties(
    assert_same_to_second_order, normal, padding, size
):
    def plain(images):
        # The gradient of `reduce_window` says which pixel wins; a gather has every derivative.
        pool = functools.partial(nn.max_pool, window_shape=(2, 2), strides=(2, 2), padding=padding)
        order = np.arange(images.size, dtype=np.float32).reshape(images.shape)
        _, winners = jax.jvp(pool, (jax.lax.stop_gradient(images),), (order,))
        return images.ravel()[winners.astype(int)]

    tied = np.round(normal(3, *size, 4)) - 1
    assert_same_to_second_order(functools.partial(max_pool, padding=padding), plain, tied)


def test_unknown_padding_is_named(normal):
    with pytest.raises(InputError, match="'same'"):
        max_pool(normal(1, 2, 2, 1), padding="same")
