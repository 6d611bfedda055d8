"""CIFAR-FS at 5 ways."""

import recipes
from metaprox import Comparison
from study.page import Page
from study.rows import Record, Rows

_VIEWS = {"train.steps": 8400, "train.validate_every": 4200, "eval.flip": True, "eval.shift": 1}
_PRETRAINING = {
    **{"model.widths": (48, 96, 128), "model.depths": (0, 1, 1), "model.linear_end": True},
    **{"learner.folds": 2, "learner.pooled_weight": 30.0, "learner.pooled_scale": 14.0},
    **{"augment.color": 0.3, "augment.plain_steps": 500, "augment.rotated_classes": True},
    **{"train.ways": 32, "train.shots": 1, "train.queries": 1, "train.log_every": 500},
    **{"train.steps": 12_000, "train.validate_every": 12_000, "train.validation_episodes": 600},
    "eval.checkpoint": "last",
}
measure = recipes.measure


def get_comparison() -> Comparison:
    """The record, a shorter run with views, and the pre-training of mini-ImageNet's record."""
    changes: dict[str, Record] = {
        "Shorter, in ten mirrored and shifted views": _VIEWS,
        "mini-ImageNet's recipe, without its stem and with rotated classes": _PRETRAINING,
    }
    return recipes.beside_the_record("cifar_fs:5w1s", changes)


def page(rows: Rows) -> Page:
    """One table."""
    return recipes.table("CIFAR-FS, 5-way", "58.9 and 71.5 for transductive MAML", rows)
