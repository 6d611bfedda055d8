"""What all methods that adapt by gradient steps share."""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax

from metaprox.core import Batch, Episode, Learner, Meta, Model, Solution, Solver
from metaprox.core.objectives import apply_in_context, batch_loss, query_loss
from metaprox.core.types import MetaLoss, MetaLossResult, Metrics, Observe, Predict, PyTree

Init = Callable[[jax.Array, Batch], Meta]
Solve = Callable[[Meta, jax.Array, Batch, Observe | None], Solution]


class Adapted(NamedTuple):
    """A task's parameters, and the support set that queries are normalised by."""

    params: PyTree
    support: Batch


def stepwise_learner(
    *,
    init: Init,
    solve: Solve,
    predict: Predict,
    meta_loss: MetaLoss,
    averages: Literal["logits", "probabilities"] = "logits",
) -> Learner:
    """A learner that adapts in steps, and whose `Meta.params` may hold more than a model's.

    Args:
        init: `(key, support) -> Meta`.
        solve: `(meta, key, support, observe) -> Solution`, which both `adapt` and `trace` run.
        predict: Is given the solution's parameters; usually `predict_samples(model, 1)`.
        meta_loss: `(meta, key, episode) -> (loss, (state, metrics))`.
        averages: As for `Learner`.
    """

    def adapt(meta: Meta, key: jax.Array, support: Batch) -> Adapted:
        return Adapted(solve(meta, key, support, None).params, support)

    def trace(meta: Meta, key: jax.Array, support: Batch, observe: Observe) -> PyTree:
        solution = solve(meta, key, support, lambda params: observe(Adapted(params, support)))
        return solution.observations

    return Learner(
        init=init, adapt=adapt, predict=predict, meta_loss=meta_loss, trace=trace, averages=averages
    )


def gradient_learner(
    model: Model,
    solver: Solver,
    meta_loss: MetaLoss,
    *,
    solve: Solve | None = None,
    samples: int = 1,
) -> Learner:
    """The learner that meta-learns the parameters of `model` by the rule `meta_loss`.

    This is the short way to write a method of your own. `Meta.params` are the model's, and
    `Meta.state` is the solver's.

    Args:
        model: The network.
        solver: Adapts at test time.
        meta_loss: `(meta, key, episode) -> (loss, (state, metrics))`.
        solve: `(meta, key, support, observe) -> Solution`, if adapting is not just descending
            the support loss.
        samples: Forward passes per prediction, for a stochastic model.
    """
    return stepwise_learner(
        init=gradient_init(model, solver),
        solve=solve or functools.partial(descend, model, solver),
        predict=predict_samples(model, samples),
        meta_loss=meta_loss,
    )


def gradient_init(model: Model, solver: Solver) -> Init:
    """Starts from the model's parameters and the solver's state."""

    def init(key: jax.Array, support: Batch) -> Meta:
        params = model.init(key, support.inputs)
        return Meta(params=params, state=solver.init(params))

    return init


def descend(
    model: Model,
    solver: Solver,
    meta: Meta,
    key: jax.Array,
    support: Batch,
    observe: Observe | None = None,
) -> Solution:
    """Descends the support loss from `meta.params`, with the optimiser in `meta.state`."""
    objective = functools.partial(batch_loss, model)
    return solver.minimize(objective, meta.params, key, support, state=meta.state, observe=observe)


def through_steps(model: Model, init: Init, solve: Solve, *, samples: int) -> Learner:
    """The learner that minimises the query loss after `solve`, by differentiating through it."""

    def meta_loss(meta: Meta, key: jax.Array, episode: Episode) -> MetaLossResult:
        solve_key, query_key = jax.random.split(key)
        solution = solve(meta, solve_key, episode.support, None)
        loss = query_loss(model, solution.params, query_key, episode)
        return loss, (meta.state, {"support_loss": solution.loss, "query_loss": loss})

    predict = predict_samples(model, samples)
    return stepwise_learner(init=init, solve=solve, predict=predict, meta_loss=meta_loss)


def predict_samples(model: Model, samples: int, *, stacked: bool = False) -> Predict:
    """Predicts with `samples` forward passes: of the same parameters, or of `stacked` sets."""

    def predict(
        adapted: Adapted, key: jax.Array, inputs: jax.Array, *, context: Batch | None = None
    ) -> jax.Array:
        def forward(params: PyTree, key: jax.Array) -> jax.Array:
            rows = context or adapted.support
            return apply_in_context(model, params, key, inputs, rows, train=False).value

        keys = jax.random.split(key, samples)
        return jax.vmap(forward, (0 if stacked else None, 0))(adapted.params, keys)

    return predict


def solved_apart(
    model: Model, solve: Solve, meta: Meta, key: jax.Array, episode: Episode
) -> tuple[Solution, Metrics]:
    """A task's solution, through which no gradient passes, and the losses to log.

    A rule that rests on it needs no queries. Their loss is logged if they are rows that exist.
    """
    has_rows = isinstance(episode.query, Batch)
    solve_key, query_key = jax.random.split(key) if has_rows else (key, key)
    solution = solve(jax.lax.stop_gradient(meta), solve_key, episode.support, None)
    metrics = {"support_loss": solution.loss, "inner_steps": solution.steps.astype(float)}
    if has_rows and episode.query.mask.size:
        metrics["query_loss"] = query_loss(model, solution.params, query_key, episode)
    return solution, metrics
