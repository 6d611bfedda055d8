"""A classifier from a pretrained encoder and a few labelled examples."""

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from metaprox.encoders import Encoder, load_encoder
from metaprox.errors import InputError
from metaprox.kinds.codec import Columns, Queries, class_columns
from metaprox.kinds.examples import sort_of_examples, spoken_names
from metaprox.kinds.item_codec import ItemCodec
from metaprox.kinds.vectors import Vectors
from metaprox.prediction import tuning
from metaprox.prediction.candidates import Lesson, choose
from metaprox.prediction.checking import by_class
from metaprox.prediction.confidence import Confidence
from metaprox.prediction.export.classifier import export_classifier
from metaprox.prediction.gallery import Labelled
from metaprox.prediction.judge import Judge
from metaprox.prediction.predictor import AdaptedPredictor, Chunk, Options, Solved
from metaprox.prediction.saved import Fit, read_fit, write_fit
from metaprox.prediction.several_labels import label_columns
from metaprox.prediction.similarity import Points
from metaprox.store.folder import FilePath

MAX_JOINT_ROWS = 12_000
"""The most examples, or transductive queries: their kernel matrix must fit in memory."""
DEFAULT_ENCODERS = {"text": "intfloat/e5-small-v2", "images": "google/siglip-base-patch16-224"}
"""docs/predicting.md has the comparison that chose them."""
Named = str | os.PathLike[str] | Encoder


def fit_classifier(
    encoder: Named | Sequence[Named] | None = None,
    support: Any = None,
    *,
    text_column: str = "text",
    label_column: str = "label",
    class_names: bool = True,
    finetune: bool = False,
    strength: float = tuning.STRENGTH,
) -> "Classifier":
    """Fits a head on an encoder, and calibrates it, from the labelled examples alone.

    Args:
        encoder: A model on Hugging Face, its folder, or what `load_encoder` gave. Of several, in a
            list or between commas, it uses the best or their combination. `None` is the default
            for text or for photos.
        support: Two or more classes, with any number of examples each. For photos, a folder or zip
            with a subfolder per class, a table of files, or `(images, labels)`. For text, a table,
            a DataFrame or `(texts, labels)`. An example may have a list of labels.
        text_column: The column of texts, here and in the queries.
        label_column: The column of their classes; or, between commas, a column for each label.
        class_names: Whether each class's name counts as one more example, if the encoder can read.
        finetune: Also adapt the encoder, by solving argmin L(v) + (λ/2)‖v − w‖².
        strength: That λ.

    Raises:
        InputError: An encoder or an example cannot be read.

    Example:
        >>> classifier = metaprox.fit_classifier(support="labelled")
        >>> classifier.predict("unlabelled")[["file", "prediction", "probability"]]
    """
    if support is None:
        raise InputError("The labelled examples are missing: fit_classifier(support=EXAMPLES).")
    if not 0 <= strength < math.inf:
        raise InputError(f"The strength of fine-tuning's pull must be 0 or more, not {strength}.")
    encoders = _loaded(encoder or DEFAULT_ENCODERS[sort_of_examples(support, text_column)])
    columns = {"text_column": text_column, "label_column": label_column, "several_labels": True}
    reader = Vectors(encoders[0]).reader.of(columns)
    examples = reader.read(support, labelled=True)
    classes, items, known = examples.classes(), examples.items, Labelled.of(examples, reader)
    _check_size(len(items), "The support set", "Keep a sample.")
    marks = np.array([[name in own for name in classes] for own in known.labels])
    lesson = Lesson(
        items=items,
        labels=marks if known.several else marks.argmax(-1),
        texts=reader.texts(items),
        thumbnails=reader.thumbnails(items),
        names=spoken_names(classes) if class_names else {},
    )
    candidate, table = choose(lesson, encoders)
    candidate = tuning.tune(lesson, candidate, strength) if finetune else candidate
    return Classifier(Fit(candidate, classes, columns, known, table))


def load_classifier(folder: FilePath) -> "Classifier":
    """Opens what `Classifier.save` or `metaprox predict --save` wrote. It gives the same answers.

    Raises:
        InputError: The folder holds no classifier or is damaged, or its encoder cannot be had.
    """
    return Classifier(read_fit(folder))


