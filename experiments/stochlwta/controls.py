"""Two usual ways to get uncertainty from a network, written as a user's own model and learner."""

from collections.abc import Sequence

import flax.linen as nn
import jax

from metaprox import Batch, Episode, Learner, Meta, Model, Solver, learners, models

MEMBERS = 4


class _WithDropout(nn.Module):
    widths: Sequence[int]
    rate: float

    @nn.compact
    def __call__(self, x: jax.Array, *, train: bool, context: jax.Array | None) -> jax.Array:
        for width in self.widths:
            x = nn.relu(models.Normalize()(models.Conv(width, stride=2)(x), context))
            # As with stochastic winners, the rows of a prediction share their noise.
            shared = () if train else (0,)
            x = nn.Dropout(self.rate, broadcast_dims=shared, deterministic=False)(x)
        return jax.lax.collapse(x, 1)


def with_dropout(widths: Sequence[int]) -> Model:
    """`conv4`, with a tenth of each block's units dropped, in prediction as in training."""
    return models.from_linen(_WithDropout(tuple(widths), 0.1))


def ensemble(model: Model, solver: Solver, test_solver: Solver) -> Learner:
    """`MEMBERS` runs of Reptile from different starts, whose probabilities are averaged."""
    one = learners.reptile(model, solver, test_solver=test_solver)

    def init(key: jax.Array, support: Batch) -> Meta:
        return jax.vmap(one.init, (0, None))(jax.random.split(key, MEMBERS), support)

    def adapt(meta: Meta, key: jax.Array, support: Batch) -> object:
        return jax.vmap(one.adapt, (0, 0, None))(meta, jax.random.split(key, MEMBERS), support)

    def predict(
        adapted: object, key: jax.Array, inputs: jax.Array, *, context: Batch | None = None
    ) -> jax.Array:
        return jax.vmap(lambda own: one.predict(own, key, inputs, context=context)[0])(adapted)

    def meta_loss(meta: Meta, key: jax.Array, episode: Episode) -> tuple[jax.Array, tuple]:
        keys = jax.random.split(key, MEMBERS)
        losses, (state, metrics) = jax.vmap(one.meta_loss, (0, 0, None))(meta, keys, episode)
        return losses.sum(), (state, {name: each.mean() for name, each in metrics.items()})

    return Learner(
        init=init, adapt=adapt, predict=predict, meta_loss=meta_loss, averages="probabilities"
    )
