"""From queries to a table of answers. A trained run and a bare encoder both go through here."""

import abc
import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from metaprox.datasets.tables.writing import csv_bytes
from metaprox.errors import InputError, RunError
from metaprox.kinds.codec import Codec, Columns, Queries
from metaprox.kinds.item_codec import ItemCodec
from metaprox.prediction.gallery import Labelled, gallery
from metaprox.prediction.judge import Judge, Review
from metaprox.prediction.similarity import Points
from metaprox.store.folder import FilePath
from metaprox.store.outputs import check_outputs, write_outputs

_CHUNK = 256
_BYTES_AT_ONCE = 2**20  # Of inputs, so that many small tasks can be answered together.
_DIVERGED = (
    "The prediction is not finite: adaptation diverged. Look for values far outside the range of "
    "the training data, such as an id that the model does not have."
)


class Chunk(NamedTuple):
    """Some queries of one task: its place among the tasks, theirs, and how any judge sees them."""

    task: int
    rows: np.ndarray
    inputs: np.ndarray
    points: Points | None = None
    scores: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class Options:
    """Those of `AdaptedPredictor.predict` that bear on the answers."""

    level: float = 0.9
    label_next: int = 10
    transductive: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.level < 1:
            raise InputError(
                f"The level must lie between 0 and 1, as 0.9 does, not {self.level:g}."
            )
        if self.label_next < 0:
            raise InputError(f"label_next must be 0 or more, not {self.label_next}.")


Solved = Callable[[Sequence[Chunk]], Sequence[Columns | InputError]]
"""The answers to each chunk, or why its task cannot be trusted with any."""


class AdaptedPredictor(abc.ABC):
    """A predictor with its support set. Get one from `Predictor.adapt` or `fit_classifier`.

    Attributes:
        classes: The names of the classes, if it classifies.
        has_page: Whether its queries are photos or texts, which a page can show.
        truth: How queries would hold their true labels, as `describe_scores` takes it.
    """

    def __init__(self, codec: Codec, classes: Sequence[str], known: Labelled | None) -> None:
        self._codec, self.classes, self._known = codec, list(classes), known
        self.has_page, self.truth = isinstance(codec, ItemCodec), dict[str, Any]()
        if isinstance(codec, ItemCodec):
            several = bool(known and known.several)
            self.truth = {"label_column": codec.reader.label_column, "several": several}

    def predict(
        self,
        query: Any,
        *,
        level: float = 0.9,
        label_next: int = 10,
        transductive: bool = False,
        decimal: str | None = None,
        output: FilePath | None = None,
        page: FilePath | None = None,
    ) -> pd.DataFrame:
        """Answers each query as if it were the only one, unless `transductive`.

        Args:
            query: For photos, a file, a folder or zip, a table of files, or a sequence of paths or
                uint8 arrays. Otherwise a table, a DataFrame, or a sequence of texts or of rows.
            level: The fraction of targets that the intervals or the label sets should hold.
            label_next: For photos and texts, how many queries to suggest for labelling.
            transductive: For a classifier on a bare encoder, learn from the queries too.
            decimal: The decimal mark, `.` or `,`, for a file whose numbers are ambiguous.
            output: A CSV file to write.
            page: For photos and texts, an HTML file to write, on which a person can check them.

        Returns:
            A row for each query, in order: its own columns, and then its answer. For a class that
            is `prediction`, `probability`, `label_set`, `entropy`, `disagreement` and `p_CLASS`,
            which in a table have the prefix `TARGET_`. Photos and texts also get `none_of_these`,
            `novelty`, `label_next` and `protocol`. For numbers it is `TARGET_mean`, `TARGET_lower`
            and `TARGET_upper`. Last comes `error`, which is all that a query has if it cannot be
            read or answered.

        Raises:
            InputError: No query can be answered, or a file to write is one of the user's own.
            RunError: Adaptation diverged for every query.
        """
        options = Options(level, label_next, transductive)
        if page and not self.has_page:
            raise InputError("Only photos and texts have a page.")
        check_outputs(*filter(None, [output, page]))
        asked = self._codec.queries(query, decimal=decimal)
        answers = self._answers(asked, options)
        frame = _beside(asked.frame, answers)
        files = {Path(output): csv_bytes(frame)} if output else {}
        if page and asked.examples and isinstance(self._codec, ItemCodec):
            notes, reader = self.describe(suspects=200), self._codec.reader
            shown = gallery(asked.examples, answers, notes, reader, self.classes, self._known)
            files[Path(page)] = shown
        write_outputs(files)
        return frame

    @abc.abstractmethod
    def export(self, path: FilePath) -> None:
        """Writes it as a file that runs without metaprox, and `PATH.json`, which describes that."""

    def describe(self, *, suspects: int = 10) -> list[str]:
        """Sentences on what it knows of itself, and of up to so many mislabelled examples."""
        return []

    @abc.abstractmethod
    def _solved(self, asked: Queries, options: Options) -> Solved:
        """What answers the chunks of `asked.tasks`."""

    @property
    @abc.abstractmethod
    def _judge(self) -> Judge | None:
        """For photos and texts, what tells a stranger."""

    @abc.abstractmethod
    def _points(self, inputs: np.ndarray, items: Sequence[Any]) -> Points:
        """How the judge sees these items, which have these inputs."""

    def _answers(self, asked: Queries, options: Options) -> pd.DataFrame:
        """Row i is that of query i."""
        errors, parts = dict(asked.errors), list[Columns]()
        solved, review = self._solved(asked, options), Review(self._judge, options.label_next)
        size = len(asked.frame) if options.transductive else _CHUNK
        for chunks in _in_blocks(self._judged(x, asked) for x in _chunks(asked, size, errors)):
            for chunk, columns in zip(chunks, solved(chunks), strict=True):
                if isinstance(columns, InputError):
                    errors |= dict.fromkeys(chunk.rows.tolist(), str(columns))
                    continue
                numbers = [values for values in columns.values() if values.dtype.kind == "f"]
                is_finite = np.isfinite(numbers).all(0)
                errors |= dict.fromkeys(chunk.rows[~is_finite].tolist(), _DIVERGED)
                parts.append({"": chunk.rows, **columns})
                if chunk.points and chunk.scores is not None and is_finite.any():
                    kept = np.flatnonzero(is_finite)
                    sure, points = columns["probability"][kept], chunk.points.take(kept)
                    review.add(chunk.rows[kept], points, chunk.scores[kept], sure)
        _report(errors, len(asked.frame))
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        rows, named = joined.pop(""), list[tuple[str, Any]](joined.items())
        if asked.examples:
            protocol = "transductive" if options.transductive else "support"
            named[3:3] = (review.columns(rows) | {"protocol": protocol}).items()
        table = pd.DataFrame(dict(named) | {"error": np.full(len(rows), np.nan, object)}, rows)
        if not errors:
            return table.sort_index()
        table = table.drop(index=list(errors), errors="ignore").reindex(range(len(asked.frame)))
        return table.assign(error=pd.Series(errors, dtype=object))

    def _judged(self, chunk: Chunk, asked: Queries) -> Chunk:
        if not (self._judge and asked.examples):
            return chunk
        points = self._points(chunk.inputs, [asked.examples.items[i] for i in chunk.rows])
        return chunk._replace(points=points, scores=self._judge.head.scores(points))


