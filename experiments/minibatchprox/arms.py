"""The rows of the poster's image tables, at both budgets."""

from study.claims import SEEDS
from study.lab import INNER_RATE, Arm, Lab

DATASETS = ("mini_imagenet", "tiered_imagenet")
CPU_STEPS, CPU_PIXELS = 4000, 32


def describe(lab: Lab) -> str:
    """A sentence on the data and the budget of `classifier`."""
    if lab.published:
        return f"`{lab.dataset}` on the published schedules: three seeds, 2,000 test episodes."
    return (
        f"Three seeds of the `{lab.dataset}` records, cut to {CPU_PIXELS} pixels and {CPU_STEPS:,} "
        "outer steps. One model serves every shape of episode. It is tested on 600 episodes of 5 "
        "queries per class, in two views: as they are, and mirrored."
    )


def classifier(lab: Lab, method: str, *, ways: int = 5, shots: int = 1) -> Arm:
    """`method` on its record or its `paper` preset. Only that trains for the `ways` and `shots`."""
    if lab.published:
        test = {"eval.episodes": 2000, "eval.queries": 1, "eval.protocol": "single_query"}
        return Arm(f"{lab.dataset}:{method},{ways}w{shots}s,paper", test, seeds=SEEDS)
    settings = {"data.image_size": CPU_PIXELS, "augment.shift": 4, "eval.flip": True}
    settings |= {"train.steps": CPU_STEPS, "train.validate_every": CPU_STEPS}
    settings |= {"train.validation_episodes": 600, "eval.episodes": 600}
    tuned = (INNER_RATE, "learner.prox_strength")[: 1 + (method == "minibatch_prox")]
    return Arm(f"{lab.dataset}:{method},5w1s,record", settings, tuned, SEEDS)