class Classifier(AdaptedPredictor):
    """A calibrated head on an encoder. Get one from `fit_classifier` or `load_classifier`.

    Attributes:
        encoders: Those in use, each with its `name` and `revision`. `encoder` is the first.
        candidates: A row for each encoder that was given, and for their combination, before any
            fine-tuning: its estimated `accuracy` from `low` to `high`, `log_loss`, and `chosen`.
        accuracy: Its own estimate, from examples that it leaves out; `None` if no class has two.
        recalls: By class, the share of its queries that it should find, if it has two examples.
        copies: How many examples were copies of others, and so were not counted again.
        suspects: The examples that look mislabelled, worst first: `example`, `label`, `looks_like`
            and that class's `probability`.
    """

    def __init__(self, fit: Fit) -> None:
        encoding, rows, known = fit.candidate.encoding, fit.candidate.rows, fit.known
        super().__init__(codec := ItemCodec(encoding, fit.columns), fit.classes, known)
        self._fit, self._reader, confidence = fit, codec.reader, fit.candidate.judge.confidence
        self.encoders, self.encoder, self.candidates = (
            encoding.encoders,
            encoding.encoder,
            fit.table,
        )
        self.accuracy, self.copies = confidence.accuracy, len(known.names) - len(rows)
        self.recalls = pd.Series(confidence.recalls, self.classes).dropna().to_dict()
        self.suspects = pd.DataFrame(
            [
                (known.names[rows[i]], " | ".join(known.labels[rows[i]]), fit.classes[other], sure)
                for i, other, sure in confidence.suspects()
            ],
            columns=["example", "label", "looks_like", "probability"],
            dtype=object,
        )

    def save(self, folder: FilePath) -> None:
        """Writes it for `load_classifier`, with its examples but not the encoder's own weights."""
        write_fit(self._fit, folder)

    def export(self, path: FilePath) -> None:
        """Writes an ONNX file that gives the `probabilities`, and `PATH.json`, which describes it.

        It takes uint8 photos `[n, height, width, 3]`, or token ids and their mask `[n, tokens]`
        from the tokenizer in `PATH.tokenizer.json`.
        """
        export_classifier(self._fit, path)

    def describe(self, *, suspects: int = 10) -> list[str]:
        """Sentences on the encoder, the accuracy to expect and the worst so many `suspects`."""
        several, is_tuned = self._fit.known.several, self._fit.candidate.held is not None
        used = " and ".join(f"{x.name}, revision {x.revision[:12]}" for x in self.encoders)
        lines = _compared(self.candidates) if len(self.candidates) > 1 else []
        noun = "labels, any number to an example," if several else "classes"
        lines.append(f"{len(self.classes)} {noun} on {used}{', fine-tuned' * is_tuned}.")
        if self.copies:
            lines.append(f"Copies of other examples, and not counted again: {self.copies:,}.")
        if own := self.accuracy:
            meaning = "for getting every label right" if several else "if every class counts alike"
            lines += [
                f"Estimated accuracy {own.mean:.1%} (95%: {own.low:.0%} to {own.high:.0%}) "
                f"{meaning}, from leaving out {own.examples:,} examples in turn.",
                f"Estimated recall: {by_class(self.recalls) or 'no label has two examples'}.",
            ]
        else:
            lines.append(
                "Its accuracy cannot be estimated until a class has two different examples."
            )
        shown = self.suspects.head(suspects)
        lines += [
            f"Possibly mislabelled: {row.example} is {row.label or 'without labels'}, but looks "
            f"like {row.looks_like}{' too' * several} ({row.probability:.0%})."
            for row in shown.itertuples()
        ]
        more = len(self.suspects) - len(shown)
        return lines + [f"{more:,} more examples look mislabelled."] * (more > 0)

    @property
    def _judge(self) -> Judge:
        return self._fit.candidate.judge

    def _points(self, inputs: np.ndarray, items: Sequence[Any]) -> Points:
        return Points(inputs, self._reader.texts(items))

    def _solved(self, asked: Queries, options: Options) -> Solved:
        """The judge's own scores are the answers."""
        confidence = self._judge.confidence
        if options.transductive:
            if self._fit.known.several:
                raise InputError("Learning from the queries needs one class for each example.")
            _check_size(len(asked.frame), "The transductive query set", "Split it.")

        def columns(chunk: Chunk) -> Columns:
            assert chunk.points and chunk.scores is not None
            probabilities = confidence.probabilities(chunk.scores)
            plausible = confidence.label_sets(probabilities, options.level)
            if not isinstance(confidence, Confidence):
                return label_columns(probabilities, self.classes, plausible)
            if options.transductive:
                probabilities = confidence.learn_from(chunk.points)
                plausible[np.arange(len(plausible)), probabilities.argmax(-1)] = True
            return class_columns(probabilities, self.classes, plausible, np.zeros(len(plausible)))

        return lambda chunks: list(map(columns, chunks))


def _loaded(given: Named | Sequence[Named]) -> list[Encoder]:
    if isinstance(given, str) and not os.path.isdir(given):  # noqa: PTH112 (it may be too long)
        given = [name.strip() for name in given.split(",") if name.strip()] or [given]
    names = [given] if isinstance(given, str | os.PathLike | Encoder) else dict.fromkeys(given)
    encoders = [name if isinstance(name, Encoder) else load_encoder(name) for name in names]
    if len(sorts := {encoder.reads: encoder.name for encoder in encoders}) > 1:
        raise InputError(
            f"{sorts['text']} reads text and {sorts['images']} reads images. Give encoders of "
            "one sort."
        )
    return encoders


def _compared(table: pd.DataFrame) -> list[str]:
    """The table of candidates, with a star on the one in use."""
    if table.accuracy.isna().all():
        return ["The encoders cannot be compared until a class has two examples, so all are used."]
    return ["  Accuracy  95% interval  Log loss  Encoder"] + [
        f"{'*' if row.chosen else ' '} {row.accuracy:8.1%}  {row.low:4.0%} to {row.high:4.0%}  "
        f"{row.log_loss:8.3f}  {row.encoder}"
        for row in table.itertuples()
    ]


def _check_size(count: int, subject: str, advice: str) -> None:
    if count > MAX_JOINT_ROWS:
        raise InputError(f"{subject} has {count:,} rows; the limit is {MAX_JOINT_ROWS:,}. {advice}")
