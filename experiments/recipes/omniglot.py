"""Omniglot at 20 ways, within the 54,549 parameters of StochLWTA-ML's slides."""

import recipes
from metaprox import Comparison
from study.page import Page
from study.rows import Rows

_LONGER = {"train.steps": 100_000, "train.validate_every": 50_000}
_VIEWS = {"learner.samples": 1, "eval.turn": True, "eval.flip": True}
measure = recipes.measure


def get_comparison() -> Comparison:
    """The record, and a longer run of it."""
    longer = {"Longer, in eight turned and mirrored views of one sample each": _LONGER | _VIEWS}
    return recipes.beside_the_record("omniglot:20w1s", longer)


def page(rows: Rows) -> Page:
    """One table."""
    return recipes.table("Omniglot, 20-way", "97.79 and 98.97 for StochLWTA-ML", rows)
