"""Omniglot at 20 ways, within the 54,549 parameters of StochLWTA-ML's slides."""

import recipes
from metaprox import Comparison
from study.page import Page
from study.rows import Rows

_LONGER = {"train.steps": 100_000, "train.validate_every": 50_000}
_VIEWS = {"learner.samples": 1, "eval.turn": True, "eval.flip": True}
_PHOTOS = {"model.linear_end": True, "learner.running_statistics": True, "augment.plain_steps": 500}
measure = recipes.measure


def get_comparison() -> Comparison:
    """The record, a longer run, and what carries over from mini-ImageNet's record."""
    changes = {
        "Longer, in eight turned and mirrored views of one sample each": _LONGER | _VIEWS,
        "mini-ImageNet's linear end, running statistics and plain steps": _PHOTOS,
    }
    return recipes.beside_the_record("omniglot:20w1s", changes)


def page(rows: Rows) -> Page:
    """One table."""
    return recipes.table("Omniglot, 20-way", "97.79 and 98.97 for StochLWTA-ML", rows)
