"""From a config to a model, a learner and an optimiser. The config's floats may be traced."""

import dataclasses
import inspect
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from metaprox import learners, models
from metaprox.configs.base import base_config
from metaprox.configs.methods import METHODS, solver_keys
from metaprox.core import Batch, Learner, Model, Output, Solver, regularizers, with_head
from metaprox.core.types import PyTree, Scalar
from metaprox.errors import InputError
from metaprox.runs.data import DataCard
from metaprox.runs.user_code import find_function
from metaprox.training import TrainState

_LEARNERS = {name: getattr(learners, name) for name in METHODS}
_MODELS = {name: getattr(models, name) for name in ("mlp", "conv4", "resnet12")}
_STOCHASTIC_SAMPLES = 4


def build_learner(config: ConfigDict, card: DataCard, *, outputs: int | None = None) -> Learner:
    """The config's method on the config's network.

    A method's function is given what its signature names: a `model` with a head or a `body`
    without one, `solver`, `test_solver`, `outputs`, `pooled_classes`, and its own config keys.

    Args:
        config: The run's config.
        card: What the run knows of its data.
        outputs: The number of classes it will be used on, if not that of training.
    """
    options = config.learner.to_dict()
    function = find_function(options.pop("name"), _LEARNERS)
    accepted = inspect.signature(function).parameters
    outputs = outputs or card.outputs
    if not _head_fits(outputs, card, accepted, options):
        raise InputError(
            f"{config.learner.name} was trained with a head for {card.outputs} classes, so it "
            f"cannot take {outputs}. These take any number: protonets, matching_nets, prox_head "
            "with learner.learn_anchor=false, and finetune on images."
        )

    offered: dict[str, Any] = {"outputs": card.outputs, "pooled_classes": card.pooled_classes}
    if "model" in accepted:
        offered["model"] = _first_outputs(build_model(config.model, card.outputs), outputs)
    else:
        offered["body"] = build_model(config.model, None)
    if "solver" in accepted or "test_solver" in accepted:
        offered["solver"], offered["test_solver"] = _solvers(options, config.eval.steps)
    if config.eval.steps is not None and "test_solver" not in accepted:
        raise InputError(f"{config.learner.name} has no test solver for eval.steps to change.")
    samples = options.pop("samples", None)
    stochastic = config.model.activation == "stochastic_lwta" or config.model.weights == "gaussian"
    if samples := config.eval.samples or samples or (stochastic and _STOCHASTIC_SAMPLES):
        offered["samples"] = samples
    if "norm_p" in options:
        p, q, name = options.pop("norm_p"), options.pop("norm_q"), options["regularizer"]
        options["regularizer"] = (
            regularizers.lp_norm(p=p, q=q) if name == "lp_norm" else getattr(regularizers, name)
        )
    return _call(function, offered, options, Learner)


def build_model(config: ConfigDict, outputs: int | None) -> Model:
    """The network of a `model` section, with a linear head unless `outputs` is `None`."""
    activation = models.Activation(
        config.activation,
        block_size=config.block_size,
        temperature=config.temperature,
        kl=config.kl,
        kl_weight=config.winner_kl_weight,
    )
    standard = base_config().model.keys()
    offered = {key: config[key] for key in standard}
    offered |= {
        "activation": activation,
        "dtype": None if config.dtype == "float32" else config.dtype,
    }
    own = {key: value for key, value in config.items() if key not in standard}
    model = _call(find_function(config.name, _MODELS), offered, own, Model)
    if config.center:
        model = models.centered(model)
    if outputs is not None:
        model = with_head(model, outputs, zero=config.zero_head)
    if config.weights == "point":
        return model
    return models.gaussian(
        model, initial_std=config.initial_std, kl=config.kl, kl_weight=config.weight_kl_weight
    )


def build_optimizer(config: ConfigDict) -> optax.GradientTransformation:
    """The outer optimiser of a `train` section."""

    def rate(step: Any) -> Scalar:
        done = step / config.steps
        factors = {"constant": 1, "linear": 1 - done, "cosine": jnp.cos(jnp.pi / 2 * done) ** 2}
        return config.learning_rate * factors[config.schedule]

    clips = ((optax.clip, config.clip_value), (optax.clip_by_global_norm, config.clip_norm))
    return optax.chain(
        *(clip(limit) for clip, limit in clips if limit is not None),
        _optimizer(config.optimizer, rate, config.weight_decay),
    )


