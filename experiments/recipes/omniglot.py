"""Omniglot at 20 ways, within the 54,549 parameters of StochLWTA-ML's slides."""

import recipes
from metaprox import Comparison
from study.page import Page
from study.rows import Record, Rows

_LONGER = {"train.steps": 100_000, "train.validate_every": 50_000}
_VIEWS = {"learner.samples": 1, "eval.turn": True, "eval.flip": True}
_PHOTOS = {"model.linear_end": True, "learner.running_statistics": True, "augment.plain_steps": 500}
_RELU = {
    **{"model.activation": "relu", "learner.samples": None, "model.linear_end": True},
    **{"model.widths": (24, 32, 32), "model.depths": (1, 2, 1), "train.ways": 128},
    **{"model.downsample": "valid_max_pool", "train.checkpoint_every": 2000},
    **{"train.validate_every": 24_000, "train.validation_episodes": 3000},
}
measure = recipes.measure


def get_comparison() -> Comparison:
    """The record, a longer run, what carries over from mini-ImageNet, and a plain network."""
    changes: dict[str, Record] = {
        "Longer, in eight turned and mirrored views of one sample each": _LONGER | _VIEWS,
        "mini-ImageNet's linear end, running statistics and plain steps": _PHOTOS,
        "ReLU, a wider first block and 128 ways": _RELU,
    }
    return recipes.beside_the_record("omniglot:20w1s", changes)


def page(rows: Rows) -> Page:
    """One table."""
    return recipes.table("Omniglot, 20-way", "97.79 and 98.97 for StochLWTA-ML", rows)
