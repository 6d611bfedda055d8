"""Meta-MinibatchProx (Zhou, Yuan, Xu, Yan and Feng, 2019)."""

import functools

import jax

from metaprox.core import Batch, Episode, Learner, Meta, Model, Solution, Solver
from metaprox.core.objectives import batch_loss
from metaprox.core.regularizers import Regularizer, squared_l2
from metaprox.core.types import MetaLossResult, Observe, PyTree, Scalar
from metaprox.learners.stepwise import gradient_learner, solved_apart


def minibatch_prox(
    model: Model,
    solver: Solver,
    *,
    prox_strength: Scalar,
    regularizer: Regularizer = squared_l2,
    divide_by_strength: bool = False,
    test_solver: Solver | None = None,
    samples: int = 1,
) -> Learner:
    """Learns a prior w that is close to the regularised optimum of every task.

    Each task solves w_T = argmin_v L(v) + λR(v, w). By the envelope theorem the meta-gradient is
    λ∇_w R(w_T, w), which for R = ½‖v − w‖² is λ(w − w_T). No second derivative is needed.

    Args:
        model: The network.
        solver: Solves the proximal problem in training. Its state carries from task to task.
        prox_strength: λ.
        regularizer: R.
        divide_by_strength: Leave λ out of the meta-gradient. The outer rate is then the product
            ηλ, a sweep over λ is not also one over step sizes, and λ = 0 is Reptile.
        test_solver: Solves it at test time, from the same state; by default `solver`.
        samples: Forward passes per prediction, for a stochastic model.
    """
    solve = functools.partial(solve_proximal, model, prox_strength, regularizer)
    test_solver = test_solver or solver

    def meta_loss(meta: Meta, key: jax.Array, episode: Episode) -> MetaLossResult:
        in_training = functools.partial(solve, solver)
        solution, metrics = solved_apart(model, in_training, meta, key, episode)
        distance = regularizer(solution.params, meta.params)
        loss = distance if divide_by_strength else prox_strength * distance
        return loss, (solution.state, metrics)

    return gradient_learner(
        model, test_solver, meta_loss, solve=functools.partial(solve, test_solver), samples=samples
    )


def solve_proximal(
    model: Model,
    strength: Scalar,
    regularizer: Regularizer,
    solver: Solver,
    meta: Meta,
    key: jax.Array,
    support: Batch,
    observe: Observe | None = None,
) -> Solution:
    """Descends L(v) + strength · R(v, w) from v = w = `meta.params`."""

    def objective(params: PyTree, key: jax.Array, batch: Batch) -> jax.Array:
        return batch_loss(model, params, key, batch) + strength * regularizer(params, meta.params)

    return solver.minimize(objective, meta.params, key, support, state=meta.state, observe=observe)
