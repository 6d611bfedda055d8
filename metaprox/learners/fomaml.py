"""First-order MAML (Finn, Abbeel and Levine, 2017)."""

import jax
from jax.lax import stop_gradient

from metaprox.core.objectives import query_loss
from metaprox.core.solver import Solver
from metaprox.core.types import Episode, Learner, Meta, MetaLossResult, Model
from metaprox.learners.stepwise import descend, gradient_learner


def fomaml(
    model: Model, solver: Solver, *, test_solver: Solver | None = None, samples: int = 1
) -> Learner:
    """Takes ∇L_query(φ) at the adapted parameters φ for the meta-gradient, as if dφ/dθ = I.

    Args:
        model: The network.
        solver: Adapts in training. Its state carries from task to task.
        test_solver: Adapts at test time; by default `solver`.
        samples: Forward passes per prediction, for a stochastic model.
    """

    def meta_loss(meta: Meta, key: jax.Array, episode: Episode) -> MetaLossResult:
        solve_key, query_key = jax.random.split(key)
        solution = descend(model, solver, stop_gradient(meta), solve_key, episode.support)
        adapted = jax.tree.map(
            lambda theta, phi: phi + (theta - stop_gradient(theta)), meta.params, solution.params
        )
        loss = query_loss(model, adapted, query_key, episode)
        return loss, (solution.state, {"support_loss": solution.loss, "query_loss": loss})

    return gradient_learner(model, test_solver or solver, meta_loss, samples=samples)
