"""CIFAR-FS at 5 ways."""

import recipes
from metaprox import Comparison
from study.page import Page
from study.rows import Record, Rows

_EPISODES = {
    **{"model.name": "conv4", "model.widths": (32, 80, 160, 256), "model.depths": (0, 1, 1, 0)},
    **{"model.activation": "relu", "learner.folds": 8, "learner.prox_strength": 4.0},
    **{"learner.pooled_weight": None, "learner.pooled_scale": None},
    **{"augment.color": None, "augment.plain_steps": 0, "augment.rotated_classes": False},
    **{"train.ways": 12, "train.shots": 4, "train.queries": 4, "train.schedule": "cosine"},
    **{"train.learning_rate": 0.01, "train.weight_decay": 0.08, "train.log_every": 20},
    **{"train.validate_every": 2500, "train.validation_episodes": 200},
    **{"train.checkpoint_every": None, "eval.checkpoint": "best"},
}
measure = recipes.measure


def get_comparison() -> Comparison:
    """The record, the same with upright images only, and a smaller network without pre-training."""
    changes: dict[str, Record] = {
        "Without rotated classes": {"augment.rotated_classes": False},
        "Also without the pooled loss, on `conv4` and 12 ways": _EPISODES,
    }
    return recipes.beside_the_record("cifar_fs:5w1s", changes)


def page(rows: Rows) -> Page:
    """One table."""
    return recipes.table("CIFAR-FS, 5-way", "58.9 and 71.5 for transductive MAML", rows)
