"""MinibatchProx between distributions: the proximal term is a KL divergence."""

import functools

import jax
from jax.lax import stop_gradient

from metaprox.core.gaussians import Gaussian, is_gaussian, kl_divergence
from metaprox.core.solver import Solver
from metaprox.core.types import Episode, Learner, Meta, MetaLossResult, Model, PyTree, Scalar
from metaprox.learners.minibatch_prox import solve_proximal
from metaprox.learners.posteriors import variational
from metaprox.learners.stepwise import (
    gradient_init,
    predict_samples,
    solved_apart,
    stepwise_learner,
)


def variational_prox(
    model: Model,
    solver: Solver,
    *,
    prox_strength: Scalar,
    initial_std: Scalar = 0.01,
    learn_variance: bool = True,
    natural_gradient: bool = False,
    test_solver: Solver | None = None,
    samples: int = 4,
) -> Learner:
    """Learns a Gaussian prior p that is close, in KL, to the posterior of every task.

    Each task solves q_T = argmin_q E_q[L] + λ KL(q ‖ p), and the meta-gradient is the envelope's,
    λ∇_p KL(q_T ‖ p). With all variances fixed at σ² the KL is ‖m − μ‖² / 2σ², and this is
    `minibatch_prox` at strength λ/σ².

    Args:
        model: The network, with point weights.
        solver: Solves for q in training. Its state carries from task to task.
        prox_strength: λ.
        initial_std: Where the prior's standard deviations start.
        learn_variance: If false, prior and posteriors all keep `initial_std`.
        natural_gradient: Divide the meta-gradient by λ and by the prior's Fisher information.
            Outer SGD at rate β then gives μ ← μ + β(m − μ), whatever λ and σ are.
        test_solver: Solves for q at test time; by default `solver`.
        samples: Draws from q whose probabilities are averaged to predict.
    """
    posterior = variational(model, initial_std=initial_std)
    test_solver = test_solver or solver
    if not learn_variance:
        solver, test_solver = solver.freezing("rho$"), test_solver.freezing("rho$")
    solve = functools.partial(solve_proximal, posterior, prox_strength, kl_divergence)

    def precondition(prior: Gaussian) -> Gaussian:
        mean_factor: Scalar = prior.std**2 if natural_gradient else prox_strength
        rho_factor = (
            0.5 * (prior.std / jax.nn.sigmoid(prior.rho)) ** 2
            if natural_gradient
            else prox_strength
        )
        return Gaussian(
            mean=_scale_gradient(prior.mean, mean_factor),
            rho=_scale_gradient(prior.rho, rho_factor * learn_variance),
        )

    def meta_loss(meta: Meta, key: jax.Array, episode: Episode) -> MetaLossResult:
        in_training = functools.partial(solve, solver)
        solution, metrics = solved_apart(posterior, in_training, meta, key, episode)
        prior = jax.tree.map(precondition, meta.params, is_leaf=is_gaussian)
        return kl_divergence(solution.params, prior), (solution.state, metrics)

    return stepwise_learner(
        init=gradient_init(posterior, solver),
        solve=functools.partial(solve, test_solver),
        predict=predict_samples(posterior, samples),
        meta_loss=meta_loss,
        averages="probabilities",
    )


def _scale_gradient(value: jax.Array, factor: Scalar) -> PyTree:
    constant = stop_gradient(value)
    return constant + stop_gradient(factor) * (value - constant)
