"""A classifier from a pretrained encoder and a few labelled examples, with no training."""

import itertools
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.special

from metaprox.datasets.tables.writing import csv_bytes
from metaprox.encoders import Encoder, load_encoder
from metaprox.encoders.encoder import checked
from metaprox.errors import InputError, list_some
from metaprox.kinds.examples import Examples, Reader, reader_for
from metaprox.prediction.checking import by_class
from metaprox.prediction.confidence import Confidence
from metaprox.prediction.copies import merge_copies
from metaprox.prediction.gallery import gallery
from metaprox.prediction.kernel_head import KernelHead
from metaprox.prediction.predictor import beside, check_level
from metaprox.prediction.similarity import Points
from metaprox.store.folder import FilePath
from metaprox.store.outputs import check_outputs, write_outputs

MAX_JOINT_ROWS = 12_000
"""The most examples, or transductive queries: their kernel matrix must fit in memory."""
_CHUNK = 256
_CANDIDATES = 500


def fit_classifier(
    encoder: str | os.PathLike[str] | Encoder,
    support: Any,
    *,
    text_column: str = "text",
    label_column: str = "label",
    class_names: bool = True,
) -> "Classifier":
    """Fits a head on a frozen encoder, and calibrates it, from the labelled examples alone.

    Args:
        encoder: A model on Hugging Face, its folder, or what `load_encoder` gave.
        support: Two or more classes, with any number of examples each. For photos, a folder or zip
            with a subfolder per class, or `(images, labels)`. For text, a table, a DataFrame or
            `(texts, labels)`.
        text_column: The column of texts, here and in the queries.
        label_column: The column of their classes.
        class_names: For text, whether each class's name counts as one more example.

    Raises:
        InputError: The encoder or an example cannot be read.

    Example:
        >>> classifier = metaprox.fit_classifier("facebook/dinov2-small", "labelled")
        >>> classifier.predict("unlabelled")[["file", "prediction", "probability"]]
    """
    encoder = encoder if isinstance(encoder, Encoder) else load_encoder(encoder)
    reader = reader_for(encoder, text_column, label_column)
    return Classifier(encoder, reader, reader.labelled(support), class_names=class_names)


