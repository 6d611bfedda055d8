"""Between a user's examples and a learner's arrays, for prediction."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, Self

import jax
import numpy as np
import scipy.special

from metaprox.core import Batch
from metaprox.errors import InputError, did_you_mean, list_some
from metaprox.evaluation import Temperature

if TYPE_CHECKING:
    import pandas as pd

Columns = dict[str, np.ndarray]
QueriesByTask = dict[str | None, tuple[np.ndarray, Iterable[np.ndarray]]]
_FEWEST_ROWS = 16
MAX_SUPPORT_ROWS = 4**7
MAX_SUPPORT_VALUES = 2**25


@dataclasses.dataclass(frozen=True, kw_only=True)
class Support:
    """Labelled examples as stored.

    Attributes:
        tasks: By name, or under `None`.
        classes: The names of any classes.
        blank: A batch of only padding, if a task without examples can still be answered.
    """

    tasks: dict[str | None, Batch]
    classes: Sequence[str] = ()
    blank: Batch | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Queries:
    """What to predict.

    Attributes:
        frame: A row for each query, with the columns that lead the output.
        tasks: By name, or under `None`, the positions of a task's queries and their inputs.
        task_column: What names the tasks, for messages.
    """

    frame: pd.DataFrame
    tasks: QueriesByTask
    task_column: str = "task"

    def paired_with(self, support: Support) -> QueriesByTask:
        """`tasks`, by the support's names. If either side names no task, there is only one."""
        if support.tasks and (None in self.tasks or None in support.tasks):
            sides = (len(support.tasks), "support", "query"), (len(self.tasks), "query", "support")
            count, many, other = max(sides)
            if count > 1:
                raise InputError(
                    f"The {many} table has {count:,} tasks, but the {other} table has no column "
                    f"{self.task_column!r} to match them by. Add it, or drop it from both to make "
                    "one task."
                )
            return dict(zip(support.tasks, self.tasks.values(), strict=True))
        lacking = [str(task) for task in self.tasks if task not in support.tasks]
        if lacking and not support.blank:
            raise InputError(
                f"The support table has no rows for the query's {self.task_column} "
                f"{list_some(list(map(repr, lacking)))}."
                + did_you_mean(lacking[0], list(map(str, support.tasks)))
            )
        return self.tasks


@dataclasses.dataclass(frozen=True, kw_only=True)
class Answers:
    """What `pool_samples` gives for n queries: `outputs` `[n, d]`, and the samples' `spread`.

    `blind` `[n]` marks those that had no support rows, where the spread does not allow for that.
    """

    outputs: np.ndarray
    spread: np.ndarray
    blind: np.ndarray | bool = False

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        """The rows of `parts`, one after another, in double precision."""
        arrays = zip(*((part.outputs, part.spread) for part in parts), strict=True)
        outputs, spread = (np.concatenate(pieces, dtype=np.float64) for pieces in arrays)
        return cls(outputs=outputs, spread=spread)


class Codec(Protocol):
    """Encodes examples as training did, and decodes predictions into the user's terms."""

    def support(self, source: Any, *, decimal: str | None) -> Support:
        """Reads labelled examples."""
        ...

    def queries(self, source: Any, *, decimal: str | None) -> Queries:
        """Reads examples without labels."""
        ...

    def columns(
        self, answers: Answers, support: Support, calibration: Any, *, level: float
    ) -> Columns:
        """The output's columns, under the run's `Temperature` or `Intervals`."""
        ...


def class_columns(answers: Answers, classes: Sequence[str], calibration: Temperature) -> Columns:
    """The likeliest class and its probability, two measures of doubt in nats, and every class."""
    probabilities = np.exp(calibration.log_probabilities(answers.outputs))
    return {
        "prediction": np.array(classes, object)[probabilities.argmax(-1)],
        "probability": probabilities.max(-1),
        "entropy": scipy.special.entr(probabilities).sum(-1),
        "disagreement": answers.spread[:, 0],
    } | {f"p_{name}": column for name, column in zip(classes, probabilities.T, strict=True)}


def support_limit(inputs: np.ndarray | jax.Array) -> int:
    """The most support examples of this kind, `[n, ...]`, that one task may have."""
    return min(MAX_SUPPORT_ROWS, MAX_SUPPORT_VALUES // inputs[0].size)


def require_within_limit(name: str, rows: int, limit: int, *, unlabelled: int = 0) -> None:
    """Refuses a support set, called `name`, that is past its `support_limit`."""
    if rows + unlabelled > limit:
        count = f"{rows:,} examples{' and too many unlabelled ones' * bool(unlabelled)}"
        raise InputError(
            f"{name} has {count}, and the limit for this run is {limit:,}, "
            "since they pass through the network together. Keep a sample."
        )


def padded(array: np.ndarray, rows: int) -> np.ndarray:
    """`array` with zeros, or `False`, up to this many `rows`."""
    whole = np.zeros((rows, *array.shape[1:]), array.dtype)
    whole[: len(array)] = array
    return whole


def host_batch(inputs: np.ndarray, targets: np.ndarray, *, rows: int) -> Batch:
    """A batch padded to `rows`. It is made on the host, where a new shape compiles nothing."""
    parts = {"inputs": inputs, "targets": targets, "mask": np.ones(len(inputs), bool)}
    return Batch(**jax.tree.map(lambda part: padded(part, rows), parts))


def padded_size(rows: int) -> int:
    """16, 64, 256, ...: each size costs a compilation, which outweighs the padding."""
    size = _FEWEST_ROWS
    while size < rows:
        size *= 4
    return size
