"""From a config to a model and a learner. The config's floats may be traced."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from metaprox import learners, models
from metaprox.configs.keys import EVERY_RUN
from metaprox.configs.methods import METHODS, method_of
from metaprox.configs.presets import shipped_keys
from metaprox.configs.user_code import call, find_function, is_own, short_name
from metaprox.core import Batch, Learner, Model, Output, regularizers, with_head
from metaprox.core.sharing import shared_by
from metaprox.core.types import PyTree
from metaprox.errors import InputError
from metaprox.kinds import DataCard
from metaprox.kinds.loading import kind_of
from metaprox.kinds.records import row_type, unpacked
from metaprox.kinds.vectors import after_tuned_blocks
from metaprox.reinforcement import Policy, PolicyGradient, categorical_policy, gaussian_policy
from metaprox.runs.optimizers import build_optimizer, build_solvers
from metaprox.tasks import image_views
from metaprox.training import Trainer, TrainState

_MODELS = {name: f"metaprox.models:{name}" for name in ("mlp", "conv4", "resnet12", "adapter")}
_STOCHASTIC_SAMPLES = 4


def build_learner(config: ConfigDict, card: DataCard, *, outputs: int | None = None) -> Learner:
    """The config's method on the config's network.

    A method's function is given what its signature names: a `model` with a head or a `body`
    without one, `solver`, `test_solver`, `outputs`, `pooled_classes`, and its own config keys; in
    reinforcement learning, a `policy` and its gradient's `estimator`.

    Args:
        config: The run's config.
        card: What the run knows of its data.
        outputs: The number of classes it will be used on, if not that of training.
    """
    options, function = config.learner.to_dict(), _method(config, card)
    del options["name"]
    accepted = inspect.signature(function).parameters
    outputs = outputs or card.outputs
    if not _head_fits(outputs, card, accepted, config.learner):
        raise InputError(
            f"{config.learner.name} was trained with a head for {card.outputs} classes, so it "
            f"cannot take {outputs}. These take any number: protonets, matching_nets, prox_head "
            "with learner.learn_anchor=false, and finetune on images."
        )

    offered: dict[str, Any] = {"outputs": card.outputs, "pooled_classes": card.pooled_classes}
    if "policy" in accepted:
        offered["policy"] = build_policy(config, card)
        offered["estimator"] = PolicyGradient(
            discount=config.policy.discount, memory=config.policy.memory
        )
    elif "model" in accepted:
        offered["model"] = _first_outputs(build_model(config.model, card.outputs, card), outputs)
    else:
        offered["body"] = build_model(config.model, None, card)
    if "solver" in accepted or "test_solver" in accepted:
        solvers = build_solvers(options, config.eval.steps, config.get("policy.step_decay"))
        offered["solver"], offered["test_solver"] = solvers
    if config.eval.steps is not None and "test_solver" not in accepted:
        raise InputError(f"{config.learner.name} has no test solver for eval.steps to change.")
    samples = options.pop("samples", None)
    stochastic = config.model.activation == "stochastic_lwta" or config.model.weights == "gaussian"
    if samples := config.eval.samples or samples or (stochastic and _STOCHASTIC_SAMPLES):
        offered["samples"] = samples
    ends_in_a_map = config.model.name == "conv4" and config.model.widths
    if options.pop("pooled_positions", False) and ends_in_a_map:
        offered["pooled_channels"] = config.model.widths[-1]
    if "norm_p" in options:
        p, q, name = options.pop("norm_p"), options.pop("norm_q"), options["regularizer"]
        options["regularizer"] = (
            regularizers.lp_norm(p=p, q=q) if name == "lp_norm" else getattr(regularizers, name)
        )
    # A method that fits a head keeps statistics itself. An own learner's weights may be any tree.
    by_wrapping = "inner_optimizer" in config.learner and "running_statistics" not in accepted
    keeps_statistics = by_wrapping and options.pop("running_statistics", False)
    if not any(p.kind is p.VAR_KEYWORD for p in accepted.values()):
        # An own learner, or a method's form for policies, need not take all its preset's keys.
        offered |= {
            key: options.pop(key) for key in list(options) if f"learner.{key}" in shipped_keys()
        }
    learner = _call(function, offered, options, Learner)
    if keeps_statistics and config.learner.name in METHODS:
        learner = learners.with_running_statistics(
            lambda model: _call(function, offered | {"model": model}, options, Learner),
            offered["model"],
            rows=config.learner.inner_batch_size,
            weights=lambda params: params["model"] if offered.get("learn_rates") else params,
        )
    if not (card.categorical or card.positions) and jax.default_backend() != "cpu":
        learner = _in_full_precision(learner)
    return learners.over_views(learner, _views(config)) if view_count(config, card) > 1 else learner


def check_running_statistics(config: ConfigDict) -> None:
    """Refuses `learner.running_statistics` for an own learner that would be tested without them."""
    own = config.learner
    if own.name in METHODS or "inner_optimizer" not in own or not own.get("running_statistics"):
        return
    if "running_statistics" not in inspect.signature(find_function(own.name)).parameters:
        raise InputError(
            f"learner.running_statistics is true, but {short_name(own.name)} has no argument of "
            "that name. Add one, and wrap the method in learners.with_running_statistics, or set "
            "learner.running_statistics=false."
        )


def build_trainer(config: ConfigDict, card: DataCard) -> Trainer:
    """The config's trainer, on one device."""
    return Trainer(
        learner=build_learner(config, card),
        optimizer=build_optimizer(config.train),
        tasks_per_step=config.train.tasks,
        chunk_size=config.train.task_chunk,
        frozen=config.train.frozen,
    )


