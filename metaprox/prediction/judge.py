"""What a set of examples says of queries, whoever classifies them: how novel, and how useful."""

from typing import Any

import numpy as np
import pandas as pd

from metaprox.prediction.confidence import Confidence
from metaprox.prediction.copies import merge_copies
from metaprox.prediction.kernel_head import KernelHead
from metaprox.prediction.similarity import Points

_CANDIDATES = 500


class Judge:
    """The kernel head on labelled `points`, with the confidence that leaving them out gives it.

    Args:
        points: `n` examples.
        labels: `[n]`, their classes, counted from 0. Each class has an example.
        thumbnails: As for `merge_copies`.
        names: Further examples that are never left out, and their classes.

    Attributes:
        rows: The examples that count, since they are no copies.
        head: Fitted to those.
        confidence: What its scores mean.
    """

    def __init__(
        self,
        points: Points,
        labels: np.ndarray,
        thumbnails: np.ndarray | None = None,
        names: tuple[Points, np.ndarray] | None = None,
    ) -> None:
        points, self.rows = merge_copies(points, labels, thumbnails)
        labels, named = labels[self.rows], names[1] if names else np.zeros(0, int)
        self.head = KernelHead(
            points.joined(names[0]) if names else points, np.append(labels, named)
        )
        self.confidence = Confidence(
            self.head, labels, np.bincount(named, minlength=labels.max() + 1)
        )


class Review:
    """Gathers a judge's columns, chunk by chunk. Of the queries it keeps only the least certain."""

    def __init__(self, judge: Judge | None, label_next: int) -> None:
        self._judge, self._wanted = judge, label_next
        self._best: dict[int, float] = {}
        self._pool: tuple[Points, np.ndarray, np.ndarray] | None = None

    def add(self, rows: np.ndarray, points: Points, scores: np.ndarray, sure: np.ndarray) -> None:
        """For the queries at `rows`: the judge's `scores`, and their answers' probability."""
        self._best.update(zip(rows.tolist(), scores.max(-1), strict=True))
        if self._pool:
            earlier, earlier_rows, earlier_sure = self._pool
            points = earlier.joined(points)
            rows, sure = np.append(earlier_rows, rows), np.append(earlier_sure, sure)
        kept = np.argsort(sure, kind="stable")[: max(_CANDIDATES, self._wanted)]
        self._pool = points.take(kept), rows[kept], sure[kept]

    def columns(self, rows: np.ndarray) -> dict[str, Any]:
        """For the queries at `rows`. They are blank if there was no judge."""
        best = np.array([self._best.get(row, np.nan) for row in rows.tolist()])
        unknown, ranks = np.zeros(len(rows), bool), {}
        if self._judge and self._pool:
            points, pooled, sure = self._pool
            unknown = self._judge.confidence.is_unknown(best[:, None])
            chosen = self._judge.head.most_informative(points, 1 - sure, self._wanted)
            ranks = {row: rank for rank, row in enumerate(pooled[chosen].tolist(), 1)}
        return {
            "none_of_these": pd.arrays.BooleanArray(unknown, np.isnan(best)),
            "novelty": 1 - best,
            "label_next": pd.array([ranks.get(row) for row in rows.tolist()], "Int64"),
        }