def _chunks(asked: Queries, size: int, errors: dict[int, str]) -> Iterator[Chunk]:
    """Up to `size` inputs at a time, less those that cannot be read, which go to `errors`."""
    for task, (rows, inputs) in enumerate(asked.tasks.values()):
        pairs = zip(rows.tolist(), inputs, strict=True)
        while part := dict(itertools.islice(pairs, size)):
            errors |= {row: str(one) for row, one in part.items() if isinstance(one, InputError)}
            if sound := [row for row in part if row not in errors]:
                yield Chunk(task, np.array(sound), np.array([part[row] for row in sound]))


def _in_blocks(chunks: Iterable[Chunk]) -> Iterator[list[Chunk]]:
    block, size = [], 0
    for chunk in chunks:
        block.append(chunk)
        if (size := size + chunk.inputs.nbytes) >= _BYTES_AT_ONCE:
            yield block
            block, size = [], 0
    yield block


def _report(errors: dict[int, str], queries: int) -> None:
    if not errors:
        return
    first = errors[min(errors)]
    if len(errors) == queries:
        raise (RunError if first == _DIVERGED else InputError)(f"No query has an answer. {first}")
    logging.getLogger(__name__).warning(
        f"{len(errors):,} of {queries:,} queries have only an `error`. The first: {first}"
    )


def _beside(frame: pd.DataFrame, answers: pd.DataFrame) -> pd.DataFrame:
    """`frame`, then `answers`. A column of its own with the name of a new one gains `_query`."""

    def free(name: str) -> str:
        return free(f"{name}_query") if name in answers or name in frame else name

    kept = frame.set_axis([free(x) if x in answers else x for x in frame], axis=1)
    return pd.concat([kept, answers.set_axis(frame.index)], axis=1)
