"""A family of tasks as pure functions, and the task source that draws from it."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from metaprox.core.types import PyTree
from metaprox.errors import InputError

_SURVEYED_TASKS = 10_000


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Environment:
    """Pure functions of one trajectory in one task. A task and a state are any pytrees.

    Attributes:
        draw_task: `key -> task`, such as a goal or a mass.
        reset: `(key, task) -> (observation, state)`.
        step: `(key, state, action, task) -> (observation, state, reward, done)`.
        horizon: The most steps in a trajectory.
        actions: An action is so many unbounded floats or, if `categorical`, an integer below this.
        categorical: Whether actions are choices.
        goal: `task -> [2]`, a point to mark where the first two entries of observations are drawn.
    """

    draw_task: Callable[[jax.Array], PyTree]
    reset: Callable[[jax.Array, PyTree], tuple[jax.Array, PyTree]]
    step: Callable[[jax.Array, PyTree, jax.Array, PyTree], tuple[jax.Array, PyTree, Any, Any]]
    horizon: int
    actions: int
    categorical: bool = False
    goal: Callable[[PyTree], jax.Array] | None = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Trial:
    """One `task`, in which each rollout runs so many `trajectories`.

    It stands where supervised learning has a `Batch`. It holds no rows, since those depend on the
    policy.
    """

    environment: Environment
    task: PyTree
    trajectories: int = dataclasses.field(metadata={"static": True})

    @property
    def inputs(self) -> jax.Array:
        """One observation `[1, ...]`, to size a network by."""
        return jnp.asarray(self.environment.reset(jax.random.key(0), self.task)[0], float)[None]


class Trials(NamedTuple):
    """One task, as a trial to adapt in and a trial to be scored in."""

    support: Trial
    query: Trial


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class EnvironmentTasks:
    """A task source: `shots` trajectories for each adaptation step, and `queries` to score."""

    environment: Environment
    _: dataclasses.KW_ONLY
    shots: int = 20
    queries: int = 20

    def __post_init__(self) -> None:
        check_environment(self.environment)

    def sample(self, key: jax.Array) -> Any:
        """Draws one task's `Trials`."""
        task, counts = self.environment.draw_task(key), (self.shots, self.queries)
        return Trials(
            *(Trial(environment=self.environment, task=task, trajectories=n) for n in counts)
        )


def from_gymnax(
    environment: Any, draw_task: Callable[[jax.Array], PyTree], *, horizon: int | None = None
) -> Environment:
    """Adapts a gymnax-style environment, whose parameters become the task.

    Args:
        environment: Has `reset(key, params)`, `step(key, state, action, params)` and
            `action_space(params)`. Its actions are `Discrete`, or a `Box`, to whose bounds in
            each task they are clipped.
        draw_task: `key -> params`, such as `default_params.replace(...)` with a random mass.
        horizon: By default the largest `max_steps_in_episode` of 10,000 tasks.
    """

    def sizes(key: jax.Array) -> tuple[bool, int, int]:
        task = draw_task(key)
        space = environment.action_space(task)
        if not (discrete := hasattr(space, "n")) and not hasattr(space, "low"):
            raise InputError(f"Actions must be Discrete or a Box, not {type(space).__name__}.")
        actions = space.n if discrete else math.prod(space.shape)
        return discrete, actions, horizon or task.max_steps_in_episode

    with jax.ensure_compile_time_eval():
        keys = jax.random.split(jax.random.key(0), _SURVEYED_TASKS)
        discrete, actions, steps = map(np.unique, jax.device_get(jax.jit(jax.vmap(sizes))(keys)))
    if len(actions) > 1:
        raise InputError(
            f"The tasks have from {actions[0]} to {actions[-1]} actions, but one policy needs the "
            "same number in all."
        )
    categorical = bool(discrete[0])

    def step(key: jax.Array, state: PyTree, action: jax.Array, params: PyTree) -> Any:
        if not categorical:
            space = environment.action_space(params)
            action = jnp.clip(action.reshape(space.shape), space.low, space.high)
        # Since gymnax 1.0, `done` comes as two flags: terminated and truncated.
        observation, state, reward, *ends, _ = environment.step(key, state, action, params)
        return observation, state, jnp.squeeze(reward), jnp.array(ends).any()

    return Environment(
        draw_task=draw_task,
        reset=environment.reset,
        step=step,
        horizon=int(steps[-1]),
        actions=int(actions[0]),
        categorical=categorical,
    )


def check_environment(environment: Environment) -> tuple[int, ...]:
    """The shape of an observation. It raises `InputError` if the functions do not fit together."""
    for name in ("horizon", "actions"):
        if not isinstance(size := getattr(environment, name), int) or size < 1:
            raise InputError(f"An environment's {name} must be a whole number from 1, not {size}.")
    key = jax.random.key(0)
    task = jax.eval_shape(environment.draw_task, key)
    first, start = _traced(environment.reset, "reset", "observation, state", key, task)
    action = jnp.int32(0) if environment.categorical else jnp.zeros(environment.actions)
    observation, state, reward, done = _traced(
        environment.step, "step", "observation, state, reward, done", key, start, action, task
    )
    if not getattr(first, "shape", ()):
        raise InputError(f"An observation must be an array with an axis, not {_shapes(first)}.")
    for name, before, after in (("observation", first, observation), ("state", start, state)):
        if _shapes(before) != _shapes(after):
            raise InputError(
                f"The {name} has the shape {_shapes(before)} after reset, but {_shapes(after)} "
                "after step."
            )
        if any(map(_is_truncated, jax.tree.leaves(before), jax.tree.leaves(after))):
            raise InputError(f"The {name} has integers after reset, where step gives floats.")
    for name, value in (("reward", reward), ("done flag", done)):
        if _shapes(value) != []:
            raise InputError(f"The {name} must be one number, but has the shape {_shapes(value)}.")
    if environment.goal and (found := _shapes(jax.eval_shape(environment.goal, task))) != [2]:
        raise InputError(f"The goal must have the shape [2], not {found}.")
    return first.shape


def _traced(function: Callable[..., Any], name: str, results: str, *arguments: Any) -> Any:
    found = jax.eval_shape(function, *arguments)
    if not isinstance(found, tuple) or len(found) != results.count(",") + 1:
        raise InputError(f"An environment's {name} must return ({results}).")
    return found


def _shapes(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda array: list(array.shape), tree)


def _is_truncated(before: Any, after: Any) -> bool:
    return jnp.issubdtype(after.dtype, jnp.inexact) > jnp.issubdtype(before.dtype, jnp.inexact)
