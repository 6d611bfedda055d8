"""Presets for the CIFAR and ImageNet subsets, and for one's own images."""

import dataclasses
import functools
from typing import Any

from metaprox.configs import keys
from metaprox.configs.classes import IMAGE_KEYS, classification, in_groups, on_image_encoder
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

_MUON = train(optimizer="muon", learning_rate=0.01, weight_decay=0.08)
_LARGE_EPISODES = learner(prox_strength=4.0, folds=8, running_statistics=True) | train(
    ways=12, shots=4, queries=4
)
# Training on changed images, which ends on plain ones so that its statistics suit a test.
_AUGMENTED = (
    learner(running_statistics=True)
    | {"augment.color": 0.3, "augment.plain_steps": 500}
    | {"eval.episodes": 2000, "eval.checkpoint": "last"}
    | train(schedule="linear", log_every=100)
)
# Mostly a cosine classifier among all the training classes, on two images from each way.
_COSINE = learner(folds=2, pooled_weight=30.0, pooled_scale=10.0)
_COSINE |= train(shots=1, queries=1, optimizer="muon", weight_decay=0.33, checkpoint_every=500)
# A network of this size would learn the training classes by heart, but for their rotations.
_RECORD = (
    model(name="resnet12", widths=(32, 64, 128, 256), activation="leaky_relu")
    | _AUGMENTED
    | _COSINE
    | {"augment.rotated_classes": True, "eval.queries": 5}
    | train(ways=64, learning_rate=0.004)
    | train(steps=15_000, validate_every=15_000, validation_episodes=2000)
)
# What carries over to new classes is fine texture and where it lies: so all 84 pixels, and no
# average over positions.
_MINI_BODY = (
    model(stem=32, widths=(64, 128, 160), depths=(1, 1, 2), downsample="valid_max_pool")
    | model(residual=False, linear_end=True, center=False)
    | _AUGMENTED
    | {"data.image_size": 84, "augment.shift": 8}
    | train(validation_episodes=600)
)
_MINI_RECORD = (
    _MINI_BODY
    | _COSINE
    | learner(pooled_positions=True)
    | train(ways=32, learning_rate=0.003, steps=12_000, validate_every=12_000)
)
_WIDE_NETWORK = model(widths=(32, 64, 128, 256), average_pool=True, feature_length=80.0)
_WIDE_NETWORK |= learner(running_statistics=True)


def _paper(method: str, ways: int, shots: int, *, tiered: bool = False) -> Settings | None:
    many = ways > 10
    match method:
        case "minibatch_prox" | "reptile":
            long = many or (tiered and ways == 10 and shots > 1)
            test_batch = 15 if shots > 1 or ways > 5 or tiered else 5
            if tiered and ways == 5 and shots > 1:
                test_batch = 20
            settings = (
                inner(rate=1e-3, steps=16 if long else 8, test_steps=50, inner_optimizer="rms")
                | learner(inner_batch_size=20 if many else 10, test_batch_size=test_batch)
                | interpolation(rate=0.1 if many and method == "minibatch_prox" else 1.0)
                | train(steps=100_000, tasks=20 if tiered else 5, shots=15)
                | {"eval.protocol": "single_query", "eval.queries": 1, "eval.episodes": 2000}
                | {"eval.checkpoint": "last"}
            )
            if method == "minibatch_prox":
                # The authors' code ignores its λ, and averages over 18 tensors and their entries.
                settings |= learner(prox_strength=2 / (18 * 3 * 3 * 32 * 32))
        case "maml" | "fomaml":
            # The published rate, 0.01, is on `ways` times the mean loss.
            settings = inner(rate=0.01 * ways, steps=5, test_steps=10) | model(
                downsample="valid_max_pool"
            )
            settings |= published_adam(steps=60_000, tasks=4) | train(queries=15, clip_value=10.0)
            settings |= {"eval.protocol": "transductive", "eval.queries": shots}
            if method == "maml":
                settings |= learner(transductive=True)
        case "meta_lstm":
            steps, batch, episodes = (12, 5, 75_000) if shots == 1 else (8, 25, 50_000)
            settings = learner(inner_steps=steps, inner_batch_size=batch)
            settings |= published_adam(steps=episodes, tasks=1) | train(queries=15, clip_norm=0.25)
        case "matching_nets":
            settings = published_adam(steps=75_000, tasks=1) | train(queries=15, learning_rate=1e-4)
            settings |= learner(scale=1.0) | model(widths=(64,) * 4)
        case "stoch_lwta_ml":
            settings = published_stoch_lwta_ml(ways, shots)
        case _:
            return None
    return model(widths=(32,) * 4) | settings | {"augment.flip": False, "augment.shift": 0}


def _photographs(name: str, ways: int, shots: int, *, train_ways: int) -> dict[str, Any]:
    settings = dict(classification(name, ways, shots, train_ways=train_ways))
    if name == "prox_head":
        return settings | _MUON | learner(running_statistics=True)
    # Labels are permuted in every episode, so a starting head's meta-gradient is only noise, which
    # Adam and Muon would scale up until it hides what a photograph's features say.
    adapts_its_head = "inner_optimizer" in METHODS[name].keys and name != "finetune"
    return settings | train(frozen="(^|model/)head/" if adapts_its_head else None)


