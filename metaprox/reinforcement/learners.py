"""The methods of `metaprox.learners`, with a policy gradient for their objective.

All take a `policy`, a `solver`, optionally another `test_solver`, and the `estimator` of the
policy gradient. `adapt` takes a `Trial` and gives the policy's parameters, and `predict` draws
actions `[1, n, ...]` for observations.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax

from metaprox import learners
from metaprox.core import Learner, Meta, Model, Output, Solver, batch_loss
from metaprox.core.regularizers import Regularizer, squared_l2
from metaprox.core.types import MetaLossResult, Observe, PyTree, Scalar
from metaprox.reinforcement.gradients import PolicyGradient, without_value
from metaprox.reinforcement.policies import Policy
from metaprox.reinforcement.rollouts import rollout

_USUAL = PolicyGradient()


def on_policy(
    method: Callable[[Model], Learner], policy: Policy, *, estimator: PolicyGradient = _USUAL
) -> Learner:
    """A `method` that learns a model's parameters and adapts them by gradient steps, on a policy.

    Each step is a policy gradient on fresh trajectories.
    """

    def act(params: PyTree, key: jax.Array, inputs: jax.Array, **_: Any) -> Output:
        return Output(value=policy.act(params, key, inputs))

    objective = functools.partial(estimator.objective, policy)
    learner: Any = method(Model(init=policy.init, apply=act, objective=objective))

    def meta_loss(meta: Meta, key: jax.Array, trials: Any) -> MetaLossResult:
        loss, (state, logged) = learner.meta_loss(meta, key, trials)
        losses = {name: value for name, value in logged.items() if name.endswith("_loss")}
        return loss, (state, {name.replace("loss", "return"): -x for name, x in losses.items()})

    def trace(meta: Meta, key: jax.Array, trial: Any, observe: Observe) -> PyTree:
        return learner.trace(meta, key, trial, lambda adapted: observe(adapted.params))

    def predict(adapted: PyTree, key: jax.Array, inputs: jax.Array, **_: Any) -> jax.Array:
        return policy.act(adapted, key, inputs)[None]

    def divergence(old: PyTree, new: PyTree, key: jax.Array, trials: Any) -> jax.Array:
        seen = rollout(policy, old, key, trials.support)
        before, after = (seen.replayed(policy, params)[0] for params in (old, new))
        return seen.mean(before.divergence(after))

    return dataclasses.replace(
        learner,
        adapt=lambda *arguments: learner.adapt(*arguments).params,
        predict=predict,
        meta_loss=meta_loss,
        trace=trace,
        divergence=divergence,
    )


def _for_policies(method: Callable[..., Learner]) -> Callable[..., Learner]:
    def build(
        policy: Policy,
        solver: Solver,
        *,
        test_solver: Solver | None = None,
        estimator: PolicyGradient = _USUAL,
    ) -> Learner:
        bound = functools.partial(method, solver=solver, test_solver=test_solver)
        return on_policy(bound, policy, estimator=estimator)

    build.__name__, build.__doc__ = method.__name__, method.__doc__
    return build


maml = _for_policies(learners.maml)
"""MAML. With J the return and one step φ = θ + α∇J(θ), it follows (I + α∇²J(θ)) ∇J(φ)."""
fomaml = _for_policies(learners.fomaml)
"""First-order MAML, which follows the policy gradient after adaptation, ∇J(φ)."""
reptile = _for_policies(learners.reptile)
"""Reptile, which moves θ towards each task's adapted policy φ."""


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
    """Solves w_T = argmax_v J(v) − λR(v, w) in each task. The meta-gradient is λ∇_w R(w_T, w)."""
    method = functools.partial(
        learners.minibatch_prox,
        solver=solver,
        prox_strength=prox_strength,
        # The pull has no value, so that the loss still reads as minus a return.
        regularizer=lambda params, prior: without_value(regularizer(params, prior)),
        divide_by_strength=divide_by_strength,
        test_solver=test_solver,
    )
    return on_policy(method, policy, estimator=estimator)


def finetune(policy: Policy, test_solver: Solver, *, estimator: PolicyGradient = _USUAL) -> Learner:
    """Trains one policy on all tasks at once, and fine-tunes it in a new one."""

    def pooled(model: Model) -> Learner:
        def meta_loss(meta: Meta, key: jax.Array, trials: Any) -> MetaLossResult:
            loss = batch_loss(model, meta.params, key, trials.support)
            return loss, (meta.state, {"support_loss": loss})

        return learners.gradient_learner(model, test_solver, meta_loss)

    return on_policy(pooled, policy, estimator=estimator)
