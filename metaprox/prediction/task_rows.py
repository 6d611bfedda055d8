"""Which labelled rows a task adapts on: those that it is given, and those that training had."""

import collections
import functools
import hashlib
import logging
from collections.abc import Collection

import numpy as np
import pandas as pd

from metaprox.core import Batch
from metaprox.datasets.tables.cells import header_key, listing
from metaprox.datasets.tables.labels import respell
from metaprox.errors import InputError, did_you_mean
from metaprox.kinds.codec import Queries, Support, host_batch, padded_size
from metaprox.runs import Run

_MOST_ROWS = 1024


class TaskRows:
    """Matches the tasks of a support set, of queries and of a run's `known_tasks` by name.

    Names match as categories do, so `North` is `north`. A support set that names no task belongs to
    the one task of the queries.
    """

    def __init__(self, run: Run, support: Support) -> None:
        self._run, self._support = run, support
        self._given: dict[str | None, list[str | None]] = {}
        given = [name for name in support.tasks if name is not None]
        for name, usual in zip(given, _respelled(given, self._stored), strict=True):
            self._given.setdefault(usual, []).append(name)
        self._names = list(self._stored | dict.fromkeys(filter(None, self._given)))
        if len({name.casefold() for name in self._stored}) == len(self._stored):
            self._refuse_respellings()
        if None in support.tasks:
            self._given[None] = [None]

    def only_task(self) -> str | None:
        """The name of the support set's task, which must have no other."""
        if len(self._given) > 1:
            raise InputError(f"The support set has {len(self._given):,} tasks. Name one of them.")
        return next(iter(self._given), None)

    def every_task(self, *, with_stored: bool) -> list[str]:
        """The names in the support set and, `with_stored`, those of training. It may have none."""
        if None in self._given:
            return []
        names = [name for name in self._names if with_stored or name in self._given]
        if self._stored and not names:
            raise InputError(
                "An export holds the rows that it is adapted on, and without a support set those "
                "are training rows. Give a support set, or allow them with --training_rows "
                "(training_rows=True)."
            )
        if others := [name for name in self._stored if not (with_stored or name in self._given)]:
            logging.getLogger(__name__).warning(
                f"Leaving out {listing(others, most=5)}, which have only training rows."
            )
        return names

    def named(self, names: Collection[str]) -> list[str]:
        """Each name as training or the support set spells it."""
        return _respelled(names, self._names)

    def paired(self, asked: Queries) -> list[str | None]:
        """The task that answers each of `asked.tasks`. If a side names none, there is only one."""
        self._refuse_other_task_column(asked)
        names: list[str | None] = [*self.named([n for n in asked.tasks if n is not None])]
        if self._given and (not names or None in self._given):
            sides = (len(self._given), "support", "query"), (len(set(names)), "query", "support")
            count, many, other = max(sides)
            if count > 1:
                raise InputError(
                    f"The {many} table has {count:,} tasks, but the {other} table has no column "
                    f"{asked.task_column!r} to match them by. Add it, or drop it from both to make "
                    "one task."
                )
        return names or [self.only_task()] * len(asked.tasks)

    def batch(self, task: str | None, *, with_stored: bool = True) -> Batch:
        """A task's support set. A given row that repeats a stored one counts once."""
        given, blank = [self._support.tasks[name] for name in self._own(task)], self._support.blank
        stored = self._stored.get(task or "") if with_stored else None
        if len(given) == 1 and stored is None:
            return given[0]
        if not blank:
            raise InputError(f"The support set has no rows of the task {task!r}.")
        if not given and task and name_digest(task) in self._run.withheld_tasks:
            raise InputError(
                f"{task!r} was in the training data, but a pickled estimator holds no training "
                "rows. Give its rows as `support`, or fit with pickle_rows=True."
            )
        inputs = np.concatenate([part.inputs[part.mask] for part in (*given, blank)])
        targets = np.concatenate([part.targets[part.mask] for part in (*given, blank)])
        if stored is not None:
            old_inputs, old_targets = self._further_rows(stored, inputs, targets)
            inputs, targets = np.vstack([old_inputs, inputs]), np.vstack([old_targets, targets])
        return host_batch(inputs, targets, rows=padded_size(len(inputs)))

    def new_categories(self, task: str | None) -> np.ndarray:
        """Marks the features in which the given rows have a category that training lacked."""
        marks = self._support.new_categories
        return np.asarray(np.any([marks[name] for name in self._own(task) if name in marks], 0))

    def has_only_stored(self, task: str | None) -> bool:
        """Whether all of the task's labelled rows are from training."""
        return task in self._stored and not self._own(task)

    def announce(self, tasks: Collection[str | None], *, with_stored: bool = True) -> None:
        """Says which of `tasks` use rows from training, and which have no rows at all."""
        logger = logging.getLogger(__name__)
        if known := [task for task in tasks if task and task in self._stored]:
            level, use = (
                (logging.INFO, "Using") if with_stored else (logging.WARNING, "Leaving out")
            )
            logger.log(level, f"{use} the rows that training had of {listing(known, most=5)}.")
        if new := [t or "the queries" for t in tasks if not (t in self._stored or self._own(t))]:
            logger.warning(
                f"There are no labelled rows of {listing(new, most=5)}, which get the prior, with "
                f"more doubt.{did_you_mean(new[0], self._names)}"
            )

    def _own(self, task: str | None) -> list[str | None]:
        return self._given.get(task) or self._given.get(None, [])

    @functools.cached_property
    def _stored(self) -> dict[str, slice]:
        if not (known := self._run.known_tasks):
            return {}
        ends = known["counts"].cumsum()
        rows = map(slice, ends - known["counts"], ends)
        return dict(zip(known["names"].tolist(), rows, strict=True))

    def _further_rows(
        self, rows: slice, inputs: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The stored `rows` less the given ones. Of too many, the last or a spread."""
        known, data = self._run.known_tasks or {}, self._run.config.data
        old_inputs, old_targets = known["inputs"][rows], known["targets"][rows]
        old_targets = np.pad(old_targets, [(0, 0), (0, targets.shape[1] - old_targets.shape[1])])
        given, kept = collections.Counter(_keys(inputs, targets)), []
        for row, key in enumerate(_keys(old_inputs, old_targets)):
            given[key] -= 1
            if given[key] < 0:
                kept.append(row)
        if len(kept) > (room := max(_MOST_ROWS - len(inputs), _MOST_ROWS // 2)):
            first = len(kept) - room if data.get("ordered") or data.get("order_column") else 0
            kept = [kept[i] for i in np.linspace(first, len(kept) - 1, room).round().astype(int)]
        return old_inputs[kept], old_targets[kept]

    def _refuse_respellings(self) -> None:
        """Two new tasks such as `East` and `east` may be one or two, as they may in training."""
        spellings: dict[str, str] = {}
        for name in (name for name in self._given if name and name not in self._stored):
            other = spellings.setdefault(name.casefold(), name)
            if other != name:
                raise InputError(
                    f"The support table has the tasks {other!r} and {name!r}. Use one spelling, "
                    "or names that differ by more than that."
                )

    def _refuse_other_task_column(self, asked: Queries) -> None:
        """Refuses to pool a table that lacks the task column but groups its rows by another."""
        given, wanted = self._support.spare_columns, asked.spare_columns
        # Where the support set is plainly one task, a column of the queries alone is only a note.
        for name in given if None in self._given else given | wanted:
            cells = pd.Series(np.concatenate([x[name] for x in (given, wanted) if name in x]))
            words = [cell for cell in cells.unique() if not cell.isdigit()]
            is_alike = header_key(asked.task_column) in header_key(name)
            if (
                is_alike
                or 1 < cells.nunique() < len(cells)
                or {*self.named(words)} & {*self._names}
            ):
                raise InputError(
                    f"A table has no column {asked.task_column!r}, which names the tasks, but its "
                    f"column {name!r} looks as if it does. Rename that to {asked.task_column!r}. "
                    f"If all the rows are one task, drop it, or add a column {asked.task_column!r}."
                )


def name_digest(task: str) -> str:
    """Recognises a task's name without holding it."""
    return hashlib.sha256(header_key(task).encode()).hexdigest()[:16]


def _respelled(names: Collection[str], known: Collection[str]) -> list[str]:
    return list(respell(pd.Categorical(list(names)), list(known))) if names else []


def _keys(inputs: np.ndarray, targets: np.ndarray) -> list[bytes]:
    # Adding 0 makes one key of 0 and −0.
    rows = zip(inputs, targets, strict=True)
    return [(np.append(x, y).astype(np.float32) + 0).tobytes() for x, y in rows]
