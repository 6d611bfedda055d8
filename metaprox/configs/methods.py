"""One record for each method: its config keys, its checks and its default settings.

The method `NAME` is the function `NAME` in `metaprox/learners/NAME.py`.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from metaprox.configs.settings import Settings, inner, learner, stochastic, train


@dataclasses.dataclass(frozen=True, kw_only=True)
class Method:
    """All that configs and runs know of a method.

    Attributes:
        keys: The defaults of its `learner` keys; a type stands for an unset key of that type.
            Apart from the solver's, they are its function's arguments.
        regression: Its settings for sinusoids and tables; `None` if it only classifies.
        classification: Its settings for images, on top of `episodes`.
        episodes: From the ways to train on and the shots to test on, the settings that follow.
        starting_values: For each key that only says where some parameters start, a regular
            expression of their paths.
        idle_keys: Keys that it accepts and has no use for, since programs that set them get it as
            their dataset's default method.
        needs_queries: Whether it trains on queries, and not on support sets alone.
        keeps_posterior: Whether it holds a posterior over the weights itself.
        objection: From its `learner` section, why that cannot work, if it cannot.
        exact_head: Likewise, whether it takes only as many classes as it was trained on. Otherwise
            a method that is given a head takes at most as many, and any other takes any number.
        learned_share: Likewise, the fraction of `Meta.params` that training changes.
    """

    keys: Settings = dataclasses.field(default_factory=dict)
    regression: Settings | None = None
    classification: Settings = dataclasses.field(default_factory=dict)
    episodes: Callable[[int, int], Settings] = lambda ways, shots: {}
    starting_values: Settings = dataclasses.field(default_factory=dict)
    idle_keys: Settings = dataclasses.field(default_factory=dict)
    needs_queries: bool = True
    keeps_posterior: bool = False
    objection: Callable[[ConfigDict], str | None] = lambda _: None
    exact_head: Callable[[ConfigDict], bool] = lambda _: False
    learned_share: Callable[[ConfigDict], float] = lambda _: 1

    def having(self, **changes: Any) -> Self:
        """This record with `changes`, of which keys and settings are added to its own."""
        for name in changes.keys() & {"keys", "regression", "classification"}:
            changes[name] = {**(getattr(self, name) or {}), **changes[name]}
        return dataclasses.replace(self, **changes)

    def section(self) -> ConfigDict:
        """Its keys, as the `learner` section of a new config."""
        keys = {**self.keys, **self.idle_keys}.items()
        return ConfigDict({k: placeholder(v) if isinstance(v, type) else v for k, v in keys})


def solver_keys() -> dict[str, Any]:
    """The keys from which the training and the test solver are built."""
    return {
        "inner_optimizer": "sgd",  # `sgd`, `rms` (Adam with β₁ = 0), `adam` or `momentum`.
        "inner_learning_rate": 0.01,  # On the mean loss.
        "inner_steps": 5,  # Steps per task in training.
        "inner_batch_size": int,  # By default all support rows.
        "balanced_batches": False,  # Give every class an equal share of each minibatch.
        "inner_tolerance": float,  # ε in the stopping rule ‖∇g‖² ≤ ε.
        "inner_clip_norm": float,  # Clip each inner gradient to this length.
        "test_learning_rate": float,  # By default `inner_learning_rate`.
        "test_steps": int,  # By default `inner_steps`.
        "test_batch_size": int,  # By default all support rows.
        "remat": False,  # Recompute inner steps in the backward pass, to save memory.
        "frozen": str,  # A regular expression of parameter paths not to adapt.
    }


def _divides_by_strength(own: ConfigDict) -> str | None:
    zero = own.prox_strength == 0
    return "divides by learner.prox_strength, so it must be more than 0" if zero else None


def _rate_is_a_gate(own: ConfigDict) -> str | None:
    high = own.inner_learning_rate >= 1
    return "has a gate for a rate: learner.inner_learning_rate must be below 1" if high else None


def _one_shot_steps(ways: int, shots: int) -> Settings:
    # Each inner step sees one new image of every class, so from the second on it is a 1-shot test.
    batches = learner(inner_batch_size=ways, balanced_batches=True)
    return batches | train(ways=ways, shots=max(shots, 3))


_SOLVER = solver_keys() | {"samples": int}
# Without a clip, a rare task sends plain SGD on an unbounded activation to infinity.
_LONG_SOLVE = inner(rate=0.01, steps=24, test_steps=128, inner_clip_norm=30.0)

_FIRST_ORDER = Method(
    keys=_SOLVER,
    regression=_LONG_SOLVE | train(steps=5000, tasks=3, shots=20, queries=0, learning_rate=0.01),
    classification=inner(rate=1.0, steps=3, test_steps=5) | train(steps=5000, tasks=1, queries=0),
    episodes=_one_shot_steps,
    needs_queries=False,
)
_REPTILE = _FIRST_ORDER.having(keys={"running_statistics": False})
_THROUGH_STEPS = Method(
    regression=train(steps=5000, learning_rate=5e-3, clip_norm=10.0),
    classification=train(steps=1500, tasks=4, queries=3, clip_norm=10.0),
)
_SECOND_ORDER = _THROUGH_STEPS.having(
    keys=_SOLVER,
    regression=inner(rate=0.01, steps=5, test_steps=10, inner_clip_norm=100.0),
    classification=inner(rate=0.4, steps=1, test_steps=3),
)
_EMBEDDING = Method(
    keys={"samples": int},
    classification=train(steps=3000, tasks=1, queries=2),
    episodes=lambda ways, shots: train(ways=ways),
)

METHODS = {
    "minibatch_prox": _REPTILE.having(
        keys={"prox_strength": 0.1, "divide_by_strength": True}
        | {"regularizer": "squared_l2", "norm_p": 2.0, "norm_q": 2.0},
        # Each inner step sees four new points, so the outer step is rewarded for generalising.
        regression=inner(rate=0.003, steps=16, test_steps=256, inner_batch_size=4)
        | learner(prox_strength=0.02)
        | train(steps=24_000, shots=64, optimizer="muon", weight_decay=0.03)
        | train(validate_every=6000, validation_episodes=200),
        classification=train(steps=20_000),
    ),
    "stoch_lwta_ml": _REPTILE.having(
        regression=stochastic() | inner(rate=0.005, steps=16, test_steps=64) | train(steps=3000),
        classification=stochastic() | learner(inner_learning_rate=0.5),
    ),
    "reptile": _REPTILE,
    "maml": _SECOND_ORDER.having(
        keys={"learn_rates": False, "multi_step_until": 0, "transductive": False}
        | {"running_statistics": False}
    ),
    "fomaml": _SECOND_ORDER.having(regression=_LONG_SOLVE),
    "abml": _SECOND_ORDER.having(
        starting_values={"initial_std": "/rho$"},
        keys={"kl_weight": 1e-6, "initial_std": 0.01, "train_samples": 1}
        | {"hyperprior_weight": 1e-9, "precision_shape": 1.0, "precision_rate": 0.01},
        regression=train(steps=1500),
        classification=train(steps=1200),
        keeps_posterior=True,
    ),
    "bmaml": _THROUGH_STEPS.having(
        keys=solver_keys()
        | {"particles": 5, "objective": "chaser", "leader_steps": 1, "initial_spread": 1.0},
        regression=inner(rate=0.04, steps=5, test_steps=10, inner_clip_norm=50.0)
        | learner(objective="ensemble")
        | train(steps=2000),
        classification=inner(rate=0.75, steps=1, test_steps=3)
        | learner(objective="ensemble", particles=3, initial_spread=0.1)
        | train(tasks=2),
        keeps_posterior=True,
    ),
    "platipus": _SECOND_ORDER.having(
        starting_values={"initial_std": "/rho/", "initial_step": "/step/"},
        keys={"kl_weight": 1e-6, "initial_std": 0.01, "initial_step": 0.01},
        regression=learner(initial_step=0.001, kl_weight=0.01) | train(steps=3000),
        # With a weaker KL the posterior learns to read the answer off the queries' gradient.
        classification=learner(kl_weight=0.1) | train(tasks=2),
        keeps_posterior=True,
    ),
    "matching_nets": _EMBEDDING.having(
        keys={"scale": 10.0, "full_context": False, "refinement_steps": 3}
    ),
    "meta_lstm": _THROUGH_STEPS.having(
        keys={"inner_steps": 12, "inner_batch_size": int, "inner_learning_rate": 0.01}
        | {"hidden": 20, "second_order": False, "samples": int},
        regression=learner(inner_steps=5, hidden=4, second_order=True)
        | train(steps=2000, clip_norm=1.0),
        classification=learner(inner_steps=2, inner_learning_rate=0.3, hidden=4)
        | train(steps=2500, tasks=3, clip_norm=1.0),
        starting_values={"inner_learning_rate": "gate_bias"},
        objection=_rate_is_a_gate,
    ),
    "variational_prox": _FIRST_ORDER.having(
        starting_values={"initial_std": "/rho$"},
        keys={"prox_strength": 1e-5, "initial_std": 0.01}
        | {"learn_variance": True, "natural_gradient": True},
        regression=learner(learn_variance=False) | train(steps=3000),
        classification=learner(learn_variance=False) | train(steps=4000),
        keeps_posterior=True,
        learned_share=lambda own: 1 if own.learn_variance else 0.5,
    ),
    "prox_head": _EMBEDDING.having(
        keys={"prox_strength": 1.0, "learn_anchor": False}
        | {"folds": int, "running_statistics": False, "pooled_weight": float},
        regression=learner(prox_strength=0.1)
        | train(steps=8000, tasks=8, learning_rate=3e-3, clip_norm=1.0),
        objection=_divides_by_strength,
        starting_values={"prox_strength": "log_strength"},
        exact_head=lambda own: own.learn_anchor,
    ),
    "learned_prior": Method(
        keys={"prox_strength": 1.0, "members": ("linear", "smooth", "warped", "network")}
        | {"folds": 3, "fit_steps": 45},
        idle_keys={"learn_anchor": True, "running_statistics": False, "samples": int},
        # Endless tasks cannot be fitted at once, so one process is trained on episodes.
        regression=learner(members=("network",), folds=1)
        | train(steps=3000, tasks=8, learning_rate=0.02, clip_norm=1.0),
        objection=_divides_by_strength,
    ),
    "imaml": _THROUGH_STEPS.having(
        keys=_SOLVER | {"prox_strength": 2.0, "cg_steps": 5, "damping": 0.0},
        # An implicit gradient does not see the solver, so it sharpens the features until plain
        # SGD is unstable. Damping would hide that by making it FOMAML's; `rms` withstands it.
        regression=inner(rate=0.004, steps=24, test_steps=128, inner_optimizer="rms")
        | learner(prox_strength=0.3, cg_steps=3, damping=0.3)
        | train(optimizer="adamw", learning_rate=3e-3, weight_decay=0.1),
        # The solve, the damping and the outer rate of the authors' code for Omniglot.
        classification=inner(rate=0.1, steps=16, damping=10.0) | train(tasks=3, learning_rate=1e-3),
        objection=_divides_by_strength,
    ),
    "anil": _SECOND_ORDER.having(
        regression=inner(rate=0.03, steps=5, test_steps=20),
        classification=inner(rate=0.2, steps=3, test_steps=5) | train(steps=2000),
    ),
    "meta_sgd": _THROUGH_STEPS.having(
        starting_values={"inner_learning_rate": "^rates/"},
        keys={"inner_learning_rate": 0.01, "inner_steps": 1, "samples": int},
        regression=train(steps=20_000, learning_rate=2e-3),
        classification=learner(inner_learning_rate=0.4),
    ),
    "protonets": _EMBEDDING.having(keys={"refinements": 0}),
    "finetune": _EMBEDDING.having(
        keys=_SOLVER,
        regression=inner(rate=0.01, steps=300, inner_optimizer="adam") | train(steps=500),
        classification=inner(rate=0.1, steps=3) | train(steps=4000, shots=1, queries=1),
        needs_queries=False,
    ),
}


def method_of(name: str) -> Method:
    """The record of a `learner.name`. Of a user's own learner, nothing is assumed."""
    return METHODS.get(name, Method(needs_queries=False))


def options_of(section: ConfigDict) -> dict[str, Any]:
    """The keys of a `learner` section that are for its function: all but the name and idle ones."""
    left_out = ("name", *method_of(section.name).idle_keys)
    return {key: value for key, value in section.to_dict().items() if key not in left_out}
