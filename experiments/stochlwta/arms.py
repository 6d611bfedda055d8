"""The rows of the slides' tables, at both budgets."""

import dataclasses

import metaprox
from study.claims import SEEDS
from study.lab import INNER_RATE, Arm, Lab

DATASETS = ("omniglot", "mini_imagenet")
NETWORKS = ("convolutional", "dense")
# Accuracy at 1 and 5 shots. Where the slides' authors ran a method themselves, these are theirs.
PUBLISHED = {
    "omniglot": {
        "matching_nets": (93.80, 98.50),
        "maml": (95.47, 98.60),
        "reptile": (87.98, 96.35),
        "abml": (90.21, 93.39),
        "bmaml": (96.92, 98.11),
        "platipus": (94.35, 98.30),
        "stoch_lwta_ml": (97.79, 98.97),
    },
    "mini_imagenet": {
        "matching_nets": (43.56, 55.31),
        "meta_lstm": (43.44, 60.60),
        "maml": (48.57, 62.87),
        "reptile": (46.83, 62.40),
        "abml": (44.23, 52.12),
        "bmaml": (53.10, 64.80),
        "platipus": (49.97, 63.13),
        "stoch_lwta_ml": (54.11, 66.70),
    },
}

_FIRST_ORDER = ("reptile", "stoch_lwta_ml")
# On Omniglot: outer steps for at least ten minutes of a fast core.
_CPU_STEPS = {"maml": 30_000, "fomaml": 45_000, "abml": 20_000, "bmaml": 12_000, "platipus": 12_000}
_SLIDES_STEPS = {"platipus": 333_600, "bmaml": 301_800, "abml": 138_000}


def ways_of(lab: Lab) -> int:
    """The slides' episodes have 20 ways on Omniglot, and 5 elsewhere."""
    return 20 if lab.dataset == "omniglot" else 5


def describe(lab: Lab) -> str:
    """A sentence on the data and the budget of `classifier`."""
    data = f"`{lab.dataset}`, {ways_of(lab)}-way"
    if lab.published:
        return f"{data}, on the published schedules, with 2,000 test episodes."
    return (
        f"{data}. A convolutional network trains for ten core-minutes or more, and one model "
        "serves both numbers of shots. It is tested on 1,000 episodes of 2 queries per class."
    )


def classifier(lab: Lab, method: str, *, shots: int = 1, seeds: int = SEEDS) -> Arm:
    """`method` on a convolutional network. Only the published budget trains for the `shots`."""
    if lab.published:
        arm = _published(f"{lab.dataset}:{method},{ways_of(lab)}w{shots}s", method)
        convolutional = {"model.name": "conv4", "model.widths": (32,) * 4}
        return arm | convolutional if method == "stoch_lwta_ml" else arm
    settings: dict[str, object] = {"eval.episodes": 1000, "eval.queries": 2, "train.steps": 10_000}
    if lab.dataset == "omniglot":
        # The published baselines' network, and 60 images a step for every method.
        settings |= {"model.widths": (64,) * 4, "train.tasks": 1}
        settings |= {"train.steps": _CPU_STEPS.get(method, 60_000)}
        if method not in _FIRST_ORDER:
            settings |= {"train.shots": 1, "train.queries": 2}
        if method != "matching_nets":
            settings[INNER_RATE] = 1.5
    tuned = "train.learning_rate" if method == "matching_nets" else INNER_RATE
    return Arm(f"{lab.dataset}:{method},{ways_of(lab)}w1s", settings, (tuned,), seeds)


def dense_classifier(lab: Lab, method: str, *, shots: int = 1) -> Arm:
    """`classifier` on the slides' two dense layers, of 32 and 16 units."""
    network = {"model.name": "mlp", "model.widths": (32, 16), "model.input_scaling": True}
    arm = classifier(lab, method, shots=shots) | network
    return arm if lab.published else arm | {"train.steps": 60_000}


def stoch_lwta_ml(lab: Lab, network: str, *, shots: int = 1) -> Arm:
    """StochLWTA-ML on one of `NETWORKS`."""
    build = dense_classifier if network == "dense" else classifier
    return build(lab, "stoch_lwta_ml", shots=shots)


def regressor(lab: Lab, method: str, family: str, *, cpu_steps: int = 20_000) -> Arm:
    """`method` on the slides' sinusoids, with two hidden layers of 64 units."""
    steps = 60_000 if lab.published else cpu_steps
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
    return Arm(f"sinusoid:{method}", settings, (INNER_RATE,), SEEDS)


def _published(preset: str, method: str) -> Arm:
    test = {"eval.episodes": 2000, "eval.queries": 1, "eval.protocol": "support"}
    arm = Arm(f"{preset},paper", test, seeds=SEEDS)
    try:
        metaprox.preset(arm.preset)
    except metaprox.InputError:  # Only the number of steps was published.
        steps = _SLIDES_STEPS.get(method, 60_000)
        return dataclasses.replace(arm, preset=preset) | {"train.steps": steps}
    return arm
