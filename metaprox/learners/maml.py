"""MAML (Finn, Abbeel and Levine, 2017), with two options of MAML++ (Antoniou et al., 2019)."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import optax

from metaprox.core import Batch, Episode, Learner, Meta, Model, Solution, Solver
from metaprox.core.objectives import batch_loss, query_loss
from metaprox.core.types import MetaLossResult, Observe, PyTree
from metaprox.learners.stepwise import predict_samples, stepwise_learner


def maml(
    model: Model,
    solver: Solver,
    *,
    test_solver: Solver | None = None,
    learn_rates: bool = False,
    multi_step_until: int = 0,
    transductive: bool = False,
    samples: int = 1,
) -> Learner:
    """Minimises the query loss L_query(φ(θ)), differentiating through the inner steps.

    Args:
        model: The network.
        solver: Adapts in training. Its state carries from task to task.
        test_solver: Adapts at test time; by default `solver`.
        learn_rates: Learn a factor on the update of every parameter array at every step; further
            steps at test time reuse the last. `Meta.params` is then `{"model", "rates"}`.
        multi_step_until: Start from the mean query loss over all inner steps, and move linearly
            to the last step's alone by this outer step.
        transductive: In training, normalise the queries by their own statistics, as the paper
            does, and not by the support set's.
        samples: Forward passes per prediction, for a stochastic model.
    """

    def init(key: jax.Array, support: Batch) -> Meta:
        params = model.init(key, support.inputs)
        state = {"solver": solver.init(params), "step": jnp.zeros((), int)}
        if learn_rates:
            rates = jax.tree.map(lambda _: jnp.ones(solver.steps), params)
            params = {"model": params, "rates": rates}
        return Meta(params=params, state=state)

    def solve(
        solver: Solver, meta: Meta, key: jax.Array, support: Batch, observe: Observe | None
    ) -> Solution:
        minimize = functools.partial(Solver.minimize, key=key, batch=support, observe=observe)
        objective, state = functools.partial(batch_loss, model), meta.state["solver"]
        if not learn_rates:
            return minimize(solver, objective, meta.params, state=state)
        scaling = _scale_by_rates(meta.params["rates"])
        solver = dataclasses.replace(solver, optimizer=optax.chain(solver.optimizer, scaling))
        solution = minimize(
            solver, objective, meta.params["model"], state=(state, scaling.init(()))
        )
        return dataclasses.replace(solution, state=solution.state[0])

    def meta_loss(meta: Meta, key: jax.Array, episode: Episode) -> MetaLossResult:
        solve_key, query_key = jax.random.split(key)

        def score(params: PyTree) -> jax.Array:
            if transductive:
                return batch_loss(model, params, query_key, episode.query)
            return query_loss(model, params, query_key, episode)

        observe = score if multi_step_until else None
        solution = solve(solver, meta, solve_key, episode.support, observe)
        if multi_step_until:
            last = solution.observations[-1]
            early = jnp.maximum(1 - meta.state["step"] / multi_step_until, 0)
            loss = early * solution.observations[1:].mean() + (1 - early) * last
        else:
            loss = last = score(solution.params)
        state = {"solver": solution.state, "step": meta.state["step"] + 1}
        return loss, (state, {"support_loss": solution.loss, "query_loss": last})

    return stepwise_learner(
        init=init,
        solve=functools.partial(solve, test_solver or solver),
        predict=predict_samples(model, samples),
        meta_loss=meta_loss,
    )


def _scale_by_rates(rates: PyTree) -> optax.GradientTransformation:
    def update(updates: PyTree, step: PyTree, params: PyTree = None) -> tuple[PyTree, PyTree]:
        def scale(rates: jax.Array, update: jax.Array | None) -> jax.Array | None:
            return None if update is None else update * rates[jnp.minimum(step, len(rates) - 1)]

        return jax.tree.map(scale, rates, updates), step + 1

    return optax.GradientTransformation(lambda params: jnp.zeros((), int), update)
