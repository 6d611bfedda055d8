"""Presets for sinusoid regression."""

from metaprox.configs import keys
from metaprox.configs.family import Family
from metaprox.configs.methods import METHODS
from metaprox.configs.settings import (
    Settings,
    inner,
    interpolation,
    learner,
    model,
    published_adam,
    published_stoch_lwta_ml,
    train,
)

# Four layers and 12 tasks per step halve the validation error. Width does not lower it.
_RECORD = model(widths=(32,) * 4) | train(steps=12_000, tasks=12)
# The paper says SGD, and gives neither its minibatch nor the tasks of a step. Its η = 0.8 is the
# fraction of the way that the prior moves, as in the authors' code for images.
_POSTER = (
    inner(rate=0.02, steps=15, test_steps=32, inner_batch_size=5)
    | interpolation(rate=0.8)
    | train(steps=30_000, tasks=5, shots=50)
)


def _paper(method: str, ways: int, shots: int) -> Settings | None:
    match method:
        case "minibatch_prox":
            return _POSTER | learner(prox_strength=0.5)
        case "reptile":
            return _POSTER
        case "maml" | "fomaml":
            finn = {"data.family": "finn"} | model(activation="relu")
            return (
                finn
                | inner(rate=0.01, steps=1, test_steps=10)
                | published_adam(steps=70_000, tasks=25)
                | train(queries=shots)
            )
        case "stoch_lwta_ml":
            slides = published_stoch_lwta_ml(1, shots) | model(input_scaling=False)
            return (
                {"data.family": "finn"}
                | slides
                | learner(inner_learning_rate=0.003, inner_clip_norm=30.0)
            )
    return None


def _outliers(method: str, ways: int, shots: int) -> Settings | None:
    """A short `paper` run on which the squared penalty learns nothing, and ℓ2,1 is unharmed."""
    if method not in ("minibatch_prox", "reptile"):
        return None
    settings = _POSTER | train(steps=8000) | learner(inner_batch_size=10)
    robust = learner(prox_strength=0.05, regularizer="l21") if method == "minibatch_prox" else {}
    return settings | robust | {"data.outlier_tasks": 0.05}


SINUSOID = Family(
    kind="sinusoid",
    keys=keys.SINUSOIDS,
    best="prox_head",
    common={"data.shots": 10, "eval.queries": 200, "eval.episodes": 2000}
    | model(activation="tanh")
    | train(tasks=5, task_chunk=25, queries=20, log_every=200, validation_episodes=500),
    laptop=lambda method, ways, shots: METHODS[method].regression,
    paper=_paper,
    records={"minibatch_prox": lambda ways: _RECORD},
    variants={"outliers": _outliers},
)
