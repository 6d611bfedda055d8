"""The budgets of the studies. Within a table, every method gets the same one."""

import dataclasses

import metaprox
from study.lab import Arm, Lab

SLIDES_DATASETS = ("omniglot", "cifar_fs", "mini_imagenet")
POSTER_DATASETS = ("cifar_fs", "mini_imagenet", "tiered_imagenet")
NAMES = {
    "matching_nets": "Matching Nets",
    "meta_lstm": "LSTM meta-learner",
    "maml": "MAML",
    "fomaml": "FOMAML",
    "reptile": "Reptile",
    "abml": "ABML",
    "bmaml": "BMAML",
    "platipus": "PLATIPUS",
    "stoch_lwta_ml": "StochLWTA-ML",
    "minibatch_prox": "MinibatchProx",
}
NETWORKS = ("convolutional", "dense")
INNER_RATE = "learner.inner_learning_rate"

_FIRST_ORDER = ("reptile", "minibatch_prox", "stoch_lwta_ml")
_CLASSES_PER_STEP = 20
_DENSE_FACTOR = 4  # A dense network's steps cost so little that it gets this many times more.
_SLIDES_STEPS = {"platipus": 333_600, "bmaml": 301_800, "abml": 138_000}


def ways_of(lab: Lab) -> int:
    """The slides' episodes have 20 ways on Omniglot, and 5 elsewhere."""
    return 20 if lab.dataset == "omniglot" else 5


def describe(lab: Lab, ways: int | None = None) -> str:
    """A sentence on the data and the budget of `classifier`."""
    data = f"`{lab.dataset}`, {ways or ways_of(lab)}-way"
    if lab.published:
        return f"{data}, on the published schedules, with 2,000 test episodes."
    return (
        f"{data}. A convolutional network trains for {_steps(lab):,} outer steps of 60 images, "
        "and one model serves every number of shots. It is tested on 250 episodes of 2 queries "
        "per class."
    )


def source_of_published(lab: Lab) -> str:
    """Says which dataset the published figures beside ours are for."""
    stand_in = lab.dataset == "cifar_fs"
    return "Published figures are for mini-ImageNet, so only their order compares." * stand_in


def classifier(lab: Lab, method: str, *, ways: int | None = None, shots: int = 1) -> Arm:
    """`method` on a convolutional network. Only the published budget trains for the `shots`."""
    ways = ways or ways_of(lab)
    if lab.published:
        return _published(f"{lab.dataset}:{method},{ways}w{shots}s", method)
    steps = _steps(lab)
    settings: dict[str, float] = {
        "train.steps": steps,
        "train.tasks": max(_CLASSES_PER_STEP // ways, 1),
        "train.ways": ways,
        "train.validate_every": steps,
        "train.validation_episodes": 100,
        "eval.episodes": 250,
        "eval.queries": 2,
    }
    if method in _FIRST_ORDER:
        settings |= {"train.shots": 3, "learner.inner_batch_size": ways}
    else:
        settings |= {"train.shots": 1, "train.queries": 2}
    if method not in ("matching_nets", "meta_lstm"):
        settings[INNER_RATE] = 0.8 if ways >= 20 else 0.4
    tuned = "train.learning_rate" if method == "matching_nets" else INNER_RATE
    return Arm(f"{lab.dataset}:{method},{ways}w1s", settings, tuned=tuned)


def dense_classifier(lab: Lab, method: str, *, shots: int = 1) -> Arm:
    """`classifier` on the slides' two dense layers, of 32 and 16 units."""
    arm = classifier(lab, method, shots=shots)
    steps = arm.settings.get("train.steps", 60_000) * (1 if lab.published else _DENSE_FACTOR)
    network = {"model.name": "mlp", "model.widths": (32, 16), "model.input_scaling": True}
    return arm | network | {"train.steps": steps, "train.validate_every": steps}


def stoch_lwta_ml(lab: Lab, network: str, *, shots: int = 1) -> Arm:
    """StochLWTA-ML on one of `NETWORKS`."""
    build = dense_classifier if network == "dense" else classifier
    arm = build(lab, "stoch_lwta_ml", shots=shots)
    if lab.published and network != "dense":
        return arm | {"model.name": "conv4", "model.widths": (32,) * 4}
    return arm


def slides_regressor(lab: Lab, method: str, family: str) -> Arm:
    """`method` on the slides' sinusoids, with two hidden layers of 64 units."""
    steps = 60_000 if lab.published else 2000
    settings = {
        "data.family": family,
        "model.widths": (64, 64),
        "train.steps": steps,
        "train.tasks": 4,
        "train.validate_every": steps // 10,
        "train.validation_episodes": 100,
        "eval.episodes": 1000,
        "eval.queries": 100,
    }
    first_order = method in _FIRST_ORDER
    settings |= {"train.shots": 20} if first_order else {"train.shots": 10, "train.queries": 10}
    return Arm(f"sinusoid:{method}", settings, tuned=INNER_RATE)


def _steps(lab: Lab) -> int:
    return 1500 if lab.dataset == "omniglot" else 1000


def _published(preset: str, method: str) -> Arm:
    test = {"eval.episodes": 2000, "eval.queries": 1, "eval.protocol": "support"}
    arm = Arm(f"{preset},paper", test, seeds=1)
    try:
        metaprox.preset(arm.preset)
    except metaprox.InputError:  # Only the number of steps was published.
        steps = _SLIDES_STEPS.get(method, 60_000)
        return dataclasses.replace(arm, preset=preset) | {"train.steps": steps}
    return arm
