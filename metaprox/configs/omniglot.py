"""Presets for Omniglot."""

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
    section,
    stochastic,
    train,
)


def classification(method: str, ways: int, shots: int, *, train_ways: int = 20) -> Settings:
    """Settings that run in minutes on one core, for a network with about 128 features."""
    # Each inner step sees one new image of every class, so from the second on it is a one-shot
    # test. Training on more ways than are tested makes each image teach more.
    many = max(ways, train_ways)
    first_order = inner(1.0, 3, 5, inner_batch_size=many, balanced_batches=True) | train(
        steps=5000, tasks=1, ways=many, shots=max(shots, 3), queries=0
    )
    through_steps = train(steps=1500, tasks=4, queries=3, clip_norm=10.0)
    second_order = through_steps | inner(0.4, 1, 3)
    embedding = train(steps=3000, tasks=1, ways=many, queries=2)
    return (
        {
            "minibatch_prox": first_order | train(steps=20_000),
            "reptile": first_order,
            "stoch_lwta_ml": first_order | stochastic() | learner(inner_learning_rate=0.5),
            "variational_prox": first_order | learner(learn_variance=False) | train(steps=4000),
            "maml": second_order,
            "fomaml": second_order,
            "abml": second_order | train(steps=1200),
            # With a weaker KL the posterior learns to read the answer off the queries' gradient.
            "platipus": second_order | learner(kl_weight=0.1) | train(tasks=2),
            "bmaml": second_order
            | learner(inner_learning_rate=0.75, objective="ensemble")
            | learner(particles=3, initial_spread=0.1)
            | train(tasks=2),
            "imaml": through_steps
            | inner(0.25, 3, prox_strength=0.5, cg_steps=2, damping=30.0)
            | train(tasks=3),
            "anil": through_steps | inner(0.2, 3, 5) | train(steps=2000),
            "meta_sgd": through_steps | learner(inner_learning_rate=0.4),
            "meta_lstm": through_steps
            | learner(inner_steps=2, inner_learning_rate=0.3, hidden=4)
            | train(steps=2500, tasks=3, clip_norm=1.0),
            "protonets": embedding,
            "matching_nets": embedding,
            "prox_head": embedding,
            "finetune": embedding | inner(0.1, 3) | train(shots=1, queries=1, steps=4000),
        }[method]
        | model(center=True, zero_head=True)
        | train(learning_rate=5e-3)
    )


def _paper(method: str, ways: int, shots: int) -> Settings | None:
    few = ways <= 5
    network = model(widths=(64,) * 4)
    match method:
        case "reptile" | "minibatch_prox":
            solver = (
                inner(1e-3, 5, 50, inner_batch_size=10, test_batch_size=5)
                if few
                else inner(5e-4, 10, 50, inner_batch_size=20, test_batch_size=10)
            )
            schedule = train(steps=100_000 if few else 200_000, tasks=5, shots=10)
            return network | solver | learner(inner_optimizer="rms") | interpolation() | schedule
        case "maml" | "fomaml":
            # The published rates, 0.4 and 0.1, are on `ways` times the mean loss.
            solver = inner(0.4 * ways, 1, 3) if few else inner(0.1 * ways, 5, 5)
            schedule = published_adam(60_000, 32 if few else 16) | train(queries=shots)
            own = learner(transductive=True) if method == "maml" else {}
            protocol = {"eval.protocol": "transductive"}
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
    add_keys=base.add_image_keys,
    best="prox_head",
    common={"data.split": "vinyals", "augment.rotated_classes": True}
    | model(name="conv4", widths=(32,) * 4),
    laptop=classification,
    paper=_paper,
    record=_RECORD,
)
