"""Amortised Bayesian meta-learning (Ravi and Beatson, 2019)."""

import functools

import jax
import jax.numpy as jnp

from metaprox.core import Batch, Episode, Learner, Meta, Model, Solution, Solver
from metaprox.core.gaussians import gaussians_in, kl_divergence
from metaprox.core.objectives import query_loss
from metaprox.core.types import MetaLossResult, Observe, PyTree, Scalar
from metaprox.learners.posteriors import expected_loss, variational
from metaprox.learners.stepwise import gradient_init, predict_samples, stepwise_learner


def abml(
    model: Model,
    solver: Solver,
    *,
    kl_weight: Scalar = 1e-6,
    initial_std: Scalar = 0.03,
    hyperprior_weight: Scalar = 1e-6,
    precision_shape: Scalar = 1.0,
    precision_rate: Scalar = 0.01,
    train_samples: int = 1,
    test_solver: Solver | None = None,
    samples: int = 4,
) -> Learner:
    """Learns a Gaussian prior p from which a few variational steps reach a task's posterior q.

    The inner steps descend F_S = E_q[Σ_S loss] + κ KL(q ‖ p) from q = p. The meta-loss is F on
    support and query together, minus the weighted log hyperprior, differentiated through those
    steps. Both are divided by their number of rows, so that rates are those of a mean loss.

    Args:
        model: The network, with point weights.
        solver: Adapts q in training. Its state carries from task to task.
        kl_weight: κ.
        initial_std: Where the prior's standard deviations start.
        hyperprior_weight: In the paper, one over the number of training tasks. The hyperprior is
            N(0, 1) on each mean and a Gamma on each precision.
        precision_shape: That Gamma's shape.
        precision_rate: That Gamma's rate.
        train_samples: Draws from q per loss.
        test_solver: Adapts q at test time; by default `solver`.
        samples: Draws from q whose probabilities are averaged to predict.
    """
    posterior = variational(model, initial_std=initial_std)
    data_loss = functools.partial(expected_loss, posterior, draws=train_samples)

    def solve(
        solver: Solver, meta: Meta, key: jax.Array, support: Batch, observe: Observe | None
    ) -> Solution:
        def free_energy(params: PyTree, key: jax.Array, batch: Batch) -> jax.Array:
            complexity = kl_weight * kl_divergence(params, meta.params)
            return data_loss(params, key, batch) + complexity / support.mask.sum()

        return solver.minimize(
            free_energy, meta.params, key, support, state=meta.state, observe=observe
        )

    def hyperprior_energy(prior: PyTree) -> Scalar:
        return sum(
            jnp.sum(
                0.5 * p.mean**2
                + precision_rate / p.std**2
                + 2 * (precision_shape - 1) * jnp.log(p.std)
            )
            for p in gaussians_in(prior)
        )

    def meta_loss(meta: Meta, key: jax.Array, episode: Episode) -> MetaLossResult:
        solve_key, score_key = jax.random.split(key)
        solution = solve(solver, meta, solve_key, episode.support, None)
        rows = episode.support.join(episode.query)
        scored = Episode(support=episode.support, query=rows)
        score = functools.partial(query_loss, posterior, solution.params, episode=scored)
        loss = jax.vmap(score)(jax.random.split(score_key, train_samples)).mean()
        complexity = kl_weight * kl_divergence(solution.params, meta.params)
        complexity += hyperprior_weight * hyperprior_energy(meta.params)
        metrics = {"support_loss": solution.loss, "query_loss": loss}
        return loss + complexity / rows.mask.sum(), (solution.state, metrics)

    return stepwise_learner(
        init=gradient_init(posterior, solver),
        solve=functools.partial(solve, test_solver or solver),
        predict=predict_samples(posterior, samples),
        meta_loss=meta_loss,
        averages="probabilities",
    )