def _imagenet(name: str, ways: int, shots: int) -> Settings:
    # At 40 pixels an image costs under a quarter as much as at 84, and the budget is in images.
    settings = _photographs(name, ways, shots, train_ways=12) | {"data.image_size": 40}
    settings |= train(steps=10_000)
    if name == "prox_head":
        return settings | _LARGE_EPISODES | train(steps=3000)
    if "learner.balanced_batches" not in settings:
        return settings
    # The 20 ways let one head serve both shapes of the benchmark. A mean loss divides the head's
    # step by the ways, so the rates grow with them.
    most = max(ways, 20)
    solver = inner(rate=0.015 * most, steps=5, test_steps=5, inner_batch_size=most)
    solver |= learner(test_learning_rate=0.02 * ways)
    return settings | solver | _MUON | train(ways=most, shots=max(shots, 5))


def _maml_record(ways: int) -> dict[str, Any]:
    # A head of zeros passes no gradient back, so the body first adapts in the second step.
    most = max(ways, 10)
    return (
        _WIDE_NETWORK
        | inner(rate=most / 1000, steps=2, test_steps=3, test_learning_rate=ways / 1000)
        | train(optimizer="muon", tasks=1, ways=most, queries=2)
    )


def _reptile_record(ways: int) -> dict[str, Any]:
    return (
        _WIDE_NETWORK
        | learner(inner_learning_rate=max(ways, 20) / 2500, test_learning_rate=ways / 4000)
        | train(steps=24_000, validate_every=6000, checkpoint_every=1000)
        | {"augment.color": 0.3, "augment.shift": 5, "augment.jitter": 0.15, "eval.flip": True}
    )


_IMAGENET_RECORDS = {
    "maml": _maml_record,
    "reptile": _reptile_record,
    # The poster's λ for 20 ways.
    "minibatch_prox": lambda ways: _reptile_record(ways) | learner(prox_strength=10.0),
}


def _pretrained(name: str, ways: int, shots: int) -> Settings | None:
    """A short meta-training of a pre-trained body, which a checkout has ready."""
    own = {
        "reptile": {},
        "minibatch_prox": learner(prox_strength=250.0),
        # The deviation is the new head's: times the features' length, it is the noise of a logit.
        # The winners' KL sums over 73,000 blocks, and pulls the same way in every task.
        "stoch_lwta_ml": model(kl="closed_form", initial_std=6e-5, winner_kl_weight=1e-6)
        | train(init_from="experiments/trained/mini_imagenet-stochastic"),
    }
    if name not in own:
        return None
    return (
        dict(_imagenet(name, ways, shots))
        | _MINI_BODY
        # Pre-training leaves small kernels, which need low rates; long features let the head learn.
        | model(feature_length=400.0)
        | learner(inner_learning_rate=max(ways, 20) / 62_500, test_learning_rate=ways / 60_000)
        | learner(test_steps=3)
        | train(init_from="experiments/trained/mini_imagenet-record", learning_rate=1e-4)
        | train(steps=1000, validate_every=1000, checkpoint_every=250)
        | {"eval.curve_episodes": 0}
        | own[name]
    )


def _own_images(name: str, ways: int, shots: int) -> Settings:
    # A user's folder may have no more classes than are tested, so a step gets more tasks instead.
    settings = _photographs(name, ways, shots, train_ways=ways) | train(ways=None, tasks=4)
    if "learner.balanced_batches" in settings:
        return settings | learner(inner_learning_rate=0.04 * ways) | train(steps=4000)
    return settings | train(steps=2000, queries=3) if name == "prox_head" else settings


CIFAR = Family(
    kind="images",
    keys=IMAGE_KEYS,
    best="prox_head",
    common={"eval.queries": 15, "augment.flip": True, "augment.shift": 4}
    | model(name="conv4", widths=(32,) * 4, downsample="max_pool")
    | train(log_every=20, validation_ways=16),
    laptop=classification,
    paper=_paper,
    encoded=on_image_encoder,
    records={"prox_head": lambda ways: _RECORD},
)
MINI = dataclasses.replace(
    CIFAR,
    common={**CIFAR.common, "eval.queries": 5},
    laptop=_imagenet,
    records={"prox_head": lambda ways: _MINI_RECORD, **_IMAGENET_RECORDS},
    variants={"pretrained": _pretrained},
)
TIERED = dataclasses.replace(
    MINI,
    common={**MINI.common, "train.validation_ways": None},
    paper=functools.partial(_paper, tiered=True),
    records=_IMAGENET_RECORDS,
    variants={},
)
IMAGES = Family(
    kind="images",
    keys=IMAGE_KEYS | keys.GROUPS | keys.LABELS,
    best="prox_head",
    common={
        **CIFAR.common,
        "data.drop_copies": True,
        "eval.queries": 3,
        "train.validation_ways": None,
        "augment.flip": False,
        "augment.shift": 2,
    },
    laptop=_own_images,
    grouped=in_groups,
    encoded=on_image_encoder,
)
