"""Presets for reinforcement learning."""

import dataclasses

from metaprox.configs import keys
from metaprox.configs.family import Family
from metaprox.configs.settings import Settings, learner, model, section, train

_ONE_STEP = learner(inner_steps=1) | train(steps=300, tasks=20, max_kl=0.02)
_THREE_STEPS = learner(inner_steps=3) | train(steps=600, tasks=5, queries=0)
# Each method's settings, and its inner rate in navigation.
_METHODS = {
    # The unbiased second derivative is so noisy that on some seeds the starting policy runs away.
    "maml": (_ONE_STEP | section("policy", {"memory": 0.0}), 0.2),
    "fomaml": (_ONE_STEP, 0.1),
    "reptile": (_THREE_STEPS, 0.15),
    "minibatch_prox": (_THREE_STEPS, 0.15),
    "finetune": (_ONE_STEP | train(queries=0), 0.2),
}


def _navigation(method: str, ways: int, shots: int) -> Settings | None:
    if method not in _METHODS:
        return None
    settings, rate = _METHODS[method]
    return settings | learner(inner_learning_rate=rate, test_steps=3)


def _cart_pole(method: str, ways: int, shots: int) -> Settings | None:
    settings = _navigation(method, ways, shots)
    return settings and {**settings, **learner(inner_learning_rate=1.0), **train(steps=200)}


NAVIGATION = Family(
    kind="environments",
    keys=keys.POLICIES,
    best="maml",
    common={"data.shots": 20, "eval.queries": 20, "eval.episodes": 200, "eval.curve_episodes": 200}
    | model(widths=(100, 100))
    | section("policy", {"initial_std": 0.3, "step_decay": 0.5})
    | train(learning_rate=3e-3, queries=20, log_every=10, validation_episodes=50),
    laptop=_navigation,
    refusal=f"is not one of {', '.join(_METHODS)}, so it cannot learn a policy",
    takes_own="policy",
)
CART_POLE = dataclasses.replace(
    NAVIGATION,
    common={**NAVIGATION.common, "policy.step_decay": 1.0}
    | model(widths=(32, 32), activation="tanh")
    | train(learning_rate=5e-3),
    laptop=_cart_pole,
)
