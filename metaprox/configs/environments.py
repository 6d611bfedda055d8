"""Presets for reinforcement learning."""

import dataclasses

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from metaprox.configs.family import Family
from metaprox.configs.settings import Settings, inner, interpolation, learner, model, section, train


def add_policy_keys(config: ConfigDict) -> None:
    """Adds the keys of policies."""
    config.policy = policy = ConfigDict()
    policy.initial_std = 1.0  # Of a Gaussian policy's actions.
    policy.discount = 0.99  # γ in the policy gradient. Scores are undiscounted.
    policy.memory = 1.0  # λ of `PolicyGradient`. At 1, MAML's second derivative is unbiased.
    policy.step_decay = 1.0  # Each adaptation step's rate, as a share of the one before.
    train = config.train
    train.max_kl = placeholder(float)  # Shorten an outer step to this KL between the policies.


def _policy(**values: float) -> dict[str, float]:
    return section("policy", values)


_THROUGH_A_STEP = inner(rate=0.1, steps=1, test_steps=3) | train(learning_rate=5e-3, max_kl=0.05)
_FIRST_ORDER = inner(rate=0.1, steps=3, test_steps=3) | interpolation() | train(tasks=5)
_NAVIGATION: dict[str, Settings] = {
    "maml": _THROUGH_A_STEP,
    "fomaml": _THROUGH_A_STEP,
    "reptile": _FIRST_ORDER,
    "minibatch_prox": _FIRST_ORDER | learner(prox_strength=0.1),
    "finetune": _THROUGH_A_STEP | train(queries=0),
}
_CART_POLE = _NAVIGATION

NAVIGATION = Family(
    kind="environments",
    add_keys=add_policy_keys,
    best="maml",
    common={"data.shots": 20, "eval.queries": 20, "eval.episodes": 200, "eval.curve_episodes": 200}
    | model(widths=(100, 100))
    | _policy(initial_std=0.3, step_decay=0.5)
    | train(tasks=10, queries=20, log_every=10, validation_episodes=50),
    laptop=lambda method, *_: _NAVIGATION.get(method),
    refusal=f"is not one of {', '.join(_NAVIGATION)}, so it cannot learn a policy",
    takes_own="policy",
)
CART_POLE = dataclasses.replace(
    NAVIGATION,
    common={**NAVIGATION.common, **model(widths=(32, 32), activation="tanh")},
    laptop=lambda method, *_: _CART_POLE.get(method),
)
