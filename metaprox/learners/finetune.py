"""Ordinary pre-training, then fine-tuning: the control that shows whether meta-learning helped."""

import functools

import jax

from metaprox.core.heads import pooled_rows, with_head, zero_head
from metaprox.core.objectives import batch_loss
from metaprox.core.solver import Solution, Solver
from metaprox.core.types import Batch, Episode, Learner, Meta, MetaLossResult, Model, Observe
from metaprox.learners.stepwise import predict_samples, stepwise_learner


def finetune(
    body: Model,
    test_solver: Solver,
    *,
    outputs: int,
    pooled_classes: int | None = None,
    samples: int = 1,
) -> Learner:
    """Trains one network on the rows of all tasks, and fine-tunes it on a new task's support set.

    Args:
        body: From inputs to features.
        test_solver: Fine-tunes, from a fresh optimiser state.
        outputs: The width of a task's targets.
        pooled_classes: If episodes draw their classes from a larger set, its size. Pre-training
            then classifies among all of them, by `Episode.origin`, and fine-tuning starts a new
            head at zero, for any number of classes.
        samples: Forward passes per prediction, for a stochastic body.
    """
    model = with_head(body, pooled_classes or outputs)

    def init(key: jax.Array, support: Batch) -> Meta:
        return Meta(params=model.init(key, support.inputs))

    def solve(meta: Meta, key: jax.Array, support: Batch, observe: Observe | None) -> Solution:
        start = meta.params
        if pooled_classes:
            start = start | {
                "head": zero_head(len(start["head"]["kernel"]), support.targets.shape[-1])
            }
        objective = functools.partial(batch_loss, model)
        return test_solver.minimize(objective, start, key, support, observe=observe)

    def meta_loss(meta: Meta, key: jax.Array, episode: Episode) -> MetaLossResult:
        joined = episode.support.join(episode.query)
        rows = pooled_rows(episode, pooled_classes) if pooled_classes else joined
        loss = batch_loss(model, meta.params, key, rows)
        return loss, (meta.state, {"support_loss": loss})

    return stepwise_learner(
        init=init, solve=solve, predict=predict_samples(model, samples), meta_loss=meta_loss
    )
