"""New photos or texts, encoded as those of training were."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from metaprox.errors import checked
from metaprox.kinds import DataCard, Queries, Support
from metaprox.kinds.codec import (
    Answers,
    Columns,
    calibrated_columns,
    host_batch,
    padded_size,
    require_within_limit,
    rows_by_task,
    support_limit,
)
from metaprox.kinds.items import Encoding, first_copies


class ItemCodec:
    """The `Codec` of photos or texts.

    Args:
        encoding: What makes inputs of them.
        columns: The names of the columns, where they come in a table.
        classes: Those that all tasks share, if they do. Otherwise a support set brings its own.
        shape: That of one input, which a task without examples needs.
    """

    def __init__(
        self,
        encoding: Encoding,
        columns: Mapping[str, Any],
        classes: Sequence[str] = (),
        shape: Sequence[int] = (),
    ) -> None:
        self.reader = encoding.reader.of(columns)
        self.encoding, self._classes, self._shape = encoding, classes, shape

    @classmethod
    def of_run(cls, encoding: Encoding, card: DataCard) -> Self:
        """With the columns and classes that a run was trained on."""
        about = card.encoding or {}
        return cls(encoding, about.get("columns", {}), about.get("classes", ()), card.input_shape)

    def support(self, source: Any, **_: Any) -> Support:
        """From a folder of classes, a table, or `(items, labels)`."""
        return self._of_groups(source) if self._classes else self._of_classes(source)

    def queries(self, source: Any, **_: Any) -> Queries:
        """They are encoded only as they are needed."""
        asked = self.reader.read(source, labelled=False)
        is_named = np.ones(len(asked.items), bool) if asked.tasks is None else asked.tasks != ""
        tasks = rows_by_task(asked.tasks, np.flatnonzero(is_named)).items()
        unnamed = np.flatnonzero(~is_named).tolist()
        # A true label is no task, whatever it looks like.
        spare = {k: v for k, v in asked.spare_columns.items() if k != self.reader.label_column}
        return Queries(
            frame=asked.frame,
            tasks={task: (rows, self._stream(asked.items, rows)) for task, rows in tasks},
            task_column=self.reader.task_column or "task",
            spare_columns=spare,
            errors={row: f"{asked.names[row]} names no task." for row in unnamed},
            examples=asked,
        )

    def columns(
        self, answers: Answers, support: Support, calibration: Any, *, level: float
    ) -> Columns:
        """The class, and the probability of each."""
        return calibrated_columns(answers, support.classes, calibration, level=level)

    def _stream(self, items: Sequence[Any], rows: np.ndarray) -> Any:
        return self.encoding.stream([items[row] for row in rows])

    def _inputs(self, items: Sequence[Any]) -> np.ndarray:
        return np.array(list(map(checked, self.encoding.stream(items))))

    def _of_classes(self, source: Any) -> Support:
        examples = self.reader.read(source, labelled=True)
        labels, classes = np.array(examples.labels, object), examples.classes()
        # One example tells the limit, so that too many are refused before the rest are read.
        limit = support_limit(self._inputs(examples.items[:1]))
        require_within_limit("The support set", len(labels), limit)
        rows = _balanced([np.flatnonzero(labels == name) for name in classes], limit)
        inputs, targets = self._inputs(examples.items)[rows], labels[rows, None] == classes
        batch = host_batch(inputs, targets, rows=len(rows))
        items = [examples.items[i] for i in rows]
        return Support(tasks={None: batch}, classes=classes, items=items, examples=examples)

    def _of_groups(self, source: Any) -> Support:
        from metaprox.datasets.tables.labels import match_labels  # Imports pandas.

        known = None if source is None else self.reader.read(source, labelled=True)
        labels = np.array(match_labels(known.labels, self._classes) if known else [], object)
        classes = [*self._classes, *sorted(set(labels) - set(self._classes))]
        targets = labels[:, None] == np.array(classes, object)
        no_inputs = np.zeros((0, *self._shape), self.encoding.dtype)
        blank = host_batch(no_inputs, targets[:0], rows=padded_size(0))
        if not known:
            return Support(tasks={}, classes=classes, blank=blank)
        inputs = self._inputs(known.items)
        tasks = {
            task: host_batch(inputs[rows], targets[rows], rows=padded_size(len(rows)))
            for task, rows in rows_by_task(known.tasks, first_copies(known, inputs)).items()
        }
        spare = known.spare_columns
        return Support(
            tasks=tasks, classes=classes, blank=blank, spare_columns=spare, examples=known
        )


def _balanced(by_class: list[np.ndarray], limit: int) -> np.ndarray:
    """Repeats the rows of small classes until all are equal, as far as `limit` rows allow.

    Training never saw unequal shots, and most methods would favour the classes with more.
    """
    counts = np.array([len(rows) for rows in by_class])
    shots = min(counts.max(), counts.min() + (limit - counts.sum()) // len(by_class))
    return np.concatenate([np.resize(rows, max(len(rows), shots)) for rows in by_class])
