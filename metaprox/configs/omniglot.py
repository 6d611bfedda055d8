"""Presets for Omniglot."""

from metaprox.configs.classes import IMAGE_KEYS, classification, on_image_encoder
from metaprox.configs.family import Family
from metaprox.configs.settings import (
    Settings,
    inner,
    interpolation,
    learner,
    model,
    published_adam,
    published_stoch_lwta_ml,
    section,
    train,
)


def _paper(method: str, ways: int, shots: int) -> Settings | None:
    few = ways <= 5
    network = model(widths=(64,) * 4)
    match method:
        case "reptile" | "minibatch_prox":
            solver = (
                inner(rate=1e-3, steps=5, test_steps=50, inner_batch_size=10, test_batch_size=5)
                if few
                else inner(
                    rate=5e-4, steps=10, test_steps=50, inner_batch_size=20, test_batch_size=10
                )
            )
            schedule = train(steps=100_000 if few else 200_000, tasks=5, shots=10)
            return network | solver | learner(inner_optimizer="rms") | interpolation() | schedule
        case "maml" | "fomaml":
            # The published rates, 0.4 and 0.1, are on `ways` times the mean loss.
            solver = (
                inner(rate=0.4 * ways, steps=1, test_steps=3)
                if few
                else inner(rate=0.1 * ways, steps=5, test_steps=5)
            )
            schedule = published_adam(steps=60_000, tasks=32 if few else 16) | train(queries=shots)
            own = learner(transductive=True) if method == "maml" else {}
            protocol = {"eval.protocol": "transductive", "eval.queries": shots}
            return network | model(average_pool=True) | solver | schedule | own | protocol
        case "protonets":
            schedule = train(steps=20_000, tasks=1, ways=60, queries=5)
            return network | model(downsample="valid_max_pool") | schedule
        case "stoch_lwta_ml":
            return published_stoch_lwta_ml(ways, shots)
    return None


# No more parameters than the 54,549 of the StochLWTA-ML slides.
_RECORD = (
    model(activation="stochastic_lwta", widths=(16, 32, 32), depths=(1, 2, 2))
    | model(downsample="max_pool")
    | learner(prox_strength=4.0, folds=2, samples=8)
    | train(steps=48_000, ways=64, shots=1, queries=1, validate_every=8000)
    | train(optimizer="muon", learning_rate=0.015, weight_decay=0.04)
    | section("augment", {"mirrored_classes": True, "shift": 2, "jitter": 0.2})
    | section("eval", {"episodes": 2000, "queries": 1})
)

OMNIGLOT = Family(
    kind="images",
    keys=IMAGE_KEYS,
    best="prox_head",
    common={"data.split": "vinyals", "augment.rotated_classes": True}
    | model(name="conv4", widths=(32,) * 4),
    laptop=classification,
    paper=_paper,
    encoded=on_image_encoder,
    records={"prox_head": lambda ways: _RECORD},
)
