"""metaprox's side of the meta-step in reinforcement learning."""

import functools
from pathlib import Path
from typing import Any

import jax
import optax

from metaprox import Solver, Trainer, models, reinforcement
from speed import metaprox_side
from speed.timing import Contender
from speed.workloads import DISCOUNT, OUTER_RATE, Arrays, Workload


def prepare(variant: str, workload: Workload, reference: Path) -> Contender:
    """As `metaprox_side.prepare`."""
    return metaprox_side.prepare(variant, workload, reference, build=_build)


def first_step(workload: Workload) -> dict[str, Arrays]:
    """The first meta-step's weights, trajectories and meta-gradient."""
    trainer, tasks = _build(workload)
    meta, policy = metaprox_side.start(trainer, tasks).meta, _policy(workload)

    def trajectories(index: jax.Array) -> Any:
        trials, key = metaprox_side.task_of(tasks, 0, index)
        solve_key, query_key = jax.random.split(key)
        adapted = trainer.learner.adapt(meta, solve_key, trials.support)
        first_key = jax.random.fold_in(jax.random.split(solve_key)[1], 0)  # As the solver's.
        rollout: Any = functools.partial(reinforcement.rollout, policy)
        support = rollout(meta.params, first_key, trials.support)
        query = rollout(adapted, query_key, trials.query)
        return {"support": support._replace(keys=None), "query": query._replace(keys=None)}

    key = jax.random.fold_in(jax.random.key(0), 0)
    return metaprox_side.named(
        weights=meta.params,
        episodes=jax.lax.map(trajectories, jax.numpy.arange(workload.tasks)),
        answer=jax.jit(trainer.gradient)(meta, key, tasks)[0].params,
    )


def _policy(workload: Workload, dtype: str | None = None) -> reinforcement.Policy:
    return reinforcement.gaussian_policy(models.mlp(workload.widths, outputs=2, dtype=dtype))


def _build(w: Workload, *, dtype: str | None = None) -> tuple[Trainer, Any]:
    learner = reinforcement.maml(
        _policy(w, dtype),
        Solver(optimizer=optax.sgd(w.rate), steps=w.steps),
        estimator=reinforcement.PolicyGradient(discount=DISCOUNT),
    )
    optimizer = optax.sgd(OUTER_RATE, momentum=0.0)
    tasks = reinforcement.EnvironmentTasks(
        reinforcement.navigation(), shots=w.shots, queries=w.queries
    )
    return Trainer(learner=learner, optimizer=optimizer, tasks_per_step=w.tasks), tasks
