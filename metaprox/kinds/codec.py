"""Between a user's examples and a learner's arrays, for prediction."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import jax
import numpy as np
import scipy.special

from metaprox.core import Batch
from metaprox.core.inputs import flattened
from metaprox.errors import InputError
from metaprox.evaluation import Temperature
from metaprox.evaluation.calibration import least_plausible
from metaprox.kinds.examples import Examples
from metaprox.kinds.records import unpacked

if TYPE_CHECKING:
    import pandas as pd

Columns = dict[str, np.ndarray]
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
        spare_columns: If a table has no task column, the cells of those that could name tasks.
        new_categories: By task, marks the features in which it has one that training lacked.
        items: For photos or texts in one task, the item of each of its batch's rows.
        examples: The photos or texts, as they were given.
    """

    tasks: dict[str | None, Batch]
    classes: Sequence[str] = ()
    blank: Batch | None = None
    spare_columns: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    new_categories: dict[str | None, np.ndarray] = dataclasses.field(default_factory=dict)
    items: Sequence[Any] = ()
    examples: Examples | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Queries:
    """What to predict.

    Attributes:
        frame: A row for each query, with the columns that lead the output.
        tasks: By name, or under `None`, the positions of a task's queries and their inputs. An
            input that turns out to be unreadable is an `InputError`.
        task_column: What names the tasks, for messages.
        spare_columns: As in `Support`.
        unfamiliar: For a table, marks the cells `[n, columns]` that training had nothing like.
        errors: By position, why a query is in no task.
        examples: The photos or texts, if that is what they are.
    """

    frame: pd.DataFrame
    tasks: dict[str | None, tuple[np.ndarray, Iterable[np.ndarray | InputError]]]
    task_column: str = "task"
    spare_columns: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    unfamiliar: np.ndarray | None = None
    errors: dict[int, str] = dataclasses.field(default_factory=dict)
    examples: Examples | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Answers:
    """What `pool_samples` gives for n queries of one task: `outputs` `[n, d]`, and their `spread`.

    Attributes:
        blind: `[n]`, marks those with more doubt than the spread shows: they had no support rows,
            or an `unfamiliar` cell.
        least: `[d]`, the least of each target in the support set.
    """

    outputs: np.ndarray
    spread: np.ndarray
    blind: np.ndarray
    least: np.ndarray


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


def class_columns(
    probabilities: np.ndarray,
    classes: Sequence[str],
    plausible: np.ndarray,
    disagreement: np.ndarray,
) -> Columns:
    """From `probabilities` and `plausible` marks `[n, classes]`, and a doubt `[n]` in nats."""
    names, sets = np.array(classes, object), zip(probabilities, plausible, strict=True)
    listed = [" | ".join(names[kept][np.argsort(-own[kept])]) for own, kept in sets]
    return {
        "prediction": names[probabilities.argmax(-1)],
        "probability": probabilities.max(-1),
        "label_set": np.array(listed, object),
        "entropy": scipy.special.entr(probabilities).sum(-1),
        "disagreement": disagreement,
    } | {f"p_{name}": column for name, column in zip(classes, probabilities.T, strict=True)}


def calibrated_columns(
    answers: Answers, classes: Sequence[str], calibration: Temperature, *, level: float
) -> Columns:
    """The `class_columns` of a learner's answers. A label set's chances add up to `level`."""
    probabilities = np.exp(calibration.log_probabilities(answers.outputs))
    plausible = probabilities >= least_plausible(probabilities, level)
    return class_columns(probabilities, classes, plausible, answers.spread[:, 0])


def rows_by_task(tasks: np.ndarray | None, kept: np.ndarray) -> dict[str | None, np.ndarray]:
    """The `kept` positions, by their names in `tasks`. Without names they are all under `None`."""
    if tasks is None:
        return {None: kept}
    names, codes, counts = np.unique(tasks[kept], return_inverse=True, return_counts=True)
    parts = np.split(kept[np.argsort(codes, kind="stable")], counts.cumsum()[:-1])
    return dict(zip(names.tolist(), parts, strict=False))


def support_limit(inputs: Any) -> int:
    """The most support examples of this kind, `[n, ...]`, that one task may have."""
    return min(MAX_SUPPORT_ROWS, MAX_SUPPORT_VALUES // flattened(unpacked(inputs[:1])).size)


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
