"""One record for each method: its config keys, its checks and its default settings.

The method `NAME` is the function `NAME` in `metaprox/learners/NAME.py`.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

from ml_collections import ConfigDict

from metaprox.configs.key import FRACTION, NOT_NEGATIVE, Key, Keys, Role, Rule, one_of, when
from metaprox.configs.keys import OPTIMIZERS
from metaprox.configs.settings import Settings, inner, learner, stochastic, train


@dataclasses.dataclass(frozen=True, kw_only=True)
class Method:
    """All that configs and runs know of a method.

    Attributes:
        keys: Its `learner` keys. Apart from the solver's, they are its function's arguments.
        regression: Its settings for sinusoids and tables; `None` if it only classifies.
        classification: Its settings for images, on top of `episodes`.
        on_encoder: What goes on top of those for an adapter on an encoder's vectors.
        in_groups: What goes on top of them when `data.task_column` makes the tasks.
        in_groups_on_encoder: What goes on top of all three.
        episodes: From the ways to train on and the shots to test on, the settings that follow.
        starting_values: For each key that only says where some parameters start, a regular
            expression of their paths.
        has_network: Whether it uses the `model` keys.
        needs_queries: Whether it trains on queries, and not on support sets alone.
        keeps_posterior: Whether it holds a posterior over the weights itself.
        exact_head: From its `learner` section, whether it takes only as many classes as it was
            trained on. Otherwise a method that is given a head takes at most as many, and any
            other takes any number.
        learned_share: Likewise, the fraction of `Meta.params` that training changes.
    """

    keys: Keys = dataclasses.field(default_factory=dict)
    regression: Settings | None = None
    classification: Settings = dataclasses.field(default_factory=dict)
    on_encoder: Settings = dataclasses.field(default_factory=dict)
    in_groups: Settings = dataclasses.field(default_factory=dict)
    in_groups_on_encoder: Settings = dataclasses.field(default_factory=dict)
    episodes: Callable[[int, int], Settings] = lambda ways, shots: {}
    starting_values: Settings = dataclasses.field(default_factory=dict)
    has_network: bool = True
    needs_queries: bool = True
    keeps_posterior: bool = False
    exact_head: Callable[[ConfigDict], bool] = lambda _: False
    learned_share: Callable[[ConfigDict], float] = lambda _: 1

    def having(self, **changes: Any) -> Self:
        """This record with `changes`, of which keys and settings are added to its own."""
        for name, change in changes.items():
            if isinstance(change, Mapping):
                changes[name] = {**(getattr(self, name) or {}), **change}
        return dataclasses.replace(self, **changes)


SOLVER = {
    "inner_optimizer": Key("sgd", "`rms` is Adam with β₁ = 0.", one_of(*OPTIMIZERS)),
    "inner_learning_rate": Key(0.01, "The rate of the inner steps, on the mean loss."),
    "inner_steps": Key(5, "Steps on each task in training."),
    "inner_batch_size": Key(int, "Rows in a step; by default all.", role=Role.ROWS),
    "balanced_batches": Key(False, "Give every class an equal share of those.", role=Role.ROWS),
    "inner_tolerance": Key(float, "ε in the stopping rule ‖∇g‖² ≤ ε.", NOT_NEGATIVE),
    "inner_clip_norm": Key(float, "Clip each inner gradient to this length."),
    "test_learning_rate": Key(float, "The rate in testing; by default that of training."),
    "test_steps": Key(int, "The steps in testing; by default those of training.", NOT_NEGATIVE),
    "test_batch_size": Key(int, "Rows in a step in testing; by default all.", role=Role.ROWS),
    "remat": Key(False, "Recompute inner steps in the backward pass, to save memory."),
    "frozen": Key(str, "Parameters whose path matches this do not adapt.", role=Role.PATTERN),
}
"""The keys from which the training and the test solver are built."""
_SAMPLES = {
    "samples": Key(int, "Passes in a prediction; 4 for a stochastic network.", role=Role.ROWS)
}
_POOLED = when("learner.pooled_weight", Rule("set", lambda weight: weight is not None))
_STATISTICS = {
    "running_statistics": Key(False, "Normalise tests by averages from training.", role=Role.ROWS)
}
_STRENGTH = Key(1.0, "λ, the pull towards the prior.")
_ANY_STRENGTH = dataclasses.replace(_STRENGTH, allows=NOT_NEGATIVE)
_LP_NORM = when("learner.regularizer", one_of("lp_norm"))
_POSTERIOR = {"initial_std": Key(0.01, "Where the weights' deviations start.")}
_KL_WEIGHT = {"kl_weight": Key(1e-6, "The weight of the KL term.", NOT_NEGATIVE)}


def _one_shot_steps(ways: int, shots: int) -> Settings:
    # Each inner step sees one new image of every class, so from the second on it is a 1-shot test.
    batches = learner(inner_batch_size=ways, balanced_batches=True)
    return batches | train(ways=ways, shots=max(shots, 3))


def _head_alone(rate: float) -> Settings:
    # On an encoder's vectors an adapter learns the few labels by heart, so it stays the identity.
    inner_steps = learner(frozen="/change/", inner_learning_rate=rate)
    return inner_steps | train(frozen="/change/", learning_rate=0.01)


_SOLVER = SOLVER | _SAMPLES
# Without a clip, a rare task sends plain SGD on an unbounded activation to infinity.
_LONG_SOLVE = inner(rate=0.01, steps=24, test_steps=128, inner_clip_norm=30.0)

_FIRST_ORDER = Method(
    keys=_SOLVER,
    regression=_LONG_SOLVE | train(steps=5000, tasks=3, shots=20, queries=0, learning_rate=0.01),
    classification=inner(rate=1.0, steps=3, test_steps=5) | train(steps=5000, tasks=1, queries=0),
    episodes=_one_shot_steps,
    needs_queries=False,
)
_REPTILE = _FIRST_ORDER.having(keys=_STATISTICS)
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
    keys=_SAMPLES,
    classification=train(steps=3000, tasks=1, queries=2),
    episodes=lambda ways, shots: train(ways=ways),
)

METHODS = {
    "minibatch_prox": _REPTILE.having(
        keys={
            "prox_strength": _ANY_STRENGTH.at(0.1),
            "divide_by_strength": Key(True, "Leave λ out of the meta-gradient."),
            "regularizer": Key(
                "squared_l2", "R.", one_of("squared_l2", "l21", "log_l21", "lp_norm")
            ),
            "norm_p": Key(2.0, "p of `lp_norm`.", needs=_LP_NORM),
            "norm_q": Key(2.0, "q of `lp_norm`.", needs=_LP_NORM),
        },
        # Each inner step sees four new points, so the outer step is rewarded for generalising.
        regression=inner(rate=0.003, steps=16, test_steps=256, inner_batch_size=4)
        | learner(prox_strength=0.02)
        | train(steps=24_000, shots=64, optimizer="muon", weight_decay=0.03)
        | train(validate_every=6000, validation_episodes=200),
        classification=train(steps=20_000),
        in_groups_on_encoder=_head_alone(rate=0.05),
    ),
    "stoch_lwta_ml": _REPTILE.having(
        regression=stochastic() | inner(rate=0.005, steps=16, test_steps=64) | train(steps=3000),
        classification=stochastic() | learner(inner_learning_rate=0.5),
    ),
    "reptile": _REPTILE.having(in_groups_on_encoder=_head_alone(rate=0.05)),
    "maml": _SECOND_ORDER.having(
        keys={
            "learn_rates": Key(False, "Learn a rate for each array and step.", role=Role.ROWS),
            "multi_step_until": Key(
                0, "Until this outer step, score every inner step.", NOT_NEGATIVE, role=Role.ROWS
            ),
            "transductive": Key(False, "Train with the queries' own statistics.", role=Role.ROWS),
            **_STATISTICS,
        }
    ),
    "fomaml": _SECOND_ORDER.having(regression=_LONG_SOLVE),
    "abml": _SECOND_ORDER.having(
        starting_values={"initial_std": "/rho$"},
        keys={
            **_KL_WEIGHT,
            **_POSTERIOR,
            "train_samples": Key(1, "Draws of the weights in a training loss."),
            "hyperprior_weight": Key(1e-9, "The weight of the hyperprior.", NOT_NEGATIVE),
            "precision_shape": Key(1.0, "The shape of its Gamma distribution over precisions."),
            "precision_rate": Key(0.01, "The rate of that distribution."),
        },
        regression=train(steps=1500),
        classification=train(steps=1200),
        keeps_posterior=True,
    ),
    "bmaml": _THROUGH_STEPS.having(
        keys={
            **SOLVER,
            "particles": Key(5, "The networks that SVGD moves."),
            "objective": Key("chaser", "The outer loss: `chaser` or `ensemble`."),
            "leader_steps": Key(1, "The further steps of the chaser's leader."),
            "initial_spread": Key(1.0, "How far apart the particles start.", FRACTION),
        },
        regression=inner(rate=0.04, steps=5, test_steps=10, inner_clip_norm=50.0)
        | learner(objective="ensemble")
        | train(steps=2000),
        classification=inner(rate=0.75, steps=1, test_steps=3)
        | learner(objective="ensemble", particles=3, initial_spread=0.1)
        | train(tasks=2),
        on_encoder=train(steps=400),
        keeps_posterior=True,
    ),
    "platipus": _SECOND_ORDER.having(
        starting_values={"initial_std": "/rho/", "initial_step": "/step/"},
        keys={
            **_KL_WEIGHT,
            **_POSTERIOR,
            "initial_step": Key(0.01, "Where the steps to the means start.", NOT_NEGATIVE),
        },
        regression=learner(initial_step=0.001, kl_weight=0.01) | train(steps=3000),
        # With a weaker KL the posterior learns to read the answer off the queries' gradient.
        classification=learner(kl_weight=0.1) | train(tasks=2),
        keeps_posterior=True,
    ),
    "matching_nets": _EMBEDDING.having(
        keys={
            "scale": Key(10.0, "Multiplies the cosines."),
            "full_context": Key(False, "Embed each row in view of the support set."),
            "refinement_steps": Key(3, "The steps of the LSTM that embeds a query so."),
        }
    ),
    "meta_lstm": _THROUGH_STEPS.having(
        keys={
            "inner_steps": SOLVER["inner_steps"].at(12),
            "inner_batch_size": SOLVER["inner_batch_size"],
            "inner_learning_rate": Key(
                0.01, "Where the input gate starts.", Rule("between 0 and 1", lambda x: 0 < x < 1)
            ),
            "hidden": Key(20, "The units of the LSTM."),
            "second_order": Key(False, "Differentiate through the gradients that it is given."),
            **_SAMPLES,
        },
        regression=learner(inner_steps=5, hidden=4, second_order=True)
        | train(steps=2000, clip_norm=1.0),
        classification=learner(inner_steps=2, inner_learning_rate=0.3, hidden=4)
        | train(steps=2500, tasks=3, clip_norm=1.0),
        on_encoder=train(steps=200, tasks=1),
        starting_values={"inner_learning_rate": "gate_bias"},
    ),
    "variational_prox": _FIRST_ORDER.having(
        starting_values={"initial_std": "/rho$"},
        keys={
            "prox_strength": _ANY_STRENGTH.at(1e-5),
            **_POSTERIOR,
            "learn_variance": Key(True, "Adapt and learn the variances too."),
            "natural_gradient": Key(True, "Move the prior by the natural gradient."),
        },
        regression=learner(learn_variance=False) | train(steps=3000),
        classification=learner(learn_variance=False) | train(steps=4000),
        keeps_posterior=True,
        learned_share=lambda own: 1 if own.learn_variance else 0.5,
    ),
    "prox_head": _EMBEDDING.having(
        keys={
            "prox_strength": _STRENGTH,
            "learn_anchor": Key(False, "Learn the head's prior W₀, which is otherwise 0."),
            "fit_anchor": Key(False, "With a task column, start from W₀ and λ as solved for."),
            "kernel": Key("linear", "`rbf` is the classifier's head.", one_of("linear", "rbf")),
            "folds": Key(int, "Train by cross-validating each episode in so many folds."),
            "pooled_weight": Key(float, "The weight of a loss over all classes.", NOT_NEGATIVE),
            "pooled_scale": Key(
                float, "Make that loss's logits cosines, times this.", needs=_POOLED
            ),
            "pooled_positions": Key(
                False,
                "The pooled loss classifies each position of `conv4`'s map.",
                needs=_POOLED + when("model.name", one_of("conv4")),
            ),
            **_STATISTICS,
        },
        regression=learner(prox_strength=0.1)
        | train(steps=8000, tasks=8, learning_rate=3e-3, clip_norm=1.0),
        in_groups=learner(learn_anchor=True),
        in_groups_on_encoder=train(steps=0) | learner(fit_anchor=True),
        starting_values={"prox_strength": "log_strength"},
        exact_head=lambda own: own.learn_anchor,
    ),
    "learned_prior": Method(
        keys={
            "prox_strength": _STRENGTH,
            "members": Key(("linear", "smooth", "warped", "network"), "The processes to mix."),
            "folds": Key(3, "The folds of tasks that weigh them."),
            "fit_steps": Key(45, "The steps that fit each."),
        },
        has_network=False,
        # Endless tasks cannot be fitted at once, so one process is trained on episodes.
        regression=learner(members=("network",), folds=1)
        | train(steps=3000, tasks=8, learning_rate=0.02, clip_norm=1.0),
        in_groups=train(steps=0),
    ),
    "imaml": _THROUGH_STEPS.having(
        keys={
            **_SOLVER,
            "prox_strength": _STRENGTH.at(2.0),
            "cg_steps": Key(5, "The steps of conjugate gradients."),
            "damping": Key(0.0, "Is added to λ in the system that they solve.", NOT_NEGATIVE),
        },
        # An implicit gradient does not see the solver, so it sharpens the features until plain
        # SGD is unstable. Damping would hide that by making it FOMAML's; `rms` withstands it.
        regression=inner(rate=0.004, steps=24, test_steps=128, inner_optimizer="rms")
        | learner(prox_strength=0.3, cg_steps=3, damping=0.3)
        | train(optimizer="adamw", learning_rate=3e-3, weight_decay=0.1),
        # The solve, the damping and the outer rate of the authors' code for Omniglot.
        classification=inner(rate=0.1, steps=16, damping=10.0) | train(tasks=3, learning_rate=1e-3),
    ),
    "anil": _SECOND_ORDER.having(
        regression=inner(rate=0.03, steps=5, test_steps=20),
        classification=inner(rate=0.2, steps=3, test_steps=5) | train(steps=2000),
    ),
    "meta_sgd": _THROUGH_STEPS.having(
        starting_values={"inner_learning_rate": "^rates/"},
        keys={
            "inner_learning_rate": Key(0.01, "Where the learned rates start."),
            "inner_steps": SOLVER["inner_steps"].at(1),
            **_SAMPLES,
        },
        regression=train(steps=20_000, learning_rate=2e-3),
        classification=learner(inner_learning_rate=0.4),
    ),
    "protonets": _EMBEDDING.having(
        keys={"refinements": Key(0, "Rounds of soft k-means on unlabelled rows.", NOT_NEGATIVE)}
    ),
    "finetune": _EMBEDDING.having(
        keys=_SOLVER,
        regression=inner(rate=0.01, steps=300, inner_optimizer="adam") | train(steps=500),
        classification=inner(rate=0.1, steps=3) | train(steps=4000, shots=1, queries=1),
        in_groups_on_encoder=_head_alone(rate=0.01),
        needs_queries=False,
    ),
}


def method_of(name: str) -> Method:
    """The record of a `learner.name`. Of a user's own learner, nothing is assumed."""
    return METHODS.get(name, Method(needs_queries=False))
