"""A classifier from a pretrained encoder and a few labelled examples, with no training."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from metaprox.encoders import Encoder, load_encoder
from metaprox.errors import InputError, checked
from metaprox.kinds.codec import Columns, Queries, class_columns
from metaprox.kinds.examples import Examples
from metaprox.kinds.item_codec import ItemCodec
from metaprox.kinds.vectors import Vectors
from metaprox.prediction.checking import by_class
from metaprox.prediction.judge import Judge
from metaprox.prediction.predictor import AdaptedPredictor, Chunk, Options, Solved
from metaprox.prediction.similarity import Points

MAX_JOINT_ROWS = 12_000
"""The most examples, or transductive queries: their kernel matrix must fit in memory."""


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
            with a subfolder per class, a table of files, or `(images, labels)`. For text, a table,
            a DataFrame or `(texts, labels)`.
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
    codec = ItemCodec(Vectors(encoder), {"text_column": text_column, "label_column": label_column})
    examples = codec.reader.read(support, labelled=True)
    return Classifier(encoder, codec, examples, class_names=class_names)


class Classifier(AdaptedPredictor):
    """A calibrated head on a frozen encoder. Get one from `fit_classifier`.

    Attributes:
        encoder: With its `name` and `revision`.
        accuracy: Its own estimate, from examples that it leaves out; `None` if no class has two.
        recalls: By class, the share of its queries that it should find, if it has two examples.
        copies: How many examples were copies of others, and so were not counted again.
        suspects: The examples that look mislabelled, worst first: `example`, `label`, `looks_like`
            and that class's `probability`.
    """

    def __init__(
        self, encoder: Encoder, codec: ItemCodec, support: Examples, *, class_names: bool
    ) -> None:
        super().__init__(codec, support.classes())
        self.encoder, self._reader, classes = encoder, codec.reader, pd.Index(self.classes)
        _check_size(len(support.items), "The support set", "Keep a sample.")
        labels, names = classes.get_indexer(support.labels), None
        if free := class_names and self._reader.name_examples(self.classes):
            names = self._embedded(list(free.values())), classes.get_indexer(list(free))
        points = self._embedded(support.items)
        self._fit = judge = Judge(points, labels, self._reader.thumbnails(support.items), names)
        self.accuracy, self.copies = judge.confidence.accuracy, len(labels) - len(judge.rows)
        self.recalls = pd.Series(judge.confidence.recalls, self.classes).dropna().to_dict()
        self.suspects = pd.DataFrame(
            [
                (
                    support.names[judge.rows[i]],
                    support.labels[judge.rows[i]],
                    classes[other],
                    chance,
                )
                for i, other, chance in judge.confidence.suspects()
            ],
            columns=["example", "label", "looks_like", "probability"],
            dtype=object,
        )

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

    @property
    def _judge(self) -> Judge:
        return self._fit

    def _points(self, inputs: np.ndarray, items: Sequence[Any]) -> Points:
        return Points(inputs, self._reader.texts(items))

    def _embedded(self, items: Sequence[Any]) -> Points:
        return self._points(np.stack([checked(x) for x in self.encoder.stream(items)]), items)

    def _solved(self, asked: Queries, options: Options) -> Solved:
        """The judge's own scores are the answers."""
        if options.transductive:
            _check_size(len(asked.frame), "The transductive query set", "Split it.")

        def columns(chunk: Chunk) -> Columns:
            assert chunk.points and chunk.scores is not None
            confidence = self._fit.confidence
            probabilities = confidence.probabilities(chunk.scores)
            plausible = confidence.label_sets(probabilities, options.level)
            if options.transductive:
                probabilities = confidence.learn_from(chunk.points)
                plausible[np.arange(len(plausible)), probabilities.argmax(-1)] = True
            return class_columns(probabilities, self.classes, plausible, np.zeros(len(plausible)))

        return lambda chunks: list(map(columns, chunks))


def _check_size(count: int, subject: str, advice: str) -> None:
    if count > MAX_JOINT_ROWS:
        raise InputError(f"{subject} has {count:,} rows; the limit is {MAX_JOINT_ROWS:,}. {advice}")
