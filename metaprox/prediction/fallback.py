"""The support set of a task that was given none: its rows from training, or else no rows."""

import functools
import logging
from collections.abc import Collection

import numpy as np

from metaprox.core import Batch
from metaprox.errors import did_you_mean, list_some
from metaprox.kinds.codec import Support, host_batch, padded_size
from metaprox.runs import Run

_MOST_ROWS = 1024


class Fallback:
    """Looks tasks up among the run's `known_tasks`, which it opens only when one is needed."""

    def __init__(self, run: Run, support: Support) -> None:
        self._run, self._support = run, support

    def batch(self, task: str | None) -> Batch:
        """The support set of any task. Of a long one from training, it has the last rows."""
        if batch := self._support.tasks.get(task):
            return batch
        blank = self._support.blank
        assert blank
        if task not in self._rows or not (known := self._run.known_tasks):
            return blank
        inputs, targets = (known[name][self._rows[task]] for name in ("inputs", "targets"))
        targets = np.pad(targets, [(0, 0), (0, blank.targets.shape[1] - targets.shape[1])])
        return host_batch(inputs, targets, rows=padded_size(len(inputs)))

    def announce(self, tasks: Collection[str | None]) -> None:
        """Says which of `tasks` the support set lacks, and what they get instead."""
        logger, given = logging.getLogger(__name__), self._support.tasks
        lacking = [task for task in tasks if task not in given]
        if known := [repr(task) for task in lacking if task in self._rows]:
            logger.info(f"Using the rows that training had of {list_some(known)}.")
        if new := [str(task) for task in lacking if task is not None and task not in self._rows]:
            logger.warning(
                f"There are no labelled rows of {list_some(list(map(repr, new)))}, which get the "
                f"prior, with more doubt.{did_you_mean(new[0], list(map(str, given)))}"
            )

    @functools.cached_property
    def _rows(self) -> dict[str | None, slice]:
        if not (known := self._run.known_tasks):
            return {}
        ends, counts = known["counts"].cumsum(), known["counts"].clip(max=_MOST_ROWS)
        return dict(zip(known["names"].tolist(), map(slice, ends - counts, ends), strict=True))