class Classifier:
    """A calibrated head on a frozen encoder. Get one from `fit_classifier`.

    Attributes:
        encoder: With its `name` and `revision`.
        classes: Their names, sorted.
        accuracy: Its own estimate, from examples that it leaves out; `None` if no class has two.
        recalls: By class, the share of its queries that it should find, if it has two examples.
        copies: How many examples were copies of others, and so were not counted again.
        suspects: The examples that look mislabelled, worst first: `example`, `label`, `looks_like`
            and that class's `probability`.
    """

    def __init__(
        self, encoder: Encoder, reader: Reader, support: Examples, *, class_names: bool
    ) -> None:
        self.encoder, self._reader, self.classes = encoder, reader, support.classes()
        _check_size(len(support.items), "The support set", "Keep a sample.")
        labels = pd.Index(self.classes).get_indexer(support.labels)
        points, rows = merge_copies(
            self._points(support.items), labels, reader.thumbnails(support.items)
        )
        labels, self.copies = labels[rows], len(labels) - len(rows)
        free = reader.name_examples(self.classes) if class_names else {}
        if free:
            points = points.joined(self._points(list(free.values())))
        is_named = np.isin(self.classes, list(free))
        self._head = KernelHead(points, np.append(labels, np.flatnonzero(is_named)))
        self._confidence = Confidence(self._head, labels, is_named)
        self.accuracy = self._confidence.accuracy
        self.recalls = pd.Series(self._confidence.recalls, self.classes).dropna().to_dict()
        self.suspects = pd.DataFrame(
            [
                (support.names[rows[i]], self.classes[labels[i]], self.classes[other], probability)
                for i, other, probability in self._confidence.suspects()
            ],
            columns=["example", "label", "looks_like", "probability"],
            dtype=object,
        )

    def predict(
        self,
        query: Any,
        *,
        level: float = 0.9,
        label_next: int = 10,
        transductive: bool = False,
        output: FilePath | None = None,
        page: FilePath | None = None,
    ) -> pd.DataFrame:
        """Classifies each query as if it were the only one, unless `transductive`.

        Args:
            query: For photos, a file, a folder or zip, or a sequence of paths or uint8 arrays. For
                text, a table, a DataFrame or a sequence.
            level: The fraction of queries whose `label_set` should hold their class.
            label_next: How many queries to suggest for labelling.
            transductive: Learn from the queries too, whatever their classes' shares.
            output: A CSV file to write.
            page: An HTML file to write, with the queries under their classes.

        Returns:
            A row for each query, in order: its `file` or its own columns, then `prediction`,
            `probability`, `label_set`, `none_of_these`, `novelty`, `label_next`, `entropy`,
            `protocol`, `error` and `p_CLASS`. An unreadable query has only its `error`.

        Raises:
            InputError: No query can be read, or a file to write is one of the user's own.
        """
        check_level(level)
        check_outputs(*filter(None, [output, page]))
        if label_next < 0:
            raise InputError(f"label_next must be 0 or more, not {label_next}.")
        asked, errors = self._reader.unlabelled(query), dict[int, str]()
        if transductive:
            _check_size(len(asked.items), "The transductive query set", "Split it.")
        parts = [self._head.scores(chunk) for chunk in self._readable(asked.items, errors)]
        _report(errors, asked)
        rows, scores = np.delete(np.arange(len(asked.items)), list(errors)), np.concatenate(parts)
        del parts
        # Strangers that resemble each other would vouch for each other in a transductive fit.
        unknown, novelty = self._confidence.is_unknown(scores), 1 - scores.max(-1)

        def points(positions: np.ndarray) -> Points:
            return self._points([asked.items[row] for row in rows[positions]])

        probabilities = self._confidence.probabilities(scores)
        plausible = self._confidence.label_sets(probabilities, level)
        if transductive:
            probabilities = self._confidence.learn_from(points(np.arange(len(rows))))
            plausible[np.arange(len(rows)), probabilities.argmax(-1)] = True
        best, names = probabilities.max(-1), np.array(self.classes, object)
        ranks = pd.array([None] * len(rows), "Int64")
        if label_next:
            pool = np.argsort(best, kind="stable")[: max(_CANDIDATES, label_next)]
            chosen = self._head.most_informative(points(pool), 1 - best[pool], label_next)
            ranks[pool[chosen]] = range(1, len(chosen) + 1)
        sets = zip(probabilities, plausible, strict=True)
        answers = {
            "prediction": names[probabilities.argmax(-1)],
            "probability": best,
            "label_set": [" | ".join(names[kept][np.argsort(-own[kept])]) for own, kept in sets],
            "none_of_these": pd.array(unknown, "boolean"),
            "novelty": novelty,
            "label_next": ranks,
            "entropy": scipy.special.entr(probabilities).sum(-1),
            "protocol": "transductive" if transductive else "support",
            "error": None,
        } | {f"p_{name}": column for name, column in zip(names, probabilities.T, strict=True)}
        table = pd.DataFrame(answers, index=rows).reindex(range(len(asked.items)))
        table["error"] = pd.Series(errors, dtype=object)
        frame = beside(asked.frame, {name: column.array for name, column in table.items()})
        files = {Path(output): csv_bytes(frame)} if output else {}
        if page:
            files[Path(page)] = gallery(asked, table, self.describe(suspects=200))
        write_outputs(files)
        return frame

    def describe(self, *, suspects: int = 10) -> list[str]:
        """Sentences on the encoder, the accuracy to expect and the worst so many `suspects`."""
        encoder = self.encoder
        lines = [
            f"{len(self.classes)} classes on {encoder.name}, revision {encoder.revision[:12]}."
        ]
        if self.copies:
            lines.append(f"Copies of other examples, and not counted again: {self.copies:,}.")
        if own := self.accuracy:
            lines += [
                f"Estimated accuracy {own.mean:.1%} (95%: {own.low:.0%} to {own.high:.0%}) if "
                f"every class counts alike, from leaving out {own.examples:,} examples in turn.",
                f"Estimated recall: {by_class(self.recalls)}.",
            ]
        else:
            lines.append(
                "Its accuracy cannot be estimated until a class has two different examples."
            )
        shown = self.suspects.head(suspects)
        lines += [
            f"Possibly mislabelled: {row.example} is {row.label}, but looks like {row.looks_like} "
            f"({row.probability:.0%})."
            for row in shown.itertuples()
        ]
        more = len(self.suspects) - len(shown)
        return lines + [f"{more:,} more examples look mislabelled."] * (more > 0)

    def _points(self, items: Sequence[Any]) -> Points:
        vectors = np.stack([checked(result) for result in self.encoder.stream(items)])
        return Points(vectors, self._reader.texts(items))

    def _readable(self, items: Sequence[Any], errors: dict[int, str]) -> Iterator[Points]:
        """The items in chunks, less those that cannot be read, which are added to `errors`."""
        results = enumerate(self.encoder.stream(items))
        while chunk := dict(itertools.islice(results, _CHUNK)):
            errors |= {row: str(x) for row, x in chunk.items() if isinstance(x, InputError)}
            if sound := [row for row in chunk if row not in errors]:
                vectors = np.stack([checked(chunk[row]) for row in sound])
                yield Points(vectors, self._reader.texts([items[row] for row in sound]))


def _check_size(count: int, subject: str, advice: str) -> None:
    if count > MAX_JOINT_ROWS:
        raise InputError(f"{subject} has {count:,} rows; the limit is {MAX_JOINT_ROWS:,}. {advice}")


def _report(errors: dict[int, str], asked: Examples) -> None:
    if len(errors) == len(asked.items):
        raise InputError(f"No query can be read. {errors[0]}")
    if errors:
        logging.getLogger(__name__).warning(
            "%d of the queries cannot be read, and have only an `error`: %s",
            len(errors),
            list_some([asked.names[row] for row in errors], limit=20),
        )
