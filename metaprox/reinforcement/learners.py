"""The meta-learners, on policies. Each inner step is a policy gradient on fresh trajectories.

All take a `policy`, a `solver`, optionally another `test_solver`, and the `estimator` of the
policy gradient. `adapt` takes a `Trial` and gives the policy's parameters, and `predict` draws
actions `[1, n, ...]` for observations.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.lax import stop_gradient

from metaprox.core import Learner, Meta, Solution, Solver
from metaprox.core.regularizers import Regularizer, squared_l2
from metaprox.core.types import MetaLossResult, Observe, PyTree, Scalar
from metaprox.reinforcement.environment import Trials
from metaprox.reinforcement.gradients import PolicyGradient, without_value
from metaprox.reinforcement.policies import Policy
from metaprox.reinforcement.rollouts import rollout

_USUAL = PolicyGradient()


def maml(
    policy: Policy,
    solver: Solver,
    *,
    test_solver: Solver | None = None,
    estimator: PolicyGradient = _USUAL,
) -> Learner:
    """Maximises the return after adaptation, J(φ(θ)), by differentiating through the inner steps.

    For one step φ = θ + α∇J(θ), the meta-gradient estimates (I + α∇²J(θ)) ∇J(φ).
    """
    return _on_queries(_Inner(policy, estimator), solver, test_solver, second_order=True)


def fomaml(
    policy: Policy,
    solver: Solver,
    *,
    test_solver: Solver | None = None,
    estimator: PolicyGradient = _USUAL,
) -> Learner:
    """Takes the policy gradient after adaptation, ∇J(φ), for the meta-gradient."""
    return _on_queries(_Inner(policy, estimator), solver, test_solver, second_order=False)


def minibatch_prox(
    policy: Policy,
    solver: Solver,
    *,
    prox_strength: Scalar,
    regularizer: Regularizer = squared_l2,
    divide_by_strength: bool = False,
    test_solver: Solver | None = None,
    estimator: PolicyGradient = _USUAL,
) -> Learner:
    """Solves w_T = argmax_v J(v) − λR(v, w) in each task. The meta-gradient is λ∇_w R(w_T, w).

    No derivative passes through a policy gradient. The arguments are as in `metaprox.learners`.
    """
    inner = _Inner(policy, estimator, lambda v, w: prox_strength * regularizer(v, w))

    def meta_loss(meta: Meta, key: jax.Array, trials: Trials) -> MetaLossResult:
        solution = inner.solve(solver, stop_gradient(meta), key, trials.support)
        distance = regularizer(solution.params, meta.params)
        loss = distance if divide_by_strength else prox_strength * distance
        return loss, (solution.state, {"support_return": -solution.loss})

    return inner.learner(test_solver or solver, meta_loss)


def reptile(
    policy: Policy,
    solver: Solver,
    *,
    test_solver: Solver | None = None,
    estimator: PolicyGradient = _USUAL,
) -> Learner:
    """Moves θ towards the parameters that `solver` reaches in each task: the case λ = 0 above."""
    shared: Any = {"test_solver": test_solver, "estimator": estimator}
    return minibatch_prox(policy, solver, prox_strength=0.0, divide_by_strength=True, **shared)


def finetune(policy: Policy, test_solver: Solver, *, estimator: PolicyGradient = _USUAL) -> Learner:
    """Trains one policy on all tasks at once, and fine-tunes it in a new one."""

    def meta_loss(meta: Meta, key: jax.Array, trials: Trials) -> MetaLossResult:
        loss = estimator.objective(policy, meta.params, key, trials.support)
        return loss, (meta.state, {"support_return": -loss})

    return _Inner(policy, estimator).learner(test_solver, meta_loss)


@dataclasses.dataclass(frozen=True)
class _Inner:
    """How a policy adapts, with a `pull(params, start)` back to where it began."""

    policy: Policy
    estimator: PolicyGradient
    pull: Callable[[PyTree, PyTree], Scalar] = lambda params, start: 0.0

    def solve(
        self, solver: Solver, meta: Meta, key: jax.Array, trial: Any, observe: Observe | None = None
    ) -> Solution:
        def objective(params: PyTree, key: jax.Array, trial: Any) -> jax.Array:
            loss = self.estimator.objective(self.policy, params, key, trial)
            return loss + without_value(self.pull(params, meta.params))

        return solver.minimize(
            objective, meta.params, key, trial, state=meta.state, observe=observe
        )

    def learner(self, solver: Solver, meta_loss: Callable[..., MetaLossResult]) -> Learner:
        policy, solve = self.policy, functools.partial(self.solve, solver)

        def init(key: jax.Array, support: Any) -> Meta:
            params = policy.init(key, support.inputs)
            return Meta(params=params, state=solver.init(params))

        def predict(adapted: PyTree, key: jax.Array, inputs: jax.Array, **_: Any) -> jax.Array:
            return policy.act(adapted, key, inputs)[None]

        def divergence(old: PyTree, new: PyTree, key: jax.Array, trials: Any) -> jax.Array:
            seen = rollout(policy, old, key, trials.support)
            before, after = (seen.replayed(policy, params)[0] for params in (old, new))
            return seen.mean(before.divergence(after))

        return Learner(
            init=init,
            adapt=lambda *arguments: solve(*arguments).params,
            predict=predict,
            meta_loss=meta_loss,
            trace=lambda *arguments: solve(*arguments).observations,
            divergence=divergence,
        )


def _on_queries(
    inner: _Inner, solver: Solver, test_solver: Solver | None, *, second_order: bool
) -> Learner:
    def meta_loss(meta: Meta, key: jax.Array, trials: Trials) -> MetaLossResult:
        solve_key, query_key = jax.random.split(key)
        start = meta if second_order else stop_gradient(meta)
        solution = inner.solve(solver, start, solve_key, trials.support)
        # The second term is zero. For first order, it hands the gradient at φ to θ.
        adapted = jax.tree.map(
            lambda phi, theta, used: phi + (theta - used),
            solution.params,
            meta.params,
            start.params,
        )
        loss = inner.estimator.objective(inner.policy, adapted, query_key, trials.query)
        return loss, (solution.state, {"support_return": -solution.loss, "query_return": -loss})

    return inner.learner(test_solver or solver, meta_loss)
