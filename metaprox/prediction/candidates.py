"""A support set as one encoder sees it, or several together, and the choice among them."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from metaprox.encoders import Encoder
from metaprox.encoders.encoder import unit
from metaprox.errors import InputError, checked
from metaprox.kinds.vectors import Vectors
from metaprox.prediction.copies import merge_copies
from metaprox.prediction.judge import Judge
from metaprox.prediction.similarity import Points, spread

# docs/predicting.md says on which data this was chosen. One encoder is preferred to the combination
# only if it makes the left-out labels likelier by so many nats in all.
CLEAR_LEAD = 2.0


class Together(Vectors):
    """The `Encoding` by several encoders: their vectors side by side, each of a given length."""

    def __init__(self, encoders: Sequence[Encoder], lengths: Sequence[float]) -> None:
        super().__init__(encoders[0])
        self.encoders, self.lengths = list(encoders), list(lengths)

    def stream(self, items: Sequence[Any]) -> Iterator[np.ndarray | InputError]:
        """They are embedded only as they are needed."""
        for parts in zip(*(encoder.stream(items) for encoder in self.encoders), strict=True):
            errors = [part for part in parts if isinstance(part, InputError)]
            yield errors[0] if errors else self.joined(parts)

    def joined(self, parts: Sequence[Any]) -> np.ndarray:
        """`[..., width]`, from what each encoder gives, in NumPy or in JAX."""
        scaled = [length * unit(x) for length, x in zip(self.lengths, parts, strict=True)]
        return scaled[0].__array_namespace__().concat(scaled, axis=-1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Candidate:
    """All that a classifier needs in order to answer.

    Attributes:
        encoding: What makes vectors of queries.
        points: The examples that are no copies, and then the classes' names that count as examples.
        labels: Theirs, as `KernelHead` takes them.
        rows: The place of each of those examples in the support set.
        held: After fine-tuning, as `Judge` takes it.
    """

    encoding: Together
    points: Points
    labels: np.ndarray
    rows: np.ndarray
    held: np.ndarray | None = None

    @functools.cached_property
    def judge(self) -> Judge:
        """The head and its confidence."""
        named, terms = len(self.labels) - len(self.rows), self.encoding.encoder.token_ids
        return Judge(self.points, self.labels, named=named, terms=terms, held=self.held)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lesson:
    """What there is to learn from, whatever the encoder.

    Attributes:
        items: The photos or texts.
        labels: Theirs, as `KernelHead` takes them.
        texts: Their wording, if they have one.
        thumbnails: As for `merge_copies`.
        names: By the number of its class, each name that says something.
    """

    items: Sequence[Any]
    labels: np.ndarray
    texts: Sequence[str] | None
    thumbnails: np.ndarray | None
    names: dict[int, str]

    def seen_by(self, encoders: Sequence[Encoder]) -> Candidate:
        """With copies merged. Each encoder gets an equal share of the distance between examples."""
        parts = [np.stack([checked(x) for x in own.stream(self.items)]) for own in encoders]
        shares = np.array([1 / spread(unit(part)) for part in parts])
        encoding = Together(encoders, ((shares / shares.sum()) ** 0.5).tolist())
        kinds = np.unique(self.labels, axis=0, return_inverse=True)[1].ravel()
        points = Points(encoding.joined(parts), self.texts)
        points, rows = merge_copies(points, kinds, self.thumbnails)
        return self.with_names(encoding, points, rows, parts)

    def with_names(
        self, encoding: Together, points: Points, rows: np.ndarray, parts: Sequence[np.ndarray]
    ) -> Candidate:
        """The examples at `rows`, and the names. `parts` has each encoder's vectors of examples."""
        labels, classes, names = self.labels[rows], list(self.names), list(self.names.values())
        pairs = zip(encoding.encoders, parts, strict=True)
        found = [encoder.name_vectors(names, part) if names else None for encoder, part in pairs]
        if any(own is not None for own in found):
            # To an encoder that cannot read, every name is the average example.
            vectors = [
                np.tile(unit(part).mean(0), (len(names), 1)) if own is None else own
                for own, part in zip(found, parts, strict=True)
            ]
            points = points.joined(Points(encoding.joined(vectors), names))
            own = np.eye(labels.shape[1], dtype=bool)[classes] if labels.ndim > 1 else classes
            labels = np.concatenate([labels, own])
        return Candidate(encoding=encoding, points=points, labels=labels, rows=rows)


def choose(lesson: Lesson, encoders: Sequence[Encoder]) -> tuple[Candidate, pd.DataFrame]:
    """The combination, unless one encoder is clearly better, and the table that shows why."""
    best, least, rows = None, np.inf, list[dict[str, Any]]()
    for own in [encoders, *([encoder] for encoder in encoders if len(encoders) > 1)]:
        confidence = (candidate := lesson.seen_by(own)).judge.confidence
        accuracy = dataclasses.asdict(confidence.accuracy) if confidence.accuracy else {}
        cost = confidence.log_loss * accuracy.get("examples", 0) + CLEAR_LEAD * bool(rows)
        if best is None or cost < least:
            best, least, place = candidate, cost, len(rows)
        name = " + ".join(encoder.name for encoder in own)
        rows.append({"encoder": name, "log_loss": confidence.log_loss} | accuracy)
    assert best
    table = pd.DataFrame(rows, columns=["encoder", "mean", "low", "high", "log_loss"])
    return best, table.rename(columns={"mean": "accuracy"}).assign(chosen=table.index == place)
