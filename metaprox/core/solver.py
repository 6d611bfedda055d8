"""The inner solver: a fixed budget of steps of any optax optimiser on one task."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from metaprox.core.minibatches import minibatches
from metaprox.core.paths import merged, unfrozen
from metaprox.core.types import Batch, Observe, PyTree, Scalar
from metaprox.switches import is_on

Objective = Callable[[PyTree, jax.Array, Batch], jax.Array]

_MOST_UNROLLED = 16  # The time to compile grows with each copy of the step.
_MOMENTS = {"mu", "nu", "trace"}  # What optax calls its moving averages of the gradient.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Solution:
    """Where a solver stopped.

    Attributes:
        params: The last iterate.
        state: The optimiser's state.
        loss: The objective where it was last evaluated, before the last step.
        steps: How many steps were taken.
        observations: `observe(params)` at the start and after each step, stacked.
    """

    params: PyTree
    state: optax.OptState
    loss: jax.Array
    steps: jax.Array
    observations: PyTree = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Solver:
    """Minimises an objective on one task. It can be differentiated through.

    Attributes:
        optimizer: Any optax optimiser, line searches included. A schedule counts the steps of one
            task.
        steps: The number of steps, or with `tolerance` the most that are taken.
        batch_size: Rows per step; `None` uses all of them.
        balanced: Give every class an equal share of each minibatch.
        tolerance: ε in the stopping rule ‖∇g‖² ≤ ε, where g is the objective on all rows.
        remat: Recompute each step in the backward pass, to keep only its parameters in memory.
        frozen: A regular expression. Parameters whose path, such as `body/conv_0/kernel`,
            contains a match are not adapted.
        restart: Give each task a fresh optimiser state. By default the moving averages of Adam,
            RMSProp and momentum carry from task to task, and all else starts afresh.
    """

    optimizer: optax.GradientTransformation
    steps: int
    batch_size: int | None = None
    balanced: bool = False
    tolerance: Scalar | None = None
    remat: bool = False
    frozen: str | None = None
    restart: bool = False

    def init(self, params: PyTree) -> optax.OptState:
        """A fresh optimiser state for `params`."""
        return self.optimizer.init(unfrozen(params, self.frozen))

    def freezing(self, pattern: str) -> "Solver":
        """This solver, with the parameters that match `pattern` frozen as well."""
        return dataclasses.replace(self, frozen="|".join(filter(None, [self.frozen, pattern])))

    def minimize(
        self,
        objective: Objective,
        start: PyTree,
        key: jax.Array,
        batch: Batch,
        *,
        state: optax.OptState | None = None,
        observe: Observe | None = None,
    ) -> Solution:
        """Descends `objective(params, key, minibatch)` from `start`.

        Args:
            objective: Returns a scalar. Each step gives it a new key.
            start: The first iterate.
            key: Drives the minibatches and the objective's noise.
            batch: The task's rows.
            state: The optimiser state of earlier tasks, to take the moving averages from.
            observe: A function of the parameters to record along the way.
        """
        shuffle_key, noise_key = jax.random.split(key)
        optimizer = optax.with_extra_args_support(self.optimizer)
        minibatch = minibatches(
            batch, shuffle_key, steps=self.steps, size=self.batch_size, balanced=self.balanced
        )

        def loss_on(rows: Batch, step: jax.Array, free: PyTree) -> jax.Array:
            return objective(merged(start, free), jax.random.fold_in(noise_key, step), rows)

        def descend(now: Solution, step: jax.Array) -> Solution:
            rows = minibatch(step)
            loss_fn = functools.partial(loss_on, rows, step)
            loss, gradient = jax.value_and_grad(loss_fn)(now.params)
            updates, state = optimizer.update(
                gradient, now.state, now.params, value=loss, grad=gradient, value_fn=loss_fn
            )
            params = optax.apply_updates(now.params, updates)
            loss = loss.astype(now.loss.dtype)
            stepped = Solution(params=params, state=state, loss=loss, steps=now.steps + 1)
            if self.tolerance is None:
                return stepped
            if rows is not batch:
                gradient = jax.grad(functools.partial(loss_on, batch, step))(now.params)
            converged = optax.tree.norm(gradient, squared=True) <= self.tolerance
            return optax.tree.where(converged, dataclasses.replace(now, loss=loss), stepped)

        def advance(now: Solution, step: jax.Array) -> tuple[Solution, PyTree]:
            if self.tolerance is None:
                now = descend(now, step)
            else:
                now = jax.lax.cond(now.steps == step, descend, lambda now, _: now, now, step)
            return now, observe and observe(merged(start, now.params))

        first = Solution(
            params=unfrozen(start, self.frozen),
            state=_starting_state(self.init(start), None if self.restart else state),
            loss=jnp.zeros(()),
            steps=jnp.zeros((), int),
        )
        body = jax.checkpoint(advance, prevent_cse=False) if self.remat else advance
        unroll = 0 < self.steps <= _MOST_UNROLLED and is_on("unroll")
        last, observations = jax.lax.scan(body, first, jnp.arange(self.steps), unroll=unroll)
        if observe:
            observations = jax.tree.map(_prepend, observe(start), observations)
        return dataclasses.replace(
            last, params=merged(start, last.params), observations=observations
        )


def _starting_state(fresh: optax.OptState, earlier: optax.OptState | None) -> optax.OptState:
    """`fresh`, with the moving averages of `earlier` if that is the same optimiser's.

    Only those describe a typical task. A schedule's count or AdaGrad's sums would bring the rate
    to zero over the tasks, and L-BFGS would take its curvature from another objective.
    """

    def has_moments(node: PyTree) -> bool:
        return not _MOMENTS.isdisjoint(getattr(node, "_fields", ()))

    def choose(new: PyTree, old: PyTree) -> PyTree:
        if not has_moments(new):
            return new
        if "nu" not in old._fields:
            return old
        # Adam takes the root of ν, whose slope is infinite where the gradient has always been 0.
        return old._replace(nu=jax.tree.map(lambda nu: nu + 1e-30, old.nu))

    fits = len({jax.tree.structure(earlier), jax.tree.structure(fresh)}) == 1
    return jax.tree.map(choose, fresh, earlier if fits else fresh, is_leaf=has_moments)


def _prepend(first: jax.Array, rest: jax.Array) -> jax.Array:
    return jnp.concatenate([first[None], rest])
