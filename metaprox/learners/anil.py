"""ANIL, "almost no inner loop" (Raghu, Raghu, Bengio and Vinyals, 2020)."""

import dataclasses

import jax

from metaprox.core import Batch, Episode, Learner, Meta, Model, Solution, Solver
from metaprox.core.heads import apply_head, with_head
from metaprox.core.inputs import taken
from metaprox.core.objectives import penalty_on
from metaprox.core.types import MetaLossResult, Observe, PyTree
from metaprox.learners.embedding import embed
from metaprox.learners.stepwise import predict_samples, stepwise_learner


def anil(
    body: Model,
    solver: Solver,
    *,
    outputs: int,
    test_solver: Solver | None = None,
    samples: int = 1,
) -> Learner:
    """MAML in which only a linear head adapts, so that the body runs once per task.

    The meta-gradient keeps the second-order path from the adapted head to the body.

    Args:
        body: From inputs to features.
        solver: Adapts the head in training. Its state carries from task to task.
        outputs: The width of the head. Tasks with fewer classes use its first columns.
        test_solver: Adapts it at test time; by default `solver`.
        samples: Forward passes per prediction, for a stochastic body.
    """
    model = with_head(body, outputs)

    def init(key: jax.Array, support: Batch) -> Meta:
        params = model.init(key, support.inputs)
        return Meta(params=params, state=solver.init(params["head"]))

    def width(rows: Batch) -> int:
        return outputs if rows.sequential else rows.targets.shape[-1]

    def head_loss(head: PyTree, key: jax.Array, features: Batch) -> jax.Array:
        values = apply_head(head, features.inputs)[..., : width(features)]
        return features.mean(body.row_losses(values, features))

    def solve(meta: Meta, key: jax.Array, support: Batch, observe: Observe | None) -> Solution:
        def whole(head: PyTree) -> PyTree:
            return meta.params | {"head": jax.tree.map(lambda x: x[..., : width(support)], head)}

        embed_key, solve_key = jax.random.split(key)
        features, _ = embed(
            body,
            meta.params["body"],
            embed_key,
            support,
            taken(support.inputs, slice(0)),
            train=True,
        )
        solution = (test_solver or solver).minimize(
            head_loss,
            meta.params["head"],
            solve_key,
            features,
            state=meta.state,
            observe=None if observe is None else lambda head: observe(whole(head)),
        )
        return dataclasses.replace(solution, params=whole(solution.params))

    def meta_loss(meta: Meta, key: jax.Array, episode: Episode) -> MetaLossResult:
        embed_key, solve_key = jax.random.split(key)
        support, asked = embed(
            body, meta.params["body"], embed_key, episode.support, episode.query.inputs, train=True
        )
        solution = solver.minimize(
            head_loss, meta.params["head"], solve_key, support, state=meta.state
        )
        queries = dataclasses.replace(episode.query, inputs=asked.value)
        loss = head_loss(solution.params, key, queries)
        metrics = {"support_loss": solution.loss, "query_loss": loss}
        return loss + penalty_on(asked, queries), (solution.state, metrics)

    return stepwise_learner(
        init=init, solve=solve, predict=predict_samples(model, samples), meta_loss=meta_loss
    )
