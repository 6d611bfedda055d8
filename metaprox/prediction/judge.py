"""What a set of examples says of queries, whoever classifies them: how novel, and how useful."""

from typing import Any

import numpy as np
import pandas as pd

from metaprox.prediction.confidence import Confidence
from metaprox.prediction.kernel_head import KernelHead
from metaprox.prediction.several_labels import LabelConfidence
from metaprox.prediction.similarity import Points, Terms

_CANDIDATES = 500


class Judge:
    """The kernel head on labelled `points`, with the confidence that leaving them out gives it.

    Args:
        points: `n` examples, of which none is a copy of another.
        labels: As for `KernelHead`, and so are the `terms`.
        named: So many of the last are classes' names, and are never left out.
        held: If the encoder has learned from the others, their scores `[n − named, classes]` from
            an encoder and a head that both did without them.
    """

    def __init__(
        self,
        points: Points,
        labels: np.ndarray,
        *,
        named: int = 0,
        terms: Terms | None = None,
        held: np.ndarray | None = None,
    ) -> None:
        self.head, count = KernelHead(points, labels, terms), len(labels) - named
        self.confidence: Confidence | LabelConfidence
        if labels.ndim == 1:
            free = np.bincount(labels[count:], minlength=labels.max() + 1)
            self.confidence = Confidence(self.head, labels[:count], free, held)
        else:
            held = self.head.each_left_out()[:count] if held is None else held
            self.confidence = LabelConfidence(held, labels[:count])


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
