"""Tasks for a linear model, small enough that the theory's quantities can be computed exactly."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax

from metaprox import Batch, Episode, Model, Output, Solver, Trainer, TrainState, learners

Loss = Callable[[jax.Array, jax.Array], jax.Array]
MOST_INNER_STEPS = 48


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class ObservedTasks:
    """The theory's n observed tasks: `inputs` `[n, K, d]` and `targets` `[n, K]`."""

    inputs: np.ndarray
    targets: np.ndarray

    @classmethod
    def draw(cls, *, tasks: int = 64, rows: int = 40, width: int = 5) -> "ObservedTasks":
        """Noisy linear regressions whose weights scatter around a vector of ones."""
        rng = np.random.default_rng(0)
        inputs = rng.normal(size=(tasks, rows, width))
        weights = 1 + 0.5 * rng.normal(size=(tasks, 1, width))
        return cls(
            inputs=inputs, targets=np.vecdot(inputs, weights) + rng.normal(0, 0.1, (tasks, rows))
        )

    @property
    def curvatures(self) -> np.ndarray:
        """Each task's XᵀX / K, `[n, d, d]`."""
        return self.inputs.mT @ self.inputs / self.inputs.shape[1]

    def sample(self, key: jax.Array) -> Episode:
        """One of the tasks, with all its rows."""
        index = jax.random.randint(key, (), 0, len(self.inputs))
        rows = Batch.from_values(jnp.asarray(self.inputs)[index], jnp.asarray(self.targets)[index])
        return Episode(support=rows, query=jax.tree.map(lambda x: x[:0], rows))


def linear_model(loss: Loss) -> Model:
    """The model x ↦ wᵀx, from w = 0."""
    return Model(
        init=lambda key, inputs: jnp.zeros(inputs.shape[1]),
        apply=lambda params, key, inputs, **_: Output(value=inputs @ params[:, None]),
        loss=loss,
    )


def iterates(
    tasks: ObservedTasks,
    loss: Loss,
    outer_rate: optax.ScalarOrSchedule,
    *,
    strength: float,
    smoothness: float,
    tolerance: float,
    steps: int,
    repeats: int,
) -> np.ndarray:
    """The poster's Algorithm 1 on one task per step: w⁰ to wˢ, `[repeats, steps + 1, d]`."""
    inner = optax.sgd(1 / (smoothness + strength))
    solver = Solver(optimizer=inner, steps=MOST_INNER_STEPS, tolerance=tolerance)
    learner = learners.minibatch_prox(linear_model(loss), solver, prox_strength=strength)
    trainer = Trainer(learner=learner, optimizer=optax.sgd(outer_rate), tasks_per_step=1)

    def path(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        def step(state: TrainState, _: None) -> tuple[TrainState, tuple[jax.Array, jax.Array]]:
            after, metrics = trainer.step(state, key, tasks)
            return after, (state.meta.params, metrics["inner_steps"])

        return jax.lax.scan(step, trainer.init(key, tasks), length=steps + 1)[1]

    paths, inner_steps = jax.jit(jax.vmap(path))(jax.random.split(jax.random.key(0), repeats))
    if inner_steps.max() >= MOST_INNER_STEPS:
        raise RuntimeError("An inner solve ran out of steps before it met the tolerance.")
    return np.asarray(paths, np.float64)


def exponent(x: Sequence[float], y: Sequence[float]) -> float:
    """The p of the least-squares fit y ∝ xᵖ, on logarithmic axes."""
    return float(np.polyfit(np.log(x), np.log(y), 1)[0])
