"""Bayesian MAML (Yoon, Kim, Dia, Kim, Bengio and Ahn, 2018)."""

import dataclasses
import functools
from typing import Literal

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from metaprox.core import Batch, Episode, Learner, Meta, Model, Solution, Solver
from metaprox.core.objectives import apply_in_context, batch_loss, penalty_on
from metaprox.core.regularizers import squared_l2
from metaprox.core.types import MetaLossResult, Observe, PyTree, Scalar
from metaprox.errors import InputError
from metaprox.learners.stepwise import Adapted, predict_samples, stepwise_learner
from metaprox.learners.svgd import svgd

# The (shape, rate) of the Gamma prior on each precision.
_PRECISION_PRIORS = {"log_noise_precision": (2.0, 0.2), "log_weight_precision": (2.0, 2.0)}


def bmaml(
    model: Model,
    solver: Solver,
    *,
    particles: int = 5,
    objective: Literal["chaser", "ensemble"] = "chaser",
    leader_steps: int = 1,
    initial_spread: Scalar = 1.0,
    test_solver: Solver | None = None,
) -> Learner:
    """Learns M particles from which a few SVGD steps approximate a task's posterior.

    The followers are the particles after `solver`'s steps on the support set's energy, −log p(θ|S),
    with the likelihood summed over rows. Each step is divided by their number, so that one rate
    suits any shots. For regression each particle also holds the log precisions of the noise and of
    a Gaussian prior on its weights.

    Args:
        model: The network, with point weights.
        solver: Steps along SVGD's direction in training. Its state carries from task to task.
        particles: M.
        objective: `"chaser"` is Σ_i ‖follower_i − sg leader_i‖² over the weights, where the
            leaders go on from the followers on support and query together. `"ensemble"` is the
            mean over queries of −log mean_i p(y | x, follower_i).
        leader_steps: The leaders' further steps.
        initial_spread: From 1, independent initialisations, down to 0, identical ones.
        test_solver: Steps at test time; by default `solver`.
    """
    if objective not in ("chaser", "ensemble"):
        raise InputError(f"bmaml's objective must be 'chaser' or 'ensemble', not {objective!r}.")

    def with_svgd(solver: Solver, rows: Batch) -> Solver:
        per_row = optax.scale(1 / jnp.maximum(rows.mask.sum(), 1))
        return dataclasses.replace(solver, optimizer=optax.chain(svgd(), per_row, solver.optimizer))

    def init(key: jax.Array, support: Batch) -> Meta:
        weights = jax.vmap(model.init, (0, None))(jax.random.split(key, particles), support.inputs)
        params = {"model": jax.tree.map(lambda x: x[0] + initial_spread * (x - x[0]), weights)}
        if not support.categorical:
            params |= {name: jnp.zeros(particles) for name in _PRECISION_PRIORS}
        return Meta(params=params, state=with_svgd(solver, support).init(params))

    def solve(
        solver: Solver, meta: Meta, key: jax.Array, rows: Batch, observe: Observe | None = None
    ) -> Solution:
        def energy(particle: PyTree, key: jax.Array, batch: Batch) -> jax.Array:
            loss = batch_loss(model, particle["model"], key, batch)
            return rows.mask.sum() * _row_energy(particle, loss, batch) + _prior_energy(particle)

        def energies(params: PyTree, key: jax.Array, batch: Batch) -> jax.Array:
            return jax.vmap(energy, (0, 0, None))(
                params, jax.random.split(key, particles), batch
            ).sum()

        return with_svgd(solver, rows).minimize(
            energies, meta.params, key, rows, state=meta.state, observe=observe
        )

    def meta_loss(meta: Meta, key: jax.Array, episode: Episode) -> MetaLossResult:
        support, query = episode.support, episode.query
        follower_key, leader_key, query_key = jax.random.split(key, 3)
        followers = solve(solver, meta, follower_key, support)

        def score(particle: PyTree, key: jax.Array) -> tuple[jax.Array, jax.Array, Scalar]:
            output = apply_in_context(
                model, particle["model"], key, query.inputs, support, train=True
            )
            losses = model.row_losses(output.value, query)
            penalty = penalty_on(output, query)
            return query.mean(losses), _row_energy(particle, losses, query), penalty

        losses, row_energies, penalties = jax.vmap(score)(
            followers.params, jax.random.split(query_key, particles)
        )
        if objective == "ensemble":
            mixture = jax.nn.logsumexp(-row_energies, axis=0, b=1 / particles)
            loss = jnp.mean(penalties) - query.mean(mixture)
        else:
            start = stop_gradient(Meta(params=followers.params, state=followers.state))
            chase = dataclasses.replace(solver, steps=leader_steps)
            leaders = solve(chase, start, leader_key, support.join(query))
            loss = 2 * squared_l2(followers.params["model"], leaders.params["model"])
        support_loss = followers.loss / (particles * support.mask.sum())
        return loss, (followers.state, {"support_loss": support_loss, "query_loss": losses.mean()})

    def predict(
        adapted: Adapted, key: jax.Array, inputs: jax.Array, *, context: Batch | None = None
    ) -> jax.Array:
        weights = Adapted(adapted.params["model"], adapted.support)
        return predict_samples(model, particles, stacked=True)(
            weights, key, inputs, context=context
        )

    return stepwise_learner(
        init=init,
        solve=functools.partial(solve, test_solver or solver),
        predict=predict,
        meta_loss=meta_loss,
        averages="probabilities",
    )


def _row_energy(particle: PyTree, loss: jax.Array, batch: Batch) -> jax.Array:
    """A row's negative log-likelihood, up to a constant, given its loss."""
    if batch.categorical:
        return loss
    log_precision = particle["log_noise_precision"]
    return 0.5 * batch.targets.shape[-1] * (jnp.exp(log_precision) * loss - log_precision)


def _prior_energy(particle: PyTree) -> Scalar:
    if "log_weight_precision" not in particle:
        return 0.0
    weights, log_precision = particle["model"], particle["log_weight_precision"]
    energy = 0.5 * jnp.exp(log_precision) * optax.tree.norm(weights, squared=True)
    energy -= 0.5 * optax.tree.size(weights) * log_precision
    for name, (shape, rate) in _PRECISION_PRIORS.items():
        energy += rate * jnp.exp(particle[name]) - shape * particle[name]
    return energy
