"""From a config to the outer optimiser and the inner solvers. Its floats may be traced."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.sharding import NamedSharding, PartitionSpec
from ml_collections import ConfigDict

from metaprox.configs.methods import SOLVER
from metaprox.core import Solver
from metaprox.core.paths import by_path, with_leaves
from metaprox.core.types import PyTree, Scalar
from metaprox.layers import rows
from metaprox.training import trust_region


def build_optimizer(config: ConfigDict) -> optax.GradientTransformation:
    """The outer optimiser of a `train` section."""

    def rate(step: Any) -> Scalar:
        done = step / config.steps
        factors = {"constant": 1, "linear": 1 - done, "cosine": jnp.cos(jnp.pi / 2 * done) ** 2}
        return config.learning_rate * factors[config.schedule]

    clips = ((optax.clip, config.clip_value), (optax.clip_by_global_norm, config.clip_norm))
    return optax.chain(
        *(clip(limit) for clip, limit in clips if limit is not None),
        _sparing_deviations(_optimizer(config.optimizer, rate, config.weight_decay)),
        *([] if config.get("max_kl") is None else [trust_region(config.max_kl)]),
    )


def build_solvers(
    options: dict[str, Any], eval_steps: int | None, decay: Scalar | None = None
) -> tuple[Solver, Solver]:
    """Takes the solver's keys out of `options`, and builds the training and the test solver.

    With a `decay`, step k of each task has the rate times decayᵏ.
    """
    keys = {name: options.pop(name, key.value) for name, key in SOLVER.items()}

    def first(*values: Any) -> Any:
        return next(value for value in values if value is not None)

    def optimizer(rate: Scalar) -> optax.GradientTransformation:
        schedule = rate if decay is None else lambda step: rate * decay**step
        plain, limit = _optimizer(keys["inner_optimizer"], schedule), keys["inner_clip_norm"]
        return plain if limit is None else optax.chain(optax.clip_by_global_norm(limit), plain)

    solver = Solver(
        optimizer=optimizer(keys["inner_learning_rate"]),
        steps=keys["inner_steps"],
        batch_size=keys["inner_batch_size"],
        balanced=keys["balanced_batches"],
        tolerance=keys["inner_tolerance"],
        remat=keys["remat"],
        frozen=keys["frozen"],
        restart=decay is not None,
    )
    test_rate = first(keys["test_learning_rate"], keys["inner_learning_rate"])
    return solver, dataclasses.replace(
        solver,
        optimizer=optimizer(test_rate),
        steps=first(eval_steps, keys["test_steps"], solver.steps),
        batch_size=keys["test_batch_size"],
    )


def _optimizer(name: str, rate: Any, weight_decay: Scalar = 0.0) -> optax.GradientTransformation:
    # An ε under the root keeps second derivatives finite where a gradient is exactly zero.
    match name:
        case "rms":
            return optax.rmsprop(rate, decay=0.999, eps=1e-16, bias_correction=True)
        case "adam":
            return optax.adam(rate, eps_root=1e-16)
        case "adamw":
            return optax.adamw(rate, eps_root=1e-16, weight_decay=weight_decay)
        case "muon":
            muon = optax.contrib.muon(
                rate,
                beta=0.9,
                weight_decay=weight_decay,
                consistent_rms=0.2,  # Updates as large as Adam's, so that one rate serves both.
                muon_weight_dimension_numbers=lambda params: jax.tree.map(_as_matrix, params),
            )
            return muon._replace(
                update=lambda gradient, *rest, **extra: muon.update(
                    jax.tree.map(_by_columns, gradient), *rest, **extra
                )
            )
    return optax.sgd(rate, momentum=0.9 if name == "momentum" else None)


def _sparing_deviations(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """Hides each Gaussian's ρ from weight decay, which would pull it to 0, and so σ up to 0.69.

    Optax's own mask would change the optimiser's state, which stored checkpoints hold.
    """

    def update(gradient: PyTree, state: Any, params: PyTree, **extra: Any) -> Any:
        shown = [0 * x if "rho" in path.split("/") else x for path, x in by_path(params).items()]
        return optimizer.update(gradient, state, with_leaves(params, shown), **extra)

    return optimizer._replace(update=update)


def _as_matrix(weights: jax.Array) -> optax.contrib.MuonDimensionNumbers | None:
    """How Muon reads a kernel: all other axes against the last. Vectors are left to Adam."""
    *inputs, outputs = range(max(weights.ndim, 1))
    return optax.contrib.MuonDimensionNumbers(tuple(inputs), outputs) if inputs else None


def _by_columns(gradient: jax.Array) -> jax.Array:
    """Has devices that share a task's rows share Muon's large products too, and not repeat them."""
    mesh = rows.offered_mesh()
    if mesh is None or gradient.size < 100_000 or gradient.shape[-1] % mesh.size:
        return gradient
    columns = PartitionSpec(*[None] * (gradient.ndim - 1), mesh.axis_names)
    return jax.lax.with_sharding_constraint(gradient, NamedSharding(mesh, columns))
