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
    stochastic,
    train,
)


def classification(method: str, ways: int, shots: int) -> Settings:
    """Settings for small images that run in minutes on one core."""
    first_order = (
        inner(3e-3, 5, 10, inner_optimizer="rms", inner_batch_size=2 * ways)
        | interpolation()
        | model(zero_head=True)
        | train(steps=10_000, tasks=2, shots=10)
    )
    second_order = inner(0.4, 1, 3) | train(
        steps=3000, tasks=4, queries=3, learning_rate=5e-3, clip_norm=10.0
    )
    many_ways = train(steps=3000, tasks=1, ways=max(ways, 20), queries=2, learning_rate=5e-3)
    return {
        "minibatch_prox": first_order,
        "reptile": first_order,
        "stoch_lwta_ml": first_order | stochastic(),
        "variational_prox": first_order,
        "maml": second_order,
        "fomaml": second_order | inner(0.4, 2, 3),
        "abml": second_order,
        "platipus": second_order,
        "bmaml": second_order
        | inner(0.4 / (ways * shots), 1, 3, objective="ensemble", particles=3)
        | train(tasks=2),
        "imaml": second_order | inner(0.2, 5, 5, prox_strength=2.0, cg_steps=2) | train(tasks=2),
        "anil": second_order | inner(0.1, 5, 10),
        "meta_sgd": train(steps=3000, tasks=4, queries=3, learning_rate=5e-3, clip_norm=10.0)
        | learner(inner_learning_rate=0.4),
        "meta_lstm": train(steps=2000, tasks=2, queries=3, learning_rate=5e-3, clip_norm=1.0)
        | learner(inner_steps=2, inner_learning_rate=0.3, hidden=4),
        "protonets": many_ways,
        "matching_nets": many_ways,
        "prox_head": many_ways,
        "finetune": many_ways | inner(0.01, 5) | train(shots=1, queries=1),
    }[method]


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
            return published_stoch_lwta_ml(10, 8)
    return None


OMNIGLOT = Family(
    add_keys=base.add_image_keys,
    best="prox_head",
    common={"data.split": "vinyals", "augment.rotated_classes": True}
    | model(name="conv4", widths=(32,) * 4),
    laptop=classification,
    paper=_paper,
)
