"""PLATIPUS, probabilistic MAML (Finn, Xu and Levine, 2018)."""

import dataclasses
import functools

import jax
import optax

from metaprox.core import Batch, Episode, Learner, Meta, Model, Solution, Solver
from metaprox.core.gaussians import Gaussian, draw, kl_divergence
from metaprox.core.objectives import batch_loss, query_loss
from metaprox.core.types import MetaLossResult, Observe, PyTree, Scalar
from metaprox.learners.stepwise import predict_samples, stepwise_learner


def platipus(
    model: Model,
    solver: Solver,
    *,
    kl_weight: Scalar = 1e-6,
    initial_std: Scalar = 0.018,
    initial_step: Scalar = 0.01,
    test_solver: Solver | None = None,
    samples: int = 4,
) -> Learner:
    """MAML from a sampled start, whose distribution is learned by variational inference.

    The prior p = N(μ − γ_p ∇L_support(μ), σ²) sees the support set, and the posterior
    q = N(μ − γ_q ∇L_query(μ), v) sees the queries. Training draws the start from q, adapts it to φ
    and minimises L_query(φ) + κ KL(q ‖ p). Testing draws it from p. `Meta.params` holds μ as
    `"model"`, and a `"step"` γ and a `"rho"` per parameter under `"prior"` and `"posterior"`.

    Args:
        model: The network, with point weights.
        solver: Adapts each draw in training, from a fresh optimiser state.
        kl_weight: κ.
        initial_std: Where σ and √v start.
        initial_step: Where γ_p and γ_q start.
        test_solver: Adapts each draw at test time; by default `solver`.
        samples: Draws from p whose probabilities are averaged to predict.
    """
    objective = functools.partial(batch_loss, model)

    def init(key: jax.Array, support: Batch) -> Meta:
        mean = model.init(key, support.inputs)
        shift = {
            "step": optax.tree.full_like(mean, initial_step),
            "rho": jax.tree.map(lambda x: Gaussian.around(x, std=initial_std).rho, mean),
        }
        return Meta(params={"model": mean, "prior": shift, "posterior": shift})

    def distribution(params: PyTree, name: str, key: jax.Array, batch: Batch) -> PyTree:
        return jax.tree.map(
            lambda mean, gradient, step, rho: Gaussian(mean=mean - step * gradient, rho=rho),
            params["model"],
            jax.grad(objective)(params["model"], key, batch),
            params[name]["step"],
            params[name]["rho"],
        )

    def solve(meta: Meta, key: jax.Array, support: Batch, observe: Observe | None) -> Solution:
        prior_key, draw_key, solve_key = jax.random.split(key, 3)
        prior = distribution(meta.params, "prior", prior_key, support)
        observe_all = observe and (lambda params: observe(jax.lax.all_gather(params, "draws")))

        # A solver of its own for each draw, as in training: clips and tolerances see that alone.
        def adapt_draw(draw_key: jax.Array, solve_key: jax.Array) -> Solution:
            return (test_solver or solver).minimize(
                objective, draw(draw_key, prior), solve_key, support, observe=observe_all
            )

        keys = jax.random.split(draw_key, samples), jax.random.split(solve_key, samples)
        solutions = jax.vmap(adapt_draw, axis_name="draws")(*keys)
        observations = jax.tree.map(lambda copies: copies[0], solutions.observations)
        return dataclasses.replace(solutions, observations=observations)

    def meta_loss(meta: Meta, key: jax.Array, episode: Episode) -> MetaLossResult:
        shift_key, draw_key, solve_key, query_key = jax.random.split(key, 4)
        prior = distribution(meta.params, "prior", shift_key, episode.support)
        posterior = distribution(meta.params, "posterior", shift_key, episode.query)
        solution = solver.minimize(objective, draw(draw_key, posterior), solve_key, episode.support)
        loss = query_loss(model, solution.params, query_key, episode)
        metrics = {"support_loss": solution.loss, "query_loss": loss}
        return loss + kl_weight * kl_divergence(posterior, prior), (meta.state, metrics)

    return stepwise_learner(
        init=init,
        solve=solve,
        predict=predict_samples(model, samples, stacked=True),
        meta_loss=meta_loss,
        averages="probabilities",
    )