def view_count(config: ConfigDict, card: DataCard) -> int:
    """The views that predictions are averaged over. It refuses those that the images lack."""
    views = _views(config)
    if not any(views.keywords.values()):
        return 1
    return len(jax.eval_shape(views, jax.ShapeDtypeStruct((1, *card.input_shape), jnp.float32)))


def build_model(config: ConfigDict, outputs: int | None, card: DataCard | None = None) -> Model:
    """The network of a `model` section, with a linear head unless `outputs` is `None`."""
    activation = models.Activation(
        config.activation,
        block_size=config.block_size,
        temperature=config.temperature,
        kl=config.kl,
        kl_weight=config.winner_kl_weight,
    )
    own = {key: value for key, value in config.items() if f"model.{key}" not in EVERY_RUN}
    offered = {key: value for key, value in config.items() if key not in own}
    offered |= {
        "activation": activation,
        "dtype": None if config.dtype == "float32" else config.dtype,
    }
    model = _call(find_function(config.name, _MODELS), offered, own, Model)
    if config.tuned_blocks and card:
        model = after_tuned_blocks(model, card, rate=config.tuned_rate, rank=config.tuned_rank)
    if config.center:
        model = models.centered(model)
    if config.feature_length is not None:
        model = models.fixed_length(model, config.feature_length)
    if outputs is not None:
        model = with_head(model, outputs, zero=config.zero_head)
    if config.weights == "point":
        return model
    return models.gaussian(
        model, initial_std=config.initial_std, kl=config.kl, kl_weight=config.weight_kl_weight
    )


def build_policy(config: ConfigDict, card: DataCard) -> Policy:
    """The config's network, as a distribution over the actions of its environment."""
    if "policy" not in config:
        raise InputError(f"Only reinforcement learning has a policy, and not {config.data.name}.")
    model = build_model(config.model, card.outputs, card)
    if card.categorical:
        return categorical_policy(model)
    return gaussian_policy(model, initial_std=config.policy.initial_std)


def named_functions(config: ConfigDict, card: DataCard) -> tuple[Callable[..., Any], ...]:
    """The functions that `learner.name` and `model.name` stand for."""
    return _method(config, card), find_function(config.model.name, _MODELS)


def state_shapes(config: ConfigDict, card: DataCard) -> TrainState:
    """The shapes and types of a run's state, found without its data and without compiling."""

    def blank() -> TrainState:
        trainer = build_trainer(config, card)
        return trainer.start_from(trainer.learner.init(jax.random.key(0), example_support(card)))

    return jax.eval_shape(blank)


def base_weights(config: ConfigDict, card: DataCard) -> list[float]:
    """A few values of each array that an own model reads but no checkpoint holds."""
    if not (is_own(config.model.name) or is_own(config.learner.name)):
        return []
    arrays = shared_by(
        lambda: build_learner(config, card).init(jax.random.key(0), example_support(card))
    )
    places = (
        np.unravel_index(np.linspace(0, x.size - 1, 8, dtype=int), x.shape or 1) for x in arrays
    )
    samples = (
        np.asarray(jnp.atleast_1d(x)[at], float) for x, at in zip(arrays, places, strict=True)
    )
    return [value for sample in samples for value in sample.tolist()]


def example_support(card: DataCard) -> Batch:
    """A support set of the right shapes and types, for finding the shapes of parameters."""
    targets = jnp.zeros((1, card.outputs), bool if card.categorical else float)
    targets = jnp.zeros((1, card.positions), int) if card.positions else targets
    inputs = jax.tree.map(jnp.asarray, unpacked(np.zeros((1, *card.input_shape), row_type(card))))
    return Batch(inputs=inputs, targets=targets, mask=jnp.ones(1, bool))


def _method(config: ConfigDict, card: DataCard) -> Callable[..., Any]:
    module = kind_of(config, card).learners
    return find_function(config.learner.name, {n: f"{module.format(n)}:{n}" for n in METHODS})


def _views(config: ConfigDict) -> functools.partial[jax.Array]:
    options = {key: config.eval[key] for key in ("turn", "flip", "shift") if key in config.eval}
    return functools.partial(image_views, **options)


def _head_fits(outputs: int, card: DataCard, accepted: Collection[str], own: ConfigDict) -> bool:
    """Whether a method with these arguments, trained on `card`, can take `outputs` classes."""
    if method_of(own.name).exact_head(own):
        return outputs == card.outputs
    starts_new_head = "pooled_classes" in accepted and card.pooled_classes is not None
    keeps_head = "model" in accepted or ("outputs" in accepted and not starts_new_head)
    return outputs <= card.outputs or not keeps_head


def _in_full_precision(learner: Learner) -> Learner:
    """An accelerator rounds the factors of a product to 8 or 11 bits, which a regression shows."""

    def precise(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        with jax.default_matmul_precision(jax.default_matmul_precision.value or "highest"):
            return function(*arguments, **options)

    functions = {name: field for name, field in vars(learner).items() if callable(field)}
    wrapped: Any = {name: functools.partial(precise, each) for name, each in functions.items()}
    return dataclasses.replace(learner, **wrapped)


def _first_outputs(model: Model, count: int) -> Model:
    """`model` with only the first `count` columns of its head in use."""

    def apply(params: PyTree, key: jax.Array, inputs: jax.Array, **mode: Any) -> Output:
        output = model.apply(params, key, inputs, **mode)
        return dataclasses.replace(output, value=output.value[..., :count])

    return dataclasses.replace(model, apply=apply)


def _call(
    function: Callable[..., Any], offered: dict[str, Any], options: dict[str, Any], kind: type
) -> Any:
    if not isinstance(built := call(function, offered, options), kind):
        name, found = getattr(function, "__name__", function), type(built).__name__
        raise InputError(f"{name} must return a metaprox.{kind.__name__}, not a {found}.")
    return built
