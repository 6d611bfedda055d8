"""Splits a table's rows by task into training, validation and test."""

import dataclasses
import hashlib

import numpy as np
import pandas as pd

from metaprox.datasets.tables.table import listing
from metaprox.errors import InputError

MIN_TASKS = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Split:
    """Which of a table's rows make one split, in the order of `TaskRows`."""

    rows: np.ndarray
    counts: np.ndarray
    names: tuple[str, ...]


def held_out_tasks(tasks: int) -> int:
    """The number of tasks in the validation split, and again in the test split."""
    return max(1, round(tasks / 5))


def split_tasks(
    tasks: pd.Categorical, *, subject: str, order: np.ndarray | None, seed: int, min_rows: int
) -> list[Split]:
    """Deals tasks 60/20/20 into training, validation and test by a hash of seed and name."""
    names = np.asarray(tasks.categories, dtype=object)
    counts = np.bincount(tasks.codes, minlength=len(names))
    if len(names) < MIN_TASKS:
        raise InputError(
            f"{subject} names only {listing(names)}. Training, validation and test need a task "
            f"each, so at least {MIN_TASKS}: add tasks, or group the rows more finely."
        )
    if (small := counts < min_rows).any():
        raise InputError(
            f"{subject}: an episode needs {min_rows} rows of a task, and {small.sum():,} of "
            f"{len(names):,} tasks have fewer (as few as {counts.min()}): {listing(names[small])}. "
            "Correct misspelt names, delete these tasks or add rows, or ask for a smaller episode."
        )

    digests = [hashlib.sha256(f"{seed}:{name}".encode()).digest() for name in names]
    shuffled = sorted(range(len(names)), key=digests.__getitem__)
    held_out = held_out_tasks(len(names))
    part = np.zeros(len(names), int)
    part[shuffled[:held_out]] = 2
    part[shuffled[held_out : 2 * held_out]] = 1

    rows = np.lexsort((tasks.codes,) if order is None else (order, tasks.codes))
    return [
        Split(rows=rows[chosen[tasks.codes[rows]]], counts=counts[chosen], names=(*names[chosen],))
        for chosen in (part == 0, part == 1, part == 2)
    ]