def named_functions(config: ConfigDict) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The functions that `learner.name` and `model.name` stand for."""
    return find_function(config.learner.name, _LEARNERS), find_function(config.model.name, _MODELS)


def state_shapes(config: ConfigDict, card: DataCard) -> TrainState:
    """The shapes and types of a run's state, found without its data and without compiling."""

    def blank() -> TrainState:
        meta = build_learner(config, card).init(jax.random.key(0), example_support(card))
        optimizer_state = build_optimizer(config.train).init(meta.params)
        return TrainState(meta=meta, optimizer_state=optimizer_state, step=jnp.int32(0))

    return jax.eval_shape(blank)


def example_support(card: DataCard) -> Batch:
    """A support set of the right shapes and types, for finding the shapes of parameters."""
    targets = jnp.zeros((1, card.outputs), bool if card.categorical else float)
    return Batch(inputs=jnp.zeros((1, *card.input_shape)), targets=targets, mask=jnp.ones(1, bool))


def _head_fits(
    outputs: int, card: DataCard, accepted: Collection[str], options: dict[str, Any]
) -> bool:
    """Whether a method with these arguments, trained on `card`, can take `outputs` classes."""
    if options.get("learn_anchor"):
        return outputs == card.outputs
    starts_new_head = "pooled_classes" in accepted and card.pooled_classes is not None
    keeps_head = "model" in accepted or ("outputs" in accepted and not starts_new_head)
    return outputs <= card.outputs or not keeps_head


def _optimizer(name: str, rate: Any, weight_decay: Scalar = 0.0) -> optax.GradientTransformation:
    # An ε under the root keeps second derivatives finite where a gradient is exactly zero.
    match name:
        case "rms":
            return optax.rmsprop(rate, decay=0.999, eps=1e-16, bias_correction=True)
        case "adam":
            return optax.adam(rate, eps_root=1e-16)
        case "adamw":
            return optax.adamw(rate, eps_root=1e-16, weight_decay=weight_decay)
    return optax.sgd(rate, momentum=0.9 if name == "momentum" else None)


def _solvers(options: dict[str, Any], eval_steps: int | None) -> tuple[Solver, Solver]:
    """Takes the solver's keys out of `options`, and builds the training and the test solver."""
    keys = ConfigDict(solver_keys()).to_dict()
    keys |= {key: options.pop(key) for key in keys if key in options}

    def first(*values: Any) -> Any:
        return next(value for value in values if value is not None)

    def optimizer(rate: Scalar) -> optax.GradientTransformation:
        plain, limit = _optimizer(keys["inner_optimizer"], rate), keys["inner_clip_norm"]
        return plain if limit is None else optax.chain(optax.clip_by_global_norm(limit), plain)

    solver = Solver(
        optimizer=optimizer(keys["inner_learning_rate"]),
        steps=keys["inner_steps"],
        batch_size=keys["inner_batch_size"],
        balanced=keys["balanced_batches"],
        tolerance=keys["inner_tolerance"],
        remat=keys["remat"],
        frozen=keys["frozen"],
    )
    test_rate = first(keys["test_learning_rate"], keys["inner_learning_rate"])
    return solver, dataclasses.replace(
        solver,
        optimizer=optimizer(test_rate),
        steps=first(eval_steps, keys["test_steps"], solver.steps),
        batch_size=keys["test_batch_size"],
    )


def _first_outputs(model: Model, count: int) -> Model:
    """`model` with only the first `count` columns of its head in use."""

    def apply(params: PyTree, key: jax.Array, inputs: jax.Array, **mode: Any) -> Output:
        output = model.apply(params, key, inputs, **mode)
        return dataclasses.replace(output, value=output.value[:, :count])

    return dataclasses.replace(model, apply=apply)


def _call(
    function: Callable[..., Any], offered: dict[str, Any], options: dict[str, Any], kind: type
) -> Any:
    """Calls `function` with those of `offered` that it takes, and with all of `options`."""
    name, signature = getattr(function, "__name__", function), inspect.signature(function)
    arguments = {key: value for key, value in offered.items() if key in signature.parameters}
    try:
        signature.bind(**arguments, **options)
    except TypeError as error:
        raise InputError(f"The config does not fit {name}: {error}.") from None
    built = function(**arguments, **options)
    if not isinstance(built, kind):
        raise InputError(
            f"{name} must return a metaprox.{kind.__name__}, not a {type(built).__name__}."
        )
    return built
