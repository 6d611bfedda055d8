"""An outer step that changes a policy by no more than a set KL divergence."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from metaprox.core.types import PyTree, Scalar
from metaprox.errors import InputError

_MOST_TRIALS = 8


def trust_region(max_kl: Scalar) -> optax.GradientTransformationExtraArgs:
    """Shortens an update until the learner's `divergence` is at most `max_kl`. Chain it last.

    The divergence is quadratic in a short step, so each trial scales it by 0.9 √(max_kl / KL).
    """

    def update(
        updates: PyTree,
        state: PyTree,
        params: PyTree = None,
        *,
        divergence_fn: Callable[[PyTree], jax.Array] | None = None,
        **unused: Any,
    ) -> tuple[PyTree, PyTree]:
        if divergence_fn is None:
            raise InputError("A trust region needs a learner that has a divergence.")

        def shorten(trial: PyTree) -> PyTree:
            number, scale, _ = trial
            kl = divergence_fn(optax.tree.add_scale(params, scale, updates))
            # Far from the start the KL grows faster than that, or overflows.
            factor = jnp.fmax(0.9 * jnp.sqrt(max_kl / kl), 0.1)
            return number + 1, jnp.where(kl <= max_kl, scale, scale * factor), kl <= max_kl

        _, scale, fits = jax.lax.while_loop(
            lambda trial: (trial[0] < _MOST_TRIALS) & ~trial[2], shorten, (0, 1.0, False)
        )
        return optax.tree.scale(scale * fits, updates), state

    return optax.GradientTransformationExtraArgs(optax.init_empty_state, update)
