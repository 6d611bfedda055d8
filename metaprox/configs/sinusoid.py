"""Presets for sinusoid regression."""

from metaprox.configs import base
from metaprox.configs.recipes import (
    Family,
    Settings,
    inner,
    interpolation,
    learner,
    model,
    published_adam,
    published_stoch_lwta_ml,
    stochastic,
    train,
)

# Without a clip, a rare task sends plain SGD on an unbounded activation to infinity.
_LONG_SOLVE = inner(0.01, 24, 128, inner_clip_norm=30.0)
_FIRST_ORDER = _LONG_SOLVE | train(steps=5000, tasks=3, shots=20, queries=0, learning_rate=0.01)
_THROUGH_STEPS = train(steps=5000, learning_rate=5e-3, clip_norm=10.0)
_SECOND_ORDER = _THROUGH_STEPS | inner(0.01, 5, 10, inner_clip_norm=100.0)

REGRESSION: dict[str, Settings] = {
    # Each inner step sees four new points, so the outer step is rewarded for generalising.
    "minibatch_prox": _FIRST_ORDER
    | inner(0.003, 16, 256, inner_batch_size=4, prox_strength=0.02)
    | train(steps=24_000, shots=64, optimizer="muon", weight_decay=0.03)
    | train(validate_every=6000, validation_episodes=200),
    "reptile": _FIRST_ORDER,
    "stoch_lwta_ml": _FIRST_ORDER | stochastic() | inner(0.005, 16, 64) | train(steps=3000),
    "variational_prox": _FIRST_ORDER | learner(learn_variance=False) | train(steps=3000),
    "maml": _SECOND_ORDER,
    "fomaml": _THROUGH_STEPS | _LONG_SOLVE,
    "abml": _SECOND_ORDER | train(steps=1500),
    "platipus": _SECOND_ORDER | learner(initial_step=0.001, kl_weight=0.01) | train(steps=3000),
    "bmaml": _SECOND_ORDER
    | inner(0.04, 5, 10, objective="ensemble", inner_clip_norm=50.0)
    | train(steps=2000),
    # With a stronger pull or less damping, features sharpen until the inner SGD is unstable.
    "imaml": _THROUGH_STEPS
    | _LONG_SOLVE
    | learner(prox_strength=0.1, cg_steps=2, damping=200.0)
    | train(learning_rate=3e-3),
    "anil": _SECOND_ORDER | inner(0.03, 5, 20),
    "meta_sgd": _THROUGH_STEPS | train(steps=20_000, learning_rate=2e-3),
    "meta_lstm": _THROUGH_STEPS
    | learner(inner_steps=5, hidden=4, second_order=True)
    | train(steps=2000, clip_norm=1.0),
    "finetune": inner(0.01, 300, inner_optimizer="adam") | train(steps=500),
    "prox_head": learner(prox_strength=0.1)
    | train(steps=8000, tasks=8, learning_rate=3e-3, clip_norm=1.0),
}

# Four layers and 12 tasks per step halve the validation error. Width does not lower it.
_DEEP = model(widths=(32,) * 4) | train(steps=12_000, tasks=12)


def _laptop(method: str, ways: int, shots: int) -> Settings | None:
    return {**REGRESSION[method], **_DEEP} if method == "minibatch_prox" else REGRESSION.get(method)


def _paper(method: str, ways: int, shots: int) -> Settings | None:
    poster = inner(0.02, 15, 32) | train(steps=30_000, tasks=5, shots=50)
    match method:
        case "minibatch_prox":
            # η = 0.8 and λ = 0.5.
            return poster | interpolation(0.4) | learner(prox_strength=0.5)
        case "reptile":
            return poster | interpolation(0.4)
        case "maml" | "fomaml":
            finn = {"data.family": "finn"} | model(activation="relu")
            return finn | inner(0.01, 1, 10) | published_adam(70_000, 25)
        case "stoch_lwta_ml":
            slides = published_stoch_lwta_ml(1, shots) | model(input_scaling=False)
            return (
                {"data.family": "finn"}
                | slides
                | learner(inner_learning_rate=0.003, inner_clip_norm=30.0)
            )
    return None


SINUSOID = Family(
    add_keys=base.add_sinusoid_keys,
    best="prox_head",
    common={"data.shots": 10, "eval.queries": 200, "eval.episodes": 2000}
    | model(activation="tanh")
    | train(tasks=5, task_chunk=25, queries=20, log_every=200, validation_episodes=500),
    laptop=_laptop,
    paper=_paper,
)
