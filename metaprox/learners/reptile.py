"""Reptile (Nichol, Achiam and Schulman, 2018)."""

import functools

import jax

from metaprox.core.regularizers import squared_l2
from metaprox.core.solver import Solver
from metaprox.core.types import Episode, Learner, Meta, MetaLossResult, Model
from metaprox.learners.stepwise import descend, gradient_learner, solved_apart


def reptile(
    model: Model, solver: Solver, *, test_solver: Solver | None = None, samples: int = 1
) -> Learner:
    """Moves θ towards the parameters φ that `solver` reaches on each task.

    The surrogate loss is ½‖θ − sg φ‖², so outer SGD at rate β gives θ ← θ + β(φ − θ).

    Args:
        model: The network.
        solver: Adapts in training. Its state carries from task to task.
        test_solver: Adapts at test time, from the same state; by default `solver`.
        samples: Forward passes per prediction, for a stochastic model.
    """

    def meta_loss(meta: Meta, key: jax.Array, episode: Episode) -> MetaLossResult:
        solve = functools.partial(descend, model, solver)
        solution, metrics = solved_apart(model, solve, meta, key, episode)
        return squared_l2(solution.params, meta.params), (solution.state, metrics)

    return gradient_learner(model, test_solver or solver, meta_loss, samples=samples)
