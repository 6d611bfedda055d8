"""Implicit MAML (Rajeswaran, Finn, Kakade and Levine, 2019)."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from metaprox.core.objectives import batch_loss, query_loss
from metaprox.core.regularizers import squared_l2
from metaprox.core.solver import Solver
from metaprox.core.types import Episode, Learner, Meta, MetaLossResult, Model, PyTree, Scalar
from metaprox.errors import InputError
from metaprox.learners.minibatch_prox import solve_proximal
from metaprox.learners.stepwise import gradient_learner


def imaml(
    model: Model,
    solver: Solver,
    *,
    prox_strength: Scalar = 2.0,
    cg_steps: int = 5,
    damping: Scalar = 0.0,
    test_solver: Solver | None = None,
    samples: int = 1,
) -> Learner:
    """Minimises the query loss at φ = argmin L_support + (λ/2)‖· − θ‖², by implicit gradients.

    The meta-gradient g solves (I + H/λ) g = ∇L_query(φ), with H the Hessian of L_support at φ.
    Memory does not grow with the number of inner steps.

    Args:
        model: The network.
        solver: Solves the proximal problem in training. Its state carries from task to task.
        prox_strength: λ > 0.
        cg_steps: Conjugate-gradient iterations, each one Hessian-vector product.
        damping: Added to λ in the linear system alone, which moves g towards FOMAML's gradient.
        test_solver: Solves it at test time; by default `solver`.
        samples: Forward passes per prediction, for a stochastic model.
    """
    if solver.frozen:
        raise InputError("imaml cannot freeze parameters: its gradient assumes that all adapt.")
    solve = functools.partial(solve_proximal, model, prox_strength, squared_l2)
    test_solver = test_solver or solver

    def meta_loss(meta: Meta, key: jax.Array, episode: Episode) -> MetaLossResult:
        solve_key, query_key, hessian_key = jax.random.split(key, 3)
        solution = solve(solver, stop_gradient(meta), solve_key, episode.support)
        loss, gradient = jax.value_and_grad(query_loss, 1)(
            model, solution.params, query_key, episode
        )
        support_gradient = jax.grad(lambda p: batch_loss(model, p, hessian_key, episode.support))
        _, hessian_times = jax.vjp(support_gradient, solution.params)

        def system(vector: PyTree) -> PyTree:
            return optax.tree.add_scale(
                vector, 1 / (prox_strength + damping), *hessian_times(vector)
            )

        implicit = stop_gradient(_conjugate_gradient(system, gradient, cg_steps))
        metrics = {"support_loss": solution.loss, "query_loss": loss}
        return jnp.asarray(optax.tree.vdot(implicit, meta.params)), (solution.state, metrics)

    return gradient_learner(
        model, test_solver, meta_loss, solve=functools.partial(solve, test_solver), samples=samples
    )


def _conjugate_gradient(system: Callable[[PyTree], PyTree], target: PyTree, steps: int) -> PyTree:
    """Solves `system(x) = target`, but stops at a direction of non-positive curvature.

    φ is only an approximate minimum, so the system can be indefinite, and plain conjugate
    gradients would then take an unbounded step. Stopping at once falls back on `target`.
    """
    add_scale, dot = optax.tree.add_scale, optax.tree.vdot

    def iterate(step: jax.Array, carry: PyTree) -> PyTree:
        solution, residual, direction, active = carry
        product = system(direction)
        curvature, squared = dot(direction, product), dot(residual, residual)
        active &= (curvature > 0) & (squared > 0)
        length = jnp.where(active, squared / curvature, jnp.where(step == 0, 1, 0))
        solution = add_scale(solution, length, direction)
        residual = add_scale(residual, -length, product)
        turn = jnp.where(active, dot(residual, residual) / squared, 0)
        return solution, residual, add_scale(residual, turn, direction), active

    start = (optax.tree.zeros_like(target), target, target, jnp.array(True))
    return jax.lax.fori_loop(0, steps, iterate, start)[0]
